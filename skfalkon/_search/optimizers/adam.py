"""Adam, with a step size for each kind of hyperparameter."""

from typing import Any

import torch
from torch.optim.adam import adam

from ..batches import Batch
from .base import Optimizer


class Adam(Optimizer):
    """`learning_rate` is the step for the log length scales; the others keep their ratios.

    It calls torch's functional form, because building a `torch.optim.Optimizer` imports
    torch's compiler, which takes longer than a small search.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._state: dict[str, tuple[list[torch.Tensor], ...]] = {
            name: (
                [torch.zeros_like(leaf) for leaf in leaves],
                [torch.zeros_like(leaf) for leaf in leaves],
                [],
                [torch.zeros((), device="cpu") for _ in leaves],
            )
            for name, leaves in self.values.leaves().items()
        }

    def step(self, batch: Batch, damping: float) -> float:
        value = self.backward(batch)
        if self.learning_rate is not None:
            damping *= self.learning_rate / self.values.rate("scale")
        for name, leaves in self.values.leaves().items():
            adam(
                leaves,
                [leaf.grad for leaf in leaves],  # type: ignore[misc]
                *self._state[name],
                foreach=False,
                lr=damping * self.values.rate(name),
                beta1=0.8,
                beta2=0.95,
                eps=1e-8,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        return value
