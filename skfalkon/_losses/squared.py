"""The loss of ridge regression."""

from dataclasses import dataclass

import numpy as np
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

    def target_units(
        self, mean: np.ndarray, variance: np.ndarray, intercept: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those that give a mean square of 1."""
        origin = mean * intercept
        scale = np.hypot(np.sqrt(variance), mean - origin)
        if not np.isfinite(scale).all():
            raise ValueError("The variance of y overflows float64. Scale the targets down.")
        return origin, np.where(scale > 0, scale, 1.0)
