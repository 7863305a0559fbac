"""Saves tiny models in the current format, for every later release to open.

Run `python -m tests.saved.freeze` once for each new format. Older files never change.
"""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn
from sklearn.pipeline import make_pipeline

from skfalkon import (
    AutoFalkonClassifier,
    AutoFalkonRegressor,
    FalkonClassifier,
    FalkonRegressor,
    GradientKernelSearchCV,
    TableEncoder,
)
from skfalkon._state import FORMAT_VERSION
from tests.reference import curve

FOLDER = Path(__file__).parent
METHODS = "predict", "decision_function", "predict_proba"
SMALL = {"n_centers": 6, "random_state": 0, "device": "cpu"}
SEARCH = {"gamma_shape": "full", "max_iter": 8, "cv": 2, "random_state": 0}


def models():
    """Each fitted model, with its rows and targets."""
    X, y = curve(40)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
    sparse = sp.random_array((40, 2000), density=0.005, random_state=0, format="csr")
    cases = {
        "regressor": (FalkonRegressor(gamma=np.eye(3) / 4 + 0.1, **SMALL), X, np.c_[y, y**2]),
        "sparse regressor": (FalkonRegressor(kernel="poly", **SMALL), sparse, y),
        "classifier": (FalkonClassifier(kernel="laplacian", **SMALL), X, labels),
        "multilabel": (FalkonClassifier(loss="log_loss", kernel="rbf", **SMALL), X, X > 0),
        "warped": (FalkonRegressor(warp=[([-1, 0, 1], [0, 2, 3]), None, None], **SMALL), X, y),
        "quantile": (FalkonRegressor(loss="quantile", quantile=0.8, **SMALL), X, y),
        "counts": (FalkonRegressor(loss="poisson", **SMALL), X, np.exp(y)),
        "amounts": (FalkonRegressor(loss="tweedie", power=1.3, **SMALL), X, np.exp(y)),
        "spread": (FalkonRegressor([0.1, 1], uncertainty=True, **SMALL), X, np.c_[y, y**2]),
        "spread from neighbours": (
            FalkonRegressor(n_centers="all", uncertainty=True, memory_limit="180KB", device="cpu"),
            *curve(80),
        ),
        "search": (GradientKernelSearchCV(FalkonRegressor(**SMALL), **SEARCH), X, y),
        "classifier search": (
            GradientKernelSearchCV(FalkonClassifier(**SMALL), **SEARCH),
            X,
            y > 0,
        ),
    }
    for name, (model, rows, target) in cases.items():
        yield name, model.fit(rows, target), rows, target
    yield "regressor stream", FalkonRegressor(**SMALL).partial_fit(X, y), X, y
    yield "spread stream", FalkonRegressor(uncertainty=True, **SMALL).partial_fit(X, y), X, y
    stream = FalkonClassifier(**SMALL).partial_fit(X, labels, classes=np.unique(labels))
    yield "classifier stream", stream, X, labels


