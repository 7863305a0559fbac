"""A loss on one of several targets."""

from dataclasses import dataclass, replace

from torch import Tensor

from .base import Hessian, Loss


@dataclass(frozen=True)
class OneTarget(Loss):
    """`loss` of a single column of scores, against the target with this number."""

    loss: Loss
    column: int

    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.loss.value(scores, targets[:, self.column, None])

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.loss.gradient(scores, targets[:, self.column, None])

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        return self.loss.curvature(scores, targets[:, self.column, None], weights)

    def damped(self) -> "OneTarget":
        return replace(self, loss=self.loss.damped())
