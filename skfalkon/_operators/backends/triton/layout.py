"""Allocates the clouds of `operands` on the host's side, and sizes them to fit in memory."""

from dataclasses import dataclass

import torch
import triton
from torch import Tensor

from ...._runtime.devices import current_device
from . import operands

# The programs' positions within a cloud are 32-bit.
_LARGEST_CLOUD = 2**31
# The most features that go into one matrix product.
DEEPEST = 32

Cloud = tuple[Tensor, Tensor, int]


def side_for(size: int, most: int) -> int:
    """A size for one side of a matrix product."""
    return min(most, max(16, triton.next_power_of_2(size)))


@dataclass(frozen=True)
class CloudLayout:
    """The clouds for points of `width` features; `parts` is their pieces' type, if they have any.

    `margin` is the longest side of a tile, which is how far a program may read past a point.
    """

    width: int
    dtype: torch.dtype
    parts: torch.dtype | None
    margin: int

    @property
    def depth(self) -> int:
        return side_for(self.width, DEEPEST)

    def _new_parts(self, stride: int, device: torch.device | str) -> Tensor:
        width = triton.cdiv(self.width, self.depth) * self.depth
        last = operands.LAST if self.parts == torch.float16 else operands.LOW
        return torch.empty((last.value + 1, stride, width), dtype=self.parts, device=device)

    def _stride(self, n_points: int) -> int:
        return (triton.cdiv(n_points, self.margin) + 1) * self.margin

    def height(self, n_bytes: int, n_factors: int = 0) -> int:
        """How many points fit in `n_bytes` together with their factors; at least a tile's."""
        of_table = (self.width + operands.N_STATISTICS + n_factors) * self.dtype.itemsize
        of_point = of_table + (self._new_parts(1, "meta").nbytes if self.parts else 0)
        return max(1, min(n_bytes, _LARGEST_CLOUD) // (of_point * self.margin) - 1) * self.margin

    def points(self, points: Tensor) -> Cloud:
        stride, block = self._stride(len(points)), min(self.margin, 128)
        table = points.new_empty((self.width + operands.N_STATISTICS, stride))
        cloud = table, self._new_parts(stride, points.device) if self.parts else table, stride
        arguments = points.contiguous(), len(points), cloud, self.width, self.depth, block
        with current_device(points.device):
            operands.prepare[(stride // block,)](
                *arguments, bool(self.parts), enable_fp_fusion=True
            )
        return cloud

    def factors(self, factors: Tensor) -> Cloud:
        """A cloud that is only a table, with a row for each column of the factors."""
        table = factors.new_zeros((factors.shape[1], self._stride(len(factors))))
        table[:, : len(factors)] = factors.T
        return table, table, table.shape[1]
