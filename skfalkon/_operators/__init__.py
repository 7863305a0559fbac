"""Every pass over the rows."""

from .backends import BACKEND_NAMES
from .base import Curvature, NormalEquations, Operator, RowFunction
from .compute import Compute
from .gradients import Gradients
from .local import LocalOperator
from .penalty import Penalty
from .sharded import CompositeOperator, ShardPass, Without, add_sums, make_operator
from .symmetric import KernelBlocks, SymmetricOperator
