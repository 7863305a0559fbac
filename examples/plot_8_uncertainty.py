"""
Predictions with a spread
=========================

With ``uncertainty=True``, :class:`~skfalkon.FalkonRegressor` says how sure it is. The rows of this
synthetic curve leave a gap, and the spread shows it.
"""

# %%
import matplotlib.pyplot as plt
import numpy as np

from skfalkon import FalkonRegressor, GradientKernelSearchCV

random = np.random.default_rng(0)


def curve(X):
    return np.sin(2 * X[:, 0]) + X[:, 0] / 3


def draw(n_rows):
    X = random.uniform(1, 4, (n_rows, 1)) * random.choice([-1, 1], (n_rows, 1))
    return X, curve(X) + 0.25 * random.standard_normal(n_rows)


X, y = draw(3000)
model = FalkonRegressor(n_centers=100, uncertainty=True)
search = GradientKernelSearchCV(model, random_state=0).fit(X, y)
noise_variance = search.best_estimator_.noise_variance_
print(f"The noise has a standard deviation of 0.25, estimated as {noise_variance**0.5:.3f}.")

# %%
# The dark band is for the curve itself, and widens where there are no rows. The light one is for a
# new target, which also has noise.
grid = np.linspace(-5, 5, 400)[:, None]
mean, std = search.predict(grid, return_std=True)

figure, axes = plt.subplots(figsize=(9, 4.5), layout="constrained")
axes.scatter(X[:400], y[:400], s=6, color="gray", label="some of the rows")
for deviation, opacity, label in [
    (np.sqrt(std**2 + noise_variance), 0.15, "95% band for a new target"),
    (std, 0.35, "95% band for the curve"),
]:
    low, high = mean - 1.96 * deviation, mean + 1.96 * deviation
    axes.fill_between(grid[:, 0], low, high, color="C0", alpha=opacity, lw=0, label=label)
axes.plot(grid, mean, color="C0", label="prediction")
axes.plot(grid, curve(grid), "k--", lw=1, label="true curve")
axes.set(xlabel="x", ylabel="y")
axes.legend(loc="upper left")
plt.show()

# %%
# New rows fall inside the light band about as often as it says.
X_new, y_new = draw(5000)
mean, std = search.predict(X_new, return_std=True)
inside = np.abs(y_new - mean) < 1.96 * np.sqrt(std**2 + noise_variance)
print(f"{inside.mean():.1%} of new targets are inside the 95% band.")
