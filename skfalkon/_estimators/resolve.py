"""Resolves an estimator's parameters against its data, into a problem for the solvers."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._kernels import CustomKernel, InputMap, Kernel, Matrix, check_gamma, make_kernel
from .._losses import LogLoss
from .._operators import Basis, Compute, LocalRows, Moments, Rows
from .._runtime.devices import CPU, resolve_devices
from .._runtime.memory import free_memory, parse_size
from .._solvers import SMALL_PROBLEM, Problem, Settings, largest_n_centers
from .._solvers.costs import largest_narrow_n_centers
from .centers import choose_centers
from .targets import Standardise
from .validation import to_matrix

if TYPE_CHECKING:
    from .base import BaseFalkon

# Up to this many rows, duplicates are merged and the rows put in a canonical order.
MERGED_UP_TO = 100_000


def draw_seed(random_state: Any) -> int:
    """One draw from the caller's generator; with None, the global one is left alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


def memory_budget(memory_limit: float | str | None, devices: tuple[torch.device, ...]) -> int:
    free = min(map(free_memory, devices))
    return free if memory_limit is None else min(free, parse_size(memory_limit))


def automatic_n_centers(n_rows: int) -> int:
    return min(max(4000, int(10 * math.sqrt(n_rows))), 20_000)


def resolve_gamma(gamma: Any, kernel: Kernel, features: Moments) -> np.ndarray:
    """`gamma` as an array of 0, 1 or 2 dimensions."""
    if not kernel.has_metric:
        return np.array(1.0)
    if gamma is None or (isinstance(gamma, str) and gamma == "auto"):
        return np.array(1 / len(features.mean))
    if isinstance(gamma, str):
        spread = np.sum(features.variance ** (kernel.power / 2))
        if not np.isfinite(spread):
            raise ValueError("The variance of X overflows float64. Scale the features down.")
        return np.array(1 / spread if spread > 0 else 1.0)
    if isinstance(gamma, torch.Tensor):
        gamma = gamma.detach().cpu().numpy()
    return check_gamma(gamma, len(features.mean), matrix_allowed=kernel.power == 2)


def stays_sparse(rows: Rows, kernel: Kernel) -> bool:
    """Sparse rows are made dense, a block at a time, only where that is cheaper."""
    if isinstance(kernel, CustomKernel):
        return False
    return rows.cost_of_entry(dense=False) < rows.cost_of_entry(dense=True) or (
        rows.width(dense=False) < rows.width(dense=True) > 1000
    )


@dataclass(frozen=True)
class Data:
    """Training rows with standardised targets, and what is known about them."""

    rows: Rows
    features: Moments
    standardise: Standardise
    class_weights: np.ndarray | None
    loss: LogLoss | None
    distinct: bool
    single_precision: bool
    #: How many rows were merged into each one, on average.
    n_copies: float

    @classmethod
    def of(cls, estimator: "BaseFalkon", rows: Rows, merge: bool = True) -> "Data":
        distinct, n_given = False, rows.n_rows
        if merge and isinstance(rows, LocalRows):
            rows = rows.weighted()
            distinct, n_given = rows.n_rows <= MERGED_UP_TO, rows.n_rows
            rows = rows.merged() if distinct else rows
        features, targets = rows.moments()
        standardise = estimator._standardisation(targets)
        return cls(
            rows.reencoded(standardise),
            features,
            standardise,
            estimator._class_weights(targets),
            estimator._log_loss(),
            distinct,
            rows.dtype in (np.float32, np.float16),
            n_given / rows.n_rows,
        )


