"""What a fitted table estimator says of its own predictions."""

from .mixin import Explaining
