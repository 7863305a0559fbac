"""Judges predictions of the held-out rows."""

import math
import warnings
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from ..._compat import take_rows, takes_weights
from ..._estimators.input.measures import Fences, Measure


def probabilities_of(
    classes: np.ndarray, model: Any, X: np.ndarray, unknown: float = 0.0
) -> np.ndarray:
    """A column for each of the classes, which is `unknown` where the model never met one."""
    probabilities = np.full((len(X), len(classes)), unknown)
    probabilities[:, np.searchsorted(classes, model.classes_)] = model.predict_proba(X)
    return probabilities


class _Made(BaseEstimator):
    """Hands a scorer the predictions that were already made for the rows X."""

    def __init__(self, X: Any, values: np.ndarray) -> None:
        self.X, self.values = X, values

    def _values_for(self, X: Any) -> np.ndarray:
        if X is not self.X:
            raise TypeError(
                "The scorer asked for predictions of other rows than it was given, but only those "
                "have held-out predictions. Call predict(X) with that very X, and then pick rows."
            )
        return self.values


class _Regressed(RegressorMixin, _Made):
    def predict(self, X: Any) -> np.ndarray:
        return self._values_for(X)


class _Classified(ClassifierMixin, _Made):
    def __init__(self, X: Any, values: np.ndarray, classes: np.ndarray) -> None:
        super().__init__(X, values)
        self.classes_ = classes

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self._values_for(X).argmax(axis=1)])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._values_for(X)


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
    #: The caller's, or None for the log loss, R² or D².
    scorer: Any
    #: How a regressor's errors count.
    measure: Measure = field(default_factory=Measure)

    @cached_property
    def _fences(self) -> Fences:
        return self.measure.fences(self.y, self.weights)

    @cached_property
    def _units(self) -> np.ndarray:
        baseline = self.measure.baseline(self.y, self.weights, self._fences)
        return np.where(baseline > 0, baseline, 1)

    def losses(self, predictions: np.ndarray) -> np.ndarray:
        """Each row's log loss, or its error as a share of the best constant's mean error."""
        if self.classes is not None:
            truth = np.searchsorted(self.classes, self.y)[:, None]
            return -np.log(np.take_along_axis(predictions, truth, axis=1)[:, 0].clip(1e-15))
        errors = self.measure.errors(self.y, predictions, self._fences)
        return np.asarray((errors / self._units).mean(1))

    def loss(self, predictions: np.ndarray, part: Any = slice(None)) -> float:
        weights = None if self.weights is None else self.weights[part]
        return float(np.average(self.losses(predictions)[part], weights=weights))

    def score(self, predictions: np.ndarray, part: Any = slice(None)) -> float:
        """The score of some of the rows, where higher is better. NaN if the scorer refuses them."""
        if self.scorer is not None:
            try:
                return self._callers_score(predictions, part)
            except ValueError:
                return math.nan
        y, weights = self.y[part], None if self.weights is None else self.weights[part]
        if self.classes is None and len(y) > 1:
            return self.measure.score(y, predictions[part], weights)
        return (self.classes is None) - self.loss(predictions, part)

    def _callers_score(self, predictions: np.ndarray, part: Any) -> float:
        X, values, y = take_rows(self.X, self.rows[part]), predictions[part], self.y[part]
        model = (
            _Regressed(X, values.reshape(y.shape))
            if self.classes is None
            else _Classified(X, values, self.classes)
        )
        if self.weights is None or not takes_weights(self.scorer):
            return float(self.scorer(model, X, y))
        return float(self.scorer(model, X, y, sample_weight=self.weights[part]))

    def check_scorer(self) -> None:
        """Try it on a constant's predictions, so that it fails before the tuning if it must."""
        if self.scorer is None:
            return
        if self.weights is not None and not takes_weights(self.scorer):
            warnings.warn(
                f"scoring={self.scorer!r} takes no sample_weight, so its scores count every row "
                "alike. The fits are weighted all the same.",
                stacklevel=3,
            )
        targets = self.y if self.classes is None else self.y[:, None] == self.classes
        constant = np.tile(targets.mean(axis=0), (len(targets), 1))
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")  # Many scores are ill-defined for a constant.
                self._callers_score(constant, slice(None))
        except ValueError as error:
            raise ValueError(
                f"scoring={self.scorer!r} cannot score the held-out rows, so choose another or "
                f"set its options with make_scorer. It says: {error}"
            ) from error
