"""The regression losses, by the names that the estimators take."""

from .base import Loss
from .robust import AbsoluteLoss, HuberLoss, QuantileLoss
from .squared import SquaredLoss
from .tweedie import TweedieLoss

REGRESSION_LOSSES = (
    "squared_error", "absolute_error", "huber", "quantile", "poisson", "tweedie", "gamma"
)  # fmt: skip


def regression_loss(name: str, epsilon: float, quantile: float, power: float) -> Loss:
    return {
        "squared_error": SquaredLoss(),
        "absolute_error": AbsoluteLoss(),
        "huber": HuberLoss(epsilon=float(epsilon)),
        "quantile": QuantileLoss(quantile=float(quantile)),
        "poisson": TweedieLoss(1.0),
        "tweedie": TweedieLoss(float(power)),
        "gamma": TweedieLoss(2.0),
    }[name]
