"""The Triton backend: chooses tiles and launches the kernels. Nothing here waits for the GPU."""

from dataclasses import astuple
from functools import cached_property
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from ...._kernels.formulas import Exponential, Power, Radial, Tanh
from ...._runtime.devices import current_device
from ..fused import FusedBackend
from . import programs

_PAIRINGS = {
    "sqeuclidean": programs.SQEUCLIDEAN,
    "manhattan": programs.MANHATTAN,
    "dot": programs.DOT,
}
_KINDS = {
    Exponential: programs.EXPONENTIAL,
    Radial: programs.RADIAL,
    Power: programs.POWER,
    Tanh: programs.TANH,
}
# A program adds up no more points than this in the entries' precision; parts add in float64.
_LONGEST_SUM = 2**14
# Programs enough to fill a large GPU several times over, unless each would get a short sum.
_ENOUGH_PROGRAMS = 2048
_SHORTEST_SUM = 256
_LONGEST_GRID_AXIS = 65_535


class Tile(NamedTuple):
    """A program owns `own` points and meets the others `step` at a time."""

    own: int
    step: int
    warps: int = 4
    stages: int = 2


def _padded(width: int, most: int) -> int:
    """A size for one side of a matrix product."""
    return min(most, max(16, triton.next_power_of_2(width)))


class TritonBackend(FusedBackend):
    """Fused products on tensor cores, for GPUs of compute capability 8.0 and above."""

    name = "triton"
    fuses_entries = True
    #: Overrides the tile of the products, for `benchmarks.gpu` to compare sizes.
    tile: Tile | None = None

    def check_device(self) -> None:
        if self.device.type == "cpu" and isinstance(programs.product, triton.JITFunction):
            raise RuntimeError("Triton needs a CUDA device")

    @cached_property
    def _constants(self) -> dict[str, Any]:
        kernel, width = self.kernel, self.centers.shape[1]
        return {
            "PAIRING": _PAIRINGS[kernel.pairing].value,
            "WIDTH": width,
            "CAREFUL": self.careful,
            "DEPTH": _padded(width, 32),
        }

    @cached_property
    def _center_norms(self) -> Tensor:
        return self.centers.square().sum(1)

    def _tile_for(self, light: bool) -> Tile:
        """Sizes at which the tile stays in registers; `light` work holds only one."""
        if self.dtype == torch.float64:
            return Tile(32, 32)
        return Tile(128, 64, warps=8) if light else Tile(64, 32)

    def _launch(
        self,
        program: Any,
        grid: tuple[int, ...],
        tile: Tile,
        A: Tensor,
        B: Tensor,
        *arguments: Any,
        **constants: Any,
    ) -> None:
        clouds: list[Any] = []
        for points in (A, B):
            norms = self._center_norms if points is self.centers else points.square().sum(1)
            clouds += [points.contiguous(), norms, len(points)]
        formula = self.kernel.formula
        formula = formula.slope() if program is programs.gradient else formula
        constants["FORMULA"] = _KINDS[type(formula)].value, *astuple(formula)
        constants |= {"OWN": tile.own, "STEP": tile.step, **self._constants}
        with current_device(self.device):
            program[grid](
                *clouds,
                self.coef0,
                *arguments,
                **constants,
                num_warps=tile.warps,
                num_stages=tile.stages,
                enable_fp_fusion=True,
            )

    def _sweep(
        self,
        program: Any,
        tile: Tile,
        A: Tensor,
        B: Tensor,
        factors: tuple[Tensor, ...],
        n_columns: int,
        n_chunks: int,
        **constants: Any,
    ) -> Tensor:
        """Run a program that sums over B, in parts that are then added."""
        n_blocks = triton.cdiv(len(A), tile.own)
        n_parts = min(_ENOUGH_PROGRAMS // (n_blocks * n_chunks), len(B) // _SHORTEST_SUM)
        n_parts = max(n_parts, triton.cdiv(len(B), _LONGEST_SUM))
        # Adding the parts takes a float64 copy of them.
        affordable = self.workspace // (12 * len(A) * n_columns)
        n_parts = max(1, min(n_parts, affordable, _LONGEST_GRID_AXIS))
        span = tile.step * triton.cdiv(len(B), n_parts * tile.step)
        parts = A.new_empty((triton.cdiv(len(B), span), len(A), n_columns))
        arguments = *(factor.contiguous() for factor in factors), parts, span
        self._launch(program, (n_blocks, len(parts), n_chunks), tile, A, B, *arguments, **constants)
        return parts[0] if len(parts) == 1 else parts.sum(0, dtype=torch.float64)

    def fused_product(self, A: Tensor, B: Tensor, vectors: Tensor) -> Tensor:
        n_vectors = vectors.shape[1]
        chunk = 1 if n_vectors == 1 else _padded(n_vectors, 64)
        tile = self.tile or self._tile_for(light=n_vectors == 1)
        sizes = n_vectors, triton.cdiv(n_vectors, chunk)
        return self._sweep(
            programs.product, tile, A, B, (vectors,), *sizes, N_VECTORS=n_vectors, CHUNK=chunk
        )

    def fused_gradient(self, A: Tensor, B: Tensor, left: Tensor, right: Tensor) -> Tensor:
        width, tile = A.shape[1], self._tile_for(light=False)
        sizes = width + 1, triton.cdiv(width, self._constants["DEPTH"])
        return self._sweep(programs.gradient, tile, A, B, (left, right), *sizes, RANK=left.shape[1])

    def fused_entries(self, rows: Tensor, scale: Tensor | None, out: Tensor) -> None:
        tile, n_out = self._tile_for(light=False), min(len(rows), len(out))
        grid = (triton.cdiv(len(self.centers), tile.own) * triton.cdiv(n_out, tile.step),)
        arguments = self.coef0 if scale is None else scale.contiguous(), out, n_out, out.stride(0)
        self._launch(
            programs.entries, grid, tile, self.centers, rows, *arguments, ADD=scale is not None
        )
