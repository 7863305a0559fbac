"""What a table regressor minimises: a loss, of the targets or of their logarithms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer

from ..._compat import metric_of
from ..._estimators import FalkonRegressor
from ..._estimators.input import loss_of
from ..._losses import TweedieLoss
from ..._validation import Dataset

# For each metric of scikit-learn's, the loss whose minimum is best by it.
_LOSS_OF_METRIC = {
    "mean_absolute_error": "absolute_error",
    "median_absolute_error": "absolute_error",
    "d2_absolute_error_score": "absolute_error",
    "mean_absolute_percentage_error": "percentage_error",
    "mean_squared_log_error": "squared_log_error",
    "root_mean_squared_log_error": "squared_log_error",
    "mean_poisson_deviance": "poisson",
    "mean_gamma_deviance": "gamma",
    "mean_pinball_loss": "quantile",
    "d2_pinball_score": "quantile",
    "mean_tweedie_deviance": "tweedie",
    "d2_tweedie_score": "tweedie",
}
# Under the percentage error, zeros and this share of the other targets count as the next smallest.
# Otherwise one target near zero would have nearly all of the weight.
_TINY_SHARE = 0.02
# A logarithm and its reverse change a number by less than this share.
_ROUNDING = 1e-14


def _in_float64(logarithmic: bool, table: Dataset) -> Dataset:
    y = np.asarray(table.y, np.float64)  # Squares must not overflow.
    return replace(table, y=np.log1p(y) if logarithmic else y)


def _over_sizes(floor: float, mean: float, table: Dataset) -> Dataset:
    """The percentage error is the absolute error over the target's size."""
    table = _in_float64(False, table)
    factors = 1 / abs(table.y).clip(floor) / mean
    return replace(table, weights=factors * (1 if table.weights is None else table.weights))


@dataclass(frozen=True)
class Aim:
    """Its fields are what is saved. The whole fit works on the rows that its `coding` gives."""

    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5
    #: Whether no prediction and no bound may be below zero.
    floored: bool = False

    @classmethod
    def for_scoring(cls, scoring: Any) -> "Aim":
        """The squared error, unless the scorer's metric has a loss of its own."""
        name, options = metric_of(get_scorer(scoring))
        loss, power = _LOSS_OF_METRIC.get(name, "squared_error"), options.get("power", 0)
        if loss == "tweedie":  # Its default power of 0 is the squared error.
            return cls(loss, power=float(min(power, 2))) if power >= 1 else cls()
        return cls(loss, float(options.get("alpha", 0.5))) if loss == "quantile" else cls(loss)

    def for_targets(self, least: float) -> "Aim":
        """For targets that go down to this."""
        if self.loss == "squared_log_error" and least <= -1:
            raise ValueError(
                f"The squared log error needs targets above -1, but y goes down to {least:g}. "
                "Correct or drop such rows, or use another loss and scoring."
            )
        positive = self.logarithmic or isinstance(loss_of(self.model()), TweedieLoss)
        return replace(self, floored=bool(positive and least >= 0))

    @property
    def logarithmic(self) -> bool:
        return self.loss == "squared_log_error"

    def model(self) -> FalkonRegressor:
        own = {"squared_log_error": "squared_error", "percentage_error": "absolute_error"}
        loss = own.get(self.loss, self.loss)
        return FalkonRegressor(loss=loss, quantile=self.quantile, power=self.power)

    def coding(self, table: Dataset) -> Callable[[Dataset], Dataset]:
        """What gives any rows like these as the models are fitted to them."""
        if self.loss != "percentage_error" or table.y.ndim > 1 or not table.y.any():
            return partial(_in_float64, self.logarithmic)
        sizes = abs(table.y.astype(np.float64))
        floor = np.quantile(sizes[sizes > 0], _TINY_SHARE, method="higher")
        return partial(_over_sizes, floor, np.average(1 / sizes.clip(floor), weights=table.weights))

    def outer(self, values: np.ndarray) -> np.ndarray:
        """Predictions on the scale of the caller's targets."""
        values = np.expm1(values) if self.logarithmic else values
        return np.maximum(values, 0) if self.floored else values

    def outer_bounds(self, bounds: np.ndarray) -> np.ndarray:
        """The same for pairs of bounds. A target that was on one stays within, despite rounding."""
        return self.outer(bounds + self.logarithmic * _ROUNDING * abs(bounds) * [-1, 1])


def aim_of(regressor: Any) -> Aim:
    """That of a table regressor which is fitted, or is being fitted."""
    return Aim(**regressor._aim)
