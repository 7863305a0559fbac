"""The Triton backend: chooses tiles and launches the kernels. Nothing here waits for the GPU."""

from collections.abc import Iterator
from dataclasses import astuple
from functools import reduce
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from ...._compat import cached_property
from ...._kernels.formulas import Exponential, Power, Radial, Tanh
from ...._kernels.pairings import largest_safe_norm
from ...._runtime.devices import current_device
from ...._runtime.threads import row_slices
from ..fused import FusedBackend
from ..torch_tiles import Block
from . import formulas, pairings, programs
from .layout import DEEPEST, Cloud, CloudLayout, side_for

_PAIRINGS = {
    "sqeuclidean": pairings.SQEUCLIDEAN,
    "manhattan": pairings.MANHATTAN,
    "dot": pairings.DOT,
}
_KINDS = {
    Exponential: formulas.EXPONENTIAL,
    Radial: formulas.RADIAL,
    Power: formulas.POWER,
    Tanh: formulas.TANH,
}
# A program adds up no more steps than this in the entries' precision; parts add in float64.
_MOST_STEPS = 256
# Programs enough to fill a large GPU several times over, unless each would get a short sum.
_ENOUGH_PROGRAMS = 8192
_SHORTEST_SUM = 512
_LONGEST_GRID_AXIS = 65_535
# Up to this many vectors, a sum for each beats a matrix product that is padded to 16.
_FEW_VECTORS = 6
# Entries and gradients take as many registers as this many sums.
_MANY_SUMS = 64


class Tile(NamedTuple):
    """A program owns `own` points and meets the others `step` at a time.

    The rest are Triton's warps, pipeline stages and limit on a thread's registers.
    """

    own: int
    step: int
    warps: int = 4
    stages: int = 2
    registers: int | None = None


# With 168 registers a thread, three programs share a multiprocessor. The longer step is some
# 15% faster, but later compilers cannot keep it in so few.
_MAIN_TILE = Tile(64, 128 if triton.__version__.startswith("3.6.") else 64, registers=168)


