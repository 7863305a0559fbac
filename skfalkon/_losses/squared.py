"""The loss of ridge regression."""

from dataclasses import dataclass

from torch import Tensor

from .base import Hessian, Loss


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """(f − y)² / 2."""

    quadratic = merges_rows = True
    quoted_factor = 2.0

    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        return (scores - targets).square() / 2

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores - targets

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        return Hessian(weights)
