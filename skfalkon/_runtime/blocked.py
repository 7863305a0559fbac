"""Gram product, Cholesky factorisation and triangular solves, in place and tile by tile.

The matrix may lie on the device that works on it, and its tiles are then mere views. Or it
is out of core: it lies in host memory, and several devices each fetch the tiles they need.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .devices import CPU, device_map, exact_dtype
from .threads import Result, row_slices

# A matrix product runs at full speed on tiles of this side. Out of core they are as large
# as will fit, since the traffic falls with their side.
_SIDE_IN_CORE = 4096
# The most tiles that a step holds at once, temporaries included.
_TILES_HELD = 8
# With fewer columns, the host has used a tile sooner than it could have sent it.
_WORTH_SENDING = 64


@dataclass(frozen=True)
class Tiling:
    """The devices that share the tiles, and the bytes that each may spend on them."""

    devices: tuple[torch.device, ...]
    memory: int
    out_of_core: bool

    def _slices(self, size: int) -> list[slice]:
        side = math.isqrt(self.memory // (8 * _TILES_HELD))
        if not self.out_of_core:
            side = min(side, _SIDE_IN_CORE)
        elif len(self.devices) > 1:
            side = min(side, -(-size // (2 * len(self.devices))))
        return row_slices(size, side)

    def _share(
        self, task: Callable[[slice, torch.device], Result], parts: Sequence[slice]
    ) -> list[Result]:
        """Deal the parts out to the devices. Each holds one at a time."""
        hands = [(device, parts[i :: len(self.devices)]) for i, device in enumerate(self.devices)]
        dealt = device_map(lambda h: [task(part, h[0]) for part in h[1]], hands, self.devices)
        return [result for results in dealt for result in results]

    def add_gram(self, upper: Tensor, rows: Tensor) -> None:
        """Add rowsᵀ·rows to the tiles on and above the diagonal."""
        parts = self._slices(len(upper))

        def add_strip(i: slice, device: torch.device) -> None:
            left = _fetch(rows[:, i], device).T
            if not self.out_of_core:
                upper[i, i.start :].addmm_(left, rows[:, i.start :])
                return
            for j in parts[parts.index(i) :]:
                upper[i, j].add_((left @ _fetch(rows[:, j], device)).to(upper.device))

        self._share(add_strip, parts)

    def cholesky_lower(self, matrix: Tensor) -> bool:
        """Factorise the lower triangle, keeping the strictly upper one; False if it cannot be.

        It looks left, so that each tile is written once.
        """
        parts = self._slices(len(matrix))
        return all(self._factorise_column(matrix, parts, k) for k in range(len(parts)))

    def _factorise_column(self, matrix: Tensor, parts: list[slice], k: int) -> bool:
        column, done = parts[k], parts[:k]
        if (
            done
            and not self.out_of_core
            and exact_dtype(matrix.dtype, matrix.device) == matrix.dtype
        ):
            # Nothing is copied, so the finished columns can go in one product.
            done = [slice(0, column.start)]

        def remainder(i: slice, device: torch.device) -> Tensor:
            tile = _fetch(matrix[i, column], device, copy=True)
            for j in done:
                left = _fetch(matrix[i, j], device)
                right = left if i == column else _fetch(matrix[column, j], device)
                tile.addmm_(left, right.T, alpha=-1)
            return tile

        factor, info = torch.linalg.cholesky_ex(remainder(column, self.devices[0]))
        if not (info == 0) & factor.diagonal().isfinite().all():
            return False
        matrix[column, column].triu_(1).add_(factor.to(matrix.device, matrix.dtype))
        factors = {device: factor.to(device).T for device in self.devices}

        def finish(i: slice, device: torch.device) -> None:
            tile = remainder(i, device)
            tile = torch.linalg.solve_triangular(factors[device], tile, upper=True, left=False)
            matrix[i, column].copy_(tile)

        self._share(finish, parts[k + 1 :])
        return True

    def solve_lower(self, lower: Tensor, rhs: Tensor, transpose: bool = False) -> Tensor:
        """Solve L·X = rhs, or Lᵀ·X = rhs, reading only the lower triangle."""
        if self.out_of_core and rhs.shape[1] < _WORTH_SENDING and self.devices != (CPU,):
            host = Tiling((CPU,), self.memory, out_of_core=True)
            return host.solve_lower(lower, rhs.cpu(), transpose).to(rhs.device)
        matrix, home = lower.T if transpose else lower, rhs.device
        parts = self._slices(len(matrix))[:: -1 if transpose else 1]
        solution = _fetch(rhs, home, copy=True)

        def eliminate(i: slice, device: torch.device) -> None:
            tile = _fetch(matrix[i, column], device, solution.dtype)
            solution[i].sub_((tile @ solution[column].to(device)).to(home))

        for k, column in enumerate(parts):
            corner = _fetch(matrix[column, column], home, solution.dtype)
            known = torch.linalg.solve_triangular(corner, solution[column], upper=transpose)
            solution[column].copy_(known)
            self._share(eliminate, parts[k + 1 :])
        return solution.to(rhs.dtype)


def _fetch(
    tile: Tensor, device: torch.device, dtype: torch.dtype | None = None, copy: bool = False
) -> Tensor:
    """A tile on a device, in a type whose products are exact there."""
    return tile.to(device, copy=copy).to(dtype or exact_dtype(tile.dtype, device))
