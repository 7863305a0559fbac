"""Resolves an estimator's parameters against its data, into a problem for the solvers."""

import math
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from torch import Tensor

from ..._data import LocalRows, Moments, Rows
from ..._kernels import CustomKernel, InputMap, Kernel, Matrix, Warp, check_gamma, check_warp
from ..._kernels.warp import Pairs
from ..._model import Basis, KernelModel, KernelParameters
from ..._operators import Compute
from ..._runtime import CPU, Budget, DeviceSpec, resolve_devices
from ..._solvers import SMALL_PROBLEM, Problem, Settings
from ..input import to_matrix
from .centers import choose_centers
from .training_data import Data
from .warping import warped_moments

_LEAST_TOL_FOR_FLOAT32 = 1e-4


def draw_seed(random_state: Any) -> int:
    """One draw from the caller's generator; with None, the global one is left alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


@dataclass(frozen=True)
class Parameters:
    """The constructor's values that a fit depends on, apart from what they say of y."""

    alpha: Any
    kernel: Any
    gamma: Any
    nu: float
    degree: int
    coef0: float
    n_centers: int | str
    centers: Any
    fit_intercept: bool
    solver: str
    tol: float
    max_iter: int
    device: DeviceSpec
    backend: str
    dtype: str
    memory_limit: int | str | None
    random_state: Any
    warp: Any

    @classmethod
    def of(cls, estimator: Any) -> "Parameters":
        return cls(*(getattr(estimator, field.name) for field in fields(cls)))

    def alphas(self, n_targets: int) -> Tensor:
        alpha = np.array(self.alpha, dtype=np.float64)
        if (
            alpha.shape not in ((), (1,), (n_targets,))
            or not (np.isfinite(alpha) & (alpha >= 0)).all()
        ):
            raise ValueError(
                f"alpha must be a number, or one for each of the {n_targets} targets, "
                f"finite and not negative. Got {self.alpha!r}."
            )
        return torch.from_numpy(alpha).expand(n_targets)

    @property
    def centers_request(self) -> str:
        """What the centres are chosen by. A warm start keeps them while this stays the same."""
        return f"{self.centers} {self.n_centers}" if isinstance(self.centers, str) else "given"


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


def _n_centers(
    parameters: Parameters,
    data: Data,
    kernel: Kernel,
    width: float,
    budget: Budget,
    given: Matrix,
    device: torch.device = CPU,
) -> int:
    """The number of centres, checked against the memory before anything large exists."""
    automatic = given is None and parameters.n_centers == "auto"
    if given is None:
        wanted = automatic_n_centers(data.rows.n_rows) if automatic else int(parameters.n_centers)
        wanted = min(wanted, data.rows.n_rows)
    else:
        wanted = given.shape[0]
    # An indefinite kernel needs an eigendecomposition beside the system.
    most = budget.most_centers(1 if kernel.definite else 5)
    if wanted > most and kernel.definite and device.type != "cpu":
        # Out of core, the host holds the matrix and the device at least some of its rows.
        most = max(most, min(Budget.of(None, (CPU,)).most_centers(), budget.most_spilled_centers))
        if (
            data.task.loss.quadratic
            and parameters.dtype != "float64"
            and parameters.solver != "cholesky"
        ):
            most = max(most, budget.most_float32_centers)
    most = min(most, int(budget.sample / (8 * width + 1 / 4)))
    if wanted <= most:
        return int(wanted)
    of_targets = f" for {budget.n_targets} classes or targets" * (budget.n_targets > 10)
    cause = f"{wanted} centres{of_targets} do not fit in the {budget} of memory available"
    if not automatic or most < 1:
        raise MemoryError(
            f"{cause}. The largest n_centers that fits is {most}: use that, or raise memory_limit."
        )
    warnings.warn(f"{cause}, so n_centers='auto' uses {most}.", stacklevel=6)
    return most


