"""The NVRTC backend: cuts the work into launches of `programs.cu`. Nothing here waits for a GPU."""

import math
from dataclasses import astuple

import torch
from torch import Tensor

from ...._kernels import FormulaKernel
from ...._kernels.formulas import UNDERFLOW
from ...._runtime.threads import row_slices
from ..fused import FusedBackend
from . import driver

# A block has this many warps of 32 threads. Each warp owns the block's points, 4 to a thread.
_WARPS, _BLOCK_POINTS = 8, 128
# A table keeps the points in groups of this many, so that a column of one fills a cache line.
_GROUP = 32
# A thread's sums must fit in its registers, so more vectors than this take another sweep.
_MOST_VECTORS = {torch.float32: 32, torch.float64: 16}
# A thread adds up no more terms than this in the entries' precision; parts add in float64.
_LONGEST_SUM = 4096
# Blocks enough to fill a GPU several times over, unless each thread would get a short sum.
_ENOUGH_BLOCKS, _SHORTEST_SUM = 512, 128
# Windows resets a GPU that is busy for two seconds. So a launch has at most this many points on a
# side, and this many entries times columns: about a tenth of a second by a T4's data sheet.
_MOST_POINTS = 2**17
_MOST_WORK = {torch.float32: 2**37, torch.float64: 2**32}
# A profile takes about as long as this many columns.
_COLUMNS_OF_A_PROFILE = 16


def definitions(
    program: str, kernel: FormulaKernel, dtype: torch.dtype, n_vectors: int
) -> tuple[str, ...]:
    """The macros with which `programs.cu` becomes one program for one kernel."""
    formula = kernel.formula.slope() if program == "gradient" else kernel.formula
    # With many sums, or with numbers of two registers each, a thread has room for a smaller tile.
    step = (16 if n_vectors <= 8 else 8) * 4 // dtype.itemsize
    macros = {
        "REAL": "float" if dtype == torch.float32 else "double",
        "PAIRING": kernel.pairing,
        "FORMULA": type(formula).__name__,
        "FIELDS": ", ".join(repr(float(field)) for field in astuple(formula)),
        "UNDERFLOW_EXPONENT": UNDERFLOW,
        "N_VECTORS": n_vectors,
        "STEP": step,
        "GROUP": _GROUP,
        "WARPS": _WARPS,
    }
    return tuple(f"{name} {value}" for name, value in macros.items())


