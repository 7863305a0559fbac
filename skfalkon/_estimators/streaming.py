"""`partial_fit`: starts an estimator's stream, extends it, and solves it when asked."""

import copy
import warnings
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning

from .._operators import Basis, Compute, LocalRows, Rows
from .._runtime.devices import resolve_devices
from .._solvers import largest_n_centers
from .._solvers.costs import system_bytes
from .reading import is_dask, read, released
from .resolve import Data, automatic_n_centers, make_plan, memory_budget
from .stream import N_MATRICES, Stream
from .targets import Coding, Tally
from .validation import from_foreign

if TYPE_CHECKING:
    from .base import BaseFalkon

# The sums depend on these, so they cannot change once there are any.
_FIXED = ("kernel", "gamma", "nu", "degree", "coef0", "n_centers", "centers", "fit_intercept")
_USERS_FRAME = 4


def _fingerprint(value: Any) -> Any:
    """Tells a parameter from another value of it, also after saving and loading."""
    if value is None or np.isscalar(value):
        return value
    if callable(value):
        return "a function"
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    values = np.asarray(sp.csr_array(value).data if sp.issparse(value) else value)
    return zlib.crc32(values.astype("<f8").tobytes())


def _fixed_parameters(estimator: "BaseFalkon") -> dict[str, Any]:
    fixed = {name: _fingerprint(getattr(estimator, name)) for name in _FIXED}
    return {**fixed, "dtype": estimator.dtype == "float32"}


def _basis(estimator: "BaseFalkon", stream: Stream) -> Basis:
    return replace(estimator._basis(), intercept=stream.intercept)