def pipelines():
    """The same for raw tables, which are given as lists so that any pandas can read them."""
    X, y = curve(40)
    columns = {
        "size": np.where(X[:, 1] > 1, np.nan, np.exp(2 * X[:, 0])).tolist(),
        "town": [("Ayr", "Ely", None)[i] for i in np.digitize(X[:, 2], [-0.5, 1])],
        "open": (X[:, 1] > 0).tolist(),
    }
    classifier = make_pipeline(TableEncoder(), FalkonClassifier(**SMALL))
    search = GradientKernelSearchCV(classifier, keep_cv_estimators=True, **SEARCH)
    encoded = make_pipeline(TableEncoder(), FalkonRegressor(**SMALL))
    table = columns | {
        "street": [f"s{i % 10}" for i in range(40)],
        "listed": [f"2024-03-{1 + i % 28:02}" for i in range(40)],
        "price": [f"${1000 + 7 * i:,}.50" for i in range(40)],
    }
    yield "encoder pipeline", encoded.fit(as_rows(table), y), table, y
    once = {"cv": [(np.arange(30), np.arange(30, 40))], "random_state": 0, "device": "cpu"}
    yield "auto regressor", AutoFalkonRegressor(**once).fit(as_rows(table), y), table, y
    yield "auto classifier", AutoFalkonClassifier(**once).fit(as_rows(table), y > 0), table, y > 0
    rows, level = curve(60)
    counts = AutoFalkonRegressor("poisson", cv=2, random_state=0, device="cpu")
    yield "auto with intervals", counts.fit(rows, np.exp(level)), rows, np.exp(level)
    logarithmic = AutoFalkonRegressor("squared_log_error", **once).fit(rows, np.exp(level))
    yield "auto with a logarithm", logarithmic, rows, np.exp(level)
    refitted = AutoFalkonRegressor(tuning=logarithmic.tuning_, device="cpu")
    yield "auto with a tuning", refitted.fit(rows[9:], np.exp(level[9:])), rows, np.exp(level)
    cut = AutoFalkonClassifier(scoring="f1", cv=2, random_state=0, device="cpu")
    yield "auto with a threshold", cut.fit(rows, level > 0.5), rows, level > 0.5
    days = {"day": [f"2024-{1 + i // 10:02}-{1 + 2 * (i % 10):02}" for i in range(60)]}
    rising = np.arange(60) + 9 * np.sin(np.arange(60) / 2)
    dated = AutoFalkonRegressor(random_state=0, device="cpu").fit(as_rows(days)[:45], rising[:45])
    yield "auto with a time", dated, days, rising
    twice = np.r_[0:60, 0:20]
    notes = {
        "note": [f"room {i % 7} on floor {i % 5} is free" for i in range(60)],
        "x": [*level[:60]],
    }
    schema = TableEncoder().fit(as_rows(notes), level[:60]).schema_ | {"score": True}
    worded = make_pipeline(TableEncoder(schema=schema), FalkonRegressor(**SMALL))
    yield "text pipeline", worded.fit(as_rows(notes), level[:60]), notes, level[:60]
    recalling = AutoFalkonClassifier(cv=2, random_state=0, device="cpu")
    yield "auto with copies", recalling.fit(rows[twice], level[twice] > 0), rows, level > 0
    codes = np.random.default_rng(0).integers(26, size=(2, 300))
    paired = {
        name: [f"{name}{code}" for code in row] for name, row in zip("ab", codes, strict=True)
    }
    schema = TableEncoder().fit(as_rows(paired), codes.prod(axis=0)).schema_ | {"pairs": [[0, 1]]}
    encoded = make_pipeline(TableEncoder(schema=schema), FalkonRegressor(**SMALL))
    yield (
        "pairs pipeline",
        encoded.fit(as_rows(paired), codes.prod(axis=0)),
        paired,
        codes.prod(axis=0),
    )
    yield "pipeline search", search.fit(as_rows(columns), y > 0), columns, y > 0


def as_rows(rows):
    return pd.DataFrame(rows) if isinstance(rows, dict) else rows


def outputs(model, rows):
    found = {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}
    if getattr(model, "uncertainty", False):
        found["std"] = model.predict(rows, return_std=True)[1]
    if hasattr(model, "_bands"):
        found["interval"] = model.predict_interval(rows, 0.8)
    return found


def record_of(name, model, rows, target):
    record = {"saved": pickle.dumps(model, 4), "rows": rows, "target": target}
    record["outputs"] = outputs(model, as_rows(rows))
    record["attributes"] = [key for key in vars(model) if not key.startswith("_")]
    if "stream" in name:
        record["resumed"] = outputs(model.partial_fit(rows[:9], target[:9]), rows)
    if "pipeline" in name:
        record["scikit-learn"] = sklearn.__version__
    return record


def main():
    for suffix, cases in (("", models), ("_pipelines", pipelines)):
        if not (path := FOLDER / f"format_{FORMAT_VERSION}{suffix}.pickle").exists():
            records = {case[0]: record_of(*case) for case in cases()}
            path.write_bytes(pickle.dumps(records, 4))


if __name__ == "__main__":
    main()