def _whole_blocks(n_points: int) -> int:
    return max(1, min(n_points, _MOST_POINTS) // _BLOCK_POINTS) * _BLOCK_POINTS


class NvrtcBackend(FusedBackend):
    """Fused products from differences, which keep their digits without float64 or tensor cores.

    The workspace goes in quarters to partial sums and to three tables: one of each side, and the
    next that is being made. Points that would take more are worked through in pieces.
    """

    name = "nvrtc"
    fuses_entries = True
    widest_gradient = math.inf

    def check_device(self) -> None:
        if self.device.type != "cuda":
            raise RuntimeError("NVRTC needs a CUDA device")

    def _table(self, points: Tensor) -> Tensor:
        padding = 0, 0, 0, -len(points) % _BLOCK_POINTS
        padded = torch.nn.functional.pad(points.to(self.dtype), padding)
        return padded.reshape(-1, _GROUP, points.shape[1]).mT.contiguous()

    def _height(self, n_columns: int, n_met: int = 1) -> int:
        """The most points of one side in a launch, where each meets `n_met` of the other side."""
        # Making a table takes a padded copy of the points.
        affordable = self.workspace // 4 // (2 * n_columns * self.dtype.itemsize)
        brief = _MOST_WORK[self.dtype] // (n_met * (n_columns + _COLUMNS_OF_A_PROFILE))
        return _whole_blocks(min(affordable, brief))

    def _launch(
        self,
        program: str,
        n_vectors: int,
        own: Tensor,
        others: Tensor,
        n_parts: int,
        *arguments: Tensor | int | None,
    ) -> None:
        """Let the table `own` meet the points `others`, in parts that fill whole blocks."""
        macros = definitions(program, self.kernel, self.dtype, n_vectors)
        loaded = driver.load(program, macros, self.device)
        span = math.ceil(len(others) / (n_parts * _GROUP)) * _GROUP
        grid = len(own) * _GROUP // _BLOCK_POINTS, n_parts // _WARPS
        shared = own, self._table(others), self.coef0, *others.shape, span
        driver.launch(loaded, self.device, grid, (32, _WARPS), (*shared, *arguments))

    def _sums(self, A: Tensor, B: Tensor, left: Tensor | None, right: Tensor) -> Tensor:
        """The product with `right`, or the gradient if there are factors `left` for A too."""
        width, rank = A.shape[1], right.shape[1]
        n_sums = rank if left is None else width + 1
        # How many points' sums there is room for. Adding the parts takes a float64 copy of them.
        room = self.workspace // 4 // ((8 + self.dtype.itemsize) * n_sums * _WARPS)
        total = self._zeros(len(A), n_sums)
        for own in row_slices(len(A), min(self._height(width + rank), _whole_blocks(room))):
            table = self._table(A[own])
            of_own = None if left is None else self._table(left[own])
            n_own = len(table) * _GROUP
            most_parts = _WARPS * max(1, room // n_own)
            height = min(self._height(width + rank, n_own), most_parts * _LONGEST_SUM)
            for other in row_slices(len(B), height):
                others, factors = B[other], self._table(right[other])
                n_parts = min(most_parts, _parts_for(n_own, len(others)))
                sums = table.new_zeros((n_parts, len(table), n_sums, _GROUP))
                if of_own is None:
                    self._launch("product", rank, table, others, n_parts, sums, factors)
                else:
                    self._launch("gradient", 1, table, others, n_parts, sums, of_own, factors, rank)
                sums = sums.sum(0, dtype=torch.float64).mT.reshape(n_own, n_sums)
                total[own] += sums[: own.stop - own.start]
        return total

    def fused_product(self, A: Tensor, B: Tensor, vectors: Tensor) -> Tensor:
        chunks = vectors.split(_MOST_VECTORS[self.dtype], dim=1)
        sums = [self._sums(A, B, None, chunk) for chunk in chunks]
        return sums[0] if len(sums) == 1 else torch.cat(sums, 1)

    def fused_gradient(self, A: Tensor, B: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self._sums(A, B, left, right)

    def fused_entries(self, rows: Tensor, scale: Tensor | None, out: Tensor) -> None:
        # The program takes these for granted, and would write outside of `out` otherwise.
        assert out.stride(1) == 1 and out.dtype == (self.dtype if scale is None else torch.float64)
        width = rows.shape[1]
        for own in row_slices(len(self.centers), self._height(width)):
            table, n_own = self._table(self.centers[own]), own.stop - own.start
            for lap in row_slices(len(rows), len(out)):
                for other in row_slices(lap.stop - lap.start, self._height(width, n_own)):
                    others = rows[lap][other]
                    factors = None if scale is None else scale[lap][other].double().contiguous()
                    n_parts = _WARPS * math.ceil(len(others) / (_WARPS * _GROUP))
                    arguments = out[other, own], factors, n_own, out.stride(0)
                    self._launch("entries", 1, table, others, n_parts, *arguments)


def _parts_for(n_own: int, n_terms: int) -> int:
    """Into how many parts to cut the sums of `n_own` points. Each warp of a block takes one."""
    to_fill = min(_ENOUGH_BLOCKS * _WARPS * _BLOCK_POINTS / n_own, n_terms / _SHORTEST_SUM)
    return _WARPS * math.ceil(max(to_fill, n_terms / _LONGEST_SUM) / _WARPS)