class TritonBackend(FusedBackend):
    """Fused products on tensor cores, for GPUs of compute capability 8.0 and above.

    The workspace goes in quarters to partial sums and to three clouds: one of each side,
    and the next that is being made. Points that would take more are worked through in pieces.
    """

    name = "triton"
    fuses_entries = uses_tensor_cores = True

    def check_device(self) -> None:
        if self.device.type == "cpu" and isinstance(programs.product, triton.JITFunction):
            raise RuntimeError("Triton needs a CUDA device")

    @property
    def _by_columns(self) -> bool:
        """Whether the pairing is a loop over the features, with no matrix product."""
        return self.kernel.pairing == "manhattan" or self.centers.shape[1] <= pairings.NARROW.value

    def _tile_for(self, n_sums: int) -> Tile:
        """The fastest tile on an H200, for a program that keeps `n_sums` for each own point."""
        if self.dtype == torch.float64:
            return Tile(64, 16)
        if self._by_columns:
            return Tile(512, 8, stages=1) if n_sums <= _FEW_VECTORS else Tile(128, 16, stages=1)
        wide, dot = self.centers.shape[1] > DEEPEST, self.kernel.pairing == "dot"
        if n_sums > 16 or (wide and dot):
            return Tile(64, 32)
        if wide:
            return Tile(64, 64)
        return _MAIN_TILE if n_sums == 1 and not dot else Tile(128, 32)

    @cached_property
    def _layout(self) -> CloudLayout:
        tiles = self._tile_for_both(), *map(self._tile_for, (1, 16, _MANY_SUMS))
        margin = max(max(tile.own, tile.step) for tile in tiles)
        parts = torch.float32 if self.kernel.pairing == "dot" else torch.float16
        split = self.dtype == torch.float32 and not self._by_columns
        return CloudLayout(self.centers.shape[1], self.dtype, parts if split else None, margin)

    @property
    def _two_ways(self) -> bool:
        """A rough kernel needs care everywhere, and float64 has only one expansion."""
        return self._layout.parts == torch.float16 and not self.kernel.rough

    @cached_property
    def _center_cloud(self) -> Cloud:
        return self._layout.points(self.centers)

    def _pieces(self, points: Tensor, height: int) -> Iterator[tuple[slice, Cloud]]:
        for piece in row_slices(len(points), height):
            known = points is self.centers and len(points) <= height
            yield piece, self._center_cloud if known else self._layout.points(points[piece])

    def _launch(
        self, program: Any, grid: tuple[int, ...], tile: Tile, *arguments: Any, **constants: Any
    ) -> None:
        kernel = self.kernel
        formula = kernel.formula.slope() if program is programs.gradient else kernel.formula
        if not torch.version.hip:  # Triton for AMD's GPUs refuses this option.
            constants["maxnreg"] = tile.registers
        with current_device(self.device):
            program[grid](
                *arguments,
                PAIRING=_PAIRINGS[kernel.pairing].value,
                FORMULA=(_KINDS[type(formula)].value, *astuple(formula)),
                WIDTH=self._layout.width,
                DEPTH=self._layout.depth,
                SAFE=largest_safe_norm(self.dtype, kernel.rough),
                OWN=tile.own,
                STEP=tile.step,
                **constants,
                num_warps=tile.warps,
                num_stages=tile.stages,
                enable_fp_fusion=True,
            )

    def _n_parts(self, n_programs: int, n_terms: int, step: int, n_sums: int) -> int:
        """Into how many parts to cut sums of `n_terms`, each with `n_programs` of its own."""
        n_parts = min(_ENOUGH_PROGRAMS // n_programs, n_terms // _SHORTEST_SUM)
        n_parts = max(n_parts, triton.cdiv(n_terms, _MOST_STEPS * step))
        # Adding the parts takes a float64 copy of them.
        affordable = self.workspace // 4 // ((8 + self.dtype.itemsize) * n_sums)
        return max(1, min(n_parts, affordable, _LONGEST_GRID_AXIS))

    def _sweep(
        self,
        program: Any,
        tile: Tile,
        A: Tensor,
        B: Tensor,
        left: Tensor | None,
        right: Tensor,
        n_columns: int,
        n_chunks: int,
        **constants: Any,
    ) -> Tensor:
        """Run a program that sums over B. `left` has factors for A, and `right` for B."""
        height = self._layout.height(self.workspace // 4, right.shape[1])

        def sums_over_pieces(own: slice, a: Cloud) -> Iterator[Tensor]:
            n_own = own.stop - own.start
            n_blocks = triton.cdiv(n_own, tile.own)
            of_a = () if left is None else (self._layout.factors(left[own]),)
            for other, b in self._pieces(B, height):
                n_terms = other.stop - other.start
                n_parts = self._n_parts(n_blocks * n_chunks, n_terms, tile.step, n_own * n_columns)
                n_steps = triton.cdiv(n_terms, tile.step)
                span = triton.cdiv(n_steps, n_parts)
                parts = A.new_empty((triton.cdiv(n_steps, span), n_own, n_columns))
                inputs = a, b, self.coef0, *of_a, self._layout.factors(right[other])
                grid = n_blocks, len(parts), n_chunks
                self._launch(program, grid, tile, *inputs, parts, n_own, n_steps, span, **constants)
                alone = len(parts) == 1 and len(B) <= height
                yield parts[0] if alone else parts.sum(0, dtype=torch.float64)

        sums = [reduce(Tensor.add_, sums_over_pieces(*own)) for own in self._pieces(A, height)]
        return sums[0] if len(sums) == 1 else torch.cat(sums)

    def fused_product(self, A: Tensor, B: Tensor, vectors: Tensor) -> Tensor:
        n_vectors = vectors.shape[1]
        few = n_vectors <= _FEW_VECTORS
        chunk = triton.next_power_of_2(n_vectors) if few else side_for(n_vectors, 64)
        constants = {"N_VECTORS": n_vectors, "CHUNK": chunk, "TWO_WAYS": self._two_ways}
        tile, sizes = self._tile_for(n_vectors), (n_vectors, triton.cdiv(n_vectors, chunk))
        return self._sweep(programs.product, tile, A, B, None, vectors, *sizes, **constants)

    def _tile_for_both(self) -> Tile:
        if self.dtype == torch.float64:
            return Tile(32, 64)
        return Tile(32, 128, stages=1) if self._by_columns else Tile(64, 64)

    def both_products(self, rows: Block, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        tile, layout, n_own = self._tile_for_both(), self._layout, len(self.centers)
        n_blocks, room = triton.cdiv(n_own, tile.own), self.workspace // 4
        # Each block of centres leaves a sum for each row.
        height = min(layout.height(room, 1), room // (2 * n_blocks * self.dtype.itemsize))
        fits = right.shape[1] == 1 and n_own <= layout.height(room, 1) and height >= tile.step
        if not (fits and isinstance(rows, Tensor) and self.works("both_products")):
            return super().both_products(rows, right, left)
        scores, total, factors = torch.empty_like(left), self._zeros(n_own), layout.factors(right)
        for piece, cloud in self._pieces(rows, height):
            n_terms = piece.stop - piece.start
            n_steps = triton.cdiv(n_terms, tile.step)
            span = triton.cdiv(n_steps, self._n_parts(n_blocks, n_terms, tile.step, 2 * n_own))
            grid = n_blocks, triton.cdiv(n_steps, span)
            of_centers = rows.new_empty((grid[1], n_own))
            of_rows = rows.new_empty((n_blocks, n_terms))
            inputs = self._center_cloud, cloud, self.coef0, factors, layout.factors(left[piece])
            arguments = *inputs, of_centers, of_rows, n_own, n_terms, n_steps, span
            self._launch(programs.both_products, grid, tile, *arguments, TWO_WAYS=self._two_ways)
            scores[piece, 0] = of_rows.sum(0)
            total += of_centers.sum(0, dtype=torch.float64)
            del of_rows
        return scores, total[:, None]

    def fused_gradient(self, A: Tensor, B: Tensor, left: Tensor, right: Tensor) -> Tensor:
        width, tile = A.shape[1], self._tile_for(_MANY_SUMS)
        sizes = width + 1, triton.cdiv(width, self._layout.depth)
        return self._sweep(programs.gradient, tile, A, B, left, right, *sizes, RANK=left.shape[1])

    def fused_entries(self, rows: Tensor, scale: Tensor | None, out: Tensor) -> None:
        tile, height = self._tile_for(_MANY_SUMS), self._layout.height(self.workspace // 4)
        for own, a in self._pieces(self.centers, height):
            # A piece of the rows is whole laps through `out`, or else lies within one lap.
            for laps in row_slices(len(rows), max(1, height // len(out)) * len(out)):
                for other, b in self._pieces(rows[laps], height):
                    target = out[other, own]
                    n_out, n_own = target.shape
                    factors = self.coef0 if scale is None else scale[laps][other].contiguous()
                    grid = (triton.cdiv(n_own, tile.own) * triton.cdiv(n_out, tile.step),)
                    sizes = n_own, other.stop - other.start, n_out, out.stride(0)
                    arguments = a, b, self.coef0, factors, target, *sizes
                    self._launch(programs.entries, grid, tile, *arguments, ADD=scale is not None)
