"""
Robust regression and quantiles
===============================

A few wild targets pull a least-squares fit far from the others. Under the absolute or Huber loss
:class:`~skfalkon.FalkonRegressor` hardly sees them, and the quantile loss traces the noise's edges.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

from skfalkon import FalkonRegressor

random = np.random.default_rng(0)


def curve(X):
    return np.sin(2 * X[:, 0]) + X[:, 0] / 3


X = random.uniform(0, 6, (2000, 1))
y = curve(X) + (0.05 + X[:, 0] / 12) * random.standard_normal(len(X))
wild = random.random(len(X)) < 0.03
y[wild] += random.uniform(10, 60, wild.sum())  # These lie far above the pictures.
grid = np.linspace(0, 6, 300)[:, None]


def fitted_curve(**settings):
    return FalkonRegressor(n_centers=60, random_state=0, **settings).fit(X, y).predict(grid)


# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for loss in "squared_error", "huber", "absolute_error":
    predicted = fitted_curve(loss=loss)
    left.plot(grid, predicted, label=loss)
    print(f"{loss:>14}: {np.abs(predicted - curve(grid)).mean():.3f} from the true curve")
for quantile in 0.9, 0.5, 0.1:
    right.plot(grid, fitted_curve(loss="quantile", quantile=quantile), label=f"{quantile=}")

for axes, title in (left, "3% of the targets are wild"), (right, "The quantile loss"):
    axes.scatter(X[:600], y[:600], s=5, color="silver", zorder=0)
    axes.set(xlabel="x", ylim=(-1.5, 5), title=title)
    axes.legend(loc="upper left")
left.set_ylabel("y")
plt.show()
