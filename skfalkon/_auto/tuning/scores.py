"""Judges predictions of the held-out rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ..._compat import take_rows


class _Regressed(RegressorMixin, BaseEstimator):
    """Hands a scorer predictions that are already made."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def predict(self, X: Any) -> np.ndarray:
        return self.values


class _Classified(ClassifierMixin, BaseEstimator):
    """The same for probabilities."""

    def __init__(self, values: np.ndarray, classes: np.ndarray) -> None:
        self.values, self.classes_ = values, classes

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self.values.argmax(axis=1)])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.values


@dataclass(frozen=True)
class HeldOut:
    """The test rows of every split, one after another. `rows` are their places in the table X.

    Predictions have a row for each, and a column for each target or each of the `classes`.
    """

    X: Any
    rows: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    classes: np.ndarray | None
    #: The caller's, or None for the log loss or R².
    scorer: Any

    def losses(self, predictions: np.ndarray) -> np.ndarray:
        """Each row's log loss, or its squared error as a share of the targets' variances."""
        if self.classes is not None:
            truth = np.searchsorted(self.classes, self.y)[:, None]
            return -np.log(np.take_along_axis(predictions, truth, axis=1)[:, 0].clip(1e-15))
        y = self.y.reshape(len(self.y), -1)
        variance = np.average((y - np.average(y, 0, self.weights)) ** 2, 0, self.weights)
        return np.asarray(((predictions - y) ** 2 / np.where(variance > 0, variance, 1)).mean(1))

    def loss(self, predictions: np.ndarray, part: Any = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[part]
        return float(np.average(self.losses(predictions)[part], weights=weights))

    def score(self, predictions: np.ndarray, part: Any = slice(None)) -> float:
        """The score of some of the rows, where higher is better."""
        if self.scorer is None:
            return (self.classes is None) - self.loss(predictions, part)
        values, y = predictions[part], self.y[part]
        model = (
            _Regressed(values.reshape(y.shape))
            if self.classes is None
            else _Classified(values, self.classes)
        )
        weights = {} if self.weights is None else {"sample_weight": self.weights[part]}
        return float(self.scorer(model, take_rows(self.X, self.rows[part]), y, **weights))