def _with_room(compute: Compute, n_centers: int) -> Compute:
    """What is left beside the stream's matrices. Free memory has already lost some of them."""
    memory = compute.memory - system_bytes(n_centers, N_MATRICES)
    return replace(compute, memory=max(memory, compute.memory // 5))


def extend_stream(
    estimator: "BaseFalkon", X: Any, y: Any, weights: Any, coding_for: Callable[[Tally], Coding]
) -> None:
    """Add a chunk to the estimator's stream, or start one with it."""
    state, fitted = estimator.__dict__, estimator.__sklearn_is_fitted__()
    weightless = "_stream" in state and weights is not None and not is_dask(weights)
    if weightless and not np.asarray(from_foreign(weights), dtype=np.float64).any():
        with released(read(estimator, X, y, None, coding_for, reset=False)):
            return  # The chunk is valid, and adds nothing.
    with released(read(estimator, X, y, weights, coding_for, reset=not fitted)) as rows:
        rows = rows.weighted() if isinstance(rows, LocalRows) else rows
        alpha = estimator._alphas(rows.n_targets).numpy().copy()
        stream = _resume(estimator, rows) if "_stream" in state else _start(estimator, rows, fitted)
        basis, n_rows = _basis(estimator, stream), stream.n_rows + rows.n_rows
        devices = resolve_devices(estimator.device, rows.device)
        compute = Compute(
            devices,
            estimator.backend,
            getattr(torch, estimator.dtype_),
            memory_budget(estimator.memory_limit, devices),
            n_rows * basis.n_centers,
        )
        standardised = rows.reencoded(stream.standardise)
        operator = standardised.operator(basis, _with_room(compute, basis.n_centers))
        # The sample cannot grow later, so it has the size that the longest stream wants.
        stream = stream.extended(standardised, operator, estimator._n_held_out(2**62))
    # Dicts of arrays can be loaded without trusting, or freezing, any class of ours.
    state["_stream"] = {"sums": vars(stream), "alpha": alpha, "fixed": _fixed_parameters(estimator)}
    estimator.solver_, estimator.backend_, estimator.n_iter_ = "cholesky", operator.backend_name, 1
    for name in ("dual_coef_", "intercept_", "validation_scores_"):
        state.pop(name, None)


def _resume(estimator: "BaseFalkon", rows: Rows) -> Stream:
    saved = vars(estimator)["_stream"]
    now, stream = _fixed_parameters(estimator), Stream(**saved["sums"])
    if changed := [name for name, value in saved["fixed"].items() if now[name] != value]:
        raise ValueError(
            f"{' and '.join(changed)} changed since the first call to partial_fit, and the "
            "rows so far cannot be summed again. Set it back, or start again with a clone."
        )
    if rows.n_targets != len(stream.mean):
        raise ValueError(
            f"y has {rows.n_targets} columns, but the earlier chunks had {len(stream.mean)}. "
            "Give every chunk the same targets."
        )
    return stream


def _start(estimator: "BaseFalkon", rows: Rows, fitted: bool) -> Stream:
    if not rows.moments()[1].weight:
        raise ValueError(
            "class_weight leaves no row of the first chunk a positive weight. Skip this chunk."
        )
    recipe, centers = copy.copy(estimator), estimator.centers_ if fitted else None
    if fitted:
        warnings.warn(
            "fit keeps no sums over its rows, so partial_fit starts a new stream on the same "
            "centres and forgets those rows. To keep them, pass them to partial_fit too.",
            stacklevel=_USERS_FRAME,
        )
        # A metric that was taken from all the rows of the fit beats one from a chunk.
        if isinstance(recipe.gamma, str) and recipe.kernel == estimator.kernel_:
            recipe.gamma = estimator.gamma_
    # A stream cannot go back to its rows if float32 turns out not to suffice.
    recipe.dtype = "float32" if estimator.dtype == "float32" else "float64"
    data = Data.of(estimator, rows)
    plan = make_plan(recipe, data, centers)
    drawn = centers is None and isinstance(estimator.centers, str)
    automatic = drawn and estimator.n_centers == "auto"

    n_centers, most = plan.basis.n_centers, largest_n_centers(plan.compute.memory, N_MATRICES)
    if n_centers > most:
        cause = (
            f"A stream with {n_centers} centres does not fit in the "
            f"{plan.compute.memory / 1e6:,.1f} MB of memory available"
        )
        if not automatic or most < 1:
            raise MemoryError(f"{cause}. Use at most {most} centres, or raise memory_limit.")
        warnings.warn(f"{cause}, so n_centers='auto' uses {most}.", stacklevel=_USERS_FRAME)
        plan = make_plan(recipe, data, plan.basis.centers[:most])
    elif drawn:
        wanted = automatic_n_centers(rows.n_rows) if automatic else int(estimator.n_centers)
        if n_centers < wanted:
            warnings.warn(
                f"The first chunk has only {n_centers} distinct rows, so the whole stream "
                f"has {n_centers} centres and not {wanted}. Start with a larger chunk, or "
                "pass centers.",
                stacklevel=_USERS_FRAME,
            )
    estimator._adopt(plan)
    estimator.dtype_ = recipe.dtype
    compute = _with_room(plan.compute, plan.basis.n_centers)
    return Stream.empty(plan.basis, compute, data.standardise, plan.settings.seed)


def solve_stream(estimator: "BaseFalkon") -> None:
    """Record the coefficients for the rows so far, and the alpha of the last chunk."""
    saved = vars(estimator)["_stream"]
    stream = Stream(**saved["sums"])
    basis = _basis(estimator, stream)
    compute = estimator._prediction_compute(basis.n_centers)
    solution = stream.solve(saved["alpha"], basis, _with_room(compute, basis.n_centers))
    if not solution.converged:
        remedy = "Use dtype='auto', or raise" if estimator.dtype_ == "float32" else "Raise"
        warnings.warn(
            f"Rounding in {estimator.dtype_} limits the accuracy of this model. "
            f"{remedy} alpha or gamma.",
            ConvergenceWarning,
            stacklevel=2,
        )
    estimator._finish(solution)
    estimator._store(solution, stream.standardise)
