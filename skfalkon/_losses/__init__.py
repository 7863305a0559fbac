"""The mathematics of losses: their values, gradients, curvatures and links."""

from .base import Hessian, Loss
from .logistic import LogLoss
from .squared import SquaredLoss
