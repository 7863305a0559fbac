"""The loss on validation rows, of a model fitted to other rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._operators import LogLoss, Operator
from ..._solvers import NormalSystem
from ..._solvers.costs import Costs, rates_of
from ..._solvers.newton import NewtonSolver
from ..batches import Batch
from ..hyperparameters import Hyperparameters
from .base import Objective


def squared_loss(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (weights * (scores - targets).square()).sum()


@dataclass(frozen=True)
class _Stationarity:
    """vᵀ·(the training loss's gradient at c), from the scores of [c, v]."""

    loss: LogLoss | None

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        fitted, adjoint = scores.chunk(2, dim=1)
        if self.loss is not None:
            fitted, targets = self.loss.probabilities(fitted), (targets + 1) / 2
        return (weights * (fitted - targets) * adjoint).sum()


class Holdout(Objective):
    """The logarithm of the mean validation loss.

    The coefficients c make the training gradient g vanish, so they move with the
    hyperparameters θ by −H⁻¹·∂g/∂θ. One more solve with the Hessian H, for
    v = H⁻¹·∂loss/∂c, turns that into the derivative of the scalar −vᵀg. Nothing is unrolled.
    """

    #: How exactly the log loss's inner problems are solved.
    tol = 1e-3

    def __call__(self, values: Hyperparameters, batch: Batch) -> Tensor:
        basis, alpha = values.basis(batch.centers), values.alpha
        fit = batch.fit.operator(basis, self.compute)
        validation = batch.validation.operator(basis, self.compute)
        penalty = fit.penalty  # Made here, so that it has a graph.
        with torch.no_grad():
            coef, solve = self.fit(fit, batch, float(alpha))

        coef.requires_grad_(torch.is_grad_enabled())
        total = validation.row_sum(self.loss or squared_loss, coef)
        # The floor keeps a constant target's logarithm finite.
        value = (
            total / (batch.validation.weights(slice(None)).sum() * coef.shape[1]) + 1e-14
        ).log()
        if not value.requires_grad:
            return value
        (slope,) = torch.autograd.grad(value, coef, retain_graph=True)
        with torch.no_grad():
            both = torch.cat([coef, adjoint := solve(slope)], dim=1)
        implicit = fit.row_sum(_Stationarity(self.loss), both) + alpha * penalty.form(adjoint, coef)
        return value - (implicit - implicit.detach())

    def fit(
        self, operator: Operator, batch: Batch, alpha: float
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The coefficients, and a solver for the Hessian there."""
        if self.loss is None:
            system = NormalSystem.of(operator, whiten=False).factorise(alpha)
            return system.minimise()[0], system.solve
        rows, compute = batch.fit, self.compute
        sizes = rows.n_rows, operator.basis.n_centers, rows.n_targets
        costs = Costs(*sizes, 0, compute.dtype.itemsize, True, self.tol, rates_of(compute.device))
        weight = float(rows.weights(slice(None)).sum())
        newton = NewtonSolver(operator, self.loss, costs, weight, max_iter=30, seed=0, whiten=False)
        alphas = torch.full((rows.n_targets,), alpha, dtype=torch.float64, device=compute.device)
        coef = newton.solve(alphas).coef
        return coef.clone(), lambda rhs: newton.solve_hessian(coef, alpha, rhs, self.tol).x
