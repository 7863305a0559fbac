"""What it costs to serve `AutoFalkon*`, beside CatBoost, and whether its ONNX graph is right."""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import skfalkon
from skfalkon._auto.predicting import additions_of
from skfalkon._runtime.threads import thread_count

from . import hard, tables
from .common import row, timed

TABLES = "credit_g telco_churn adult amazon_access"
N_ROWS, N_ROUNDS = 200, 7
# What a new process does with the `path` of a model and a row's `cells`, to get `result`.
PROGRAMS = {
    "onnxruntime": """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(path, options)
result = session.run(None, {name: numpy.array([cell]) for name, cell in cells.items()})[0]
""",
    "CatBoost": """
import catboost
model = catboost.CatBoostClassifier().load_model(path)
result = model.predict_proba([list(cells.values())], thread_count=1)
""",
    "skfalkon": """
import pickle, pandas
result = pickle.load(open(path, "rb")).predict_proba(pandas.DataFrame([cells]))
""",
}
# getrusage would also count the memory of the process that started this one.
PROCESS = """
import json, sys, time
path, cells = sys.argv[1], json.loads(sys.argv[2])
{}
now, peak = time.monotonic(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
print(json.dumps([now, int(peak) * 1024 / 1e6, result.tolist()]))
"""


def first_prediction(program: str, path: Path, cells: dict, expected: np.ndarray):
    """The seconds from the start of a process to its answer, and its peak megabytes."""
    command = [sys.executable, "-c", PROCESS.format(program), path, json.dumps(cells)]
    began = time.monotonic()
    printed = subprocess.run(command, check=True, capture_output=True).stdout
    answered, megabytes, result = json.loads(printed)
    np.testing.assert_allclose(result, expected, atol=1e-9)
    return answered - began, megabytes


def one_row(predict, X) -> float:
    """The median milliseconds for a frame of one row."""
    frames = [X.iloc[[i]] for i in range(N_ROWS)]
    return 1000 * float(np.median([timed(predict, frame)[1] for frame in frames]))


def cells_of(X) -> dict:
    """The first row, as floats and texts."""
    numbers = X.select_dtypes("number").columns
    typed = {name: float if name in numbers else "string" for name in X}
    return (
        X[:1]
        .astype(typed)
        .fillna(dict.fromkeys(X.columns.difference(numbers), ""))
        .iloc[0]
        .to_dict()
    )


def compare(name: str, ours, X, theirs, X_filled) -> None:
    """The learners take turns, and each figure is the median of the rounds."""
    their_predict = partial(theirs.predict_proba, thread_count=1)
    rounds = [
        (one_row(ours.predict_proba, X), one_row(their_predict, X_filled)) for _ in range(N_ROUNDS)
    ]
    latency = dict(zip(("skfalkon", "CatBoost"), np.median(rounds, axis=0).tolist(), strict=True))
    our_case = cells_of(X), ours.predict_proba(X[:1])
    cases = dict.fromkeys(PROGRAMS, our_case)
    cases["CatBoost"] = cells_of(X_filled), their_predict(X_filled[:1])
    with tempfile.TemporaryDirectory() as folder:
        paths = {label: Path(folder, label) for label in PROGRAMS}
        paths["onnxruntime"].write_bytes(skfalkon.to_onnx(ours).SerializeToString())
        paths["skfalkon"].write_bytes(pickle.dumps(ours))
        theirs.save_model(str(paths["CatBoost"]))
        starts = [
            [first_prediction(PROGRAMS[label], paths[label], *cases[label]) for label in PROGRAMS]
            for _ in range(N_ROUNDS)
        ]
        for label, start in zip(PROGRAMS, np.median(starts, axis=0).tolist(), strict=True):
            size = paths[label].stat().st_size / 1e6
            row(f"{name}, {label}", latency.get(label, ""), *start, size)


def serving(folder, datasets):
    """One row of a raw frame, and a new process up to its first prediction. It needs Linux."""
    row("", "one row, ms", "start, s", "peak MB", "file MB")
    for name in datasets:
        table = tables.load(folder, name)
        ours = skfalkon.AutoFalkonClassifier(random_state=0).fit(table.X, table.y)
        theirs, (X_filled, X_test_filled) = tables.catboost_for(table)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Column ")  # Some rows have unseen levels.
            compare(name, ours, table.X_test, theirs.fit(X_filled, table.y), X_test_filled)


def _input(cells: pd.Series, kind: str) -> np.ndarray:
    """A column as the manual says to feed it."""
    if kind == "date":
        cells = pd.to_datetime(cells, utc=True) - pd.Timestamp(0, tz="UTC")
    if kind in ("date", "duration"):
        return pd.to_timedelta(cells).dt.total_seconds().to_numpy()
    if kind == "number":
        return cells.to_numpy(float, na_value=np.nan)
    return cells.astype("string").fillna("").to_numpy(object)


def agreement(folder, datasets, n_rows: int | None = None, max_time: float | None = None):
    """The largest difference of the ONNX graph from a probability or a standardised prediction.

    It is taken on the test rows, from the model as it was fitted, and then from the same model
    computing in float64. With `n_rows`, at most so many rows train and test, evenly spaced.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    row("", "input", "later blend", "as fitted", "in float64")
    for name in datasets:
        table = (hard if name in hard.SUITE.split() else tables).load(folder, name)
        X, y, X_test = (a[:: -(-len(a) // (n_rows or len(a)))] for a in table[:3])
        model = tables.auto_for(table).set_params(max_time=max_time).fit(X, y)
        session = onnxruntime.InferenceSession(skfalkon.to_onnx(model).SerializeToString(), options)
        if kinds := json.loads(session.get_modelmeta().custom_metadata_map.get("kinds", "{}")):
            inputs = {column: _input(X_test[column], kind) for column, kind in kinds.items()}
        else:
            inputs = {"X": model.encoder_.transform(X_test)}
        (output,) = session.run(None, inputs)
        predict = model.predict_proba if table.is_classification else model.predict
        differences = [np.abs(output - predict(X_test)).max()]
        for member in model.estimators_:
            member.dtype_ = "float64"
        differences.append(np.abs(output - predict(X_test)).max())
        row(name, "raw" if kinds else "encoded", bool(additions_of(model)[0]), *differences)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shipping", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", help="the tables, in place of the usual ones")
    parser.add_argument("--agreement", action="store_true", help="export both suites' tables")
    parser.add_argument("--rows", type=int, help="with --agreement, a sample of so many rows")
    parser.add_argument("--max-time", type=float, help="with --agreement, the seconds for a fit")
    asked = parser.parse_intermixed_args()
    if asked.agreement:
        datasets = asked.tables or f"{tables.SUITE} {hard.SUITE}".split()
        agreement(asked.folder, datasets, asked.rows, asked.max_time)
    else:
        serving(asked.folder, asked.tables or TABLES.split())


if __name__ == "__main__":
    main()
