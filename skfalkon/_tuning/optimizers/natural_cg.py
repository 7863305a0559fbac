"""Natural conjugate gradients (Pascanu and Bengio 2014)."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..descent.batches import Minibatch
from .base import flatten, unflatten
from .gauss_newton import GaussNewton
from .natural import NaturalGradient

# Two directions count as one if the model's matrix in their plane is this near to singular.
_PARALLEL = 1e-8


class NaturalCG(NaturalGradient):
    """Steps to the damped Gauss-Newton model's minimum in a plane.

    The plane is that of the natural direction and the last step. MINRES stops early, and the
    last step keeps what its few products miss along a valley.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._last = torch.zeros_like(flatten(self.leaves))

    def solve(self, curvature: GaussNewton, gradients: list[Tensor], seed: int) -> list[Tensor]:
        plane = torch.stack([flatten(super().solve(curvature, gradients, seed)), self._last])
        plane = plane[plane.any(dim=1)]
        if not len(plane):
            return unflatten(self._last, self.leaves)
        plane /= plane.norm(dim=1, keepdim=True)
        in_units = plane / flatten(self._in_units(list(map(torch.ones_like, self.leaves))))
        matrix = curvature.among([unflatten(direction, self.leaves) for direction in plane])
        matrix = matrix.to(plane) + self.damping * in_units @ in_units.T
        if not matrix.isfinite().all():
            raise FloatingPointError("The curvature is not finite.")
        inverse = torch.linalg.pinv(matrix, rtol=_PARALLEL, hermitian=True)
        return unflatten(-(inverse @ (plane @ flatten(gradients))) @ plane, self.leaves)

    def step(self, draw: Callable[[], Minibatch], damping: float) -> float:
        before = flatten(self.leaves)
        value = super().step(draw, damping)
        self._last = flatten(self.leaves) - before  # Zero after a refused step, which restarts.
        return value
