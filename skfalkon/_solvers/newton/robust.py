"""A robust loss, whose width is settled along with the coefficients.

Rows cross the loss's bends at every step, so an exact Newton direction is wasted far from the
minimum. There the steps are L-BFGS's, on Newton's preconditioner, at one pass each. They slow down
near the minimum, so a tight tolerance ends with Newton steps.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._losses import OneTarget, RobustLoss
from ..._operators import Curvature
from ..cg import rest_of_series
from .curvature import CenteredInverse, HessianInverse
from .secants import Secants
from .solver import NewtonSolver, Point

# A row is an outlier beyond this many mean errors, or the second number of scales if that is more.
# The mean counts it only that far, so it stays small unless half the rows are outliers.
_OUTLYING, _LEAST_OUTLYING = 2.0, 0.1
_LEAST_WIDTH = 1e-6
# Within this share of the minimum, Newton steps take over, and the loss is hardly damped for them.
_NEAR, _NEAR_DAMPING = 1e-3, 0.05
# The most that the width changes by in one step: of L-BFGS, and of Newton's method.
_FALLS = 1.3, 2.0


class Totals(NamedTuple):
    """Weighted sums over the rows."""

    #: The squared pulls of the rows within the width, and the weight of the others.
    inner: float
    outer: float
    #: The errors' sizes up to the outliers' limit, and the loss that comes from beyond it.
    errors: float
    excess: float


@dataclass(frozen=True)
class Survey:
    """Gives the `Totals` of some rows."""

    loss: RobustLoss
    column: int
    #: The mean error so far, which says what an outlier is.
    error: float

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        loss, residuals = self.loss, self.loss.residuals(scores, targets[:, self.column, None])
        limit = max(_OUTLYING * self.error, _LEAST_OUTLYING)
        pulls, near = loss.pulls(residuals).abs(), residuals.clamp(-limit, limit)
        outer = pulls >= loss.epsilon
        excess = loss.of_residuals(residuals) - loss.of_residuals(near)
        return (weights * torch.cat([pulls.square() * ~outer, outer, near.abs(), excess], 1)).sum(0)


def next_width(
    loss: RobustLoss, totals: Totals, weight: float, fall: float, allowed: float
) -> tuple[float, float]:
    """A better width, within a factor `fall`, and what is still to be gained by the width."""
    # The loss's slope in the width is half of `room` less `totals.inner`.
    room = weight - loss.epsilon**2 * totals.outer
    ratio = math.sqrt(totals.inner / room) if room > 0 else fall
    slope = loss.factor * abs(room - totals.inner) / 2
    # The slope fades on the way, and the residuals follow the width, which lengthens the way.
    gain = slope * loss.width * min(1 / 3, abs(1 - ratio))
    if ratio < 1 and loss.width <= _LEAST_WIDTH:
        return loss.width, 0.0
    if gain <= allowed / 2:
        return loss.width, gain
    # A width far above the errors bends no row, so it may fall faster.
    least = min(loss.width / fall, loss.epsilon * totals.errors / weight)
    return max(loss.width * min(ratio, fall), least, _LEAST_WIDTH), gain


class RobustSolver(NewtonSolver):
    """For one target. After each step the width moves towards its best for the new residuals."""

    _loss: OneTarget
    _error, _excess = 1.0, 0.0

    @property
    def _robust(self) -> RobustLoss:
        assert isinstance(self._loss.loss, RobustLoss)
        return self._loss.loss

    def _with_width(self, width: float) -> None:
        self._loss = replace(self._loss, loss=replace(self._robust, width=max(width, _LEAST_WIDTH)))

    def _survey(self, coef: Tensor) -> Totals:
        survey = Survey(self._robust, self._loss.column, self._error)
        totals = Totals(*self._operator.row_totals(survey, coef).tolist())
        self._error, self._excess = totals.errors / self._total_weight, totals.excess
        return totals

    def _size(self, point: Point, alpha: float) -> float:
        """Outliers must not make the tolerance wider for the other rows."""
        return super()._size(point, alpha) - self._excess

    def _typical_error(self, point: Point, alpha: float) -> float:
        return self._size(point, alpha) / (self._total_weight * self._robust.factor)

    def _first_alpha(self, goal: float) -> float:
        return goal

    def _begin(self, coef: Tensor, is_warm: bool) -> Point:
        self._error = 1.0
        self._survey(coef)
        self._with_width(self._error * (0.3 if is_warm else 1.0))
        self._survey(coef)
        self._secants = Secants()
        self._decreases: list[Tensor] = []
        self._n_steps = self._prepared_at = 0
        self._is_near = False
        return super()._begin(coef, is_warm)

    def _preconditioner(self, coef: Tensor, alpha: float) -> HessianInverse:
        """The centres' is built anew less and less often, as the curvature settles."""
        n_steps, since = self._n_steps, self._n_steps - self._prepared_at
        before = self._inverse
        if isinstance(before, CenteredInverse) and 0 < since < max(2, 2 * self._prepared_at):
            return before
        if before is not None:
            before.record(2 * since)
        inverse = self._choose_inverse(alpha)
        inverse.prepare(Curvature(self._loss.damped(), coef), alpha)
        self._prepared_at = n_steps
        return inverse

    def _move_width(self, coef: Tensor, allowed: float) -> float:
        """Returns what is still to be gained by the width."""
        totals, fall = self._survey(coef), _FALLS[self._is_near]
        width, gain = next_width(self._robust, totals, self._total_weight, fall, allowed)
        self._with_width(width)
        return gain

    def _direction(
        self, coef: Tensor, gradient: Tensor, alpha: float, allowed: float
    ) -> tuple[Tensor, HessianInverse]:
        if self._is_near:
            inverse = self._choose_inverse(alpha)
            loss = replace(self._loss, loss=replace(self._robust, damping=_NEAR_DAMPING))
            cg = self._solve_with(Curvature(loss, coef), alpha, -gradient, 0.1, allowed / 4)
            return cg.x, inverse
        inverse = self._preconditioner(coef, alpha)
        self._secants.record(coef, gradient)
        return -self._secants.solve(gradient, inverse.solve), inverse

    def _step(self, point: Point, alpha: float, goal: float) -> tuple[Point | None, bool]:
        allowed, gradient = self._allowed(point, alpha), point.gradient + alpha * point.penalised
        direction, inverse = self._direction(point.coef, gradient, alpha, allowed)
        self._n_steps += 1
        gain = -float((direction * gradient).sum()) / 2
        moved = inverse.accurate_penalty_product(direction, allowed / 20)
        length = self._step_length(point, alpha, direction, moved, gain)
        if not length and self._secants.forget():
            return point, False
        if not length:
            return None, gain <= self._loosely_allowed(point, alpha)
        coef = point.coef + length * direction
        of_width = self._move_width(coef, allowed)
        self._decreases.append(coef.new_tensor(length * gain))
        rest = math.inf if len(self._decreases) < 2 else float(rest_of_series(self._decreases))
        left = max(2 * rest, 2 * gain, of_width)
        self._is_near |= left <= _NEAR * self._size(point, alpha)
        loss, slope = self._operator.loss_gradient(self._loss, coef)
        return Point(coef, loss, slope, point.penalised + length * moved), left <= allowed
