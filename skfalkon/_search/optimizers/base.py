"""The interface of an optimiser."""

from abc import ABC, abstractmethod

import torch

from ..batches import Batch
from ..hyperparameters import Hyperparameters
from ..objectives import Objective


class Optimizer(ABC):
    """Moves the leaves of `values` in place. `learning_rate` is None for "auto"."""

    def __init__(
        self, values: Hyperparameters, objective: Objective, learning_rate: float | None
    ) -> None:
        self.values, self.objective, self.learning_rate = values, objective, learning_rate

    @abstractmethod
    def step(self, batch: Batch, damping: float) -> float:
        """Take a step, `damping` times as long as usual; return the objective before it."""

    def backward(self, batch: Batch) -> float:
        """The objective, with its gradient and the shrinkage's left in the leaves.

        Raises FloatingPointError if any of them is not finite.
        """
        leaves = [leaf for group in self.values.leaves().values() for leaf in group]
        with torch.enable_grad():
            value = self.objective(self.values, batch)
            total = value + self.values.shrinkage()
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
        if not torch.cat([value.reshape(1), *(g.ravel() for g in gradients)]).isfinite().all():
            raise FloatingPointError("The objective or its gradient is not finite.")
        for leaf, gradient in zip(leaves, gradients, strict=True):
            leaf.grad = gradient
        return float(value)
