"""
Replacing a grid search
=======================

A grid can afford one kernel width for all columns. :class:`~skfalkon.GradientKernelSearchCV`
follows gradients, so it can afford a width for each column, or a whole matrix. Here both tune an
RBF kernel on Friedman's synthetic problem, in which five of the ten columns are noise.
:doc:`/benchmarks` compares their times, on larger data.
"""

# %%
# The grid
# --------
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import GridSearchCV, train_test_split

from skfalkon import FalkonRegressor, GradientKernelSearchCV

NOISE = 0.5
X, y = make_friedman1(3000, n_features=10, noise=NOISE, random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, train_size=900, random_state=0)

values = {"alpha": np.logspace(-5, 0, 6), "gamma": np.logspace(-2.5, 0.5, 7)}
grid = GridSearchCV(KernelRidge(kernel="rbf"), values, cv=3).fit(X_train, y_train)
print(f"R² across folds: {grid.best_score_:.3f}")

# %%
# The same call, without the grid
# -------------------------------
# There are no ranges to guess. The fitted search has the attributes of ``GridSearchCV``.
search = GradientKernelSearchCV(FalkonRegressor(kernel="rbf"), cv=3, random_state=0)
search.fit(X_train, y_train)
print(f"R² across folds: {search.best_score_:.3f}")

# %%
# Its candidates are shapes of ``gamma``. Each was tuned on the training rows of a fold, and scored
# on rows that the tuning did not see.
pd.DataFrame(search.cv_results_)[["gamma_shape", "mean_test_score", "rank_test_score"]]

# %%
# On new rows
# -----------
# No point of the grid can ignore the noise columns. The dashed line is the noise in ``y``, which
# no model can beat.
errors = {
    type(model).__name__: root_mean_squared_error(y_test, model.predict(X_test))
    for model in (grid, search)
}

figure, (left, right) = plt.subplots(ncols=2, figsize=(10, 3.8), layout="constrained")
scores = grid.cv_results_["mean_test_score"].reshape(len(values["alpha"]), -1)
cells = left.imshow(scores, origin="lower", aspect="auto", vmin=0.7, vmax=1)
left.set_xticks(range(len(values["gamma"])), [f"{gamma:.2g}" for gamma in values["gamma"]])
left.set_yticks(range(len(values["alpha"])), [f"{alpha:.0e}" for alpha in values["alpha"]])
left.set(xlabel="gamma", ylabel="alpha", title="The grid")
figure.colorbar(cells, label="R² across folds", extend="min")
bars = right.bar(list(errors), list(errors.values()), color=["tab:gray", "tab:blue"], width=0.6)
right.bar_label(bars, fmt="%.2f")
right.axhline(NOISE, color="black", linestyle="--")
right.margins(y=0.1)
right.set(ylabel="RMSE", title="Test error")
plt.show()
