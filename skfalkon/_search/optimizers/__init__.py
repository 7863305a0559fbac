"""How the descent moves."""

from .adam import Adam
from .base import Optimizer

OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam}

__all__ = ["OPTIMIZERS", "Optimizer"]
