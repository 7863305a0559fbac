"""Regression under a loss other than the squared one, a target at a time."""

from dataclasses import replace

import torch
from torch import Tensor

from ..._losses import OneTarget, RobustLoss, SquaredLoss
from ..._operators import Operator
from ..base import Attempt, Settings, Solution, Solver
from ..costs import Costs
from ..falkon import FalkonSolver
from .counts import CountSolver
from .robust import RobustSolver
from .solver import NewtonSolver

# From zero, a robust loss's steps are so short on clean targets that they can seem to have ended.
# So a large fit starts from a rough least-squares fit, unless outliers have made that worse than
# zero. Its alpha is for errors of the third size, in the targets' scale.
_START_STEPS, _START_TOL, _USUAL_ERROR = 20, 1e-2, 0.3


class _Path(dict[int, Tensor]):
    """A monitor that keeps the coefficients of each step, and never stops a solver."""

    def __call__(self, coef: Tensor) -> bool:
        self[len(self)] = coef
        return False


class TargetwiseSolver(Solver):
    """Each target has an alpha and a curvature of its own, so they can share only the operator.

    It takes the arguments of `NewtonSolver`. Its iterations are those of the slowest target.
    """

    name = NewtonSolver.name

    def __init__(
        self, operator: Operator, costs: Costs, settings: Settings, weight: float, whiten: bool
    ) -> None:
        kind = RobustSolver if isinstance(settings.loss, RobustLoss) else CountSolver

        def make(column: int) -> NewtonSolver:
            own = replace(settings, loss=OneTarget(settings.loss, column))
            return kind(operator, replace(costs, n_targets=1), own, weight, whiten)

        def least_squares(alpha: Tensor) -> Tensor:
            rough = replace(settings, max_iter=_START_STEPS, loss=SquaredLoss(), may_widen=False)
            solver = FalkonSolver(operator, replace(costs, tol=_START_TOL), rough, weight, False)
            return solver.solve(Attempt(_USUAL_ERROR * alpha)).coef

        self._make, self._only = make, make(0) if costs.n_targets == 1 else None
        slow = kind is RobustSolver and not costs.newton_prefers_sketch
        self._start = least_squares if slow else None

    def solve(self, attempt: Attempt) -> Solution:
        """Several targets are solved to their ends. The monitor then sees their steps abreast."""
        if attempt.start is None and self._start is not None and attempt.alpha.all():
            attempt = attempt._replace(start=self._start(attempt.alpha))
        if self._only is not None:
            return self._only.solve(attempt)
        alpha, start, _, monitor = attempt
        paths, parts = [_Path() for _ in alpha], []
        for k, path in enumerate(paths):
            column = None if start is None else start[:, k, None].clone()
            parts.append(self._make(k).solve(Attempt(alpha[k, None], column, monitor=path)))
        solution = Solution(
            torch.cat([part.coef for part in parts], dim=1),
            torch.cat([part.objective for part in parts]),
            max(part.n_iter for part in parts),
            all(part.converged for part in parts),
            error=torch.cat([part.error for part in parts if part.error is not None]),
        )
        for step in range(solution.n_iter):
            pairs = zip(paths, parts, strict=True)
            coef = torch.cat([path.get(step, part.coef) for path, part in pairs], dim=1)
            if monitor is not None and monitor(coef):
                return replace(solution, coef=coef, n_iter=step + 1, converged=True)
        return solution
