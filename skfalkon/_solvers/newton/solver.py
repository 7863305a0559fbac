"""Any smooth loss, by Newton steps along a falling alpha.

Far from the solution Newton's method needs damping, but the solution for one alpha is
close to that for a somewhat smaller one (Marteau-Ferey, Bach and Rudi 2019).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..._operators import Curvature, Operator
from ..._runtime.linalg import zeros
from ..base import LOOSE_TOL, Attempt, Settings, Solution, Solver
from ..cg import ConjugateGradients
from ..costs import Costs
from .curvature import CenteredInverse, HessianInverse, SketchedInverse

_ALPHA_FALL = 10.0
_MAX_INNER = 100
# The step lengths that are tried in one pass over the rows, and in a second if they all fail.
_LENGTHS = (0.25, 0.5, 0.75, 1.0, 1.3, 1.7), tuple(0.5**k for k in range(3, 14))


class Point(NamedTuple):
    """Coefficients, the loss and its gradient there, and P·coef."""

    coef: Tensor
    loss: Tensor
    gradient: Tensor
    penalised: Tensor

    def objective(self, alpha: float) -> Tensor:
        return self.loss + alpha / 2 * (self.coef * self.penalised).sum()


class NewtonSolver(Solver):
    """Minimises Σ w·loss + (alpha/2)·cᵀPc. An iteration is one Newton step."""

    name = "newton-cg"

    def __init__(
        self, operator: Operator, costs: Costs, settings: Settings, weight: float, whiten: bool
    ) -> None:
        self._operator, self._loss, self._costs = operator, settings.loss, costs
        self._max_iter, self._seed = settings.max_iter, settings.seed
        self._total_weight, self._whiten = weight, whiten
        self._inverse: HessianInverse | None = None
        self._eps = torch.finfo(operator.compute.dtype).eps
        self._tol = max(costs.tol, 10 * self._eps)

    @property
    def _mass(self) -> float:
        """The order of the rows' total curvature at the origin."""
        return self._total_weight

    @property
    def _floor(self) -> float:
        return self._eps * self._mass

    def _zeros(self, n_targets: int) -> Tensor:
        return zeros((self._operator.basis.size, n_targets), self._operator.compute.device)

    def _origin(self, n_targets: int) -> Tensor:
        """Where a fit starts if it is given no better place."""
        return self._zeros(n_targets)

    def _first_alpha(self, goal: float) -> float:
        return max(goal, self._mass / 1000)

    def _size(self, point: Point, alpha: float) -> float:
        """What `tol` is a share of."""
        return float(point.objective(alpha))

    def _allowed(self, point: Point, alpha: float) -> float:
        return self._tol * self._size(point, alpha) + self._floor

    def _loosely_allowed(self, point: Point, alpha: float) -> float:
        """What may be left when rounding stops the steps."""
        return max(self._tol, LOOSE_TOL) * self._size(point, alpha) + self._floor

    def _typical_error(self, point: Point, alpha: float) -> float:
        """How far the scores lie from what would fit the targets."""
        return math.sqrt(max(self._size(point, alpha), 0) / self._mass)

    def _begin(self, coef: Tensor, is_warm: bool) -> Point:
        return Point(coef, *self._evaluate(coef))

    def _evaluate(self, coef: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, its gradient, and P·coef."""
        penalised = self._operator.penalty.matmul(coef) if coef.any() else torch.zeros_like(coef)
        return *self._operator.loss_gradient(self._loss, coef), penalised

    def _sketched_inverse(self) -> SketchedInverse:
        return SketchedInverse(self._operator, self._costs, self._seed, self._whiten)

    def _choose_inverse(self, alpha: float) -> HessianInverse:
        """The centres' if it may serve, until it proves too slow; and then the sketch."""
        if isinstance(self._inverse, CenteredInverse) and (self._inverse.is_outdone or not alpha):
            self._inverse = self._sketched_inverse()
        if self._inverse is None:
            kernel = self._operator.basis.kernel
            has_nearest = kernel.stationary and kernel.definite
            if self._costs.newton_prefers_sketch or self._whiten or not (has_nearest and alpha):
                self._inverse = self._sketched_inverse()
            else:
                self._inverse = CenteredInverse(self._operator, self._costs, self._mass)
        if isinstance(self._inverse, CenteredInverse):
            self._inverse.aim_at(alpha)
        return self._inverse

    def solve_hessian(
        self, coef: Tensor, alpha: float, rhs: Tensor, forcing: float
    ) -> ConjugateGradients:
        """Solve with the Hessian at `coef`, until the gap is `forcing` times the gain."""
        return self._solve_with(Curvature(self._loss, coef), alpha, rhs, forcing, 0.0)

    def _solve_with(
        self, at: Curvature, alpha: float, rhs: Tensor, forcing: float, enough: float
    ) -> ConjugateGradients:
        operator = self._operator
        inverse = self._inverse or self._choose_inverse(alpha)
        inverse.prepare(at, alpha)

        def product(vectors: Tensor) -> Tensor:
            return operator.normal_product(vectors, at) + alpha * inverse.penalty_product(vectors)

        def precondition(residual: Tensor) -> Tensor:
            result = inverse.solve(residual)
            # Adding one function to every class's score changes no probability.
            return result - result.mean(1, keepdim=True) if self._loss.multinomial else result

        cg = ConjugateGradients(
            product, precondition, torch.zeros_like(rhs), rhs, self._loss.multinomial
        )
        while cg.n_steps < _MAX_INNER:
            cg.step()
            if cg.gap().sum() <= forcing * cg.decrease.sum() + enough:
                break
        inverse.record(cg.n_steps)
        return cg

    def _step_length(
        self, point: Point, alpha: float, direction: Tensor, moved: Tensor, gain: float
    ) -> float:
        """The best length that takes the objective well down, or 0. `moved` is P·direction."""
        coef, bound = point.coef, float(point.objective(alpha)) + self._floor
        # The coefficients of the penalty, as a quadratic in the length.
        terms = coef * point.penalised / 2, direction * point.penalised, direction * moved / 2
        penalties = alpha * torch.stack([term.sum() for term in terms])
        # Only rounding makes a penalty negative, and steps that chase it would never end.
        if penalties[2] < -self._tol * bound:
            return 0.0
        for lengths in _LENGTHS:
            steps = coef.new_tensor(lengths)
            values = self._operator.losses_along(self._loss, coef, direction, lengths)
            values += penalties[0] + steps * (penalties[1] + steps * penalties[2])
            enough = values <= bound - 0.1 * steps * gain
            if enough.any():
                return lengths[int(values.where(enough, torch.inf).argmin())]
        return 0.0

    def _step(self, point: Point, alpha: float, goal: float) -> tuple[Point | None, bool]:
        """The next point if a better one is found, and whether the fit has converged."""
        coef, allowed = point.coef, self._allowed(point, alpha)
        forcing = 0.1 if alpha == goal else 0.3  # On the way, a rough step will do.
        inverse, rhs = self._choose_inverse(goal), -(point.gradient + alpha * point.penalised)
        cg = self._solve_with(
            Curvature(self._loss.damped(), coef), alpha, rhs, forcing, allowed / 2
        )
        # The quadratic model's decrease, and what the inner solve left of it.
        gain, left = float(cg.decrease.sum()) / 2, float(cg.gap().sum()) / 2
        moved = inverse.accurate_penalty_product(cg.x, allowed / 20)
        length = self._step_length(point, alpha, cg.x, moved, gain)
        if not length:
            return None, alpha == goal and gain <= self._loosely_allowed(point, alpha)
        coef = coef + length * cg.x
        loss, gradient = self._operator.loss_gradient(self._loss, coef)
        # A full step leaves far less than it gained.
        converged = alpha == goal and gain / (4 if length == 1 else 1) + left <= allowed
        return Point(coef, loss, gradient, point.penalised + length * moved), converged

    def _needs_sketch(self, point: Point, alpha: float, converged: bool) -> bool:
        """The centres' inverse has the last word only on a solution that it sees all of."""
        if not isinstance(self._inverse, CenteredInverse):
            return False
        return not converged or self._inverse.hidden(point.coef) > self._allowed(point, alpha)

    def solve(self, attempt: Attempt) -> Solution:
        alpha, start, _, monitor = attempt
        goal, is_warm = float(alpha[0]), start is not None
        current = goal if is_warm else self._first_alpha(goal)
        point = self._begin(self._origin(len(alpha)) if start is None else start, is_warm)
        # A start that is worse than the origin would only slow the damped steps down.
        if is_warm and not self._size(point, 0.0) <= self._mass * len(alpha):
            return self.solve(attempt._replace(start=None))
        converged, n_iter = False, 0

        while n_iter < self._max_iter and not converged:
            n_iter += 1
            better, converged = self._step(point, current, goal)
            point, stuck = better or point, better is None and current == goal
            if (converged or stuck) and self._needs_sketch(point, goal, converged):
                self._inverse, converged = self._sketched_inverse(), False
            elif stuck:
                break
            if monitor is not None and monitor(point.coef):
                converged = True
            # Jump to the goal once it is near, or tiny: dividing would never reach alpha = 0.
            fallen = current / _ALPHA_FALL
            current = fallen if fallen > max(1.5 * goal, self._floor) else goal

        objective, error = point.objective(goal), alpha.new_tensor(self._typical_error(point, goal))
        objective, error = objective.expand(len(alpha)), error.expand(len(alpha))
        return Solution(point.coef, objective, n_iter, converged, error=error)
