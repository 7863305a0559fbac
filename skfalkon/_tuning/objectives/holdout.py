"""The loss on validation rows, of a model fitted to other rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..._data.quantiles import quantiles
from ..._estimators.input import Measure
from ..._losses import Loss, RobustLoss, TweedieLoss
from ..._operators import Operator, make_operator
from ..._operators.rates import rates_of
from ..._solvers import Attempt, NormalSystem, Settings
from ..._solvers.costs import Costs
from ..._solvers.newton import CountSolver, NewtonSolver
from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import Objective, floored_log, with_gradient_of

# A narrower loss would make the fits of a step too ill-conditioned.
_LEAST_WIDTH = 1e-3
# The width is also at least these shares of the errors' median and mean size, so that many rows
# lie within it.
_OF_MEDIAN, _OF_MEAN = 0.5, 0.1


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

    def _scores(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        """The scores of the validation rows."""
        fit = HoldoutFit(self, values, batch)
        return fit.validation.predict(fit.coef)

    def watch(self, values: Hyperparameters, batch: Minibatch, narrow: bool) -> float:
        """The objective without a robust loss's smoothing, which the errors may then `narrow`.

        The smoothing only ever falls, so a poor point that is watched does not change it.
        """
        if not isinstance(loss := self.loss, RobustLoss):
            return float(self(values, batch))
        assert batch.validation is not None
        targets = batch.validation.targets()
        weights = batch.validation.weights()
        with torch.no_grad():
            scores = self._scores(values, batch).cpu().numpy()
        if not np.isfinite(scores).all():
            return math.nan
        if narrow and (width := _width_for(loss, abs(scores - targets), weights)) < loss.width:
            self.loss = replace(loss, width=width)
        errors = np.average(Measure(loss).errors(targets, scores).mean(axis=1), weights=weights)
        return float(floored_log(torch.tensor(loss.factor * errors)))


def _width_for(loss: RobustLoss, sizes: np.ndarray, weights: np.ndarray) -> float:
    """The best width for errors of these sizes, but one that has enough of them within it.

    The gradient comes from how those rows pull, so too few would make it noisy.
    """
    sizes, weights = sizes.reshape(-1, 1), weights.repeat(sizes.shape[1])
    median, mean = quantiles(sizes, weights, 0.5)[0], np.average(sizes, 0, weights)[0]
    width = max(_OF_MEDIAN * median, _OF_MEAN * mean, _LEAST_WIDTH)
    for _ in range(10):  # At the best width, the mean of the squared pulls is 1.
        pulls = np.minimum(sizes[:, 0] / width, loss.epsilon)
        width *= max(1.0, np.average(pulls**2, weights=weights)) ** 0.5
    return float(width)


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
        self.weight = float(batch.validation.weights().sum()) * self.coef.shape[1]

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
    weight = float(rows.weights().sum())
    kind = CountSolver if isinstance(objective.loss, TweedieLoss) else NewtonSolver
    newton = kind(operator, costs, Settings(max_iter=30, loss=objective.loss), weight, whiten=False)
    alphas = torch.full((rows.n_targets,), alpha, dtype=torch.float64, device=compute.device)
    coef = newton.solve(Attempt(alphas)).coef
    return coef.clone(), lambda rhs: newton.solve_hessian(coef, alpha, rhs, tol).x