def _n_centers(
    estimator: "BaseFalkon",
    data: Data,
    kernel: Kernel,
    width: float,
    memory: int,
    given: Matrix,
    device: torch.device = CPU,
) -> int:
    """The number of centres, checked against the memory before anything large exists."""
    automatic = given is None and estimator.n_centers == "auto"
    if given is None:
        wanted = automatic_n_centers(data.rows.n_rows) if automatic else int(estimator.n_centers)
        wanted = min(wanted, data.rows.n_rows)
    else:
        wanted = given.shape[0]
    # An indefinite kernel needs an eigendecomposition beside the system.
    most = largest_n_centers(memory, 1 if kernel.definite else 5)
    if wanted > most and kernel.definite and device.type != "cpu":
        # Out of core, the host holds the matrix and the device at least some of its rows.
        most = max(most, min(largest_n_centers(free_memory(CPU)), memory // 1024))
        if data.loss is None and estimator.dtype != "float64" and estimator.solver != "cholesky":
            most = max(most, largest_narrow_n_centers(memory))
    most = min(most, int(memory / (32 * width + 1)))
    if wanted <= most:
        return int(wanted)
    cause = f"{wanted} centres do not fit in the {memory / 1e6:,.1f} MB of memory available"
    if not automatic or most < 1:
        raise MemoryError(
            f"{cause}. The largest n_centers that fits is {most}: use that, or raise memory_limit."
        )
    warnings.warn(f"{cause}, so n_centers='auto' uses {most}.", stacklevel=5)
    return most


def _choose_dtype(estimator: "BaseFalkon", data: Data, n_entries: int) -> torch.dtype:
    """The precision of the kernel entries, with a warning if it would hide a column."""
    rough = estimator.dtype == "float32" or (
        estimator.dtype == "auto" and (n_entries > SMALL_PROBLEM or data.single_precision)
    )
    variance, share = data.features.variance, 1.0
    dense = data.rows.width(dense=False) == data.rows.width(dense=True)
    if estimator.kernel == "linear" and dense and variance.any():
        # Ridge finds a small column beside a large one, but a dot product may round it away.
        share = variance[variance > 0].min() / np.sum(variance + data.features.mean**2)
    rough &= share > 1e-4 or estimator.dtype == "float32"
    if share < (1e-5 if rough else 1e-10):
        warnings.warn(
            "Some columns of X vary so little, against the size of the others, that the linear "
            "kernel loses them to rounding. Scale the features, with StandardScaler for example.",
            ConvergenceWarning,
            stacklevel=5,
        )
    return torch.float32 if rough else torch.float64


def _same_rows(A: Matrix, B: Matrix) -> bool:
    return A.shape == B.shape and sp.issparse(A) == sp.issparse(B) and not (A != B).sum()


@dataclass(frozen=True)
class Plan:
    """Every choice about a fit, made before any pass over the kernel matrix."""

    basis: Basis
    gamma: np.ndarray
    compute: Compute
    settings: Settings
    rows_are_centers: bool

    def problem(self, data: Data) -> Problem:
        return Problem(
            data.rows,
            self.basis,
            self.compute,
            self.settings,
            data.features.weight,
            self.rows_are_centers,
        )


def make_plan(estimator: "BaseFalkon", data: Data, centers: Matrix = None) -> Plan:
    """Resolve the parameters. `centers` overrides the estimator's way to choose them."""
    rows = data.rows
    devices = resolve_devices(estimator.device, rows.device)
    memory = memory_budget(estimator.memory_limit, devices)
    seed = draw_seed(estimator.random_state)
    kernel = make_kernel(estimator.kernel, estimator.nu, estimator.degree, estimator.coef0)
    gamma = resolve_gamma(estimator.gamma, kernel, data.features)
    shift = data.features.mean if kernel.stationary else None
    input_map = InputMap.from_gamma(gamma, kernel.power, shift, stays_sparse(rows, kernel))

    if not isinstance(estimator.centers, str):
        centers = to_matrix(estimator.centers, "centers")
        if centers.shape[1] != rows.shape[1]:
            raise ValueError(
                f"centers has {centers.shape[1]} columns, but X has {rows.shape[1]} "
                "features. Give one row for each centre, in the units of X."
            )
    width = rows.width(dense=not input_map.keep_sparse)
    n_centers = _n_centers(estimator, data, kernel, width, memory, centers, devices[0])
    everything = None
    if data.distinct and n_centers == rows.n_rows:
        assert isinstance(rows, LocalRows)
        everything = rows.features(slice(None))
    if centers is None and (centers := everything) is None:
        # Centres are chosen on the host.
        room = memory if devices[0].type == "cpu" else min(memory, free_memory(CPU))
        centers = choose_centers(
            estimator.centers, rows, n_centers, kernel, input_map, data.class_weights, seed, room
        )
    basis = Basis(kernel, input_map, centers.astype(np.float64), bool(estimator.fit_intercept))

    n_entries = rows.n_rows * basis.n_centers
    dtype = _choose_dtype(estimator, data, n_entries)
    settings = Settings(
        estimator.solver,
        estimator.tol,
        estimator.max_iter,
        seed,
        data.loss,
        estimator.dtype == "auto",
    )
    compute = Compute(devices, estimator.backend, dtype, memory, n_entries)
    rows_are_centers = everything is not None and _same_rows(everything, centers)
    return Plan(basis, gamma, compute, settings, rows_are_centers)
