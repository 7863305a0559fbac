"""Preconditioned conjugate gradients, for many right-hand sides at once."""

from collections.abc import Callable

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator > 0, numerator / denominator, 0.0)


def rest_of_series(terms: list[Tensor]) -> Tensor:
    """What two or more terms would add up to from here on, if they went on falling as of late."""
    window = max(1, len(terms) // 4)
    before, last = (part.sum(0) for part in torch.stack(terms[-2 * window :]).split(window))
    ratio = _ratio(last, before).clamp(max=0.9)
    return last * ratio / (1 - ratio)


class ConjugateGradients:
    """Minimises xᵀHx − 2·xᵀb for each column of x, from a point and its residual b − Hx.

    With `coupled`, H mixes the columns and they form one problem.
    """

    def __init__(
        self,
        product: Product,
        precondition: Product,
        x: Tensor,
        residual: Tensor,
        coupled: bool = False,
    ) -> None:
        self._product, self._precondition, self._coupled = product, precondition, coupled
        self.x, self.residual = x, residual
        self._direction = self._preconditioned = precondition(residual)
        #: The distance to the minimum, if the preconditioner were exact.
        self.energy = self._dot(residual, self._direction)
        self.decrease = torch.zeros_like(self.energy)
        #: The columns that rounding keeps from going on.
        self.lost = torch.zeros_like(self.energy, dtype=torch.bool)
        self._decreases: list[Tensor] = []

    @property
    def n_steps(self) -> int:
        return len(self._decreases)

    def _dot(self, a: Tensor, b: Tensor) -> Tensor:
        return (a * b).sum().reshape(1) if self._coupled else (a * b).sum(0)

    def step(self) -> None:
        image = self._product(self._direction)
        slope = self._dot(self.residual, self._direction)
        length = _ratio(slope, self._dot(self._direction, image))
        # In exact arithmetic the slope is the energy. Past that, steps follow rounding.
        self.lost |= ~((slope - self.energy).abs() <= self.energy / 2) | ~(length > 0)
        length = length.masked_fill(self.lost, 0.0)
        self.x = self.x + length * self._direction
        self.residual = self.residual - length * image
        self._decreases.append(length * slope)
        self.decrease = self.decrease + length * slope

        self._preconditioned = preconditioned = self._precondition(self.residual)
        # Polak and Ribière's form, which tolerates rounding in float32 products.
        momentum = _ratio(-length * self._dot(preconditioned, image), self.energy)
        self._direction = preconditioned + momentum.clamp(min=0) * self._direction
        self.energy = self._dot(self.residual, preconditioned)

    def correct(self, x: Tensor, residual: Tensor) -> None:
        """Go on from the true residual; `decrease` starts anew.

        The direction is kept, unless the recurrence was so far off that it misleads.
        """
        now = self._precondition(residual)
        change = now - self._preconditioned
        misled = self._dot(residual - self.residual, change) > self.energy / 20
        self.x, self.residual, self.decrease = x, residual, torch.zeros_like(self.decrease)
        self._direction = torch.where(misled, now, self._direction + change)
        self.energy, self._preconditioned = self._dot(residual, now), now

    def gap(self) -> Tensor:
        """An estimate of how much lower the minimum is.

        The decreases fall about geometrically, so the rest of their series gives one
        estimate. `energy` is another, which does not depend on luck in the last steps.
        It is zero once rounding keeps this run from going on.
        """
        if len(self._decreases) < 2:
            return (10 * self.energy).masked_fill(self.lost, 0.0)
        gap = torch.maximum(rest_of_series(self._decreases), self.energy)
        return gap.masked_fill(self.lost, 0.0)

    def steps_until(self, gap: Tensor) -> float:
        """How many more steps the slowest column needs, at its mean rate so far."""
        n_steps = len(self._decreases)
        if n_steps < 12:
            return 0.0
        first, last = (
            torch.stack(part).sum(0) for part in (self._decreases[2:6], self._decreases[-4:])
        )
        rate = -_ratio(last, first).clamp(1e-30, 0.9).log() / (n_steps - 6)
        return float(((self.gap() / gap).clamp(min=1).log() / rate).nan_to_num(0.0).max())
