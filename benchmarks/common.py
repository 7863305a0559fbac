"""The protocol that the benchmarks share: data, errors, timing and tables."""

import importlib.util
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil


class Dataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    is_classification: bool

    def error(self, model) -> float:
        """The test RMSE in standardised units, or the error rate."""
        predictions = np.asarray(model.predict(self.X_test))
        if self.is_classification:
            return float(np.mean(predictions != self.y_test))
        return float(np.sqrt(np.mean((predictions.ravel() - self.y_test) ** 2)))


def split(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """A fixed permutation: 80% to train on, 20% to test on."""
    order = np.random.default_rng(0).permutation(n_rows)
    return order[: int(0.8 * n_rows)], order[int(0.8 * n_rows) :]


def load(folder, name: str, standardise: bool = True) -> Dataset:
    """Split FOLDER/NAME.npz, which holds X and y. A y that is not float holds classes."""
    with np.load(Path(folder) / f"{name}.npz") as archive:
        X, y = archive["X"], archive["y"]
    train, test = split(len(X))
    is_classification = y.dtype.kind != "f"
    if standardise:
        mean, spread = X[train].mean(0, dtype=float), X[train].std(0, dtype=float)
        X = ((X - mean) / np.where(spread > 0, spread, 1)).astype(np.float32)
    if not is_classification:
        y = (y - y[train].mean(dtype=float)) / y[train].std(dtype=float)
    return Dataset(X[train], y[train], X[test], y[test], is_classification)


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def timed(function, *args, **kwargs):
    """The result, and the seconds it took."""
    began = time.perf_counter()
    result = function(*args, **kwargs)
    return result, time.perf_counter() - began


def fastest(function, repeats: int = 5) -> float:
    return min(timed(function)[1] for _ in range(repeats))


def watched(function, *args):
    """The result, the seconds, and the process's `memory_info` from before and all along."""
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info()]

    def watch():
        while not done.wait(0.01):
            readings.append(process.memory_info())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result, seconds = timed(function, *args)
    finally:
        done.set()
        watcher.join()
    return result, seconds, readings


def measured(function, *args):
    """The result, the seconds, and the peak resident megabytes above those at the start."""
    result, seconds, readings = watched(function, *args)
    return result, seconds, (max(each.rss for each in readings) - readings[0].rss) / 1e6


def in_new_process(function, *args):
    """Call where no earlier work has left memory for this one to reuse."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def row(*cells) -> None:
    """Print a line of a table at once, since the next may take minutes."""
    texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"{texts[0]:<34}", *(f"{text:>12}" for text in texts[1:]), flush=True)
