"""What it costs to serve an `AutoFalkonClassifier`, beside CatBoost. It needs Linux.

python -m benchmarks.shipping FOLDER [TABLE ...]
"""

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

import skfalkon

from . import tables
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
    """One row of a raw frame, and a new process up to its first prediction."""
    row("", "one row, ms", "start, s", "peak MB", "file MB")
    for name in datasets:
        table = tables.load(folder, name)
        ours = skfalkon.AutoFalkonClassifier(random_state=0).fit(table.X, table.y)
        theirs, (X_filled, X_test_filled) = tables.catboost_for(table)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Column ")  # Some rows have unseen levels.
            compare(name, ours, table.X_test, theirs.fit(X_filled, table.y), X_test_filled)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    serving(Path(sys.argv[1]), sys.argv[2:] or TABLES.split())
