"""The mathematics of losses: their values, gradients, curvatures and links."""

from .base import Hessian, Loss
from .logistic import LogLoss
from .names import REGRESSION_LOSSES, regression_loss
from .one_target import OneTarget
from .poisson import PoissonLoss
from .robust import AbsoluteLoss, HuberLoss, QuantileLoss, RobustLoss
from .squared import SquaredLoss
