"""The loss of Poisson regression."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .base import Hessian, Loss

# A step aims to raise no row's score by more than this.
_LONGEST_STEP = 20.0


@dataclass(frozen=True)
class PoissonLoss(Loss):
    """Half the deviance of a count, whose mean is the exponential of the score."""

    is_damped: bool = False
    merges_rows = True
    quoted_factor = 2.0

    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        return torch.xlogy(targets, targets) - targets * (scores + 1) + scores.exp()

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores.exp() - targets

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        return Hessian(weights * scores.exp().maximum(targets * (self.is_damped / _LONGEST_STEP)))

    def damped(self) -> "PoissonLoss":
        return replace(self, is_damped=True)

    def link(self, scores: Tensor) -> Tensor:
        return scores.exp()
