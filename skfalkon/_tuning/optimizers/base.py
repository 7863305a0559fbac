"""The interface of an optimiser."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from ..descent.learnables import BASE_RATE
from ..objectives import Objective

NUMERICAL_ERRORS = (FloatingPointError, np.linalg.LinAlgError)


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().ravel() for tensor in tensors])


def unflatten(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    parts = vector.split([tensor.numel() for tensor in like])
    return [part.view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]


def checked(objective: float | Tensor) -> float:
    """A step's objective on the host. Raises if the step has failed."""
    if not math.isfinite(value := float(objective)):
        raise FloatingPointError("The objective or its gradient is not finite.")
    return value


class Optimizer(ABC):
    """Moves the leaves of `values` in place. `learning_rate` is None for "auto"."""

    #: Whether every step must be given the same batch.
    fixed_batch: ClassVar[bool] = False
    #: The rows of its batches, as a multiple of the usual "auto".
    batch_factor: ClassVar[int] = 1
    #: The steps between two looks at the watched rows.
    check_every: ClassVar[int] = 8

    def __init__(
        self, values: Hyperparameters, objective: Objective, learning_rate: float | None
    ) -> None:
        self.values, self.objective, self.learning_rate = values, objective, learning_rate
        self.leaves = values.flat_leaves()
        #: For each leaf, the change that matters as much as one of 1 in a log length scale.
        self.units = [part.rate / BASE_RATE for part in values.learned for _ in part.tensors]
        #: Set when further steps would change nothing.
        self.converged = False

    @property
    def runs_ahead(self) -> bool:
        """Whether a step only gives a GPU its orders, and so cannot tell if it has failed."""
        return False

    @abstractmethod
    def step(self, draw: Callable[[], Minibatch], damping: float) -> float | Tensor:
        """Take a step, `damping` times as long as usual; return the objective before it.

        A step that fails raises, or returns something that is not finite.
        """

    def backward(self, batch: Minibatch) -> tuple[float, list[Tensor]]:
        """The objective on a batch, and the leaves' gradients of it and the shrinkage."""
        with torch.enable_grad():
            return self.differentiate(self.objective(self.values, batch))

    def differentiate(self, value: Tensor) -> tuple[float, list[Tensor]]:
        """As `backward`, given the objective. Raises if anything is not finite."""
        value, gradients = self.differentiate_unchecked(value)
        return checked(value), gradients

    def differentiate_unchecked(self, value: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The same without a wait: the objective is NaN if a gradient is not finite."""
        with torch.enable_grad():
            total = value + self.values.shrinkage()
        # Handing a GPU's many small calls to another thread takes longer than making them.
        with torch.autograd.set_multithreading_enabled(False):
            gradients = torch.autograd.grad(
                total, self.leaves, retain_graph=True, materialize_grads=True
            )
        return value.detach() + (0 * flatten(gradients)).sum(), list(gradients)

    def within_bounds(self, gradients: list[Tensor]) -> list[Tensor]:
        """The gradients, less those that push a value against the bound where it is."""
        nudged = self.values.copy()
        for leaf, gradient in zip(nudged.flat_leaves(), gradients, strict=True):
            leaf.sub_(gradient.sign(), alpha=1e-6)
        nudged.project_()
        places = zip(gradients, self.leaves, nudged.flat_leaves(), strict=True)
        return [gradient * ((moved - leaf).abs() > 1e-9) for gradient, leaf, moved in places]
