"""How predictions are judged under a regression loss, and which targets lie too far out to."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch

from ..._data.quantiles import quantiles
from ..._losses import Loss, QuantileLoss, RobustLoss, SquaredLoss, TweedieLoss

# A fence stands beyond the quantile that cuts off this tail, by so many times that quantile's
# distance from the median.
_TAIL, _FENCE = 0.05, 3.0
# A predicted mean is raised to this, so that no deviance is infinite.
_LEAST_MEAN = 1e-150
# The lower bound of each target and, in a second row, the upper; or None for no bounds.
Fences: TypeAlias = np.ndarray | None


def _columns(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, np.float64).reshape(len(values), -1)


def _or_ones(weights: np.ndarray | None, y: np.ndarray) -> np.ndarray:
    return np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)


@dataclass(frozen=True)
class Measure:
    """The error that people quote for a loss.

    Huber's is the absolute error, since its own depends on a scale that each fit sets.
    """

    loss: Loss = field(default_factory=SquaredLoss)

    @property
    def score_name(self) -> str:
        """Only R² is called as scikit-learn's scorer is: its D² scorers know no quantile."""
        if self.loss.quadratic:
            return "r2"
        if isinstance(self.loss, TweedieLoss):
            return "D² of the deviance"
        return f"D² of the {'pinball' if isinstance(self.loss, QuantileLoss) else 'absolute'} error"

    def errors(self, y: np.ndarray, predicted: np.ndarray, fences: Fences = None) -> np.ndarray:
        """For each row and target: the squared, absolute or doubled pinball error, or deviance.

        A target beyond the `fences` has only as much error as it takes to reach them.
        """
        y, predicted = _columns(y), _columns(predicted)
        if fences is not None:
            y = y.clip(np.minimum(fences[0], predicted), np.maximum(fences[1], predicted))
        excess: np.ndarray = predicted - y
        if isinstance(self.loss, RobustLoss):
            return np.abs(excess) + (1 - 2 * self.loss.quantile) * excess
        if isinstance(self.loss, TweedieLoss):
            scores = torch.tensor(predicted).clamp(min=_LEAST_MEAN).log()
            return 2 * self.loss.value(scores, torch.tensor(y)).numpy()
        return excess**2

    def baseline(
        self, y: np.ndarray, weights: np.ndarray | None, fences: Fences = None
    ) -> np.ndarray:
        """Each target's mean error under the best constant."""
        y, weights = _columns(y), _or_ones(weights, y)
        if isinstance(self.loss, RobustLoss):
            constant = quantiles(y, weights, self.loss.quantile)
        else:
            constant = np.average(y, 0, weights)
        return np.asarray(np.average(self.errors(y, constant[None], fences), 0, weights))

    def score(
        self, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> float:
        """D²: the share of the baseline that is explained. For the squared loss that is R²."""
        errors = np.average(self.errors(y, predicted), 0, weights)
        baseline = self.baseline(y, weights)
        return 1 - float(np.divide(errors, baseline, np.sign(errors), where=baseline > 0).mean())

    def fences(self, y: np.ndarray, weights: np.ndarray | None) -> Fences:
        """The bounds beyond which the tuning under a robust loss takes a target as wild.

        Moving such a target in to the bound changes no fit that stays within, but it keeps a few
        rows from being most of every error. A side whose values are mostly equal has no bound.
        """
        if not isinstance(self.loss, RobustLoss):
            return None
        y, weights, below = _columns(y), _or_ones(weights, y), self.loss.quantile
        # An extreme quantile's fit lies further out, and so must the fence on its side.
        levels = _TAIL * min(1, 2 * below), 1 - _TAIL * min(1, 2 * (1 - below))
        outer = np.array([quantiles(y, weights, q) for q in levels])
        median = quantiles(y, weights, 0.5)
        return np.where(outer != median, outer + _FENCE * (outer - median), [[-np.inf], [np.inf]])

    def tamed(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """y within its fences."""
        fences = self.fences(y, weights)
        return y if fences is None else _columns(y).clip(*fences).reshape(np.shape(y))
