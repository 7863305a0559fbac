"""How fast tables are encoded."""

import time

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

from skfalkon import AutoFalkonRegressor, TableEncoder

from .common import in_new_process, measured, row

LEVELS = 2, 3, 5, 8, 12, 20, 50, 200, 1000, 5000


def generated(n_rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Ten columns of numbers, every other one skewed and with gaps, and ten of text."""
    random, columns = np.random.default_rng(0), {}
    for i in range(10):
        values = random.standard_normal(n_rows)
        skewed = np.where(random.random(n_rows) < 0.05, np.nan, np.exp(values))
        columns[f"number {i}"] = skewed if i % 2 else values
    for n_levels in LEVELS:
        levels = np.array([f"level {i}" for i in range(n_levels)], dtype=object)
        columns[f"text {n_levels}"] = levels[random.integers(n_levels, size=n_rows)]
    return pd.DataFrame(columns), columns["number 0"] + random.standard_normal(n_rows)


def cpu_seconds(function, *args) -> float:
    began = time.process_time()
    function(*args)
    return time.process_time() - began


def one_run(n_rows: int):
    """The outputs, seconds and megabytes of `fit_transform`, and a row's milliseconds."""
    encoder = TableEncoder()
    X, y = generated(n_rows)
    megabytes = measured(encoder.fit_transform, X, y)[2]
    seconds = min(cpu_seconds(encoder.fit_transform, X, y) for _ in range(3))
    rows = [X.iloc[[i]] for i in range(200)]
    latency = np.median([cpu_seconds(encoder.transform, each) for each in rows])
    return len(encoder.get_feature_names_out()), seconds, megabytes, 1000 * float(latency)


def speed(folder, datasets):
    """CPU time and memory to encode a generated frame of 20 columns."""
    row("", "rows", "outputs", "seconds", "MB", "one row, ms")
    for n_rows in (100_000, 1_000_000):
        row("TableEncoder", n_rows, *in_new_process(one_run, n_rows))


def text(folder, datasets):
    """CPU time for 100,000 texts of 50 words, and to predict one raw row that has such a text."""
    random = np.random.default_rng(0)
    words = np.array(["".join(w) for w in random.choice(list("abcdefghijklmnop"), (30_000, 6))])
    chosen = random.zipf(1.1, (100_000, 50)) % len(words)
    X = pd.DataFrame({"text": list(map(" ".join, words[chosen])), "x": random.random(len(chosen))})
    y = random.standard_normal(len(words))[chosen].sum(axis=1) + 10 * X["x"]
    ours = cpu_seconds(TableEncoder().fit_transform, X, y)
    theirs = cpu_seconds(TfidfVectorizer(ngram_range=(1, 2)).fit_transform, X["text"])
    model = AutoFalkonRegressor(random_state=0).fit(X[:6000], y[:6000])
    latency = np.median([cpu_seconds(model.predict, X.iloc[[i]]) for i in range(200)])
    row("", "seconds", "TF-IDF", "ratio", "one row, ms")
    row("TableEncoder", ours, theirs, ours / theirs, 1000 * float(latency))
