"""Warns of what the fit itself would not notice: data that defeats the defaults, or takes hours."""

import math
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._data import LocalRows, Rows
from ..._data.outliers import bulk_radius
from ..._model import Basis
from ..._operators import Compute, LocalOperator
from .parameters import Parameters
from .plan import Plan
from .training_data import Data

_HOUR = 3600
# The kernel is all but flat on the bulk of the rows if it is this many times as wide.
_TOO_WIDE = 8.0
_N_COMPARED = 200
# The share of far rows is a running mean over about this many of a stream's latest rows.
_REMEMBERED_ROWS = 50


def warn_if_outliers_set_gamma(
    parameters: Parameters, data: Data, plan: Plan, stacklevel: int
) -> None:
    kernel = plan.basis.kernel
    automatic = isinstance(parameters.gamma, str) and parameters.gamma == "scale"
    if not (automatic and kernel.has_metric) or plan.warp:
        return
    radius = float(plan.gamma) * bulk_radius(data.rows, kernel.power)
    if radius > 0 and (ratio := radius ** (-1 / kernel.power)) > _TOO_WIDE:
        warnings.warn(
            "A few outlying rows decide gamma='scale', which comes from the variances of X, "
            f"most of all that of column {data.features.variance.argmax()}. The kernel is "
            f"{ratio:.3g} times as wide as the other rows are spread, and can hardly tell them "
            "apart. Drop or clip those rows, put skfalkon.TableEncoder() before the "
            "model, set gamma, or let GradientKernelSearchCV learn it.",
            stacklevel=stacklevel + 1,
        )


def warn_if_slow(seconds: float, n_rows: int, stacklevel: int) -> None:
    """`seconds` is the estimate for all the job's fits with every row a centre."""
    if (hours := seconds / _HOUR) > 1:
        warnings.warn(
            f"With n_centers='all' on {n_rows:,} rows, this job will take about {hours:,.1f} "
            "hours. The time grows as the square of the rows. For a faster one, use "
            "n_centers='auto', fewer rows, or a GPU.",
            stacklevel=stacklevel + 1,
        )


class Drift(NamedTuple):
    """How far a stream's rows lie from its centres, as −log of the largest kernel entry."""

    #: What is usual among the centres and in the first chunk. It is NaN before that chunk.
    usual: float = math.nan
    #: The running share of rows that lie much farther out.
    far_share: float = 0.0

    def after(self, rows: Rows, basis: Basis, compute: Compute, stacklevel: int) -> "Drift":
        """Take in a chunk, and warn when most rows have come to lie far out."""
        if not basis.kernel.stationary or basis.n_centers < 2:
            return self
        basis = replace(basis, intercept=False)
        compute = replace(compute, devices=(compute.device,), backend="torch")
        size = max(1, min(_N_COMPARED, compute.budget.sample // (16 * basis.size)))

        def distances(some: Rows, rank: int) -> np.ndarray:
            entries = LocalOperator(some.sample(size, 0), basis, compute).design_matrix()
            return -entries.topk(rank).values[:, -1].clamp(min=1e-300).log().cpu().numpy()

        usual, own = self.usual, distances(rows, 1)
        if math.isnan(usual):  # A centre's nearest centre is itself, so the second counts.
            among_centers = distances(LocalRows(basis.centers), 2)
            usual = float(max(np.quantile(each, 0.95) for each in (among_centers, own)))
        share = float(np.mean(own > 2 * usual + 0.1))
        share += (self.far_share - share) * math.exp(-rows.n_rows / _REMEMBERED_ROWS)
        if self.far_share <= 0.5 < share:
            warnings.warn(
                "Most of the latest rows lie far from every centre, so the model cannot fit them. "
                "The stream has drifted since its first chunk. Shuffle the rows, or start again "
                "with centers and gamma that cover the whole stream.",
                stacklevel=stacklevel + 1,
            )
        return Drift(usual, share)
