"""What is settled before a descent: the size of a step, its precision, and its space."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..._data import LocalRows, Rows
from ..._estimators.fitting import Data, Plan
from ..._kernels import Warp, to_dense
from ..._losses import PoissonLoss
from ..._operators import Compute
from ..._runtime import CPU
from .learnables import SearchSpace
from .optimizers import resolve_optimizer
from .warps import Warps

_BATCH_ROWS, _ROWS_PER_CENTER = 2400, 6
_LEARNED_CENTERS = _CENTERS_FOR_ALL_ROWS = 512
# Up to this many rows, a step is cheapest with each of its fitting rows a centre.
_ALL_CENTERS_UP_TO = 1100
# The M×M matrices that the hungriest objective holds at once.
_MATRICES = 24
# Above this many kernel entries a step computes them again, so its memory stays bounded.
_KEPT_ENTRIES = 2**25
# Below these, for rows of weight 1, rounding would show in a step's gradient.
_LEAST_ALPHA = {torch.float32: 1e-4, torch.float64: 1e-6}


class Impossible(ValueError):
    """What was asked for cannot be done on these rows, so no `error_score` should hide that."""


@dataclass(frozen=True)
class Method:
    """The search's parameters that say how to descend."""

    objective: str
    optimizer: Any
    learning_rate: float | str
    max_iter: int
    batch_size: int | str | None
    #: Whether the caller asked for a score other than the estimator's own.
    custom_scoring: bool = False


class StepSize(NamedTuple):
    """The rows that a step fits on, and its centres: how many, and which if they stay the same."""

    n_fit: int
    n_centers: int
    centers: Tensor | None = None


def wanted_size(
    method: Method, n_rows: int, n_centers: int | str, direct: bool, learns_centers: bool
) -> StepSize:
    """The size that the parameters ask for. `n_centers` is the estimator's.

    `direct` says that a step's loss lets it fit by a few factorisations, and so afford more rows.
    """
    automatic = method.batch_size == "auto"
    if n_centers == "all":
        if learns_centers:
            raise Impossible(
                "learn='centers' moves a few centres, but n_centers='all' keeps one at every row. "
                "Leave 'centers' out, or give a number of them."
            )
        n_centers = "auto"
    n_fit = _BATCH_ROWS // (1 if direct else 2) if automatic else int(method.batch_size or n_rows)
    if learns_centers:
        wanted = _LEARNED_CENTERS if n_centers == "auto" else int(n_centers)
    else:
        wanted = max(n_fit // _ROWS_PER_CENTER, min(n_fit, 50))
        if method.batch_size is None:
            wanted = _CENTERS_FOR_ALL_ROWS if n_centers == "auto" else n_fit
        elif direct and method.objective == "holdout" and n_rows <= _ALL_CENTERS_UP_TO:
            wanted = n_fit if automatic else wanted
        wanted = wanted if n_centers == "auto" else min(wanted, int(n_centers))
    return StepSize(
        n_fit * (resolve_optimizer(method.optimizer).batch_factor if automatic else 1), wanted
    )


def final_size(
    size: StepSize, method: Method, plan: Plan, learns_centers: bool, given: bool
) -> StepSize:
    """That size, once the plan's centres and memory are known. `given` centres are the caller's."""
    basis, automatic = plan.basis, method.batch_size == "auto"
    if learns_centers and basis.input_map.keep_sparse:
        raise ValueError(
            "learn='centers' would make sparse centres dense. Leave it out, or reduce X "
            "first, with TruncatedSVD for example."
        )
    # Given centres are used in the steps too, unless they are too many.
    usable = given and basis.n_centers <= 2 * size.n_centers and not basis.input_map.keep_sparse
    if learns_centers or usable:
        n_fit = max(size.n_fit, 4 * basis.n_centers) if automatic else size.n_fit
        return StepSize(n_fit, basis.n_centers, to_dense(basis.centers, plan.compute.device))
    most = size.n_centers if automatic else plan.compute.budget.most_centers(_MATRICES)
    return StepSize(size.n_fit, max(1, min(size.n_centers, most)))


def step_compute(
    compute: Compute, size: StepSize, n_rows: int, dtype: str, max_iter: int, classes: bool
) -> Compute:
    """How a step's kernel entries are computed. `dtype` is the estimator's parameter."""
    n_entries = min(n_rows, 1.5 * size.n_fit) * min(n_rows, size.n_centers)
    # Only a small, smooth regression wants an alpha so low that a step needs float64.
    rough = n_rows > 1.5 * size.n_fit or classes
    single = dtype == "float32" or (dtype == "auto" and rough)
    return replace(
        compute,
        dtype=torch.float32 if single else torch.float64,
        # Compiling pays over many steps, but not if each is so small that it is mostly overhead.
        n_entries=n_entries * min(max_iter, 200),
        reuse=n_entries <= _KEPT_ENTRIES,
    )


def row_curvature(data: Data) -> float:
    """The order of one row's curvature, which is what alpha is large or small against."""
    weight = data.features.weight / data.rows.n_rows
    if isinstance(data.task.loss, PoissonLoss):
        return weight * (float(data.rows.moments()[1].mean.mean()) or 1.0)
    return weight


def search_space(data: Data, plan: Plan, compute: Compute) -> SearchSpace:
    basis = plan.basis
    features, n_rows, device = plan.features, data.rows.n_rows, compute.device
    weight, stationary = row_curvature(data), basis.kernel.stationary
    bounds = _LEAST_ALPHA[compute.dtype] * weight, (1e4 if stationary else 1e12) * weight
    origin, unit = (torch.tensor(a, device=device) for a in (features.mean, _units(data, plan)))
    idle = features.variance == 0
    constant = torch.tensor(idle & stationary & ~idle.all(), device=device)
    start, unwarped = basis.input_map.linear.to(device), None
    if plan.warp:
        unwarped = origin.new_tensor(data.features.mean), origin.new_tensor(data.features.spread)
    return SearchSpace(
        basis.kernel, start, origin, unit, basis.intercept, bounds, n_rows, constant, unwarped
    )


def starting_warps(rows: LocalRows, plan: Plan, learned: bool) -> Warps | None:
    """The estimator's own warps, and if they are `learned` also new ones for the other columns."""
    device = plan.compute.device
    if not learned:
        given = Warp.of(plan.warp or [])
        return None if given is None else Warps.given(given, device)
    if rows.is_sparse:
        raise Impossible(
            "learn='warp' needs dense rows, since a warp may move a column's zeros. Pass "
            "X.toarray(), or leave 'warp' out."
        )
    sample, everything = _sample(rows), slice(None)
    X = to_dense(sample.features(everything), CPU).numpy()
    return Warps.to_learn(
        X, sample.targets(everything), sample.weights(everything), plan.warp, device
    )


def _sample(rows: Rows) -> LocalRows:
    return rows.sample(min(20_000, 2**22 // max(1, int(rows.width(False)))), 0)


def _units(data: Data, plan: Plan) -> np.ndarray:
    """Each column's standard deviation; for one with two values, half their distance.

    Standardising a rare indicator would put its few rows far from all the others.
    """
    units, sample = plan.features.spread, _sample(data.rows).features(slice(None))
    if warp := Warp.of(plan.warp or []):
        sample = warp(sample)
    if sp.issparse(sample):
        largest = abs(sample).max(axis=0).toarray().ravel().astype(float)
        return np.maximum(units, largest / 2)
    low, high = sample.min(axis=0), sample.max(axis=0)
    two_valued = ((sample == low) | (sample == high)).all(axis=0)
    return np.maximum(units, two_valued * (high.astype(float) - low) / 2)
