"""Torch's L-BFGS with a strong Wolfe line search, on a batch that stays fixed."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..descent.batches import Minibatch
from .base import NUMERICAL_ERRORS, flatten
from .torch_class import TorchOptimizer

# Each evaluation is a fit on a large batch, so a line search gets only this many.
_MOST_EVALUATIONS = 8
# It has converged when two steps in a row gain less than this.
_LEAST_GAIN = 1e-5


class LBFGS(TorchOptimizer):
    """A step is one iteration. `learning_rate` is the length that its line search tries first.

    The line search sets the length, so the descent's decay does not apply.
    """

    fixed_batch = True
    # The metric would learn the noise of a small batch by heart.
    batch_factor = 4
    check_every = 4

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._last: tuple[Tensor, float, list[Tensor]] | None = None
        self._totals = [math.inf, math.inf]
        self._held = torch.zeros_like(flatten(self.leaves), dtype=torch.bool)

    def build(self) -> Any:
        return torch.optim.LBFGS(
            self.point,
            lr=self.learning_rate or 1.0,
            max_iter=1,
            max_eval=_MOST_EVALUATIONS,
            history_size=20,
            line_search_fn="strong_wolfe",
        )

    def evaluate(self, batch: Minibatch) -> tuple[float, list[Tensor]]:
        place, last = flatten(self.leaves), self._last
        # A step starts where the last line search ended, which usually was its last trial.
        if last is not None and torch.allclose(place, last[0], rtol=1e-13, atol=1e-13):
            return last[1], last[2]
        try:
            value, gradients = super().evaluate(batch)
        except NUMERICAL_ERRORS:
            if last is None:
                raise
            # A much higher value makes the line search back away. Infinity would break its
            # interpolation.
            return last[1] + 10, [torch.zeros_like(leaf) for leaf in self.leaves]
        self._last = place, value, gradients
        return value, gradients

    def step(self, draw: Callable[[], Minibatch], damping: float) -> float:
        shrinkage = float(self.values.shrinkage())
        value = super().step(draw, 1.0)
        assert self._last is not None
        # Forget the curvature when a value reaches or leaves a bound: what was learned
        # while it was free would keep pulling it off that bound.
        if not (held := flatten(self._last[2]) == 0).equal(self._held):
            self._held = held
            self._inner.state.clear()
        self._totals.append(value + shrinkage)
        self.converged = self._totals[-3] - self._totals[-1] < _LEAST_GAIN
        return value
