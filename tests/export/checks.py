"""Holds both exports of a model to its own predictions."""

import numpy as np
import torch
from sklearn.base import is_classifier

from skfalkon import to_torch
from tests.reference import assert_close, dense

#: For models whose own predictions are in float64 throughout, and cheap to set up.
EXACT = {"dtype": "float64", "backend": "torch", "device": "cpu", "random_state": 0}


def predictions(model, X):
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def assert_exports_predict(server, model, X, encoder=None, tol=1e-11):
    expected = predictions(model, X)
    numbers = np.array(dense(X) if encoder is None else encoder.transform(X))
    assert_close(to_torch(model)(torch.from_numpy(numbers)), expected, tol)
    assert_close(server.load(model)(numbers if encoder is None else X), expected, tol)
