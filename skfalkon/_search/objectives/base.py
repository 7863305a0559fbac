"""The interface of an objective."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from ..._losses import LogLoss
from ..._operators import Compute
from ..batches import Batch
from ..hyperparameters import Hyperparameters


class Objective(ABC):
    """A function of the hyperparameters and a batch. `loss` is None for the squared loss.

    It may remember solutions to start from, so each tuner has its own.
    """

    #: Whether it needs validation rows. The others judge a ridge fit by its own rows.
    validates: ClassVar[bool] = False
    #: The share of their minimum that iterative solves may leave; below a batch's noise.
    tol = 1e-3

    def __init__(self, compute: Compute, loss: LogLoss | None) -> None:
        self.compute, self.loss = compute, loss

    @abstractmethod
    def __call__(self, values: Hyperparameters, batch: Batch) -> Tensor:
        """The logarithm of a mean loss, differentiable if gradients are enabled."""


def floored_log(mean_loss: Tensor) -> Tensor:
    """The floor keeps a constant target's logarithm finite."""
    return (mean_loss.clamp(min=0) + 1e-14).log()


def squared_loss(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (weights * (scores - targets).square()).sum()


def with_gradient_of(surrogate: Tensor, value: Tensor) -> Tensor:
    """`value`, with the gradient of `surrogate` added to its own."""
    return value + (surrogate - surrogate.detach())
