"""Saves tiny models in the current format, for every later release to open.

Run `python -m tests.saved.freeze` once for each new format. Older files never change.
"""

import pickle
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._estimators.state import FORMAT_VERSION
from tests.reference import curve

FOLDER = Path(__file__).parent
METHODS = "predict", "decision_function", "predict_proba"


def models():
    """Each fitted model, with its rows and targets."""
    X, y = curve(40)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
    sparse = sp.random_array((40, 2000), density=0.005, random_state=0, format="csr")
    small = {"n_centers": 6, "random_state": 0, "device": "cpu"}
    search = {"gamma_shape": "full", "max_iter": 8, "cv": 2, "random_state": 0}
    cases = {
        "regressor": (FalkonRegressor(gamma=np.eye(3) / 4 + 0.1, **small), X, np.c_[y, y**2]),
        "sparse regressor": (FalkonRegressor(kernel="poly", **small), sparse, y),
        "classifier": (FalkonClassifier(kernel="laplacian", **small), X, labels),
        "multilabel": (FalkonClassifier(loss="log_loss", kernel="rbf", **small), X, X > 0),
        "search": (GradientKernelSearchCV(FalkonRegressor(**small), **search), X, y),
        "classifier search": (
            GradientKernelSearchCV(FalkonClassifier(**small), **search),
            X,
            y > 0,
        ),
    }
    for name, (model, rows, target) in cases.items():
        yield name, model.fit(rows, target), rows, target
    yield "regressor stream", FalkonRegressor(**small).partial_fit(X, y), X, y
    stream = FalkonClassifier(**small).partial_fit(X, labels, classes=np.unique(labels))
    yield "classifier stream", stream, X, labels


def outputs(model, rows):
    return {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}


def main():
    records = {}
    for name, model, rows, target in models():
        record = {"saved": pickle.dumps(model, 4), "rows": rows, "target": target}
        record["outputs"] = outputs(model, rows)
        record["attributes"] = [key for key in vars(model) if not key.startswith("_")]
        if "stream" in name:
            record["resumed"] = outputs(model.partial_fit(rows[:9], target[:9]), rows)
        records[name] = record
    with open(FOLDER / f"format_{FORMAT_VERSION}.pickle", "xb") as file:
        pickle.dump(records, file, 4)


if __name__ == "__main__":
    main()
