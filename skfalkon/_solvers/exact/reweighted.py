"""Every row a centre under any loss of single columns, by Newton steps that are ridge fits.

With g and h the rows' slopes and curvatures at the scores f, a step solves
(K + alpha/h)·c + b = f − g/h. The scores follow from that solve's residual, and the penalty from
the scores. So a step takes no pass over the kernel matrix but its solve's, and a line search none.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._losses import Loss, RobustLoss, TweedieLoss
from ..base import LOOSE_TOL, Monitor, Solution
from ..newton.counts import NO_COUNTS, constant_scores
from ..newton.robust import Survey, Totals, next_width
from ..posterior import noise_of
from .solver import ExactSolver

# A step's solve ends when its gap has fallen to this share, unless the step would gain nothing yet.
_FORCING = 0.1
# A solve of more iterations than this has outgrown its preconditioner.
_MANY_STEPS = 4
# The lengths that a step may have.
_LENGTHS = 0.05, 0.15, 0.3, 0.5, 0.75, 1.0, 1.3, 1.7
# No row's curvature is below this share of the mean, which keeps its target within reach.
_LEAST_CURVATURE = 1e-3
# `tol` is a share of no less than this for each unit of weight.
_LEAST_SIZE = 1e-9
# Under a robust loss that floor is this multiple of `tol`. Otherwise targets without noise would
# ask a rough fit for a width, and so for digits, that no prediction shows.
_FLOOR_OVER_TOL = 3.0
# The most that a robust loss's width changes by in one step.
_FALL = 2.0


class _Point(NamedTuple):
    """The centres' coefficients c, K·c, and the intercept."""

    dual: Tensor
    image: Tensor
    level: Tensor

    @property
    def scores(self) -> Tensor:
        return self.image + self.level

    def towards(self, other: "_Point", length: float) -> "_Point":
        return _Point(*(a + length * (b - a) for a, b in zip(self, other, strict=True)))


class _Target:
    """One column's loss and objective. A robust loss's width follows the errors."""

    def __init__(self, loss: Loss, values: Tensor, weights: Tensor, alpha: float) -> None:
        self.loss, self.values, self.weights, self.alpha = loss, values, weights, alpha
        self._total, self._error, self._excess = float(weights.sum()), 1.0, 0.0

    def objective(self, point: _Point) -> float:
        penalty = self.alpha / 2 * (point.dual * point.image).sum().clamp(min=0)
        value = float(self.loss(point.scores, self.values, self.weights) + penalty)
        return value if math.isfinite(value) else math.inf

    def size(self, point: _Point, tol: float) -> float:
        """What `tol` is a share of. Outliers must not make it wider for the other rows."""
        least = max(_LEAST_SIZE, _FLOOR_OVER_TOL * tol * isinstance(self.loss, RobustLoss))
        return max(self.objective(point) - self._excess, least * self._total)

    def best_constant(self) -> Tensor:
        """Near enough to start from, since other targets than counts are centred."""
        mean = (self.weights * self.values).sum() / self._total
        return constant_scores(mean) if isinstance(self.loss, TweedieLoss) else 0 * mean

    def _survey(self, loss: RobustLoss, point: _Point) -> Totals:
        sums = Survey(loss, 0, self._error)(point.scores, self.values, self.weights)
        totals = Totals(*sums.tolist())
        self._error, self._excess = totals.errors / self._total, totals.excess
        return totals

    def begin(self, point: _Point) -> None:
        if isinstance(self.loss, RobustLoss):
            for _ in range(2):  # The first error says which rows are outliers.
                self._survey(self.loss, point)
            self.loss = replace(self.loss, width=max(self._error, _LEAST_CURVATURE))

    def move_width(self, point: _Point, allowed: float) -> float:
        """Returns what is still to be gained by the width."""
        if not isinstance(loss := self.loss, RobustLoss):
            return 0.0
        width, gain = next_width(loss, self._survey(loss, point), self._total, _FALL, allowed)
        self.loss = replace(loss, width=width)
        return gain

    def ridge(self, point: _Point) -> tuple[Tensor, Tensor]:
        """The targets and the weights of a Newton step."""
        scores, weights = point.scores, self.weights
        bends = self.loss.damped().curvature(scores, self.values, weights).weights / weights
        bends = bends.clamp(min=_LEAST_CURVATURE * float(bends.mean()) + NO_COUNTS)
        return scores - self.loss.gradient(scores, self.values) / bends, bends * weights


