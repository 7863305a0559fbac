"""What the regressor and the classifier share: their parameters, `fit` and scores."""

import warnings
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._compat import Interval, Options, StrOptions
from .._kernels import (
    KERNEL_NAMES,
    CustomKernel,
    InputMap,
    Matrix,
    ProfileKernel,
    make_kernel,
    values_of,
)
from .._losses import LogLoss
from .._operators import BACKEND_NAMES, Basis, Compute, LocalRows, Moments, Rows
from .._runtime.devices import CPU, DeviceSpec, resolve_devices
from .._solvers import HeldOut, Problem, Solution
from . import few_rows
from .calibration import MANY_COPIES, scores_of_copies
from .centers import CENTER_METHODS
from .progress import Progress
from .reading import computed, is_dask, read, read_validation, released
from .resolve import Data, Plan, make_plan, memory_budget
from .state import VersionedState, all_or_nothing, own_torch_state
from .streaming import solve_stream
from .targets import Coding, Standardise, Tally
from .validation import check_features

Self = TypeVar("Self", bound="BaseFalkon")


class BaseFalkon(VersionedState, BaseEstimator, metaclass=ABCMeta):
    """The model f(x) = Σⱼ cⱼ·k(x, zⱼ) + b. Subclasses say what y means."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "alpha": [Interval(Real, 0, None, closed="left")],
        "kernel": [StrOptions(set(KERNEL_NAMES)), callable],
        "gamma": [
            StrOptions({"scale", "auto"}),
            Interval(Real, 0, None, closed="left"),
            "array-like",
            None,
        ],
        "nu": [Options(Real, {0.5, 1.5, 2.5})],
        "degree": [Interval(Integral, 1, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "n_centers": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "centers": [StrOptions(set(CENTER_METHODS)), "array-like", "sparse matrix"],
        "fit_intercept": ["boolean"],
        "solver": [StrOptions({"auto", "cholesky", "cg"})],
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "warm_start": ["boolean"],
        "device": [str, torch.device, list, tuple],
        "backend": [StrOptions(set(BACKEND_NAMES))],
        "dtype": [StrOptions({"auto", "float32", "float64"})],
        "memory_limit": [Interval(Real, 1, None, closed="left"), str, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    _flat_output: bool
    # Plain functions, because Dask's workers run them on each chunk of y.
    _check_y: Callable[[Any, str], np.ndarray]
    _tally: Callable[[np.ndarray, np.ndarray | None], Tally]

    def __init__(
        self,
        alpha: float | ArrayLike = 0.1,
        *,
        kernel: str | Callable[[Tensor, Tensor], Tensor] = "matern",
        gamma: str | float | ArrayLike | None = "scale",
        nu: float = 1.5,
        degree: int = 3,
        coef0: float = 1.0,
        n_centers: int | str = "auto",
        centers: str | Matrix = "uniform",
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 200,
        warm_start: bool = False,
        device: DeviceSpec = "auto",
        backend: str = "auto",
        dtype: str = "auto",
        memory_limit: int | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.nu = nu
        self.degree = degree
        self.coef0 = coef0
        self.n_centers = n_centers
        self.centers = centers
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.device = device
        self.backend = backend
        self.dtype = dtype
        self.memory_limit = memory_limit
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "dual_coef_" in vars(self) or "_stream" in vars(self)

    # `fit` stores these two. After `partial_fit`, asking for either solves for both.
    @cached_property
    def dual_coef_(self) -> np.ndarray:
        """The coefficient of each centre."""
        self._settle()
        return np.asarray(vars(self)["dual_coef_"])

    @cached_property
    def intercept_(self) -> Any:
        """The constant term."""
        self._settle()
        return vars(self)["intercept_"]

    def _settle(self) -> None:
        """Check that the model is fitted, and solve for any rows that were streamed since."""
        check_is_fitted(self)
        if "dual_coef_" not in vars(self):
            with own_torch_state():
                solve_stream(self)

    @abstractmethod
    def _learn_coding(self, tally: Tally) -> Coding:
        """Record what the training targets look like, and say how to code them."""

    @abstractmethod
    def _known_coding(self, tally: Tally, name: str) -> Coding:
        """Check other targets against that record, and code them without class weights."""

    @abstractmethod
    def _standardisation(self, targets: Moments) -> Standardise:
        """The map to targets of mean square 1."""

    @abstractmethod
    def _validation_score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """What `score` would say of these standardised scores and targets."""

    def _class_weights(self, targets: Moments) -> np.ndarray | None:
        """Each class's total weight, if there are classes."""
        return None

    def _log_loss(self) -> LogLoss | None:
        return None

    def _n_held_out(self, n_rows: int) -> int:
        """How many out-of-sample scores `_finish` wants."""
        return 0

    def _finish(self, solution: Solution) -> None:
        """Fit whatever turns scores into other outputs."""

    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows. They are never changed. A memory map is read a block at a time,
            and the chunks of a Dask array or DataFrame are used where they lie.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights that are not negative. A weight of 2 acts as a repeated row.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Rows to score after each iteration, into `validation_scores_`. The fit stops
            after 5 iterations without a better score, and keeps the best coefficients.
        y_val : array-like of shape (n_val,) or (n_val, n_targets), default=None
            The targets of `X_val`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self._validate_params()
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        with all_or_nothing(self):
            warm = self.warm_start and self.__sklearn_is_fitted__()
            warm = warm and self._centers_request == self._describe_centers()
            if warm:
                self._settle()
            with released(self._read(X, y, sample_weight, keep_width=warm)) as rows:
                data = Data.of(self, rows)
                validation = None if X_val is None else read_validation(self, X_val, y_val)
                if validation is not None and validation.n_targets != rows.n_targets:
                    raise ValueError("y_val must have as many columns as y.")
                self._alphas(rows.n_targets)
                start = self._standardised_coef(data) if warm else None
                problem = self._plan(data, self.centers_ if warm else None).problem(data)
                if start is not None and len(start) != problem.operator.basis.size:
                    start = None
                self._solve(problem, data, start, validation)
        return self

    def _read(self, X: Any, y: Any, sample_weight: Any, keep_width: bool = False) -> Rows:
        return read(self, X, y, sample_weight, self._learn_coding, reset=not keep_width)

    def _describe_centers(self) -> str:
        """What the centres were chosen by: a warm start keeps them while it holds."""
        return f"{self.centers} {self.n_centers}" if isinstance(self.centers, str) else "given"

    def _alphas(self, n_targets: int) -> Tensor:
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

    def _standardised_coef(self, data: Data) -> Tensor | None:
        """The fitted coefficients as a solver would have them, if they suit `data`."""
        dual = self.dual_coef_.reshape(len(self.dual_coef_), -1)
        if dual.shape[1] != data.rows.n_targets:
            return None
        if self.fit_intercept:
            dual = np.vstack([dual, self.intercept_ - data.standardise.mean])
        return torch.from_numpy(dual / data.standardise.scale)

    def _plan(self, data: Data, centers: Matrix = None) -> Plan:
        """Choose and record everything about the model but its coefficients."""
        return self._adopt(make_plan(self, data, centers))

    def _adopt(self, plan: Plan) -> Plan:
        self.__dict__.pop("_stream", None)
        basis, gamma, devices = plan.basis, plan.gamma, plan.compute.devices
        input_map, kernel = basis.input_map, basis.kernel
        self.centers_ = basis.centers
        self.gamma_ = gamma if gamma.ndim else float(gamma)
        self.kernel_ = kernel.function if isinstance(kernel, CustomKernel) else self.kernel
        self.device_ = str(devices[0]) if len(devices) == 1 else list(map(str, devices))
        self._centers_request = self._describe_centers()
        # Copies, so that `set_params` cannot change a fitted model.
        self._kernel_constants = float(self.nu), int(self.degree), float(self.coef0)
        self._map_factors = [tensor.numpy() for tensor in input_map.tensors]
        self._map_shift = None if input_map.shift is None else input_map.shift.numpy()
        self._map_keeps_sparse = bool(input_map.keep_sparse)
        self._mapped_centers = None
        if isinstance(kernel, ProfileKernel) and not input_map.keep_sparse:
            self._mapped_centers = values_of(basis.mapped_centers(CPU, torch.float64)).numpy()
        return plan

    def _solve(
        self,
        problem: Problem,
        data: Data,
        start: Tensor | None = None,
        validation: LocalRows | None = None,
    ) -> Solution:
        """Solve for this estimator's alpha, and record the coefficients."""
        score, n_held_out = None, self._n_held_out(data.rows.n_rows)
        if validation is not None:
            n_held_out = 0
            targets = data.standardise(validation.targets(slice(None)))

            def scores_of(coef: Tensor) -> Tensor:
                return validation.operator(
                    problem.operator.basis,
                    replace(problem.compute, memory=problem.operator.compute.memory // 4),
                ).predict(coef)

            def score(coef: Tensor) -> float:
                return self._validation_score(scores_of(coef).numpy(), targets)

        with closing(Progress(type(self).__name__, bool(self.verbose), score)) as progress:
            alphas = self._alphas(data.rows.n_targets)
            solution = problem.solve(alphas, start, n_held_out, progress, on_start=progress.restart)
            if validation is not None and not progress.scores:  # It started at the solution.
                progress(solution.coef)
        self.__dict__.pop("validation_scores_", None)
        if progress.best is not None:
            solution.coef, solution.n_iter = progress.best, len(progress.scores)
            weights = torch.ones(len(targets), dtype=torch.float64)
            solution.held_out = HeldOut(
                scores_of(solution.coef), torch.from_numpy(targets), weights
            )
            self.validation_scores_ = np.array(progress.scores)
        elif n_held_out and data.n_copies >= MANY_COPIES:
            solution.held_out = scores_of_copies(problem.operator, data, solution.coef)

        self._store(solution, data.standardise)
        self.solver_, self.backend_ = problem.solver.name, problem.operator.backend_name
        self.dtype_ = str(problem.operator.compute.dtype).removeprefix("torch.")
        self._finish(solution)
        return solution

    def _store(self, solution: Solution, standardise: Standardise) -> None:
        coef, n_centers = solution.coef.cpu().numpy() * standardise.scale, self.centers_.shape[0]
        dual, intercept = coef[:n_centers], coef[n_centers:].sum(axis=0) + standardise.mean
        self.intercept_ = float(intercept[0]) if self._flat_output else intercept
        self.n_iter_ = solution.n_iter
        # Last, because another thread takes it as the sign that a stream has been solved.
        self.dual_coef_ = np.ascontiguousarray(dual[:, 0] if self._flat_output else dual)

    def _basis(self) -> Basis:
        scale, *mixing = map(torch.tensor, self._map_factors)
        shift = None if self._map_shift is None else torch.tensor(self._map_shift)
        input_map = InputMap(scale, tuple(mixing), shift, self._map_keeps_sparse)
        kernel = make_kernel(self.kernel_, *self._kernel_constants)
        return Basis(kernel, input_map, self.centers_, intercept=False)

    def _prediction_compute(self, n_rows: int) -> Compute:
        wanted = (
            self.device_ if isinstance(self.device, str) and self.device == "auto" else self.device
        )
        try:
            devices, backend = resolve_devices(wanted), self.backend
        except ValueError as error:
            warnings.warn(f"Predicting on the CPU, because {error}", stacklevel=6)
            devices, backend = (CPU,), "auto"
        n_entries = n_rows * self.centers_.shape[0]
        # Asking the system costs more than a few predictions do.
        tiny = n_entries < 2**20 and self.memory_limit is None
        memory = 2**28 if tiny else memory_budget(self.memory_limit, devices)
        return Compute(devices, backend, getattr(torch, self.dtype_), memory, n_entries)

    def _output(self, method: str, X: Any) -> Any:
        """The result of one of the methods that map local rows; for a Dask X it is lazy."""
        if not is_dask(X):
            return getattr(self, method)(X)
        from .dask_output import lazy_output

        return lazy_output(self, method, X)

    def _measure(self, metric: Callable[..., Any], X: Any, y: Any, weights: Any) -> float:
        if is_dask(X):
            from .dask_output import predictions_and_truth

            predicted, y, weights = predictions_and_truth(self, X, y, weights)
        else:
            predicted, y, weights = self.predict(X), computed(y), computed(weights)
        return float(metric(y, predicted, sample_weight=weights))

    def _are_few(self, X: Matrix) -> bool:
        centers = self._mapped_centers
        if centers is None or not isinstance(X, np.ndarray) or self.backend != "auto":
            return False
        on_cpu = self.device == "cpu" or (self.device == "auto" and self.device_ == "cpu")
        return on_cpu and (len(X) == 1 or len(X) * centers.size <= few_rows.FEW_VALUES)

    def _few_scores(self, X: np.ndarray, dual: np.ndarray) -> np.ndarray:
        kernel = make_kernel(self.kernel_, *self._kernel_constants)
        assert isinstance(kernel, ProfileKernel) and self._mapped_centers is not None
        return (
            few_rows.entries(X, kernel, self._map_shift, self._map_factors, self._mapped_centers)
            @ dual
        )

    def _many_scores(self, X: Matrix, dual: np.ndarray) -> np.ndarray:
        rows = LocalRows(X)
        # Coefficients of order 1 neither overflow nor underflow in float32.
        unit = np.ldexp(1.0, np.frexp(np.abs(dual).max(axis=0))[1])
        with own_torch_state():
            operator = rows.operator(self._basis(), self._prediction_compute(rows.n_rows))
            scores = operator.predict(torch.from_numpy(dual / unit)).numpy()
        scores *= unit
        return scores

    def _scores(self, X: Any) -> np.ndarray:
        """f(X) in float64."""
        self._settle()
        X = check_features(self, X, reset=False)
        dual = self.dual_coef_.reshape(len(self.dual_coef_), -1)
        scores = self._few_scores(X, dual) if self._are_few(X) else self._many_scores(X, dual)
        scores += self.intercept_
        if not np.isfinite(scores).all():
            raise ValueError(
                "The kernel overflowed on some rows of X, which lie far outside the "
                "training data. Clip them, or scale X as it was scaled for the fit."
            )
        return scores[:, 0] if self.dual_coef_.ndim == 1 else scores
