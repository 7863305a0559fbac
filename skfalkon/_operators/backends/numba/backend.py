"""The CPU backend: compiled loops over cached tiles, on threads that each own their rows."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ...._compat import cached_property
from ...._kernels import FormulaKernel, Kernel, Points, Pullback, SparsePoints
from ...._kernels.formulas import Exponential, Formula
from ...._kernels.pairings import largest_safe_norm
from ...._losses import Hessian
from ...._runtime.blas import serial_blas
from ...._runtime.forks import awaited_locks
from ...._runtime.threads import Result, row_slices, thread_count, thread_map
from ..torch_tiles import (
    Block,
    PullWeights,
    Stored,
    TorchBackend,
    check_factors,
    has_compiled_formula,
)
from .products import GROUP, NARROW, add_product, aligned, pack
from .profiles import apply_profile
from .pullbacks import PULLBACKS
from .reductions import FEW, add_scaled, fill_and_reduce, reduce_matrix
from .tiles import STRIP, Centers, fill_tile

if TYPE_CHECKING:
    from .sparse import SparseCenters

_TILE_BYTES = 2**19
# Centres up to this size are best read again for every few rows, which keeps the tile tiny.
_QUICKLY_READ_BYTES = 2**20
# Fewer entries than this are not worth waking a thread for.
_TASK_ENTRIES = 2**21
# Where the entries are also written out or pulled back, a thread pays sooner.
_HELD_LAPS = 4
# An entry takes about twice as long with this many features as with none.
_FEATURES_OF_AN_ENTRY = 16

# Takes a range of rows and a buffer, and gives that tile, which may or may not be in the buffer.
Source = Callable[[slice, ndarray], ndarray]


def _array(tensor: Tensor) -> ndarray:
    return np.ascontiguousarray(tensor.detach().numpy())


def _tiles_of(share: slice, height: int) -> list[slice]:
    starts = range(share.start, share.stop, height)
    return [slice(start, min(start + height, share.stop)) for start in starts]


class NumbaBackend(TorchBackend):
    """Fused products for the built-in kernels."""

    name = "numba"
    kernel: FormulaKernel

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._n_threads = thread_count()
        self._real = np.dtype(np.float32 if self.dtype == torch.float32 else np.float64)
        self._nothing = np.empty((0, 0), self._real)
        self._coef0 = float(self.kernel.tensors[0]) if self.kernel.tensors else 0.0
        self._width = self.centers.shape[1] if isinstance(self.centers, Tensor) else 0

    @classmethod
    def supports(cls, kernel: Kernel) -> bool:
        return has_compiled_formula(kernel)

    def gain_from_storing(self, entry_cost: float) -> float:
        # Arithmetic scales with the threads; the bandwidth of memory does not.
        return (16 + entry_cost) / (4 + 4 * self._n_threads)

    @cached_property
    def _dense_centers(self) -> Centers:
        assert isinstance(self.centers, Tensor)
        # A Manhattan distance is not squared, so its error shows as a rough kernel's does.
        rough = self.kernel.rough or self.kernel.pairing == "manhattan"
        safe_size = largest_safe_norm(self.dtype, rough)
        return Centers.of(_array(self.centers), self.kernel.pairing, self._coef0, safe_size)

    @cached_property
    def _sparse_centers(self) -> "SparseCenters":
        assert isinstance(self.centers, SparsePoints)
        # Only sparse rows wait for Numba's import, which a forked child could not finish.
        with awaited_locks[0]:
            from .sparse import SparseCenters

        return SparseCenters(self.centers, self.kernel.pairing, self._coef0)

    def _points(self, rows: Tensor) -> ndarray:
        """Dense rows for the compiled loops, which check no bounds."""
        if rows.shape[1:] != (self._width,):
            raise ValueError(f"Rows of shape {tuple(rows.shape)} need {self._width} columns.")
        return _array(rows)

    def _height(self, n_columns: int = 0, n_bytes: int = _TILE_BYTES) -> int:
        """Rows in a tile: it should stay in the L2 cache, yet feed its matrix products."""
        # The partial sums of a matrix product are added up once for every tile.
        least = 512 if n_columns > NARROW else 192 if n_columns > FEW else STRIP
        row_bytes = len(self.centers) * self.dtype.itemsize
        height = max(n_bytes // row_bytes, least) // (2 * GROUP) * (2 * GROUP)
        return max(1, min(height, self.workspace // (3 * self._n_threads * row_bytes)))

    def _gradient_height(self) -> int:
        """A gradient's tiles take several calls from Python each, so they are larger."""
        return self._height(self._width + 1 if self._width >= NARROW else 0, 2 * _TILE_BYTES)

    def _map(self, task: Callable[[slice], Result], n_rows: int, laps: int = 1) -> list[Result]:
        """Run a task on ranges of rows: several for each thread, to even out the load."""
        n_entries = n_rows * laps * len(self.centers)
        work = n_entries * (1 + self._width // _FEATURES_OF_AN_ENTRY)
        rounds = min(4, max(1, n_entries // (4 * _TASK_ENTRIES * self._n_threads)))
        n_tasks = max(1, min(rounds * self._n_threads, work // _TASK_ENTRIES))
        return self._in_threads(task, row_slices(n_rows, -(-n_rows // n_tasks)))

    def _in_threads(self, task: Callable[[slice], Result], shares: list[slice]) -> list[Result]:
        """Run the tasks with BLAS at one thread, since ours already take every core."""
        with serial_blas():
            # Where each thread has a limit of its own, the helpers must lower theirs.
            task = serial_blas()(task) if len(shares) > 1 else task
            return thread_map(task, shares, self._n_threads)

    def _source(self, rows: Block, formula: Formula | None = None) -> Source:
        """The tiles of K, or of another formula of the same pairing."""
        if isinstance(rows, Stored):
            matrix = _array(rows.matrix)
            return lambda tile, buffer: matrix[tile]
        formula = formula or self.kernel.formula
        if isinstance(rows, SparsePoints):
            pair, profile = self._sparse_centers.pair_with(rows), apply_profile(self._real, formula)
        else:
            points, centers = self._points(rows), self._dense_centers
            fill_dense = fill_tile(self._real, self.kernel.pairing, formula)

        def fill(tile: slice, buffer: ndarray) -> ndarray:
            out = buffer[: tile.stop - tile.start]
            if isinstance(rows, SparsePoints):
                pair(tile.start, out)
                profile(out)
            else:
                fill_dense(points[tile], *centers, out)
            return out

        return fill

    def _buffer(self, n_rows: int) -> ndarray:
        # NumPy asks for huge pages, which halves the cost of touching fresh memory.
        return aligned((n_rows, len(self.centers)), self._real)

    def _scratch(self, share: slice, height: int) -> tuple[list[slice], ndarray]:
        """The tiles of a thread's rows, and a buffer for them."""
        tiles = _tiles_of(share, height)
        return tiles, self._buffer(tiles[0].stop - tiles[0].start)

    def matrix(self, rows: Block) -> Tensor:
        if isinstance(rows, Stored):
            return rows.matrix
        matrix, fill = self._buffer(len(rows)), self._source(rows)
        self._map(lambda share: fill(share, matrix[share]), len(rows))
        return torch.from_numpy(matrix)

    def add_rows(self, rows: Block, scale: Tensor, out: Tensor) -> None:
        fill, factors, target = self._source(rows), _array(scale.to(out.dtype)), out.numpy()
        laps, add = row_slices(len(rows), len(out)), add_scaled(self._real, target.dtype)

        def task(share: slice) -> None:
            tiles, buffer = self._scratch(share, self._height())
            for tile in tiles:
                for lap in laps:
                    part = slice(lap.start + tile.start, min(lap.start + tile.stop, lap.stop))
                    if part.start < part.stop:
                        add(fill(part, buffer), factors[part], target[tile])

        self._map(task, laps[0].stop, len(laps))

    def add_gram(self, rows: Block, scale: Tensor, targets: Tensor, out: Tensor) -> Tensor:
        width = len(out)
        if 16 * width**2 * self._n_threads > min(self.workspace, 2**25 * self._n_threads):
            return super().add_gram(rows, scale, targets, out)
        # A small Gram matrix for each thread beats BLAS's threads on one.
        fill, factors, values = self._source(rows), _array(scale.double()), _array(targets)
        add = add_scaled(self._real, factors.dtype)

        def task(share: slice) -> tuple[ndarray, ndarray]:
            features = np.zeros((share.stop - share.start, width))
            tiles, buffer = self._scratch(share, self._height())
            for tile in tiles:
                into = features[tile.start - share.start :]
                add(fill(tile, buffer), factors[tile], into)
            return features.T @ features, features.T @ values[share]

        # A row costs as much here as width / 32 rows do in a pass.
        least = max(1, 8 * 32 * _TASK_ENTRIES // width**2)
        shares = row_slices(len(rows), max(least, -(-len(rows) // self._n_threads)))
        grams, sums = zip(*self._in_threads(task, shares), strict=True)
        for gram in grams:
            out.numpy()[:] += gram
        return torch.from_numpy(sum(sums))

    def _products(
        self,
        rows: Block,
        scores: ndarray,
        coef: Tensor | None = None,
        weights: Tensor | None = None,
        softmax: Tensor | None = None,
        transposed: bool = True,
        left: ndarray | None = None,
    ) -> Tensor:
        """Run `reduce_matrix` on all tiles: updates `scores`, and gives Kᵀ·scores or Kᵀ·left."""
        left = scores if left is None else left
        n_columns = scores.shape[1]
        few, wide = n_columns <= FEW, n_columns > NARROW
        factor, by_row, shares = (
            self._nothing if tensor is None else _array(tensor)
            for tensor in (coef.T if coef is not None and few else coef, weights, softmax)
        )
        factor = factor if few or wide else pack(factor)
        height = self._height(n_columns)
        shape = (n_columns, len(self.centers)) if transposed else (0, 0)
        reduce = reduce_matrix(self._real, few)
        if isinstance(rows, Tensor) and not wide:
            points, centers = self._points(rows), self._dense_centers
            fill_dense = fill_tile(self._real, self.kernel.pairing, self.kernel.formula)
            fused = fill_and_reduce(self._real, fill_dense, reduce)
            if few and centers.panels.nbytes <= _QUICKLY_READ_BYTES:
                height = min(height, 2 * GROUP)
        else:
            fill = self._source(rows)

        def job(part: slice) -> tuple[ndarray, ...]:
            return factor, scores[part], by_row[part], shares[part], left[part]

        def with_blas(share: slice) -> ndarray:
            total, (tiles, buffer) = np.zeros(shape), self._scratch(share, height)
            for tile in tiles:
                entries = fill(tile, buffer)
                if coef is not None:
                    scores[tile] += entries @ factor
                # With no coef and no total, this only weighs the scores.
                reduce(entries, height, self._nothing, *job(tile)[1:], total[:0])
                if transposed:
                    total += left[tile].T @ entries
            return total

        def task(share: slice) -> ndarray:
            total = np.zeros(shape)
            if isinstance(rows, Tensor):
                buffer = self._buffer(min(height, share.stop - share.start))
                fused(points[share], buffer, *centers, *job(share), total)
            elif isinstance(rows, Stored):
                reduce(fill(share, self._nothing), height, *job(share), total)
            else:
                tiles, buffer = self._scratch(share, height)
                for tile in tiles:
                    reduce(fill(tile, buffer), height, *job(tile), total)
            return total

        return torch.from_numpy(np.sum(self._map(with_blas if wide else task, len(rows)), axis=0).T)

    def matmul(self, rows: Block, coef: Tensor) -> Tensor:
        scores = np.zeros((len(rows), coef.shape[1]), self._real)
        self._products(rows, scores, coef, transposed=False)
        return torch.from_numpy(scores)

    def rmatmul(self, rows: Block, residuals: Tensor) -> Tensor:
        return self._products(rows, _array(residuals))

    def both_products(self, rows: Block, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        scores = np.zeros((len(rows), right.shape[1]), self._real)
        total = self._products(rows, scores, right, left=_array(left))
        return torch.from_numpy(scores), total

    def normal(
        self, rows: Block, coef: Tensor, offset: Tensor, hessian: Hessian
    ) -> tuple[Tensor, Tensor]:
        residuals = np.array(offset.numpy(), order="C")
        total = self._products(rows, residuals, coef, *hessian)
        return total, torch.from_numpy(residuals)

    def _pull(
        self, rows: Tensor, slopes_of: Source, left: Tensor, right: Tensor, factor: float
    ) -> Pullback:
        """The gradients of factor·Σ W ∘ pairing, where W is the slopes ∘ (left·rightᵀ)."""
        factors, panels = _array(left.to(self.dtype)), pack(_array(right.to(self.dtype)).T)

        def tiles_of(share: slice) -> Iterator[tuple[slice, ndarray, ndarray]]:
            tiles, buffer = self._scratch(share, self._gradient_height())
            outer = self._buffer(len(buffer))
            for tile in tiles:
                slopes = slopes_of(tile, buffer)
                outer.fill(0)
                add_product(self._real)(factors[tile], panels, outer[: len(slopes)])
                yield tile, slopes, outer[: len(slopes)]

        assert isinstance(self.centers, Tensor)
        sums = PULLBACKS[self.kernel.pairing](self._points(rows), _array(self.centers))
        by_center = self._map(lambda share: sums.add(tiles_of(share)), len(rows), _HELD_LAPS)
        found = sums.finish(np.sum(by_center, axis=0), factor)
        of_rows, of_centers, *of_offset = map(torch.from_numpy, found)
        return Pullback(of_rows, of_centers, tuple(of_offset[: len(self.kernel.tensors)]))

    def pullback(self, rows: Points, left: Tensor, right: Tensor) -> Pullback:
        if not isinstance(rows, Tensor):
            return super().pullback(rows, left, right)
        formula, factor = self.kernel.formula.slope(), 1.0
        if isinstance(formula, Exponential):  # Its slope needs no routine of its own.
            formula, factor = Exponential(), formula.factor
        return self._pull(rows, self._source(rows, formula), left, right, factor)

    def matrix_with_pullback(self, rows: Points) -> tuple[Tensor, PullWeights]:
        if not isinstance(rows, Tensor):
            return super().matrix_with_pullback(rows)
        formula, points, centers = self.kernel.formula, self._points(rows), self._dense_centers
        # The slopes are kept from the same pairings. An exponential's are just −K.
        formulas = (formula,) if isinstance(formula, Exponential) else (formula, formula.slope())
        fill = fill_tile(self._real, self.kernel.pairing, *formulas)
        outs = [self._buffer(len(rows)) for _ in formulas]
        self._map(
            lambda part: fill(points[part], *centers, *(x[part] for x in outs)),
            len(rows),
            _HELD_LAPS,
        )

        def pull(left: Tensor, right: Tensor) -> Pullback:
            check_factors(left, right, outs[0].shape)
            slopes = self._source(Stored(torch.from_numpy(outs[-1])))
            return self._pull(rows, slopes, left, right, -1 if len(formulas) == 1 else 1)

        return torch.from_numpy(outs[0]), pull
