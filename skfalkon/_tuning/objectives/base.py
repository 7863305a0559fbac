"""The interface of an objective."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from ..._losses import Loss
from ..._operators import Compute
from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters


class Objective(ABC):
    """A function of the hyperparameters and a batch.

    It may remember solutions to start from, so each descender has its own.
    """

    #: Whether it needs validation rows. The others judge a ridge fit by its own rows.
    validates: ClassVar[bool] = False
    #: Whether a call waits for the device. One that does not reports a failure as NaN.
    waits: ClassVar[bool] = True
    #: The share of their minimum that iterative solves may leave. It is below a batch's noise.
    tol = 1e-3

    def __init__(self, compute: Compute, loss: Loss) -> None:
        self.compute, self.loss = compute, loss

    def release(self) -> None:  # noqa: B027  (most hold nothing)
        """Free what only makes the next step faster."""

    @abstractmethod
    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        """The logarithm of a mean loss, differentiable if gradients are enabled."""


def floored_log(mean_loss: Tensor) -> Tensor:
    """The floor keeps a constant target's logarithm finite."""
    return (mean_loss.clamp(min=0) + 1e-14).log()


def with_gradient_of(surrogate: Tensor, value: Tensor) -> Tensor:
    """`value`, with the gradient of `surrogate` added to its own."""
    return value + (surrogate - surrogate.detach())