class ReweightedSolver(ExactSolver):
    """Takes the targets one at a time. An iteration is a Newton step of the slowest."""

    name = "newton-cg"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: The rows' own weights. `_weights` become those of the current step's ridge fit.
        self._given = self._weights[:, None]

    def _first(self, target: _Target, coef: Tensor) -> _Point:
        """The better of some coefficients and a constant."""
        dual, zeros = coef[: len(self._given)], torch.zeros_like(target.values)
        points = [_Point(zeros, zeros, target.best_constant() * self._basis.intercept)]
        if dual.any():
            dual = dual - dual.mean() * self._basis.intercept
            points.append(_Point(dual, self.product(dual), coef[len(dual) :].sum()))
        return min(points, key=target.objective)

    def _step(self, target: _Target, point: _Point, allowed: float) -> tuple[_Point, float]:
        """The next point, and what the step gained together with what its solve left."""
        goals, weights = target.ridge(point)
        self._weights, noise = weights[:, 0], noise_of(target.alpha, weights)
        self._prepare(target.alpha)
        cg = self._iteration(noise, point.dual, goals - point.image - noise * point.dual)
        best, gap, stuck = point, float(self._gap(cg.residual)), False
        while best is point and gap > allowed / 2 and not stuck:
            enough = max(_FORCING * gap, allowed / 2)
            while gap > enough and not stuck:
                cg.step()
                gap = float(self._gap(cg.residual))
                stuck = bool(cg.lost) or cg.n_steps >= self._max_iter
            image = goals - noise * cg.x - cg.residual
            end = _Point(cg.x, image, self._intercept(cg.residual).sum())
            best = min(
                point, *(point.towards(end, each) for each in _LENGTHS), key=target.objective
            )
        if cg.n_steps > _MANY_STEPS:
            self._inverse = None
        return best, target.objective(point) - target.objective(best) + gap / 2

    def _drift_of(self, point: _Point) -> float:
        """What the rounding in the scores is worth, judged by some rows."""
        exact = self._exact_at_checked(point.dual)
        return float((exact - point.image[: len(exact)]).square().mean() * self._weights.sum() / 2)

    def _minimise(self, state: Solution, k: int, target: _Target, monitor: Monitor | None) -> bool:
        point, self._inverse = self._first(target, state.coef[:, k, None]), None
        target.begin(point)
        for _ in range(self._max_iter):
            before, size = point, target.size(point, self._tol)
            point, left = self._step(target, point, allowed := self._tol * size)
            state.n_iter, state.objective[k], state.coef = (
                state.n_iter + 1,
                size,
                state.coef.clone(),
            )
            state.coef[:, k] = torch.cat([point.dual[:, 0], point.level[None]])[: len(state.coef)]
            if monitor is not None:
                monitor(state.coef)
            if target.move_width(point, allowed) <= allowed and (
                left <= allowed or point is before
            ):
                loose = max(self._tol, LOOSE_TOL) * size
                if self._may_widen:
                    return left <= allowed and self._drift_of(point) <= loose
                return left <= loose
        return False

    def _converge(
        self, state: Solution, columns: Tensor, alpha: Tensor, monitor: Monitor | None
    ) -> bool:
        converged, most = True, state.n_iter
        for k, own in zip(columns.tolist(), alpha.tolist(), strict=True):
            state.n_iter = 0
            target = _Target(self._loss, self._targets[:, k, None], self._given, own)
            converged &= self._minimise(state, k, target, monitor)
            state.n_iter = most = max(most, state.n_iter)
        return converged
