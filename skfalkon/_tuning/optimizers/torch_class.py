"""Any subclass of `torch.optim.Optimizer`."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.learnables import BASE_RATE
from .base import Optimizer


def check_class(optimizer: Any) -> None:
    """Refuse what cannot step on dense numbers, vectors and matrices, given only a rate."""
    if not (isinstance(optimizer, type) and issubclass(optimizer, torch.optim.Optimizer)):
        raise ValueError(
            "optimizer must be a name such as 'adam', or a subclass of torch.optim.Optimizer "
            f"such as torch.optim.RMSprop. Got {optimizer!r}."
        )
    build: Any = optimizer
    with torch.inference_mode(False), torch.no_grad():
        shapes = (), (2,), (2, 2)
        point = [torch.ones(shape, dtype=torch.float64, device="cpu") for shape in shapes]

        def closure() -> Tensor:
            for tensor in point:
                tensor.grad = tensor.detach().clone()
            return torch.stack([tensor.detach().square().sum() / 2 for tensor in point]).sum()

        try:
            build([tensor.requires_grad_() for tensor in point], lr=0.1).step(closure)
        except Exception as error:
            raise ValueError(
                f"optimizer={optimizer.__name__} cannot be built as {optimizer.__name__}(params, "
                f"lr=...) and step on dense numbers, vectors and matrices: {error!r}. Use "
                "optimizer='adam', or a class such as torch.optim.RMSprop."
            ) from error


class TorchOptimizer(Optimizer):
    """Lets the class move one group of parameters, each in its own unit.

    So one learning rate suits them all, as it does for "adam". The class gets a closure,
    and may call it as often as it likes on the step's batch.
    """

    torch_class: ClassVar[type]

    @classmethod
    def of(cls, torch_class: type) -> type["TorchOptimizer"]:
        return type(torch_class.__name__, (cls,), {"torch_class": torch_class})

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.point = [
            (leaf.detach() / unit).requires_grad_()
            for leaf, unit in zip(self.leaves, self.units, strict=True)
        ]
        self._inner = self.build()
        self._rates = [group["lr"] for group in self._inner.param_groups]

    def build(self) -> Any:
        return self.torch_class(self.point, lr=self.learning_rate or BASE_RATE)

    def _write(self) -> None:
        for leaf, tensor, unit in zip(self.leaves, self.point, self.units, strict=True):
            leaf.copy_(tensor * unit)
        self.values.project_()

    def evaluate(self, batch: Minibatch) -> tuple[float, list[Tensor]]:
        """The objective and the gradients that the class is to see."""
        value, gradients = self.backward(batch)
        return value, self.within_bounds(gradients)

    def step(self, draw: Callable[[], Minibatch], damping: float) -> float:
        batch, seen = draw(), []

        @torch.no_grad()
        def closure() -> Tensor:
            self._write()
            value, gradients = self.evaluate(batch)
            for tensor, gradient, unit in zip(self.point, gradients, self.units, strict=True):
                tensor.grad = gradient * unit
            seen.append(value)
            return value + self.values.shrinkage()

        for group, rate in zip(self._inner.param_groups, self._rates, strict=True):
            group["lr"] = damping * rate
        # Some classes ignore the closure and read the gradients, so those must be there.
        waiting = [closure()]
        before = [tensor.clone() for tensor in self.point]

        def first_or_next() -> Tensor:
            loss = waiting.pop() if waiting else None
            unmoved = all(map(torch.equal, before, self.point))
            return loss if loss is not None and unmoved else closure()

        self._inner.step(first_or_next)
        self._write()
        for leaf, tensor, unit in zip(self.leaves, self.point, self.units, strict=True):
            tensor.copy_(leaf / unit)
        return seen[0]
