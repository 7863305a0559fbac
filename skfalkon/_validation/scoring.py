"""The one scorer of predictions: each row's loss, and the score that is reported."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier

from .._compat import cached_property, is_plain_scorer, take_rows, takes_weights
from .._data import PackedRows
from .._estimators import BaseFalkon
from .._estimators.input import loss_of
from .._estimators.input.measures import Fences, Measure
from .._runtime import row_slices
from .dataset import Dataset
from .folds import Fold
from .pipelines import Chain

# A probability is raised to this before its logarithm is taken, so that no loss is infinite.
_LEAST_PROBABILITY = 1e-15
# With many classes, a loss is summed over blocks of this many probabilities, to bound its memory.
_BLOCK_VALUES = 2**20


class Verdict(NamedTuple):
    """A score, where higher is better, and a smooth loss for when the score cannot tell.

    Scores that are no further apart than `resolution` count as equal.
    """

    score: float
    loss: float = math.nan
    resolution: float = 0.0

    @classmethod
    def mean(cls, verdicts: list["Verdict"]) -> "Verdict":
        """The mean of those that have a score. One row moves it less than it moves theirs."""
        scored = [verdict for verdict in verdicts if not math.isnan(verdict.score)] or verdicts
        score, loss, resolution = np.mean(scored, axis=0).tolist()
        return cls(score, loss, resolution / len(scored))

    def gain_over(self, first: "Verdict") -> float:
        """The share of the way to a perfect score, which is 1, or 0 for a negated loss."""
        if abs(self.score - first.score) > first.resolution:
            room = 1 - first.score if 0 < first.score <= 1 else abs(first.score)
            return (self.score - first.score) / max(room, first.resolution, 1e-300)
        return 1 - self.loss / first.loss if first.loss > 0 else 0.0


class Trial(NamedTuple):
    """How some values did on all folds. The arrays have the folds' test rows in turn."""

    verdict: Verdict
    predictions: np.ndarray = np.empty(0)
    #: Each row's loss times its weight.
    losses: np.ndarray = np.empty(0)


def measure_of(estimator: Any) -> Measure:
    """How the errors of the Falkon model in this estimator count."""
    return Measure(loss_of(Chain.of(estimator).model))


def probabilities_of(classes: np.ndarray, model: Any, X: Any, unknown: float = 0.0) -> np.ndarray:
    """A column for each of the classes, which is `unknown` where the model never met one."""
    known = model.predict_proba(X)
    probabilities = np.full((len(known), len(classes)), unknown)
    probabilities[:, np.searchsorted(classes, model.classes_)] = known
    return probabilities


def chosen_classes(probabilities: np.ndarray, threshold: Any) -> np.ndarray:
    """The number of the likeliest class; or with a threshold, 1 where the second reaches that."""
    if threshold is None:
        return np.asarray(probabilities.argmax(axis=1))
    return np.asarray(probabilities[:, 1] >= threshold, np.intp)


