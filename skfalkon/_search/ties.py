"""A smooth loss, which decides where a score such as accuracy cannot."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import take_rows
from .._data.structure import Split
from .._estimators.input import Measure, loss_of
from .._runtime import row_slices
from .wrappers import locate

# Accuracy cannot tell models apart that differ in no more rows than this.
CHANCE_ROWS = 2.5


def measure_of(regressor: Any) -> Measure:
    return Measure(loss_of(locate(regressor)[1]))


def smooth_loss(estimator: Any, X: Any, y: Any, weights: Any) -> float:
    """The mean log loss of a classifier, or the mean error of a regressor under its own loss."""
    y = np.asarray(y)
    if not is_classifier(estimator):
        measure, predicted = measure_of(estimator), estimator.predict(X)
        errors = measure.errors(y, predicted, measure.fences(y, weights))
        return float(np.average(errors.mean(axis=1), weights=weights))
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


def accuracy_margin(best: float, y: Any, weights: Any, splits: list[Split]) -> float:
    """How far below the `best` accuracy a candidate still ties with it.

    That is zero, unless the best does no better than always naming the commonest label, as when
    a class is rare. Then a lead of a row or two is luck.
    """
    y = np.asarray(y)
    labels = np.unique(y, return_inverse=True, axis=0 if y.size > len(y) else None)[1].ravel()
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    tests = [test for _, test in splits]
    totals = [np.bincount(labels[test], weights[test]) for test in tests]
    constant = np.mean([total.max() / total.sum() for total in totals])
    chance = CHANCE_ROWS / len(np.unique(np.concatenate(tests)))
    return chance if best <= constant + chance else 0.0


def best_of_tied(scores: np.ndarray, losses: np.ndarray, best: int, margin: float) -> int:
    """Of the candidates that score within `margin` of `best`, the first with the lowest loss."""
    tied = np.flatnonzero((scores >= scores[best] - margin) & (losses < math.inf))
    if not tied.size:
        return best
    return int(tied[np.argmax(losses[tied] <= losses[tied].min() * (1 + 1e-9))])
