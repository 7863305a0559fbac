"""Settles the number of centres, and checks it against the memory before anything large exists."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import torch

from ..._data import LocalRows
from ..._kernels import Kernel, Matrix
from ..._runtime import CPU, Budget
from ..._solvers import most_rows
from .parameters import Parameters
from .training_data import Data

# Up to this many rows, factorising their kernel matrix is faster than iterating with it.
MOST_FACTORISED = {"cpu": 5000, "cuda": 20_000}
_HOUR = 3600


class Size(NamedTuple):
    n_centers: int
    #: Whether they are all the rows, in a fit that never holds their kernel matrix.
    matrix_free: bool = False
    #: Whether they are too many for the matrices of an exact spread.
    local_spread: bool = False


def automatic_n_centers(n_rows: int) -> int:
    return min(max(4000, int(10 * math.sqrt(n_rows))), 20_000)


def spread_matrices(alpha: float | np.ndarray) -> int:
    """The M×M matrices that finding a spread holds at once."""
    return 2 + len(np.unique(alpha))


def _most_centers(
    parameters: Parameters, data: Data, kernel: Kernel, budget: Budget, device: torch.device
) -> int:
    if parameters.uncertainty:
        return budget.most_centers(spread_matrices(parameters.alpha))
    if not kernel.definite:  # It needs an eigendecomposition beside the system.
        return budget.most_centers(5)
    most = budget.most_centers()
    if device.type != "cpu":
        # Out of core, the host holds the matrix and the device at least some of its rows.
        most = max(most, min(Budget.of(None, (CPU,)).most_centers(), budget.most_spilled_centers))
        may_round = parameters.dtype != "float64" and parameters.solver != "cholesky"
        if data.task.loss.quadratic and may_round:
            most = max(most, budget.most_float32_centers)
    return most


def _needs_for_all_rows(parameters: Parameters, data: Data, kernel: Kernel) -> list[str]:
    """What must change before every row can be a centre without the matrix of them all."""
    met = {
        "loss='squared_error'": not data.task.loss.multinomial,
        "kernel='matern', 'rbf' or 'laplacian'": kernel.stationary,
        "solver='auto' or 'cg'": parameters.solver != "cholesky",
    }
    return [need for need, is_met in met.items() if not is_met]


def _all_rows(n_rows: int, most: int, needs: list[str], width: float, budget: Budget) -> None:
    """Refuse more rows than fit. `most` is the limit with their matrix."""
    if n_rows <= (limit := most if needs else most_rows(budget, width)):
        return
    remedy = f"It needs far less with {' and '.join(needs)}. Use that, or an" if needs else "Use an"
    raise MemoryError(
        f"n_centers='all' can take {limit} distinct rows in the {budget} of memory available, "
        f"and there are {n_rows}. {remedy} n_centers of at most {most}, or raise memory_limit."
    )


def settle_size(
    parameters: Parameters,
    data: Data,
    kernel: Kernel,
    width: float,
    budget: Budget,
    given: Matrix,
    device: torch.device,
) -> Size:
    """`given` are centres that are already chosen, and `width` is the values in a row."""
    n_rows, asked = data.rows.n_rows, parameters.n_centers if given is None else given.shape[0]
    most = _most_centers(parameters, data, kernel, budget, device)
    most = min(most, int(budget.sample / (8 * width + 1 / 4)))
    if asked == "all":
        if not isinstance(data.rows, LocalRows):
            raise ValueError(
                "n_centers='all' keeps every row in the model, so it takes an array, a memory map "
                "or a sparse matrix, and not Dask data. Pass X.compute(), or a number of centres."
            )
        needs = _needs_for_all_rows(parameters, data, kernel)
        few = n_rows <= min(most, budget.most_centers(2), MOST_FACTORISED[device.type])
        if few and (parameters.solver != "cg" or n_rows == 1):
            return Size(n_rows)
        _all_rows(n_rows, most, needs, width, budget)
        return Size(n_rows, matrix_free=not needs, local_spread=not (needs or few))

    wanted = automatic_n_centers(n_rows) if asked == "auto" else int(asked)
    wanted = min(wanted, n_rows) if given is None else wanted
    if wanted <= most:
        return Size(wanted)
    of_targets = f" for {budget.n_targets} classes or targets" * (budget.n_targets > 10)
    of_targets += " with uncertainty=True" * parameters.uncertainty
    cause = f"{wanted} centres{of_targets} do not fit in the {budget} of memory available"
    if asked != "auto" or most < 1:
        linear = given is None and not _needs_for_all_rows(parameters, data, kernel)
        hint = " n_centers='all' needs no matrix of the centres, and may fit." * linear
        raise MemoryError(
            f"{cause}. The largest n_centers that fits is {most}: use that, or raise "
            f"memory_limit.{hint}"
        )
    warnings.warn(f"{cause}, so n_centers='auto' uses {most}.", stacklevel=6)
    return Size(most)


def warn_if_slow(seconds: float, n_rows: int, stacklevel: int) -> None:
    """`seconds` is the estimate for all the job's fits with every row a centre."""
    if (hours := seconds / _HOUR) > 1:
        warnings.warn(
            f"With n_centers='all' on {n_rows:,} rows, this job will take about {hours:,.1f} "
            "hours. The time grows as the square of the rows. For a faster one, use "
            "n_centers='auto', fewer rows, or a GPU.",
            stacklevel=stacklevel + 1,
        )
