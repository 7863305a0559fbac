"""What the regressor and the classifier share: their parameters, `fit` and scores."""

import copy
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from .._compat import Interval, Options, StrOptions, cached_property, inherits
from .._constructors import with_constructor
from .._dask import computed, is_dask
from .._kernels import KERNEL_NAMES, Matrix
from .._model import KernelModel, Link
from .._operators import BACKEND_NAMES
from .._printing import ShortRepr
from .._runtime import DeviceSpec, own_torch_state
from .._runtime.devices import release_memory
from .._solvers import DirectSolver
from .._state import VersionedState, all_or_nothing
from .fitting import Data, Fit, Parameters, Plan, Training
from .fitting.centers import CENTER_METHODS
from .fitting.progress import Caller
from .fitting.size import warn_if_slow
from .fitting.streams import Earlier, Stream, plan_stream
from .input import (
    Tally,
    Task,
    check_features,
    check_header,
    from_foreign,
    is_weightless,
    read,
    read_validation,
    to_matrix,
)
from .migration import from_format_1, from_format_2, from_format_3, from_format_5
from .prediction import Finish, Predictor

Self = TypeVar("Self", bound="BaseFalkon")
# The attributes that show the model's fields. What a caller assigns to them takes effect.
_SHOWN = {
    "centers_": "centers",
    "dtype_": "precision",
    "intercept_": "intercept",
    "dual_coef_": "dual_coef",
}


