"""
What the learned metric sees
============================

A matrix ``gamma`` is a linear map of the rows, learned so that rows with like targets lie close.
In this synthetic data the target depends on two directions, each a mix of two of the eight
columns. The search finds both, and its metric draws a map of the data.
"""

# %%
# Learn a full matrix
# -------------------
import matplotlib.pyplot as plt
import numpy as np

from skfalkon import DescentDisplay, FalkonRegressor, GradientKernelSearchCV, MetricDisplay

random = np.random.default_rng(0)
X = random.standard_normal((3000, 8))
u, v = X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]
y = np.sin(1.5 * u) + np.cos(1.5 * v) + 0.1 * random.standard_normal(len(X))

search = GradientKernelSearchCV(FalkonRegressor(n_centers=500), random_state=0).fit(X, y)
results = search.cv_results_
for shape, score in zip(results["gamma_shape"], results["mean_test_score"], strict=True):
    print(f"{shape:<9} R² {score:.3f}")

# %%
# The columns that matter
# -----------------------
# The bars are ``feature_importances_``. In the matrix, a positive entry off the diagonal means
# that two columns act through their sum, and a negative one through their difference.
MetricDisplay.from_estimator(search)
plt.show()

# %%
# The rows, as the kernel sees them
# ---------------------------------
# The leading eigenvectors of ``gamma_`` are the directions along which the kernel tells rows
# apart. In that plane the target is a smooth pattern, which no pair of columns shows.
eigenvalues, eigenvectors = np.linalg.eigh(search.best_estimator_.gamma_)
mapped = X @ (eigenvectors[:, -2:] * np.sqrt(eigenvalues[-2:]))

figure, (raw, learned) = plt.subplots(ncols=2, figsize=(10, 4.4), layout="constrained")
raw.scatter(X[:, 0], X[:, 2], c=y, s=7)
raw.set(title="Two of the columns", xlabel="x0", ylabel="x2")
points = learned.scatter(mapped[:, 1], mapped[:, 0], c=y, s=7)
learned.set(title="The metric's two leading directions", xlabel="first", ylabel="second")
figure.colorbar(points, label="y")
plt.show()
# sphinx_gallery_thumbnail_number = 2

# %%
# How it got there
# ----------------
# The length scales of the four idle columns grow until the kernel no longer notices them.
DescentDisplay.from_estimator(search)
plt.show()
