"""Newton's method for counts, whose loss and curvature grow with their mean."""

import torch
from torch import Tensor

from ..._compat import cached_property
from ..._losses import Loss
from .solver import NewtonSolver

#: The mean that is predicted if every count is zero.
NO_COUNTS = 1e-15


class CountSolver(NewtonSolver):
    """Starts from the best constant, and takes the counts' total for the rows' weight."""

    @cached_property
    def _means(self) -> Tensor:
        """Each target's mean count."""
        zero = self._zeros(self._costs.n_targets)
        return self._operator.row_totals(_Counts(self._loss), zero) / self._total_weight

    @cached_property
    def _mass(self) -> float:
        return self._total_weight * (float(self._means.mean()) or 1.0)

    def _origin(self, n_targets: int) -> Tensor:
        coef = self._zeros(n_targets)
        coef[self._operator.basis.n_centers :] = self._means.clamp(min=NO_COUNTS).log()
        return coef


class _Counts:
    def __init__(self, loss: Loss) -> None:
        self._loss = loss

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        # The slope at a mean of zero is minus the count.
        return -(weights * self._loss.gradient(scores - torch.inf, targets)).sum(0)
