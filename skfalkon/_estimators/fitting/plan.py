"""Resolves an estimator's parameters against its data, into a problem for the solvers."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning

from ..._data import LocalRows, Moments, Rows
from ..._kernels import CustomKernel, InputMap, Kernel, Matrix, Warp, check_gamma, check_warp
from ..._kernels.warp import Pairs
from ..._losses import Loss
from ..._model import Basis, KernelModel, KernelParameters
from ..._operators import Compute
from ..._runtime import CPU, Budget, resolve_devices
from ..._solvers import ExactProblem, Problem, Settings, is_small
from ..input import to_matrix
from .centers import CenterSpace, choose_centers
from .parameters import Parameters, draw_seed
from .size import Size, settle_size
from .training_data import Data
from .warping import warped_moments

_LEAST_TOL_FOR_FLOAT32 = 1e-4
# A tuning makes about this many fits, counting those of every fold and candidate.
_MANY_FITS = 50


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


def _choose_dtype(parameters: Parameters, data: Data, n_entries: int) -> torch.dtype:
    """The precision of the kernel entries, with a warning if it would hide a column."""
    # Newton's method takes many solves, so float32 pays on smaller problems.
    iterated = not data.task.loss.quadratic and parameters.tol >= _LEAST_TOL_FOR_FLOAT32
    small = is_small(n_entries * (20 if iterated else 1), parameters.tol)
    rough = parameters.dtype == "float32" or (
        parameters.dtype == "auto" and (not small or data.rows.dtype in (np.float32, np.float16))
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


def check_gaussian_process(kernel: Kernel, alphas: np.ndarray, loss: Loss) -> None:
    """Refuse a model that is not the mean of one."""
    if not loss.quadratic:
        raise ValueError(
            "uncertainty=True needs loss='squared_error', the only one whose fit is the mean of a "
            "Gaussian process. For intervals under another loss, fit two models with "
            "loss='quantile', or use AutoFalkonRegressor.predict_interval."
        )
    if not kernel.definite:
        raise ValueError(
            "uncertainty=True needs a positive semi-definite kernel, which this is not. Use "
            "kernel='matern', 'rbf', 'laplacian' or 'linear', or 'poly' with coef0 >= 0."
        )
    if not alphas.all():
        raise ValueError(
            "uncertainty=True needs alpha > 0, since alpha is the variance of the noise over that "
            "of the signal. For targets without noise, use a small one, such as 1e-8."
        )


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
    size: Size

    def model(self, dtype: torch.dtype) -> KernelModel:
        """The model without its coefficients."""
        precision = str(dtype).removeprefix("torch.")
        return KernelModel(self.kernel, self.basis.input_map.numpy(), self.basis.centers, precision)

    def problem(self, data: Data) -> Problem:
        kind, weight = ExactProblem if self.size.matrix_free else Problem, data.features.weight
        return kind(
            data.rows, self.basis, self.compute, self.settings, weight, self.rows_are_centers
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
    if parameters.uncertainty:
        check_gaussian_process(kernel, parameters.alphas(rows.n_targets).numpy(), data.task.loss)
    pairs = check_warp(parameters.warp, rows.shape[1])
    if (warp := Warp.of(pairs or [])) is not None:
        features = warped_moments(rows, data.features, warp, devices[0], budget)
    else:
        features = data.typical if kernel.stationary else data.features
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
    size = settle_size(parameters, data, kernel, width, budget, centers, devices[0])
    n_centers, everything = size.n_centers, None
    if size.matrix_free or (data.distinct and n_centers == rows.n_rows):
        assert isinstance(rows, LocalRows)
        everything = rows.features()
    if centers is None and (centers := everything) is None:
        # Centres are chosen on the host.
        room = Budget.of(budget.total, (CPU,)) if devices[0].type != "cpu" else budget
        space = CenterSpace(kernel, input_map, room, parameters.backend)
        centers = choose_centers(parameters.centers, data, n_centers, space, seed)
    own = centers.astype(np.float64, copy=centers is not everything)
    basis = Basis(kernel, input_map, own, bool(parameters.fit_intercept))

    n_entries = rows.n_rows * basis.n_centers
    dtype = _choose_dtype(parameters, data, n_entries)
    settings = Settings(
        method=parameters.solver,
        tol=parameters.tol,
        max_iter=parameters.max_iter,
        seed=seed,
        loss=data.task.loss,
        may_widen=parameters.dtype == "auto",
    )
    n_entries *= _MANY_FITS if parameters.is_one_of_many else 1
    compute = Compute(devices, parameters.backend, dtype, budget, n_entries)
    rows_are_centers = everything is not None and (
        everything is centers or _same_rows(everything, centers)
    )
    if isinstance(kernel, CustomKernel):  # A copy, which later changes to a module do not reach.
        named = named._replace(kernel=kernel.function)
    return Plan(named, basis, gamma, compute, settings, rows_are_centers, pairs, features, size)
