"""
From Parquet files to predictions on a cluster
==============================================

``AutoFalkonRegressor`` takes a Dask frame as it takes one in memory. It tunes on a sample, and the
workers encode and fit all rows. The generated files here are small so that the example is quick;
the calls are the same for a folder that no machine could hold. :doc:`/large_data` has the details.
"""

# %%
# A folder of files
# -----------------
# Each holds a month of deliveries, from one of 200 depots.
import tempfile
from pathlib import Path

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from skfalkon import AutoFalkonRegressor

folder = tempfile.TemporaryDirectory()
random = np.random.default_rng(0)
delays = random.gamma(2, 3, 200)


def write(name, n_files, n_rows):
    (path := Path(folder.name) / name).mkdir()
    for number in range(n_files):
        depot, km, hour = random.integers(200, size=n_rows), *random.uniform(0, 24, (2, n_rows))
        vehicle = random.choice(["bike", "van"], n_rows)
        minutes = km * np.where(vehicle == "bike", 3.5, 2 + np.exp(-((hour - 17) ** 2) / 4))
        table = pd.DataFrame({"depot": [f"D{k}" for k in depot], "km": km, "hour": hour})
        table["vehicle"], table["minutes"] = vehicle, random.normal(minutes + delays[depot], 2)
        table.to_parquet(path / f"{number}.parquet")
    return path


past, new = write("past", 6, 50_000), write("new", 2, 1000)

# %%
# Fit, and predict where the rows lie
# -----------------------------------
# This cluster is two workers inside the present process; for a real one, give ``Client`` its
# address. ``predict`` is lazy, so the predictions can go straight into new files, one
# for each file of rows.
cluster = LocalCluster(
    n_workers=2,
    threads_per_worker=1,
    processes=False,
    protocol="tcp://",
    host="127.0.0.1",
    dashboard_address=None,
)
with cluster, Client(cluster):
    frame = dd.read_parquet(past)
    model = AutoFalkonRegressor(random_state=0)
    model.fit(frame.drop(columns="minutes"), frame["minutes"])

    predictions = model.predict(dd.read_parquet(new))
    print(predictions)
    dd.from_dask_array(predictions[:, None], ["predicted"]).to_parquet(Path(folder.name) / "out")

# %%
# The error is close to the noise of 2 minutes
# --------------------------------------------
results = pd.read_parquet(new)
results["predicted"] = pd.read_parquet(Path(folder.name) / "out")["predicted"].to_numpy()
folder.cleanup()
error = np.sqrt(np.mean((results["predicted"] - results["minutes"]) ** 2))
results.plot.scatter("minutes", "predicted", s=4, title=f"RMSE {error:.2f} minutes")
plt.show()
