"""
A table with text, dates and missing values
===========================================

A kernel needs finite numbers on comparable scales. :class:`~skfalkon.TableEncoder` makes them from
a raw table, and the search tunes the model inside the pipeline, refitting the encoder on every
split. The table here is a synthetic list of flats to let, spelled as a spreadsheet might have it.
"""

# %%
# The table
# ---------
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.inspection import permutation_importance
from sklearn.metrics import PredictionErrorDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from skfalkon import FalkonRegressor, GradientKernelSearchCV, TableEncoder

random, n = np.random.default_rng(0), 4000
flats = pd.DataFrame(
    {
        "area": random.lognormal(4, 0.4, n).round(),
        "km_to_centre": random.exponential(4, n).round(1),
        "year_built": random.integers(1890, 2020, n),
        "condition": random.choice(["worn", "fair", "renovated"], n),
        "street": random.integers(150, size=n),
        "listed": pd.Timestamp("2022-01-01") + pd.to_timedelta(random.integers(1000, size=n), "D"),
        "agency": random.choice(["north", "south", "east"], n),
        "photos": random.poisson(8, n),
    }
)
rent = (
    25
    * flats["area"] ** 0.85
    * (1 + np.exp(-flats["km_to_centre"] / 2))
    * (1 + 0.3 * ((flats["year_built"] - 1960) / 60) ** 2)
    * flats["condition"].map({"worn": 0.8, "fair": 1.0, "renovated": 1.25})
    * random.lognormal(0, 0.2, 150)[flats["street"]]
    * (1 + 0.1 * np.sin(2 * np.pi * flats["listed"].dt.day_of_year / 365))
    * random.lognormal(0, 0.05, n)
)
for column in ("year_built", "condition"):
    flats[column] = flats[column].mask(random.random(n) < 0.1)
flats["area"] = flats["area"].map("{:.0f} m²".format).mask(random.random(n) < 0.01, "?")
flats["listed"] = flats["listed"].dt.strftime("%d/%m/%Y")
X_train, X_test, y_train, y_test = train_test_split(flats, rent, random_state=0)
X_train.head(8)

# %%
# The encoder
# -----------
# It finds the numbers and the dates in the text. Only we know that the streets' numbers are codes.
encoder = TableEncoder(categorical_features=["street"])
print(encoder.fit(X_train, y_train).column_to_kind_)

# %%
# The pipeline
# ------------
# Rents vary by factors, so the model is fitted to their logarithm. The search finds the Falkon
# estimator inside both wrappers, and names its learned values with the usual prefixes.
model = TransformedTargetRegressor(
    make_pipeline(encoder, FalkonRegressor(n_centers=500)),
    func=np.log,
    inverse_func=np.exp,
)
search = GradientKernelSearchCV(model, random_state=0).fit(X_train, y_train)
print(f"Test R²: {search.score(X_test, y_test):.3f}")
print(*search.best_params_, sep="\n")

# %%
# Inspection
# ----------
# scikit-learn's tools take the fitted search like any model. The rent was made without regard to
# ``agency`` and ``photos``, and the model agrees.
shuffled = permutation_importance(search, X_test, y_test, n_repeats=3, random_state=0)

figure, (left, right) = plt.subplots(ncols=2, figsize=(10, 4), layout="constrained")
PredictionErrorDisplay.from_estimator(
    search, X_test, y_test, kind="actual_vs_predicted", scatter_kwargs={"s": 8}, ax=left
)
pd.Series(shuffled.importances_mean, flats.columns).sort_values().plot.barh(ax=right)
right.set_xlabel("R² lost when the column is shuffled")
plt.show()
