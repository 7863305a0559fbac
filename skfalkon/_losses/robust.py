"""The losses that grow only in proportion to a large error."""

from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from .base import Hessian, Loss

# No fit comes near a target that is this many scales out, so moving it in changes nothing. Left
# where it is, it would round the other rows' losses away.
_FARTHEST = 1e8
# Reweighted least squares, which is 1, takes safe but short steps.
_DAMPING = 0.5


@dataclass(frozen=True)
class RobustLoss(Loss):
    """width/2 + r²/(2·width) for a small residual r, and beyond that a line of slope `epsilon`.

    It is convex in the score and the width together (Owen 2007), and a fit minimises it over both.
    With a slope of 1 the best width is 0, so a solver that lowers it smooths a kink less and less.
    """

    width: float = 1.0
    epsilon: float = 1.0
    quantile: float = 0.5
    #: The curvature that the lines are given, as a share of that of reweighted least squares.
    damping: float = 0.0

    #: What the loss is multiplied by.
    factor: ClassVar[float] = 1.0

    def residuals(self, scores: Tensor, targets: Tensor) -> Tensor:
        return scores - targets.clamp(-_FARTHEST, _FARTHEST)

    def pulls(self, residuals: Tensor) -> Tensor:
        """The slope of the loss's symmetric part."""
        return (residuals / self.width).clamp(-self.epsilon, self.epsilon)

    def of_residuals(self, residuals: Tensor) -> Tensor:
        pulls = self.pulls(residuals)
        tilted = (pulls + (1 - 2 * self.quantile)) * residuals
        return self.factor * (tilted + self.width / 2 * (1 - pulls.square()))

    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.of_residuals(self.residuals(scores, targets))

    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.factor * (self.pulls(self.residuals(scores, targets)) + (1 - 2 * self.quantile))

    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        nearness = self.epsilon * self.width / self.residuals(scores, targets).abs()
        shares = (self.damping * nearness).masked_fill(nearness >= 1, 1.0)
        return Hessian(weights * shares * (self.factor / self.width))

    def damped(self) -> "RobustLoss":
        return replace(self, damping=_DAMPING)


class AbsoluteLoss(RobustLoss):
    """|f − y|, once the width is 0."""


class HuberLoss(RobustLoss):
    """Huber's loss, whose width is the scale of the residuals: half that of `HuberRegressor`."""


class QuantileLoss(RobustLoss):
    """The pinball loss: `quantile` times a shortfall, and 1 − `quantile` times an excess."""

    factor = 0.5
