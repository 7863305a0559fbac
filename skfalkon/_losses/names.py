"""The regression losses, by the names that the estimators take."""

from .base import Loss
from .poisson import PoissonLoss
from .robust import AbsoluteLoss, HuberLoss, QuantileLoss
from .squared import SquaredLoss

REGRESSION_LOSSES = "squared_error", "absolute_error", "huber", "quantile", "poisson"


def regression_loss(name: str, epsilon: float, quantile: float) -> Loss:
    if name == "huber":
        return HuberLoss(epsilon=float(epsilon))
    if name == "quantile":
        return QuantileLoss(quantile=float(quantile))
    return {"squared_error": SquaredLoss, "absolute_error": AbsoluteLoss, "poisson": PoissonLoss}[
        name
    ]()