@with_constructor
class BaseFalkon(ShortRepr, VersionedState, BaseEstimator, metaclass=ABCMeta):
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
        "n_centers": [StrOptions({"auto", "all"}), Interval(Integral, 1, None, closed="left")],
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
        "warp": [list, tuple, np.ndarray, None],
    }

    alpha: float | ArrayLike = 0.1
    _: KW_ONLY
    kernel: str | Callable[[Tensor, Tensor], Tensor] = "matern"
    gamma: str | float | ArrayLike | None = "scale"
    nu: float = 1.5
    degree: int = 3
    coef0: float = 1.0
    n_centers: int | str = "auto"
    centers: str | Matrix = "uniform"
    fit_intercept: bool = True
    solver: str = "auto"
    tol: float = 1e-3
    max_iter: int = 200
    warm_start: bool = False
    device: DeviceSpec = "auto"
    backend: str = "auto"
    dtype: str = "auto"
    memory_limit: int | str | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0
    warp: Sequence[Any] | None = None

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
                self._record_fit(self._stream.solve(self._predictor(), self._task(), self.backend_))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_model" in state:
            state = {name: state[name] for name in state if name not in (*_SHOWN, "kernel_")}
            state["_model"] = self._current_model().state()
        return state | ({"_stream": self._stream.state()} if "_stream" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_model" in vars(self):
            self._record_model(KernelModel.from_state(vars(self)["_model"]))
        if "_stream" in vars(self):
            self._stream: Stream = Stream.from_state(vars(self)["_stream"])

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = from_format_1(state) if version < 2 else state
        state = from_format_2(state) if version < 3 else state
        state = from_format_3(state) if version < 4 else state
        return from_format_5(state) if version < 6 else state

    @abstractmethod
    def _task(self) -> Task:
        """The task that was recorded."""

    def _record_task(self, task: Task) -> None:
        self._flat_output = task.flat

    def _record_plan(self, plan: Plan, task: Task) -> None:
        self.__dict__.pop("_stream", None)
        gamma, devices = plan.gamma, plan.compute.devices
        self.gamma_ = gamma if gamma.ndim else float(gamma)
        self.warp_ = plan.warp
        self.device_ = str(devices[0]) if len(devices) == 1 else list(map(str, devices))
        self._centers_request = Parameters.of(self).centers_request
        self._record_task(task)

    def _record_model(self, model: KernelModel) -> None:
        self._model, self.kernel_ = model, model.kernel.kernel
        # `dual_coef_` comes last: another thread takes it as the sign that a stream is solved.
        for attribute, name in _SHOWN.items():
            if (value := getattr(model, name)) is None:
                self.__dict__.pop(attribute, None)
            else:
                setattr(self, attribute, value)

    def _record_fit(self, fit: Fit) -> None:
        self.n_iter_, self.solver_, self.backend_ = fit.n_iter, fit.solver, fit.backend
        self._seen = fit.seen
        self.__dict__.pop("validation_scores_", None)
        if fit.validation_scores is not None:
            self.validation_scores_ = fit.validation_scores
        self._record_model(fit.model)

    def _current_model(self) -> KernelModel:
        model, shown = self._model, {name: vars(self).get(key) for key, name in _SHOWN.items()}
        if self.kernel_ is not model.kernel.kernel:
            shown["kernel"] = model.kernel._replace(kernel=self.kernel_)
        changed = {
            name: value for name, value in shown.items() if value is not getattr(model, name)
        }
        return replace(model, **changed) if changed else model  # type: ignore[arg-type]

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
            Weights that are not negative. In the loss, a weight of 2 counts as a repeated row.
        X_val : {array-like, sparse matrix} of shape (n_val, n_features), default=None
            Rows to score after each iteration, into `validation_scores_`. The fit stops
            after 5 iterations without a better score, and keeps the best coefficients. With
            ``n_centers="all"``, whose early iterations predict badly, it does not stop early.
        y_val : array-like of shape (n_val,) or (n_val, n_targets), default=None
            The targets of `X_val`.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._fit(Caller(), X, y, sample_weight, X_val, y_val)

    def _fit(
        self: Self,
        caller: Caller,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        self._validate_params()
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        with all_or_nothing(self):
            parameters = replace(Parameters.of(self), is_one_of_many=caller.is_one_of_many)
            earlier = None
            warm = self.warm_start and self.__sklearn_is_fitted__()
            if warm and self._centers_request == parameters.centers_request:
                self._settle()
                earlier = self._current_model()
            rows, task = read(self, X, y, sample_weight, reset=earlier is None, whole=True)
            with closing(rows):
                data = Data.of(rows, task, self.fit_intercept, all_rows=parameters.all_rows)
                validation = None if X_val is None else read_validation(self, X_val, y_val, task)
                if validation is not None and validation.n_targets != rows.n_targets:
                    raise ValueError("y_val must have as many columns as y.")
                alphas = parameters.alphas(rows.n_targets)
                kept = None if earlier is None or parameters.all_rows else earlier.centers
                training = Training(parameters, data, kept)
                seconds = caller.n_fits * training.estimated_seconds()
                warn_if_slow(seconds, data.rows.n_rows, stacklevel=3)
                caller = caller._replace(title=type(self).__name__ if self.verbose else None)
                with training.threads():
                    fit = training.fit(alphas, caller, earlier, validation)
                    self._record_fit(
                        training.with_spread(fit, alphas) if parameters.uncertainty else fit
                    )
                self._record_plan(training.plan, task)
        devices = training.plan.compute.devices
        del training
        release_memory(devices)
        return self

    def _add_chunk(
        self, X: Any, y: Any, weights: Any, task_for: Callable[[Tally], Task] | None
    ) -> None:
        """Extend the stream, or start one."""
        parameters, fitted = Parameters.of(self), self.__sklearn_is_fitted__()
        started = "_stream" in vars(self)
        adds_nothing = started and is_weightless(weights)
        with all_or_nothing(self):
            rows, task = read(
                self, X, y, None if adds_nothing else weights, not fitted, task_for, whole=True
            )
            with closing(rows):
                if adds_nothing:  # It was read only to be validated.
                    return
                rows = rows.weighted()
                if not started:
                    earlier = self._as_earlier() if fitted else None
                    data, plan = plan_stream(parameters, rows, task, earlier)
                    self._record_plan(plan, task)
                    self._record_model(plan.model(plan.compute.dtype))
                    self._stream = Stream.start(parameters, data, plan, earlier)
                self._stream, (model, gamma), backend = self._stream.extended(
                    parameters, (self._model, self.gamma_), rows, task
                )
            self.gamma_ = gamma if np.ndim(gamma) else float(gamma)
            unsolved = replace(model, dual_coef=None, intercept=None)
            self._record_fit(Fit(unsolved, 1, DirectSolver.name, backend))

    def _as_earlier(self) -> Earlier:
        model, task, link = fitted_parts(self)
        n_centers, alpha = model.centers.shape[0], self.alpha if task.loss.quadratic else None
        # A model that was saved without these is taken to have had only its centres as rows.
        seen = vars(self).get("_seen") or (n_centers, n_centers, alpha)
        return Earlier(model, self.gamma_, link, getattr(self, "noise_variance_", 0.0), *seen)

    def _predictor(self) -> Predictor:
        automatic = isinstance(self.device, str) and self.device == "auto"
        device = self.device_ if automatic else self.device
        return Predictor(self._current_model(), device, self.backend, self.memory_limit)

    def _output(self, X: Any, finish: Finish = np.asarray) -> Any:
        """`finish` of the scores of X."""
        return self._by_row(X, Predictor.output, finish)

    def _by_row(
        self, X: Any, method: Callable[[Predictor, Any, Matrix], Any], argument: Any
    ) -> Any:
        """A method of the predictor on X. For a Dask X it is lazy, and keeps today's model."""
        self._settle()
        if not is_dask(X):
            return method(self._predictor(), argument, check_features(self, X, reset=False))
        from .._dask.output import lazy_output

        bound = partial(method, self._for_workers(X)._predictor(), argument)
        return lazy_output(partial(_on_chunk, bound), bound(self.centers_[:1]), X)

    def _for_workers(self: Self, X: Any) -> Self:
        """A copy that predicts on the chunks of X, on the devices of whoever holds them."""
        self._settle()
        check_header(self, X, reset=False)
        model = copy.copy(self)
        # The names have been checked once for all chunks, and the sums are of no use there.
        for name in ("feature_names_in_", "_stream"):
            model.__dict__.pop(name, None)
        model.device_ = "auto"
        return model

    def _measure(self, metric: Callable[..., Any], X: Any, y: Any, weights: Any) -> float:
        if is_dask(X):
            from .._dask.output import predictions_and_truth

            predict = partial(_on_chunk, self._for_workers(X).predict)
            example, truth = predict(self.centers_[:1]), map(from_foreign, (y, weights))
            predicted, y, weights = predictions_and_truth(predict, example, X, *truth)
        else:
            predicted, y, weights = self.predict(X), computed(y), computed(weights)
        return float(metric(y, predicted, sample_weight=weights))


def can_stream(estimator: BaseFalkon) -> bool:
    """Raise the reason why an estimator has no `partial_fit`, if there is one."""
    if (loss := getattr(estimator, "loss", "squared_error")) != "squared_error":
        raise AttributeError(
            f"partial_fit needs loss='squared_error': loss={loss!r} takes many passes over "
            "the rows. For large data, give fit a memory map or a Dask array."
        )
    if Parameters.of(estimator).all_rows:
        raise AttributeError(
            "n_centers='all' cannot serve partial_fit, whose centres stay the same. Use a clone "
            "with a number of centres, or fit all the rows so far, with warm_start=True."
        )
    return True


def _on_chunk(function: Callable[[Matrix], Any], X: Any) -> Any:
    """An output for rows whose columns were checked, but not their values."""
    return function(to_matrix(X))


def fit_for(caller: Caller, estimator: Self, X: Any, y: Any, **params: Any) -> Self:
    """`fit` on behalf of a search. An estimator with a `fit` of its own gets an ordinary call."""
    if inherits(estimator, BaseFalkon, "fit"):
        return estimator._fit(caller, X, y, **params)
    return estimator.fit(X, y, **params)


def fitted_copy(estimator: Self, training: Training, fit: Fit) -> Self:
    """The estimator as `fit` would leave it, for callers that share a `Training` among fits."""
    result = copy.copy(estimator)
    result._record_fit(fit)
    result._record_plan(training.plan, training.data.task)
    return result


def fitted_parts(estimator: BaseFalkon) -> tuple[KernelModel, Task, Link | None]:
    """What a fitted estimator predicts with: its model, its task, and a classifier's link."""
    estimator._settle()
    link = Link.from_state(vars(estimator)["_link"]) if "_link" in vars(estimator) else None
    return estimator._current_model(), estimator._task(), link
