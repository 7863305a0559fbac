"""The mathematics of losses: their values, gradients, curvatures and links."""

from .base import Hessian, Loss
from .logistic import LogLoss
from .names import REGRESSION_LOSSES, regression_loss
from .one_target import OneTarget
from .robust import AbsoluteLoss, HuberLoss, QuantileLoss, RobustLoss
from .squared import SquaredLoss
from .tweedie import TweedieLoss
