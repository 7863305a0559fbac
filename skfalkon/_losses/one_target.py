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
        return self.loss.value(scores, self.own_columns(targets))

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.loss.gradient(scores, self.own_columns(targets))

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        return self.loss.curvature(scores, self.own_columns(targets), weights)

    def usual_curvature(self, mean: float) -> float:
        return self.loss.usual_curvature(mean)

    def own_columns(self, targets: Tensor) -> Tensor:
        return targets[..., self.column, None]

    def damped(self) -> "OneTarget":
        return replace(self, loss=self.loss.damped())
