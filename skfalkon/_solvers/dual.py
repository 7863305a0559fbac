"""The direct solver for when every row is a centre."""

import torch
from torch import Tensor

from .._operators import Penalty
from .base import Attempt, Solution, Solver, equal_alphas, unit_columns
from .cholesky import Cholesky


class DualSolver(Solver):
    """Solves (K + alpha·W⁻¹)·c + b = y, with Σc = 0 if there is an intercept b.

    That is a quarter of the work of the normal equations, and does not square the
    condition number. `targets` and `weights` are those of the centres.
    """

    name = "cholesky"
    direct = leaves_one_out = True

    def __init__(self, penalty: Penalty, targets: Tensor, weights: Tensor, tol: float) -> None:
        device = penalty.compute.device
        self._basis, self._tol = penalty.basis, tol
        self._targets, self._weights = targets.to(device), weights.to(device)
        self._factor = Cholesky.of_penalty(penalty, torch.float64, self._basis.n_centers)

    def solve(self, attempt: Attempt) -> Solution:
        alpha, held_out = attempt.alpha, attempt.held_out
        n_rows, n_targets = self._targets.shape
        coef = self._targets.new_zeros((self._basis.size, n_targets))
        dual, intercept = coef[:n_rows], coef[n_rows:]
        for value, targets in equal_alphas(alpha):
            self._factor.factorise(value / self._weights)
            dual[:, targets] = self._factor.solve(self._targets[:, targets])
            if self._basis.intercept:
                level = self._factor.solve(torch.ones_like(dual[:, :1]))
                intercept[:, targets] = dual[:, targets].sum(0) / level.sum()
                dual[:, targets] -= level * intercept[:, targets]

        objective = alpha * (dual * self._targets).sum(0)
        # The jitter leaves a residual of its own, which counts unless it is tiny.
        jittered = self._weights @ (self._factor.jitter[:, None] * dual).square()
        allowed = self._tol * objective.abs() + 1e-10 * self._weights.sum()
        solution = Solution(coef, objective, converged=bool((jittered <= allowed).all()))
        if held_out is not None:
            solution.held_out_scores = self._leave_one_out(held_out.centers, dual)
        return solution

    def _leave_one_out(self, rows: Tensor, dual: Tensor) -> Tensor:
        """A row's residual when left out is its coefficient over the inverse's diagonal."""
        n_rows = len(dual)
        diagonal = self._factor.half_solve(unit_columns(rows, n_rows)).square().sum(0)
        if self._basis.intercept and n_rows > 1:
            level = self._factor.solve(torch.ones_like(dual[:, :1]))[:, 0]
            diagonal -= level[rows].square() / level.sum()
        return self._targets[rows] - dual[rows] / diagonal[:, None]
