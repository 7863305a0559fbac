"""A table regressor's conformal intervals."""

from .band import Band, Errors
from .mixin import Intervals