def _choose_dtype(parameters: Parameters, data: Data, n_entries: int) -> torch.dtype:
    """The precision of the kernel entries, with a warning if it would hide a column."""
    # Newton's method takes many solves, so float32 pays on smaller problems.
    iterated = not data.task.loss.quadratic and parameters.tol >= _LEAST_TOL_FOR_FLOAT32
    small = SMALL_PROBLEM / 20 if iterated else SMALL_PROBLEM
    rough = parameters.dtype == "float32" or (
        parameters.dtype == "auto"
        and (n_entries > small or data.rows.dtype in (np.float32, np.float16))
    )
    variance, share = data.features.variance, 1.0
    dense = data.rows.width(dense=False) == data.rows.width(dense=True)
    if parameters.kernel == "linear" and dense and variance.any():
        # Ridge finds a small column beside a large one, but a dot product may round it away.
        share = variance[variance > 0].min() / np.sum(variance + data.features.mean**2)
    rough &= share > 1e-4 or parameters.dtype == "float32"
    if share < (1e-5 if rough else 1e-10):
        warnings.warn(
            "Some columns of X vary so little, against the size of the others, that the linear "
            "kernel loses them to rounding. Scale the features, with StandardScaler for example.",
            ConvergenceWarning,
            stacklevel=6,
        )
    return torch.float32 if rough else torch.float64


def _same_rows(A: Matrix, B: Matrix) -> bool:
    return A.shape == B.shape and sp.issparse(A) == sp.issparse(B) and not (A != B).sum()


@dataclass(frozen=True)
class Plan:
    """Every choice about a fit, made before any pass over the kernel matrix."""

    kernel: KernelParameters
    basis: Basis
    gamma: np.ndarray
    compute: Compute
    settings: Settings
    rows_are_centers: bool
    warp: Pairs | None
    #: The moments of the columns that gamma applies to, which is after any warp.
    features: Moments

    def model(self, dtype: torch.dtype) -> KernelModel:
        """The model without its coefficients."""
        precision = str(dtype).removeprefix("torch.")
        return KernelModel(self.kernel, self.basis.input_map.numpy(), self.basis.centers, precision)

    def problem(self, data: Data) -> Problem:
        return Problem(
            data.rows,
            self.basis,
            self.compute,
            self.settings,
            data.features.weight,
            self.rows_are_centers,
        )


def make_plan(parameters: Parameters, data: Data, centers: Matrix = None) -> Plan:
    """Resolve the parameters. `centers` overrides the estimator's way to choose them."""
    rows = data.rows
    devices = resolve_devices(parameters.device, rows.device)
    budget = Budget.of(parameters.memory_limit, devices, rows.n_targets)
    budget = replace(budget, iterative=parameters.solver == "cg" or not data.task.loss.quadratic)
    seed = draw_seed(parameters.random_state)
    named = KernelParameters.of(parameters)
    kernel = named.build()
    pairs = check_warp(parameters.warp, rows.shape[1])
    warp = Warp.of(pairs or [])
    features = data.features if warp is None else warped_moments(rows, data.features, warp)
    gamma = resolve_gamma(parameters.gamma, kernel, features)
    shift = features.mean if kernel.stationary else None
    input_map = InputMap.from_gamma(gamma, kernel.power, shift, stays_sparse(rows, kernel))
    input_map = input_map.after(warp).to(CPU)

    if not isinstance(parameters.centers, str):
        centers = to_matrix(parameters.centers, "centers")
        if centers.shape[1] != rows.shape[1]:
            raise ValueError(
                f"centers has {centers.shape[1]} columns, but X has {rows.shape[1]} "
                "features. Give one row for each centre, in the units of X."
            )
    width = rows.width(dense=not input_map.keep_sparse)
    n_centers = _n_centers(parameters, data, kernel, width, budget, centers, devices[0])
    everything = None
    if data.distinct and n_centers == rows.n_rows:
        assert isinstance(rows, LocalRows)
        everything = rows.features(slice(None))
    if centers is None and (centers := everything) is None:
        # Centres are chosen on the host.
        room = Budget.of(budget.total, (CPU,)) if devices[0].type != "cpu" else budget
        centers = choose_centers(
            parameters.centers,
            rows,
            n_centers,
            kernel,
            input_map,
            data.class_weights,
            seed,
            room,
            parameters.backend,
        )
    basis = Basis(kernel, input_map, centers.astype(np.float64), bool(parameters.fit_intercept))

    n_entries = rows.n_rows * basis.n_centers
    dtype = _choose_dtype(parameters, data, n_entries)
    settings = Settings(
        parameters.solver,
        parameters.tol,
        parameters.max_iter,
        seed,
        data.task.loss,
        parameters.dtype == "auto",
    )
    compute = Compute(devices, parameters.backend, dtype, budget, n_entries)
    rows_are_centers = everything is not None and _same_rows(everything, centers)
    if isinstance(kernel, CustomKernel):  # A copy, which later changes to a module do not reach.
        named = named._replace(kernel=kernel.function)
    return Plan(named, basis, gamma, compute, settings, rows_are_centers, pairs, features)
