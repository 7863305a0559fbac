"""
A memory map and Dask
=====================

``fit`` takes rows that lie in a file, or in the chunks of a Dask array, and reads them a block at a
time. The synthetic file here is small so that the example is quick; the calls are the same for one
that is larger than memory. :doc:`/large_data` has the details.
"""

# %%
# Write a file, a part at a time
# ------------------------------
import tempfile
from pathlib import Path

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from distributed import Client, LocalCluster
from sklearn.datasets import make_friedman1

from skfalkon import FalkonRegressor

N_ROWS, PART = 200_000, 50_000
folder = tempfile.TemporaryDirectory()
path = Path(folder.name) / "X.npy"

X = np.lib.format.open_memmap(path, mode="w+", dtype=np.float32, shape=(N_ROWS, 8))
y = np.empty(N_ROWS)
for start in range(0, N_ROWS, PART):
    part = slice(start, start + PART)
    X[part], y[part] = make_friedman1(PART, n_features=8, noise=0.5, random_state=start)
X.flush()
X_test, y_test = make_friedman1(2000, n_features=8, noise=0.5, random_state=1)

# %%
# Fit from the file
# -----------------
# ``memory_limit`` bounds the working memory. The kernel matrix of these rows and 500 centres would
# take 400 MB in float32, so it is computed in blocks and never held.
X = np.load(path, mmap_mode="r")
from_file = FalkonRegressor(n_centers=500, memory_limit="100MB", random_state=0).fit(X, y)
print(f"Test R²: {from_file.score(X_test, y_test):.4f}")

# %%
# Fit on a cluster
# ----------------
# The rows stay on the workers, which send back sums whose size depends on the centres alone. This
# cluster is two workers inside the present process; for a real one, give ``Client`` its address.
# The same centres are passed, so that the two models can be compared.
cluster = LocalCluster(
    n_workers=2,
    threads_per_worker=1,
    processes=False,
    protocol="tcp://",
    host="127.0.0.1",
    dashboard_address=None,
)
with cluster, Client(cluster):
    X_chunks, y_chunks = da.from_array(X, chunks=(PART, -1)), da.from_array(y, chunks=PART)
    on_cluster = FalkonRegressor(centers=from_file.centers_).fit(X_chunks, y_chunks)
    lazy = on_cluster.predict(X_chunks)
    print(lazy)
    print(f"Training RMSE: {np.sqrt(((lazy - y_chunks) ** 2).mean().compute()):.3f}")

# %%
# One model, either way
# ---------------------
# They differ by what the solver's ``tol`` allows. A fitted model holds NumPy arrays, and needs
# neither the file nor the cluster.
del X, X_chunks, lazy
folder.cleanup()

figure, (left, right) = plt.subplots(ncols=2, figsize=(9, 4), layout="constrained", sharey=True)
for axes, name, model in ((left, "memory map", from_file), (right, "Dask", on_cluster)):
    axes.scatter(y_test, model.predict(X_test), s=5)
    axes.set(title=f"{name}: R² {model.score(X_test, y_test):.4f}", xlabel="true y")
left.set_ylabel("predicted y")
plt.show()
