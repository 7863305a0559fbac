"""About how many seconds a tuning's parts take on one core, before any of them has been timed.

The constants were fitted to tables of 1000 to 30,000 rows and 5 to 300 columns. A study multiplies
them by the pace that it measures, so only the first plan under a time limit rests on them alone.
"""

import math
from dataclasses import dataclass

from .._losses import Loss, RobustLoss

# What any fit or step costs in calls, whatever its size.
_FIT_OVERHEAD, _STEP_OVERHEAD = 0.01, 0.003
# For each kernel entry of a least-squares fit, with all its passes, and of a step.
_FIT_ENTRY, _STEP_ENTRY = 6e-9, 7e-9
# So many columns take as long again as an entry without any: in a fit, and in a step.
_COLUMNS_OF_A_FIT, _COLUMNS_OF_A_STEP = 120, 80
# So many targets or classes take as long again as a fit without any.
_TARGETS_OF_A_FIT = 6
# For each cube of the centres, which is what their factorisation takes.
_CUBE = 6e-12
# With every row a centre, the set-up takes as long as so many centres do, and each row counts as
# this share of one, since the matrix is symmetric.
_CENTERS_OF_A_SET_UP, _SHARE_OF_A_CENTER = 12_000, 0.6
# For the trees that screen the columns, and for each value that they see.
_TREES_OVERHEAD, _SCREENED_VALUE = 0.3, 3e-7
# Newton's method takes so many times as long as least squares: for a smooth loss, and for a kink.
_NEWTON, _ROBUST = 1.7, 4.0
# With every row a centre, either takes so many times as long.
_REWEIGHTED = 2.5


@dataclass(frozen=True)
class Seconds:
    """For a table of so many encoded columns, and so many targets or classes, under a loss."""

    n_columns: int
    n_targets: int
    loss: Loss

    def fit(self, n_rows: int, n_centers: float) -> float:
        """One fit. Infinitely many centres stand for ``n_centers="all"``."""
        entry = _FIT_ENTRY * (1 + self.n_columns / _COLUMNS_OF_A_FIT)
        entry *= 1 + self.n_targets / _TARGETS_OF_A_FIT
        size = min(n_rows, n_centers)
        seconds = entry * n_rows * size + _CUBE * size**3
        if not self.loss.quadratic:
            seconds *= _ROBUST if isinstance(self.loss, RobustLoss) else _NEWTON
        if n_centers == math.inf:
            in_passes = entry * n_rows * (_CENTERS_OF_A_SET_UP + _SHARE_OF_A_CENTER * size)
            seconds = min(seconds, in_passes * (1 if self.loss.quadratic else _REWEIGHTED))
        return _FIT_OVERHEAD + seconds

    def screening(self, n_rows: int) -> float:
        """The trees that choose among the columns."""
        return _TREES_OVERHEAD + _SCREENED_VALUE * n_rows * self.n_columns

    def step(self, n_entries: float) -> float:
        """One step of a descent, on a kernel block of so many entries."""
        return _STEP_OVERHEAD + _STEP_ENTRY * n_entries * (1 + self.n_columns / _COLUMNS_OF_A_STEP)
