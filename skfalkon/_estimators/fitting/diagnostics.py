"""Warns of data that defeats the defaults, where the fit itself would see nothing wrong."""

import math
import warnings
from contextvars import ContextVar
from dataclasses import replace

from torch import Tensor

from ..._data import LocalRows, Rows
from ..._data.outliers import bulk_radius
from ..._model import Basis
from ..._operators import Compute, LocalOperator
from .plan import Parameters, Plan
from .training_data import Data

#: Set by a caller that goes on to tune gamma, and so has no use for a warning about it.
GAMMA_IS_TUNED = ContextVar("GAMMA_IS_TUNED", default=False)
# The kernel is all but flat on the bulk of the rows if it is this many times as wide.
_TOO_WIDE = 5.0
_N_COMPARED = 200
# The share of far rows is a running mean over about this many of a stream's latest rows.
_REMEMBERED_ROWS = 50


def warn_if_outliers_set_gamma(
    parameters: Parameters, data: Data, plan: Plan, stacklevel: int
) -> None:
    kernel = plan.basis.kernel
    automatic = isinstance(parameters.gamma, str) and parameters.gamma == "scale"
    if not (automatic and kernel.has_metric) or GAMMA_IS_TUNED.get():
        return
    radius = float(plan.gamma) * bulk_radius(data.rows, kernel.power)
    if radius > 0 and (ratio := radius ** (-1 / kernel.power)) > _TOO_WIDE:
        warnings.warn(
            "A few outlying rows decide gamma='scale', which comes from the variances of X, "
            f"most of all that of column {data.features.variance.argmax()}. The kernel is "
            f"{ratio:.3g} times as wide as the other rows are spread, and can hardly tell them "
            "apart. Drop or clip those rows, put skfalkon.make_preprocessor() before the "
            "model, set gamma, or let GradientKernelSearchCV learn it.",
            stacklevel=stacklevel + 1,
        )


def far_share(before: float, rows: Rows, basis: Basis, compute: Compute) -> float:
    """The running share of a stream's rows that lie far from every centre, after these rows.

    Far is measured by the centres' distances from their own nearest neighbours.
    """
    if not basis.kernel.stationary or basis.n_centers < 2:
        return 0.0
    basis = replace(basis, intercept=False)
    compute = replace(compute, devices=(compute.device,), backend="torch")
    size = max(1, min(_N_COMPARED, compute.budget.sample // (16 * basis.size)))

    def distances(some: Rows, rank: int) -> Tensor:
        entries = LocalOperator(some.sample(size, 0), basis, compute).design_matrix()
        return -entries.topk(rank).values[:, -1].log()

    usual = distances(LocalRows(basis.centers), 2).clamp(max=30).quantile(0.95)
    share = float((distances(rows, 1) > 2 * usual + 0.1).double().mean())
    return share + (before - share) * math.exp(-rows.n_rows / _REMEMBERED_ROWS)


def warn_of_drift(before: float, now: float, stacklevel: int) -> None:
    if before <= 0.5 < now:
        warnings.warn(
            "Most of the latest rows lie far from every centre, so the model cannot fit them. "
            "The centres come from the first chunk, and the stream has drifted since. Shuffle "
            "the rows, or start again with centers and gamma that cover the whole stream.",
            stacklevel=stacklevel + 1,
        )
