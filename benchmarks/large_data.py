"""Fits from a memory map and on Dask workers, beside what the cost model predicts.

python -m benchmarks.large_data [map] [workers] [stream] [--rows N] [--folder FOLDER]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import psutil

from skfalkon import FalkonRegressor

from .common import fastest, in_new_process, row, timed, watched

N_FEATURES, N_CENTERS, CHUNK = 16, 1000, 100_000
# Besides its iterations, CG reads the rows for its preconditioner, its start and its check.
EXTRA_PASSES = 3


def model() -> FalkonRegressor:
    return FalkonRegressor(n_centers=N_CENTERS, device="cpu", random_state=0)


def make_chunk(number: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(number)
    X = random.standard_normal((CHUNK, N_FEATURES), dtype=np.float32)
    return X, np.sin(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.1 * random.standard_normal(CHUNK)


def write_files(folder: Path, n_rows: int) -> None:
    if (folder / "y.npy").exists() and len(np.load(folder / "y.npy", "r")) >= n_rows:
        return
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (n_rows, N_FEATURES))
    y = np.empty(n_rows)
    for start in range(0, n_rows, CHUNK):
        X[start : start + CHUNK], y[start : start + CHUNK] = make_chunk(1 + start // CHUNK)
    X.flush()
    np.save(folder / "y.npy", y)


def mapped(folder: Path, start: int, stop: int) -> list[np.ndarray]:
    return [np.load(folder / name, mmap_mode="r")[start:stop] for name in ("X.npy", "y.npy")]


def warm_up() -> FalkonRegressor:
    """A fit that is just large enough to load the compiled loops."""
    return model().fit(*(part[:30_000] for part in make_chunk(0)))


def seconds_per_entry(fitted: FalkonRegressor) -> float:
    """The time of one kernel entry in a pass."""
    X = np.tile(make_chunk(0)[0], (4, 1))
    return fastest(lambda: fitted.predict(X), 3) / (len(X) * N_CENTERS)


def predicted_seconds(fitted: FalkonRegressor, n_rows: int, entry: float) -> float:
    return (fitted.n_iter_ + EXTRA_PASSES) * n_rows * N_CENTERS * entry


def peak_private(function, *args):
    """The result, the seconds, and the most resident megabytes that no file backs."""
    result, seconds, readings = watched(function, *args)
    return result, seconds, max(each.rss - getattr(each, "shared", 0) for each in readings) / 1e6


def fit_from_map(folder: Path, n_rows: int) -> float:
    entry = seconds_per_entry(warm_up())
    fitted, seconds, megabytes = peak_private(model().fit, *mapped(folder, 0, n_rows))
    expected, score = predicted_seconds(fitted, n_rows, entry), fitted.score(*make_chunk(0))
    row(f"{n_rows:,}", seconds, expected, 1e9 * entry, fitted.n_iter_, megabytes, score)
    return seconds


def memory_map(folder: Path, n_rows: int) -> None:
    row("rows from a map", "seconds", "predicted", "ns an entry", "iterations", "private MB", "R²")
    few, many = (in_new_process(fit_from_map, folder, n) for n in (n_rows // 10, n_rows))
    row("ten times the rows take", many / few)


def stream(folder: Path, n_rows: int) -> None:
    streamed, n_rows = model(), max(CHUNK, n_rows // 50)

    def feed():
        for start in range(0, n_rows, CHUNK):
            streamed.partial_fit(*mapped(folder, start, start + CHUNK))

    model().partial_fit(*mapped(folder, 0, 30_000))
    row("rows in a stream", "seconds", "to solve", "R²")
    seconds, solving = timed(feed)[1], timed(lambda: streamed.dual_coef_)[1]
    row(f"{n_rows:,}", seconds, solving, streamed.score(*make_chunk(0)))


def fit_locally(folder: Path, n_rows: int) -> float:
    entry = seconds_per_entry(warm_up())
    fitted, seconds = timed(model().fit, *map(np.array, mapped(folder, 0, n_rows)))
    expected = predicted_seconds(fitted, n_rows, entry)
    row("local, every core", seconds, expected, 1e9 * entry, fitted.n_iter_)
    return seconds


def fit_on_workers(client, folder: Path, n_rows: int) -> tuple[float, float]:
    """The fit's seconds, and those of a kernel entry while every worker is busy."""
    import dask
    import dask.array as da
    from distributed import wait

    addresses = list(client.nthreads())
    warm = client.gather([client.submit(warm_up, workers=[a], pure=False) for a in addresses])[0]
    rates = [client.submit(seconds_per_entry, warm, workers=[a], pure=False) for a in addresses]
    entry = 1 / sum(1 / seconds for seconds in client.gather(rates))

    def read(start):
        return [np.array(part) for part in mapped(folder, start, start + CHUNK)]

    parts = [dask.delayed(read, nout=2)(start) for start in range(0, n_rows, CHUNK)]
    X = da.concatenate([da.from_delayed(p[0], (CHUNK, N_FEATURES), np.float32) for p in parts])
    y = da.concatenate([da.from_delayed(p[1], (CHUNK,), np.float64) for p in parts])
    X, y = client.persist([X, y])
    wait([X, y])
    before = psutil.net_io_counters().bytes_sent
    fitted, seconds = timed(model().fit, X, y)
    traffic = (psutil.net_io_counters().bytes_sent - before) / 1e6
    expected = predicted_seconds(fitted, n_rows, entry)
    name = f"{len(addresses)} one-thread worker(s)"
    row(name, seconds, expected, 1e9 * entry, fitted.n_iter_, traffic)
    return seconds, entry


def workers(folder: Path, n_rows: int) -> None:
    from distributed import Client, LocalCluster

    n_rows //= 10
    row(f"{n_rows:,} rows", "seconds", "predicted", "ns an entry", "iterations", "traffic MB")
    local = fit_locally(folder, n_rows)
    environment = dict(os.environ)
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        one, entry_alone = fit_on_workers(client, folder, n_rows)
        cluster.scale(2)
        client.wait_for_workers(2)
        two, entry_together = fit_on_workers(client, folder, n_rows)
    # Starting workers limits the threads of every later process.
    os.environ.clear()
    os.environ.update(environment)
    row("speed-up of two workers", one / two)
    row("that of two bare processes", entry_alone / entry_together)
    row("two workers' time over local", two / local)


def main() -> None:
    parts = {"map": memory_map, "stream": stream, "workers": workers}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--rows", type=int, default=20_000_000, help="a multiple of 1,000,000")
    parser.add_argument("--folder", type=Path, help="keeps the data, 72 bytes a row, for reuse")
    arguments = parser.parse_args()
    if arguments.rows % (10 * CHUNK) or not set(arguments.parts) <= set(parts):
        parser.error(f"--rows must be a multiple of 1,000,000, and the parts among {list(parts)}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_files(folder, arguments.rows)
        for name in arguments.parts or parts:
            parts[name](folder, arguments.rows)


if __name__ == "__main__":
    main()
