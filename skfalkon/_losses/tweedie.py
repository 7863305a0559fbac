"""The losses of Poisson, Tweedie and Gamma regression, which are one family."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .base import Hessian, Loss

# A step aims to move no row's score by more than this.
_LONGEST_STEP = 20.0


@dataclass(frozen=True)
class TweedieLoss(Loss):
    """Half the deviance of a target whose mean is the exponential of the score.

    Its variance is in proportion to that `power` of the mean: 1 for Poisson's distribution, and 2
    for the Gamma. The loss is convex only from the one to the other.
    """

    power: float
    is_damped: bool = False
    merges_rows = True
    quoted_factor = 2.0

    def _pulls(self, scores: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """How hard the mean pulls the score down, and how hard the target pulls it up."""
        down = ((2 - self.power) * scores).exp()
        return down, targets if self.power == 1 else targets * ((1 - self.power) * scores).exp()

    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        power, (down, up) = self.power, self._pulls(scores, targets)
        if power == 1:
            return torch.xlogy(targets, targets) - targets * (scores + 1) + down
        if power == 2:
            return scores - targets.log() + up - 1
        at_target = targets ** (2 - power)
        return (down - at_target) / (2 - power) + (up - at_target) / (power - 1)

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return torch.sub(*self._pulls(scores, targets))

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        down, up = self._pulls(scores, targets)
        exact = (2 - self.power) * down + (self.power - 1) * up
        return Hessian(weights * exact.maximum(down.maximum(up) * (self.is_damped / _LONGEST_STEP)))

    def usual_curvature(self, mean: float) -> float:
        return float(mean ** (2 - self.power)) or 1.0

    def damped(self) -> "TweedieLoss":
        return replace(self, is_damped=True)

    def link(self, scores: Tensor) -> Tensor:
        return scores.exp()
