"""Adam, with a step size for each kind of hyperparameter."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.learnables import BASE_RATE
from .base import Optimizer, flatten, unflatten

# Adam's usual 0.9 and 0.999 would remember for longer than a descent of 100 or 200 steps lasts.
_PAST_OF_MEAN, _PAST_OF_SQUARE, _EPSILON = 0.8, 0.95, 1e-8


class Adam(Optimizer):
    """`learning_rate` is the step for the log length scales; the others keep their ratios.

    It works on all leaves as one vector, which takes few calls. Building a `torch.optim.Optimizer`
    would import torch's compiler, which takes longer than a small search.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        pairs = zip(self.leaves, self.units, strict=True)
        self._units = flatten([torch.full_like(leaf, unit) for leaf, unit in pairs])
        self._mean, self._square = torch.zeros_like(self._units), torch.zeros_like(self._units)
        self._n_steps = 0

    @property
    def runs_ahead(self) -> bool:
        return self._units.device.type != "cpu" and not self.objective.waits

    def step(self, draw: Callable[[], Minibatch], damping: float) -> Tensor:
        with torch.enable_grad():
            value, gradients = self.differentiate_unchecked(self.objective(self.values, draw()))
        gradient = flatten(gradients)
        self._n_steps += 1
        self._mean.lerp_(gradient, 1 - _PAST_OF_MEAN)
        self._square.lerp_(gradient.square(), 1 - _PAST_OF_SQUARE)
        size = (self._square / (1 - _PAST_OF_SQUARE**self._n_steps)).sqrt_().add_(_EPSILON)
        rate = damping * (self.learning_rate or BASE_RATE) / (1 - _PAST_OF_MEAN**self._n_steps)
        moves = unflatten(self._units * self._mean / size, self.leaves)
        for leaf, move in zip(self.leaves, moves, strict=True):
            leaf.sub_(move, alpha=rate)
        return value
