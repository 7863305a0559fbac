"""The rows, and every pass over them."""

from .backends import BACKEND_NAMES
from .base import Curvature, NormalEquations, Operator, RowFunction
from .basis import Basis
from .compute import Compute
from .local import LocalOperator
from .moments import Moments
from .penalty import Penalty
from .resident import Resident
from .rows import LocalRows, Rows
from .sharded import ShardedOperator, Without

__all__ = [
    "BACKEND_NAMES",
    "Basis",
    "Compute",
    "Curvature",
    "LocalOperator",
    "LocalRows",
    "Moments",
    "NormalEquations",
    "Operator",
    "Penalty",
    "Resident",
    "RowFunction",
    "Rows",
    "ShardedOperator",
    "Without",
]
