"""What a fitted table estimator says of its own predictions."""

from .importances import sensitivities
from .mixin import Explaining

__all__ = ["Explaining", "sensitivities"]
