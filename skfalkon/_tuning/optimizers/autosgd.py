"""SGD that sets its own rate and momentum at every step (Lancewicki and Kopru 2019)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.learnables import BASE_RATE
from .base import Optimizer, flatten, unflatten

# A shrinkage of 1 would stop the descent for good, so it stays just below that.
_MOST_SHRINKAGE = 0.999
# Shares from two minibatches are noisy, so a step keeps this much of the earlier ones.
_PAST = 0.9
# The default rate is above Adam's, because only the largest gradient takes a step this long.
_RATE = 0.3


def best_shares(gradient: Tensor, previous: Tensor, variance: float) -> tuple[float, float]:
    """The γ for which (1 − γ₁ − γ₂)·g + γ₂·p should be closest to the true gradient."""
    change = gradient - previous
    a, b, c = float(gradient @ gradient), float(gradient @ change), float(change @ change)
    determinant = a * c - b * b
    if determinant > 1e-10 * a * c:
        shrinkage, momentum = variance * (c - b) / determinant, variance * (a - b) / determinant
        if 0 <= shrinkage <= _MOST_SHRINKAGE and 0 <= momentum < 1 - shrinkage:
            return shrinkage, momentum
    return min(variance / a, _MOST_SHRINKAGE) if a else _MOST_SHRINKAGE, 0.0


@dataclass
class Direction:
    """One group's last direction, its smoothed γ, and the size of its largest gradient."""

    last: Tensor
    shares: tuple[float, float] = (0.0, 0.0)
    largest: float = 0.0

    def update(self, chunks: Tensor) -> None:
        """Take in the gradients of independent chunks of rows, one in each row."""
        gradient = chunks.mean(0)
        variance = float(chunks.var(0).sum()) / len(chunks)
        best = best_shares(gradient, self.last, variance)
        shrinkage, momentum = (
            _PAST * old + (1 - _PAST) * new for old, new in zip(self.shares, best, strict=True)
        )
        self.shares = shrinkage, momentum
        self.last = (1 - shrinkage - momentum) * gradient + momentum * self.last
        self.largest = max(self.largest, float(gradient.square().mean().sqrt()))


class AutoSGD(Optimizer):
    """A step's chunks are two minibatches.

    So the variance includes what comes from the fitting rows and the centres, which
    chunks of one batch's validation rows would miss. The rule gives a share of a full
    step but not its length, and the groups' gradients differ by orders of magnitude. A
    group's largest gradient so far therefore moves it by `learning_rate`, in its unit.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._directions = [
            Direction(torch.zeros_like(flatten(part.tensors))) for part in self.values.learned
        ]

    def step(self, draw: Callable[[], Minibatch], damping: float) -> float:
        objectives, gradients = zip(*(self.backward(draw()) for _ in range(2)), strict=True)
        chunks = torch.stack([flatten(self.within_bounds(chunk)) for chunk in gradients])
        rate = damping * (self.learning_rate or _RATE) / BASE_RATE
        sizes = [len(direction.last) for direction in self._directions]
        for learnable, direction, own in zip(
            self.values.learned, self._directions, chunks.split(sizes, dim=1), strict=True
        ):
            direction.update(own)
            if direction.largest:
                move = direction.last * (rate * learnable.rate / direction.largest)
                for leaf, part in zip(
                    learnable.tensors, unflatten(move, learnable.tensors), strict=True
                ):
                    leaf.sub_(part)
        return sum(objectives) / len(objectives)
