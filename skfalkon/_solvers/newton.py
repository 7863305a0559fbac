"""Any smooth loss, by Newton steps along a falling alpha.

Far from the solution Newton's method needs damping, but the solution for one alpha is
close to that for a somewhat smaller one (Marteau-Ferey, Bach and Rudi 2019).
"""

import torch
from torch import Tensor

from .._losses import Loss
from .._operators import Curvature, Operator
from .base import HeldOut, Monitor, Solution, Solver
from .cg import ConjugateGradients
from .costs import Costs
from .direct import NormalSystem

_ALPHA_FALL = 10.0
_MAX_INNER = 100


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
        self._preconditioner: NormalSystem | None = None
        self._factorised, self._spent = -1.0, 0.0

    def _evaluate(self, coef: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The loss, its gradient, and P·coef."""
        found = self._operator.row_sum_gradients(self._loss, coef, True, False)
        assert found.coef is not None
        return found.value, found.coef, self._operator.penalty.matmul(coef)

    def _prepare(self, coef: Tensor, alpha: float) -> NormalSystem:
        """Sketch the Hessian anew once the old sketch has cost as much in iterations."""
        n_rows = self._costs.sketch_rows
        if self._preconditioner is None or self._spent > self._costs.gram(n_rows):
            self._preconditioner, self._factorised, self._spent = None, -1.0, 0.0
            at = Curvature(self._loss, coef)
            self._preconditioner = NormalSystem.sketched(
                self._operator, n_rows, self._seed, self._whiten, at
            )
        if alpha != self._factorised:
            self._preconditioner.factorise(alpha)
            self._factorised = alpha
        return self._preconditioner

    def solve_hessian(
        self, coef: Tensor, alpha: float, rhs: Tensor, forcing: float, enough: float = 0.0
    ) -> ConjugateGradients:
        """Solve with the Hessian at `coef`, until the gap is `forcing` times the gain."""
        operator, at = self._operator, Curvature(self._loss, coef)
        preconditioner = self._prepare(coef, alpha)

        def product(vectors: Tensor) -> Tensor:
            return operator.normal_product(vectors, at) + alpha * operator.penalty.matmul(vectors)

        def precondition(residual: Tensor) -> Tensor:
            result = preconditioner.solve(residual)
            # Adding one function to every class's score changes no probability.
            return result - result.mean(1, keepdim=True) if self._loss.multinomial else result

        cg = ConjugateGradients(
            product, precondition, torch.zeros_like(rhs), rhs, self._loss.multinomial
        )
        for _ in range(_MAX_INNER):
            cg.step()
            self._spent += self._costs.iteration
            if cg.gap().sum() <= forcing * cg.decrease.sum() + enough:
                break
        return cg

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
        loss, gradient, penalised = self._evaluate(coef)
        # A start that is worse than zero would only slow the damped steps down.
        if start is not None and loss > self._total_weight * len(alpha):
            return self.solve(alpha, None, held_out, monitor)
        converged, n_iter = False, 0

        while n_iter < self._max_iter and not converged:
            n_iter += 1
            objective = float(loss + current / 2 * (coef * penalised).sum())
            allowed = tol * objective + floor
            forcing = 0.1 if current == goal else 0.3  # On the way, a rough step will do.
            rhs = -(gradient + current * penalised)
            cg = self.solve_hessian(coef, current, rhs, forcing, allowed / 2)
            # The quadratic model's decrease, and what the inner solve left of it.
            gain, left = float(cg.decrease.sum()) / 2, float(cg.gap().sum()) / 2
            length = 1.0
            while length > 1e-4:
                trial = coef + length * cg.x
                values = self._evaluate(trial)
                reached = float(values[0] + current / 2 * (trial * values[2]).sum())
                if reached <= objective - 0.1 * length * gain + floor:
                    coef, (loss, gradient, penalised) = trial, values
                    break
                length /= 2
            else:
                if current == goal:
                    converged = gain <= max(tol, 5e-3) * objective + floor
                    break
            # A full step leaves far less than it gained.
            converged = current == goal and gain / (4 if length == 1 else 1) + left <= allowed
            if monitor is not None and monitor(coef):
                converged = True
            # Jump to the goal once it is near, or tiny: dividing would never reach alpha = 0.
            fallen = current / _ALPHA_FALL
            current = fallen if fallen > max(1.5 * goal, floor) else goal

        total = loss + goal / 2 * (coef * penalised).sum()
        return Solution(coef, total.expand(len(alpha)), n_iter, converged)
