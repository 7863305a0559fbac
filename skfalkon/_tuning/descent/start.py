"""Where a descent starts: its coordinates, and the estimator's own values in them."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..._data import LocalRows, Moments, Rows
from ..._estimators.fitting import Data, Parameters, Plan
from ..._kernels import Warp, to_dense
from ..._operators import Compute
from ..._runtime import CPU
from ..fits import Values
from ..neighbours import Factors
from .hyperparameters import Hyperparameters
from .learnables import SearchSpace
from .rows import TuningRows
from .steps import Stepper
from .warps import Warps

# With a lower alpha than this, for rows of weight 1, rounding would show in a step's gradient.
_LEAST_ALPHA = {torch.float32: 1e-4, torch.float64: 1e-6}
# Above the first alpha, a kernel whose entries are at most 1 predicts a constant. Others have
# no such bound, so they get the second.
_MOST_ALPHA, _MOST_UNBOUNDED_ALPHA = 1e4, 1e12
# So many rows place the knots and find the units well, if they have no more values than this.
_SAMPLE_ROWS, _SAMPLE_VALUES = 20_000, 2**22


class Impossible(ValueError):
    """What was asked for cannot be done on these rows, so no `error_score` should hide that."""


@dataclass(frozen=True)
class Start:
    """The estimator's own values, and which of them to `learn`."""

    space: SearchSpace
    learn: frozenset[str]
    #: The moments of the columns that gamma applies to.
    features: Moments
    #: The estimator's alpha for each target, and whether it was given as several.
    alphas: np.ndarray
    several_alphas: bool
    centers: Tensor | None
    warps: Warps | None

    @classmethod
    def of(cls, rows: TuningRows, learn: frozenset[str], plan: Plan, stepper: Stepper) -> "Start":
        alphas = Parameters.of(rows.model).alphas(rows.usable.n_targets).numpy()
        space = _search_space(rows, plan, stepper.objective.compute)
        warps = _warps(rows.standardised.take(rows.split[0]), plan, "warp" in learn)
        several = bool(np.ndim(rows.model.alpha))
        return cls(space, learn, plan.features, alphas, several, stepper.size.centers, warps)

    def values(self, shape: str) -> Hyperparameters:
        """A descent has one alpha, which starts at the geometric mean of the targets'."""
        alpha = math.exp(np.log(self.alphas.clip(self.space.alpha_bounds[0] / 100)).mean())
        return Hyperparameters.start(self.space, shape, alpha, self.learn, self.centers, self.warps)

    def constructor_values(self, values: Hyperparameters, factors: Factors | None = None) -> Values:
        """What was learned, as the estimator takes it. Several alphas keep their ratios."""
        params = (values.rescaled(*factors) if factors else values).constructor_values()
        if "alpha" in params and self.several_alphas and self.alphas.all():
            params["alpha"] *= self.alphas / np.exp(np.log(self.alphas).mean())
        return params


def _search_space(rows: TuningRows, plan: Plan, compute: Compute) -> SearchSpace:
    basis, data, features, device = plan.basis, rows.data, plan.features, compute.device
    weight, stationary = rows.curvature, basis.kernel.stationary
    most = _MOST_ALPHA if stationary else _MOST_UNBOUNDED_ALPHA
    bounds = _LEAST_ALPHA[compute.dtype] * weight, most * weight
    origin, unit = (torch.tensor(a, device=device) for a in (features.mean, _units(data, plan)))
    idle = features.variance == 0
    constant = torch.tensor(idle & stationary & ~idle.all(), device=device)
    start, unwarped = basis.input_map.linear.to(device), None
    if plan.warp:
        unwarped = origin.new_tensor(data.features.mean), origin.new_tensor(data.features.spread)
    return SearchSpace(
        basis.kernel, start, origin, unit, basis.intercept, bounds, rows.n_rows, constant, unwarped
    )


def _warps(rows: LocalRows, plan: Plan, learned: bool) -> Warps | None:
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
    sample = _sample(rows)
    X = to_dense(sample.features(), CPU).numpy()
    return Warps.to_learn(X, sample.targets(), sample.weights(), plan.warp, device)


def _sample(rows: Rows) -> LocalRows:
    return rows.sample(min(_SAMPLE_ROWS, _SAMPLE_VALUES // max(1, int(rows.width(False)))), 0)


def _units(data: Data, plan: Plan) -> np.ndarray:
    """Each column's standard deviation; for one with two values, half their distance.

    Standardising a rare indicator would put its few rows far from all the others.
    """
    units, sample = plan.features.spread, _sample(data.rows).features()
    if warp := Warp.of(plan.warp or []):
        sample = warp(sample)
    if sp.issparse(sample):
        largest = abs(sample).max(axis=0).toarray().ravel().astype(float)
        return np.maximum(units, largest / 2)
    low, high = sample.min(axis=0), sample.max(axis=0)
    two_valued = ((sample == low) | (sample == high)).all(axis=0)
    return np.maximum(units, two_valued * (high.astype(float) - low) / 2)
