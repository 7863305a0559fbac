"""A smooth loss, which decides where a score such as accuracy cannot."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import take_rows
from .._runtime import row_slices


def smooth_loss(estimator: Any, X: Any, y: Any, weights: Any) -> float:
    """The mean log loss of a classifier, or the mean squared error of a regressor."""
    y = np.asarray(y)
    if not is_classifier(estimator):
        errors = np.reshape(estimator.predict(X), (len(y), -1)) - y.reshape(len(y), -1).astype(
            float
        )
        return float(np.average(np.square(errors).mean(axis=1), weights=weights))
    parts = row_slices(len(y), 2**20 // len(estimator.classes_))
    losses = [_log_losses(estimator, take_rows(X, np.arange(len(y))[b]), y[b]) for b in parts]
    return float(np.average(np.concatenate(losses), weights=weights))


def _log_losses(classifier: Any, X: Any, y: np.ndarray) -> np.ndarray:
    p = classifier.predict_proba(X)
    if y.size > len(y):
        of_truth = np.where(y == 1, p, 1 - p)
    else:  # The fit may have lacked a class.
        of_truth = (p * (y.reshape(-1, 1) == classifier.classes_)).sum(axis=1, keepdims=True)
    return np.asarray(-np.log(of_truth.clip(1e-15)).mean(axis=1))


def best_of_tied(scores: np.ndarray, losses: np.ndarray, best: int) -> int:
    """Of the candidates that score as `best` does, the first with the lowest loss."""
    tied = np.flatnonzero((scores == scores[best]) & (losses < math.inf))
    if not tied.size:
        return best
    return int(tied[np.argmax(losses[tied] <= losses[tied].min() * (1 + 1e-9))])
