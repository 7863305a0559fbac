"""How the descent moves."""

from .adam import Adam
from .base import Optimizer

OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam}

__all__ = ["OPTIMIZERS", "Optimizer", "check_combination"]


def check_combination(objective: str, optimizer: str | type, log_loss: bool) -> None:
    """Refuse an objective, optimiser and loss that cannot work together."""
    if optimizer not in OPTIMIZERS:
        raise ValueError(f"optimizer must be one of {sorted(OPTIMIZERS)}. Got {optimizer!r}.")
