"""Adam, with a step size for each kind of hyperparameter."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.adam import adam

from ..batches import Minibatch
from ..learnables import BASE_RATE
from .base import Optimizer

_Tensors = list[torch.Tensor]


class Adam(Optimizer):
    """`learning_rate` is the step for the log length scales; the others keep their ratios.

    It calls torch's functional form, because building a `torch.optim.Optimizer` imports
    torch's compiler, which takes longer than a small search.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._states: list[tuple[_Tensors, _Tensors, _Tensors, _Tensors]] = [
            (
                [torch.zeros_like(leaf)],
                [torch.zeros_like(leaf)],
                [],
                [torch.zeros((), device="cpu")],
            )
            for leaf in self.leaves
        ]

    def step(self, draw: Callable[[], Minibatch], damping: float) -> float:
        value, gradients = self.backward(draw())
        rate = damping * (self.learning_rate or BASE_RATE)
        for leaf, gradient, unit, state in zip(
            self.leaves, gradients, self.units, self._states, strict=True
        ):
            adam(
                [leaf],
                [gradient],
                *state,
                foreach=False,
                lr=rate * unit,
                beta1=0.8,
                beta2=0.95,
                eps=1e-8,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        return value
