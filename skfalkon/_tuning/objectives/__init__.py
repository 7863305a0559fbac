"""What the descent minimises."""

from .base import Objective
from .complexity import Complexity
from .direct import DirectHoldout
from .evidence import Evidence
from .gcv import GeneralisedCrossValidation
from .holdout import Holdout
from .loo import LeaveOneOut

OBJECTIVES: dict[str, type[Objective]] = {
    "holdout": Holdout,
    "loo": LeaveOneOut,
    "gcv": GeneralisedCrossValidation,
    "evidence": Evidence,
    "complexity": Complexity,
}
