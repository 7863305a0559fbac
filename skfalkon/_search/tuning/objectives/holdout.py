"""The loss on validation rows, of a model fitted to other rows."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ...._losses import Loss
from ...._operators import Operator, make_operator
from ...._solvers import NormalSystem
from ...._solvers.costs import Costs, rates_of
from ...._solvers.newton import NewtonSolver
from ..batches import Minibatch
from ..hyperparameters import Hyperparameters
from .base import Objective, floored_log, with_gradient_of


@dataclass(frozen=True)
class _Stationarity:
    """vᵀ·(the training loss's gradient at c), from the scores of [c, v]."""

    loss: Loss

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        fitted, adjoint = scores.chunk(2, dim=1)
        return (weights * self.loss.gradient(fitted, targets) * adjoint).sum()


class Holdout(Objective):
    """The logarithm of the mean validation loss."""

    validates = True

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        return HoldoutFit(self, values, batch).value()


class HoldoutFit:
    """A model of a batch's fitting rows, whose coefficients follow the hyperparameters.

    The coefficients c make the training gradient g vanish, so they move with the
    hyperparameters θ by −H⁻¹·∂g/∂θ. One more solve with the Hessian H, for
    v = H⁻¹·∂loss/∂c, turns that into the derivative of the scalar −vᵀg. Nothing is unrolled.
    """

    def __init__(self, objective: Holdout, values: Hyperparameters, batch: Minibatch) -> None:
        assert batch.validation is not None
        basis, self.alpha = values.basis(batch.centers), values.alpha
        self.loss = objective.loss
        self.fit = make_operator(batch.fit, basis, objective.compute)
        self.validation = make_operator(batch.validation, basis, objective.compute)
        self._penalty = self.fit.penalty  # Built outside `no_grad`, so that it has a graph.
        with torch.no_grad():
            self.coef, self.solve = _minimise(objective, self.fit, batch, float(self.alpha))
        self.coef.requires_grad_(torch.is_grad_enabled())
        #: What the validation loss is a mean over.
        self.weight = float(batch.validation.weights(slice(None)).sum()) * self.coef.shape[1]

    def value(self) -> Tensor:
        total = self.loss.quoted_factor * self.validation.row_sum(self.loss, self.coef)
        return self.through_coef(floored_log(total / self.weight))

    def through_coef(self, value: Tensor) -> Tensor:
        """Add to a function of `coef` the gradient that it has through them."""
        if not value.requires_grad:
            return value
        (slope,) = torch.autograd.grad(value, self.coef, retain_graph=True)
        with torch.no_grad():
            both = torch.cat([self.coef, adjoint := self.solve(slope)], dim=1)
        implicit = self.fit.row_sum(_Stationarity(self.loss), both)
        implicit = implicit + self.alpha * self._penalty.form(adjoint, self.coef)
        return with_gradient_of(-implicit, value)


def _minimise(
    objective: Holdout, operator: Operator, batch: Minibatch, alpha: float
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """The coefficients, and a solver for the Hessian there."""
    if objective.loss.quadratic:
        system = NormalSystem.of(operator, whiten=False).factorise(alpha)
        return system.minimise()[0], system.solve
    rows, compute, tol = batch.fit, objective.compute, objective.tol
    sizes = rows.n_rows, operator.basis.n_centers, rows.n_targets
    costs = Costs(*sizes, 0, compute.dtype.itemsize, True, tol, rates_of(compute.device))
    weight = float(rows.weights(slice(None)).sum())
    newton = NewtonSolver(
        operator, objective.loss, costs, weight, max_iter=30, seed=0, whiten=False
    )
    alphas = torch.full((rows.n_targets,), alpha, dtype=torch.float64, device=compute.device)
    coef = newton.solve(alphas).coef
    return coef.clone(), lambda rhs: newton.solve_hessian(coef, alpha, rhs, tol).x
