"""Any smooth loss, by Newton steps along a falling alpha.

Far from the solution Newton's method needs damping, but the solution for one alpha is
close to that for a somewhat smaller one (Marteau-Ferey, Bach and Rudi 2019).
"""

import torch
from torch import Tensor

from .._losses import Loss
from .._operators import Curvature, Operator
from .base import LOOSE_TOL, HeldOut, Monitor, Solution, Solver
from .cg import ConjugateGradients
from .costs import Costs
from .curvature import CenteredInverse, HessianInverse, SketchedInverse

_ALPHA_FALL = 10.0
_MAX_INNER = 100
# The step lengths that are tried in one pass over the rows, and in a second if they all fail.
_LENGTHS = (0.25, 0.5, 0.75, 1.0, 1.3, 1.7), tuple(0.5**k for k in range(3, 14))


class NewtonSolver(Solver):
    """Minimises Σ w·loss + (alpha/2)·cᵀPc. An iteration is one Newton step."""

    name = "newton-cg"

    def __init__(
        self,
        operator: Operator,
        loss: Loss,
        costs: Costs,
        total_weight: float,
        max_iter: int,
        seed: int,
        whiten: bool,
    ) -> None:
        self._operator, self._loss, self._costs = operator, loss, costs
        self._total_weight, self._max_iter, self._seed = total_weight, max_iter, seed
        self._whiten = whiten
        self._inverse: HessianInverse | None = None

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
                self._inverse = CenteredInverse(
                    self._operator, self._costs, self._total_weight, alpha
                )
        return self._inverse

    def solve_hessian(
        self, coef: Tensor, alpha: float, rhs: Tensor, forcing: float, enough: float = 0.0
    ) -> ConjugateGradients:
        """Solve with the Hessian at `coef`, until the gap is `forcing` times the gain."""
        operator, at = self._operator, Curvature(self._loss, coef)
        inverse = self._choose_inverse(alpha)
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
        self, coef: Tensor, direction: Tensor, penalties: Tensor, bound: float, gain: float
    ) -> float:
        """The best length that takes the objective well below `bound`, or 0 if there is none.

        `penalties` has the coefficients of the penalty as a quadratic in the length.
        """
        for lengths in _LENGTHS:
            steps = coef.new_tensor(lengths)
            values = self._operator.losses_along(self._loss, coef, direction, lengths)
            values += penalties[0] + steps * (penalties[1] + steps * penalties[2])
            enough = values <= bound - 0.1 * steps * gain
            if enough.any():
                return lengths[int(values.where(enough, torch.inf).argmin())]
        return 0.0

    def _is_blind(self, coef: Tensor, allowed: float) -> bool:
        """Whether the solution reaches into directions that the centres' inverse cannot see."""
        return isinstance(self._inverse, CenteredInverse) and self._inverse.hidden(coef) > allowed

    def solve(
        self,
        alpha: Tensor,
        start: Tensor | None = None,
        held_out: HeldOut | None = None,
        monitor: Monitor | None = None,
    ) -> Solution:
        goal = float(alpha[0])
        current = goal if start is not None else max(goal, self._total_weight / 1000)
        coef = alpha.new_zeros((self._operator.basis.size, len(alpha))) if start is None else start
        eps = torch.finfo(self._operator.compute.dtype).eps
        tol, floor = max(self._costs.tol, 10 * eps), eps * self._total_weight
        operator = self._operator
        loss, gradient = operator.loss_gradient(self._loss, coef)
        # A start that is worse than zero would only slow the damped steps down.
        if start is not None and loss > self._total_weight * len(alpha):
            return self.solve(alpha, None, held_out, monitor)
        penalised = torch.zeros_like(coef) if start is None else operator.penalty.matmul(coef)
        converged, n_iter = False, 0

        while n_iter < self._max_iter and not converged:
            n_iter += 1
            objective = float(loss + current / 2 * (coef * penalised).sum())
            allowed = tol * objective + floor
            forcing = 0.1 if current == goal else 0.3  # On the way, a rough step will do.
            rhs = -(gradient + current * penalised)
            inverse = self._choose_inverse(goal)
            cg = self.solve_hessian(coef, current, rhs, forcing, allowed / 2)
            # The quadratic model's decrease, and what the inner solve left of it.
            gain, left = float(cg.decrease.sum()) / 2, float(cg.gap().sum()) / 2
            moved = inverse.accurate_penalty_product(cg.x, allowed / 20)
            terms = coef * penalised / 2, cg.x * penalised, cg.x * moved / 2
            penalties = current * torch.stack([term.sum() for term in terms])
            length = self._step_length(coef, cg.x, penalties, objective + floor, gain)
            loose = max(tol, LOOSE_TOL) * objective + floor
            if length:
                coef, penalised = coef + length * cg.x, penalised + length * moved
                loss, gradient = operator.loss_gradient(self._loss, coef)
                # A full step leaves far less than it gained.
                converged = current == goal and gain / (4 if length == 1 else 1) + left <= allowed
            else:
                converged = current == goal and gain <= loose
            stuck = not length and current == goal
            if (stuck and not converged and isinstance(self._inverse, CenteredInverse)) or (
                converged and self._is_blind(coef, loose)
            ):
                self._inverse, converged = self._sketched_inverse(), False
            elif stuck:
                break
            if monitor is not None and monitor(coef):
                converged = True
            # Jump to the goal once it is near, or tiny: dividing would never reach alpha = 0.
            fallen = current / _ALPHA_FALL
            current = fallen if fallen > max(1.5 * goal, floor) else goal

        total = loss + goal / 2 * (coef * penalised).sum()
        return Solution(coef, total.expand(len(alpha)), n_iter, converged)