def _log_losses(y: np.ndarray, probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    if y.size > len(y):  # Each of several labels is present or absent by itself.
        of_truth = np.where(y == 1, probabilities, 1 - probabilities)
    else:
        of_truth = (probabilities * (y.reshape(-1, 1) == classes)).sum(axis=1, keepdims=True)
    return np.asarray(-np.log(of_truth.clip(_LEAST_PROBABILITY)).mean(axis=1))


def mean_loss(estimator: Any, rows: Dataset) -> float:
    """A classifier's log loss on the rows, or a regressor's error under its own loss."""
    y = np.asarray(rows.y)
    if is_classifier(estimator):
        classes, places = estimator.classes_, np.arange(len(y))
        blocks = (places[part] for part in row_slices(len(y), _BLOCK_VALUES // len(classes)))
        losses = np.concatenate(
            [
                _log_losses(y[b], estimator.predict_proba(take_rows(rows.X, b)), classes)
                for b in blocks
            ]
        )
    else:
        measure, predicted = measure_of(estimator), estimator.predict(rows.X)
        losses = measure.errors(y, predicted, measure.fences(y, rows.weights)).mean(axis=1)
    return float(np.average(losses, weights=rows.weights))


class _Stored(BaseEstimator):
    """Hands a caller's scorer the predictions that were already made for the rows X."""

    def __init__(self, X: Any, values: np.ndarray) -> None:
        self.X, self.values = X, values

    def _values_for(self, X: Any) -> np.ndarray:
        if X is not self.X:
            raise TypeError(
                "The scorer asked for predictions of other rows than it was given, but only those "
                "have held-out predictions. Call predict(X) with that very X, and then pick rows."
            )
        return self.values


class _StoredNumbers(RegressorMixin, _Stored):
    def predict(self, X: Any) -> np.ndarray:
        return self._values_for(X)


class _StoredProbabilities(ClassifierMixin, _Stored):
    def __init__(self, X: Any, values: np.ndarray, classes: np.ndarray, threshold: Any) -> None:
        super().__init__(X, values)
        self.classes_, self.threshold = classes, threshold

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[chosen_classes(self._values_for(X), self.threshold)])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._values_for(X)


@dataclass(frozen=True)
class Scorer:
    """Judges predictions of the `rows`, which are the raw test rows of every fold in turn.

    Predictions have a row for each of them, and a column for each target or each of the `classes`.
    A `part` picks some of the rows.
    """

    rows: Dataset
    classes: np.ndarray | None = None
    #: The caller's scorer, or None for the negative log loss, R² or D².
    scoring: Any = None
    #: How a regressor's errors count.
    measure: Measure = field(default_factory=Measure)
    #: Takes a regressor's predictions to the scale of the rows' `given_y`.
    outer: Callable[[np.ndarray], np.ndarray] = np.asarray
    #: Whether the caller's score is of labels that get a threshold.
    cuts: bool = False
    #: The threshold of all rows or of each, once that is known.
    thresholds: np.ndarray | float | None = None

    def predict(self, model: BaseFalkon, X: np.ndarray | PackedRows) -> np.ndarray:
        if isinstance(X, PackedRows):
            return np.concatenate([self.predict(model, X[rows]) for rows in X.blocks()])
        if self.classes is None:
            return np.reshape(model.predict(X), (len(X), -1))
        # A class that the model's training rows lacked is given half a row's share.
        probabilities = probabilities_of(self.classes, model, X, 0.5 / len(model.centers_))
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def judge(self, fitted: Iterable[tuple[Fold[Any], BaseFalkon]]) -> Trial:
        """The trial of a model for each fold."""
        return self.trial(self.predict(model, fold.test.X) for fold, model in fitted)

    def trial(self, by_fold: Iterable[np.ndarray]) -> Trial:
        """The trial of the predictions for each fold, which is the better the lower its loss."""
        predictions = np.concatenate(list(by_fold))
        losses, weights = self._losses(predictions), self.rows.weights
        verdict = Verdict(-float(np.average(losses, weights=weights)))
        return Trial(verdict, predictions, losses if weights is None else losses * weights)

    def as_outputs(self, y: np.ndarray) -> np.ndarray:
        """Targets as perfect predictions of them would be."""
        return y.reshape(len(y), -1) if self.classes is None else 1.0 * (y[:, None] == self.classes)

    @cached_property
    def _fences(self) -> Fences:
        return self.measure.fences(self.rows.y, self.rows.weights)

    @cached_property
    def _units(self) -> np.ndarray:
        baseline = self.measure.baseline(self.rows.y, self.rows.weights, self._fences)
        return np.where(baseline > 0, baseline, 1)

    def _losses(self, predictions: np.ndarray, part: Any = slice(None)) -> np.ndarray:
        """Each row's log loss, or its error as a share of the best constant's mean error."""
        y, predictions = self.rows.y[part], predictions[part]
        if self.classes is not None:
            return _log_losses(y, predictions, self.classes)
        return np.asarray((self.measure.errors(y, predictions, self._fences) / self._units).mean(1))

    def _weights(self, part: Any) -> np.ndarray | None:
        return None if self.rows.weights is None else self.rows.weights[part]

    def loss(self, predictions: np.ndarray, part: Any = slice(None)) -> float:
        return float(np.average(self._losses(predictions, part), weights=self._weights(part)))

    def score(self, predictions: np.ndarray, part: np.ndarray) -> float:
        """Higher is better. It is NaN if the caller's scorer refuses these rows."""
        if self.scoring is not None:
            cuts = self.thresholds
            cuts = cuts[part] if isinstance(cuts, np.ndarray) else cuts
            weights = None if self.callers_weights is None else self.callers_weights[part]
            return self.ask(predictions[part], part, self.rows.given_y[part], weights, cuts)
        if self.classes is not None:
            return -self.loss(predictions, part)
        if len(part) == 1:  # One row has no spread to explain, so that of all rows stands in.
            return 1 - self.loss(predictions, part)
        return self.measure.score(self.rows.y[part], predictions[part], self._weights(part))

    @property
    def callers_weights(self) -> np.ndarray | None:
        """The rows' weights in the caller's score. A threshold makes up for the classes' own."""
        of_classes = self.classes is not None and not self.cuts
        return self.rows.weights if of_classes else self.rows.given_weights

    def ask(self, values: np.ndarray, part: np.ndarray, *others: Any) -> float:
        """`_callers_score`, or NaN if the caller's scorer refuses."""
        try:
            return self._callers_score(values, part, *others)
        except ValueError:
            return math.nan

    def _callers_score(
        self, values: np.ndarray, part: np.ndarray, y: np.ndarray, weights: Any, threshold: Any
    ) -> float:
        """The score of these predictions for some rows, if those had these targets and weights."""
        X = part if is_plain_scorer(self.scoring) else take_rows(self.rows.X, part)
        model = (
            _StoredNumbers(X, self.outer(values).reshape(y.shape))
            if self.classes is None
            else _StoredProbabilities(X, values, self.classes, threshold)
        )
        if weights is None or not takes_weights(self.scoring):
            return float(self.scoring(model, X, y))
        return float(self.scoring(model, X, y, sample_weight=weights))

    def check(self) -> None:
        """Try the caller's scorer on a constant, so that it fails before the tuning if it must."""
        if self.scoring is None:
            return
        if self.callers_weights is not None and not takes_weights(self.scoring):
            warnings.warn(
                f"scoring={self.scoring!r} takes no sample_weight, so its scores count every row "
                "alike. The fits are weighted all the same.",
                stacklevel=5,
            )
        targets = self.as_outputs(self.rows.y)
        constant = np.tile(targets.mean(axis=0), (len(targets), 1))
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")  # Many scores are ill-defined for a constant.
                rows = np.arange(len(targets))
                self._callers_score(constant, rows, self.rows.given_y, self.callers_weights, None)
        except ValueError as error:
            raise ValueError(
                f"scoring={self.scoring!r} cannot score the held-out rows, so choose another or "
                f"set its options with make_scorer. It says: {error}"
            ) from error
