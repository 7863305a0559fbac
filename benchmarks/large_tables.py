"""`AutoFalkonRegressor` on large generated tables, in memory and on Dask workers.

python -m benchmarks.large_tables [memory] [workers] [growth] [flights] [--folder DATA]
"""

import argparse
import os
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import psutil

from skfalkon import AutoFalkonRegressor

from . import tables
from .common import in_new_process, row, timed, watched

LEVELS = 5, 20, 50, 200, 1000, 5000
MILLION, PARTITION = 1_000_000, 50_000
WORKER_LIMIT = 1e9


def numbers(n_rows: int, seed: int, n_columns: int = 7) -> pd.DataFrame:
    """Normal numbers, and a target with noise of 0.3."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.standard_normal(n_rows)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def categories(n_rows: int, seed: int) -> pd.DataFrame:
    """Four such numbers, and six categories whose levels each have an effect."""
    table, random = numbers(n_rows, seed, 4), np.random.default_rng([seed, 1])
    for n_levels in LEVELS:
        codes = random.integers(n_levels, size=n_rows)
        table[f"c{n_levels}"] = np.array([f"level{k}" for k in range(n_levels)], object)[codes]
        table["y"] += 0.3 * np.random.default_rng(n_levels).standard_normal(n_levels)[codes]
    return table


def dated(n_rows: int, seed: int) -> pd.DataFrame:
    """Those, with a date and a level that wanders, so that later rows get a blend of their own."""
    days = np.random.default_rng([seed, 2]).integers(1500, size=n_rows)
    level = 0.1 * np.random.default_rng(0).standard_normal(1500).cumsum()
    table = categories(n_rows, seed)
    return table.assign(day=pd.to_datetime(days, unit="D"), y=table["y"] + level[days])


def wide(n_rows: int, seed: int) -> pd.DataFrame:
    """The categories, and so many more numbers that the encoded table is as large as the raw."""
    others = np.random.default_rng([seed, 3]).standard_normal((n_rows, 80))
    return pd.concat([categories(n_rows, seed), pd.DataFrame(others).add_prefix("z")], axis=1)


def apart(table):
    return table.drop(columns="y"), table["y"]


def error(model, make) -> float:
    X, y = apart(make(100_000, 10**6))
    return float(np.sqrt(np.mean((model.predict(X) - y) ** 2)))


def fit(X, y, **params):
    """The model, the seconds, and the most gigabytes that this process has held."""
    model, seconds, readings = watched(AutoFalkonRegressor(random_state=0, **params).fit, X, y)
    return model, seconds, max(each.rss for each in readings) / 1e9, readings[0].rss / 1e9


def in_memory(make, limit: str | None) -> None:
    model, seconds, peak, before = fit(*apart(make(MILLION, 0)), memory_limit=limit)
    centers = "+".join(str(len(each.centers_)) for each in model.estimators_)
    row(f"{make.__name__}, limit {limit}", seconds, before, peak, error(model, make), centers)


def memory(folder: Path) -> None:
    row("a million rows", "seconds", "GB before", "peak GB", "RMSE", "centres")
    for case in (numbers, None), (categories, None), (categories, "500MB"), (dated, None):
        in_new_process(in_memory, *case)


@contextmanager
def cluster(memory_limit: float | str = "auto"):
    from distributed import Client, LocalCluster

    # Starting workers limits the threads of every later process.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
        ) as workers,
        Client(workers) as client,
    ):
        yield client


@contextmanager
def in_files(make, n_rows: int):
    """A Dask frame that reads so many rows from Parquet files."""
    import dask.dataframe as dd

    with tempfile.TemporaryDirectory() as folder:
        for number in range(n_rows // PARTITION):
            make(PARTITION, number).to_parquet(Path(folder) / f"{number:04}.parquet")
        yield dd.read_parquet(folder, split_row_groups=False)


def kill_in_the_last_fit(client, done: threading.Event) -> None:
    """Kill one of the cluster's workers once the solver's passes have begun."""
    while not done.wait(1):
        held = client.has_what().items()
        if busy := [worker for worker, keys in held if any("_cache" in str(k) for k in keys)]:
            psutil.Process(client.run(os.getpid, workers=busy[:1])[busy[0]]).kill()
            return


def beyond_the_workers() -> None:
    with in_files(wide, 4 * MILLION) as frame, cluster(WORKER_LIMIT) as client:
        size = frame.npartitions * wide(PARTITION, 0).memory_usage(deep=True).sum() / WORKER_LIMIT
        before, done = set(client.nthreads()), threading.Event()
        threading.Thread(target=kill_in_the_last_fit, args=(client, done)).start()
        try:
            model, seconds, peak, _ = fit(*apart(frame))
        finally:
            done.set()
        lost = len(before - set(client.nthreads()))
    row(f"{size:.1f} times a worker's limit", seconds, peak, lost, error(model, wide))


def workers(folder: Path) -> None:
    row(f"two workers of {WORKER_LIMIT / 1e9} GB", "seconds", "client GB", "workers lost", "RMSE")
    in_new_process(beyond_the_workers)


def on_workers(n_rows: int) -> None:
    with in_files(categories, n_rows) as frame, cluster():
        model, seconds, peak, _ = fit(*apart(frame))
    centers = "+".join(str(len(each.centers_)) for each in model.estimators_)
    row(f"{n_rows:,}", seconds, peak, error(model, categories), centers)


def growth(folder: Path) -> None:
    row("rows on two workers", "seconds", "client GB", "RMSE", "centres")
    for n_rows in (MILLION // 2, 5 * MILLION):
        in_new_process(on_workers, n_rows)


def flights(folder: Path) -> None:
    import dask.dataframe as dd

    table = tables.load(folder, "flights")
    row("flights", "seconds", "error")
    model, seconds = timed(tables.auto_for(table).fit, table.X, table.y)
    row("in memory", seconds, table.error(model))
    frame = dd.from_pandas(table.X.assign(y=table.y).reset_index(drop=True), 8)
    with cluster():
        model, seconds = timed(tables.auto_for(table).fit, *apart(frame))
    row("on two workers", seconds, table.error(model))


def main() -> None:
    parts = {each.__name__: each for each in (memory, workers, growth, flights)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--folder", type=Path, help="where flights.npz is")
    arguments = parser.parse_args()
    names = arguments.parts or [name for name in parts if arguments.folder or name != "flights"]
    if not set(names) <= set(parts) or ("flights" in names and not arguments.folder):
        parser.error(f"the parts must be among {list(parts)}, and flights needs --folder")
    for name in names:
        parts[name](arguments.folder)


if __name__ == "__main__":
    main()
