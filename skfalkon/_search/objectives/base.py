"""The interface of an objective."""

from abc import ABC, abstractmethod

from torch import Tensor

from ..._operators import Compute, LogLoss
from ..batches import Batch
from ..hyperparameters import Hyperparameters


class Objective(ABC):
    """A function of the hyperparameters and a batch. `loss` is None for the squared loss."""

    def __init__(self, compute: Compute, loss: LogLoss | None) -> None:
        self.compute, self.loss = compute, loss

    @abstractmethod
    def __call__(self, values: Hyperparameters, batch: Batch) -> Tensor:
        """The logarithm of a mean loss, differentiable if gradients are enabled."""
