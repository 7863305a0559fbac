"""
One line on a raw table
=======================

:class:`~skfalkon.AutoFalkonRegressor` takes a table with text, dates and gaps, and needs no
settings. This example fits it to a synthetic list of parcels, and then asks what it has learned.
"""

# %%
# The table
# ---------
# The price has a surcharge above 20 kg, stops growing at 300 km, and rose on 1 September. It was
# made without regard to ``desk``.
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from skfalkon import AutoFalkonRegressor, EffectDisplay, MetricDisplay, WarpDisplay

random, n = np.random.default_rng(0), 1200
parcels = pd.DataFrame(
    {
        "kg": random.uniform(0, 40, n).round(1),
        "km": random.uniform(0, 800, n).round(),
        "sent": pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(366, size=n), "D"),
        "service": random.choice(["economy", "standard", "express"], n),
        "desk": random.choice(["north", "south", "east"], n),
    }
)
price = (
    (5 + 0.1 * parcels["kg"] + 6 * (parcels["kg"] > 20) + 0.03 * parcels["km"].clip(upper=300))
    * parcels["service"].map({"economy": 0.8, "standard": 1.0, "express": 1.4})
    * np.where(parcels["sent"] >= "2024-09-01", 1.25, 1.0)
    * random.lognormal(0, 0.03, n)
)
parcels["km"] = parcels["km"].mask(random.random(n) < 0.02)
X_train, X_test, y_train, y_test = train_test_split(parcels, price, random_state=0)
X_train.head()

# %%
# The fit
# -------
# A fitted model shows the recipes that it tried, and their weights in the blend.
model = AutoFalkonRegressor(random_state=0).fit(X_train, y_train)
print(f"Test R²: {model.score(X_test, y_test):.3f}")
model  # noqa: B018

# %%
# Which columns matter
# --------------------
# The bars are ``feature_importances_``, one for each column of the table.
MetricDisplay.from_estimator(model)
plt.show()

# %%
# How they move the price
# -----------------------
# Each point is the mean prediction when every parcel is given that value.
EffectDisplay.from_estimator(model, X_train)
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# Why one parcel costs what it does
# ---------------------------------
# With the mean price, the bars add up to the parcel's prediction.
explanation = model.explain(X_test[:1])
cells = zip(explanation.feature_names, explanation.data[0], strict=True)
_, axes = plt.subplots(figsize=(6, 2.6), layout="constrained")
axes.barh([f"{name} = {cell}" for name, cell in cells], explanation.values[0])
axes.set_xlabel(f"change from the mean price of {explanation.base_values[0]:.2f}")
plt.show()

# %%
# Where the model looks closely
# -----------------------------
# A warp is steep where the model tells close values apart: at 20 kg, below 300 km, and at the
# start of September. It always rises, whichever way the price moves.
WarpDisplay.from_estimator(model)
plt.show()
