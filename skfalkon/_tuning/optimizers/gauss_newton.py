"""Products with the Gauss-Newton matrix of the hold-out objective."""

from dataclasses import replace

import torch
from torch import Tensor

from ..._data.rows import as_columns
from ..._operators import Operator, make_operator
from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from ..objectives import Holdout
from ..objectives.holdout import HoldoutFit

# Balances the error of a forward difference against float64's rounding.
_DIFFERENCE = 1e-6


def _inner_product(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (scores * targets).sum()


class GaussNewton:
    """F = JᵀΛJ, for a batch and in float64; neither matrix is formed.

    J is the Jacobian of the validation scores, with the coefficients following the
    hyperparameters. Λ is the Hessian of the validation loss in those scores, over the
    loss, because the objective is its logarithm. Vectors are lists like the leaves.
    """

    def __init__(self, objective: Holdout, values: Hyperparameters, batch: Minibatch) -> None:
        assert batch.validation is not None
        self._values, self._batch, self._held = values, batch, batch.validation
        self._compute = objective.compute
        with torch.enable_grad():
            self._model = model = HoldoutFit(objective, values, batch)
            #: The objective, which can be differentiated.
            self.value = model.value()
        self._coef = model.coef.detach()
        self._scores = model.validation.predict(self._coef)
        self._stationarity = self._training_gradient(model.fit, model.alpha)

        total = float(self.value.exp()) * model.weight
        loss = model.loss
        targets = self._held.targets()
        weights = torch.from_numpy(self._held.weights())[:, None] * (loss.quoted_factor / total)
        self._hessian = loss.curvature(self._scores, torch.from_numpy(targets), weights)

    def _training_gradient(self, fit: Operator, alpha: Tensor) -> Tensor:
        gradient = fit.row_sum_gradients(self._model.loss, self._coef, True, False).coef
        assert gradient is not None
        return gradient + alpha * fit.penalty.matmul(self._coef)

    def push(self, vector: list[Tensor]) -> Tensor:
        """J·vector.

        The operator has no forward mode, so the kernel's change is a difference at fixed
        coefficients. Their own change then comes from the factor that is already there.
        """
        largest = max(float(part.abs().max()) for part in vector)
        if not largest:
            return torch.zeros_like(self._scores)
        length, moved = _DIFFERENCE / largest, self._values.copy()
        for leaf, part in zip(moved.flat_leaves(), vector, strict=True):
            leaf.add_(part, alpha=length)
        basis, compute = moved.basis(self._batch.centers), replace(self._compute, reuse=False)
        fit, held = (make_operator(rows, basis, compute) for rows in (self._batch.fit, self._held))
        gradient = self._training_gradient(fit, moved.alpha)
        change = self._model.solve((self._stationarity - gradient) / length)
        direct = (held.predict(self._coef) - self._scores) / length
        return direct + self._model.validation.predict(change)

    def pull(self, by_row: Tensor) -> list[Tensor]:
        """Jᵀ·by_row."""
        model, rows = self._model, replace(self._held, y=by_row.numpy(), encoders=(as_columns,))
        with torch.enable_grad():
            operator = make_operator(rows, model.fit.basis, self._compute)
            total = model.through_coef(operator.row_sum(_inner_product, model.coef))
        leaves = self._values.flat_leaves()
        return list(torch.autograd.grad(total, leaves, retain_graph=True, materialize_grads=True))

    def product(self, vector: list[Tensor]) -> list[Tensor]:
        """F·vector."""
        return self.pull(self._hessian.times(self.push(vector)))

    def form(self, vector: list[Tensor]) -> float:
        """vectorᵀ·F·vector, for half the work of a product."""
        return float(self.among([vector]))

    def among(self, vectors: list[list[Tensor]]) -> Tensor:
        """The matrix of uᵀ·F·v for each two of the vectors."""
        changes = list(map(self.push, vectors))
        curved = torch.stack([self._hessian.times(change).ravel() for change in changes])
        return torch.stack([change.ravel() for change in changes]) @ curved.T

    def sample(self, generator: torch.Generator) -> list[Tensor]:
        """A random gradient whose covariance is F."""
        shape = self._scores.shape
        noise = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
        return self.pull(self._hessian.root_times(noise))
