"""What the descent minimises."""

from .base import Objective
from .holdout import Holdout

OBJECTIVES: dict[str, type[Objective]] = {"holdout": Holdout}

__all__ = ["OBJECTIVES", "Holdout", "Objective"]
