"""The CPU backend: compiled loops over cached tiles, on threads that each own their rows."""

from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...._kernels import (
    FormulaKernel,
    Kernel,
    Points,
    Pullback,
    SparsePoints,
)
from ...._kernels.formulas import Exponential, Formula, Power, Radial, Tanh
from ...._kernels.pairings import largest_safe_norm
from ...._losses import Hessian
from ...._runtime.blas import serial_blas
from ...._runtime.threads import Result, row_slices, thread_count, thread_map
from ..torch_tiles import Block, Stored, TorchBackend, has_compiled_formula
from . import loops
from .products import GROUP, NARROW, flat_product, pack, packed_product

_PAIRINGS = {"sqeuclidean": loops.SQEUCLIDEAN, "manhattan": loops.MANHATTAN, "dot": loops.DOT}
_KINDS = {
    Exponential: loops.EXPONENTIAL,
    Radial: loops.RADIAL,
    Power: loops.POWER,
    Tanh: loops.TANH,
}
_TILE_BYTES = 2**19
# Fewer entries than this are not worth waking a thread for.
_TASK_ENTRIES = 2**21


def _array(tensor: Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.numpy())


def _packed(formula: Formula) -> tuple[int, float, float, float, float, float]:
    """The formula's kind and fields, in one type so that the loops are compiled once."""
    fields = (*map(float, astuple(formula)), 0.0, 0.0, 0.0, 0.0)
    return (_KINDS[type(formula)], *fields[:5])  # type: ignore[return-value]


class NumbaBackend(TorchBackend):
    """Fused products for the built-in kernels."""

    name = "numba"
    kernel: FormulaKernel

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._n_threads = thread_count()
        self._real = np.float32 if self.dtype == torch.float32 else np.float64
        self._nothing = np.empty((0, 0), self._real)

    @classmethod
    def supports(cls, kernel: Kernel) -> bool:
        return has_compiled_formula(kernel)

    def gain_from_storing(self, entry_cost: float) -> float:
        # Arithmetic scales with the threads; the bandwidth of memory does not.
        return (16 + entry_cost) / (4 + 4 * self._n_threads)

    @cached_property
    def _side(self) -> tuple[Any, ...]:
        """The centres and the kernel's constants, as the tile loops take them."""
        pairing = _PAIRINGS[self.kernel.pairing]
        coef0 = self.kernel.tensors[0] if self.kernel.tensors else 0
        constants = np.zeros(len(self.centers), self._real), pairing, float(coef0)
        if isinstance(self.centers, SparsePoints):
            columns, positions = self.centers.by_column
            starts = np.searchsorted(columns.numpy(), self._columns)
            values = self.centers.values
            norms = self.centers.row_sums(values.abs() ** self.kernel.power)
            arrays = map(_array, (self.centers.rows[positions], values[positions], norms))
            return starts, *arrays, *constants
        centers = _array(self.centers)
        factor = -2 if pairing == loops.SQEUCLIDEAN else 1
        by_feature = np.ascontiguousarray(factor * centers.T)
        safe_norm = largest_safe_norm(self.dtype, self.kernel.rough)
        norms = np.einsum("ij,ij->i", centers, centers)
        return centers, by_feature, pack(by_feature), norms, *constants, safe_norm

    @cached_property
    def _columns(self) -> np.ndarray:
        """The columns that sparse centres use, and one past the last possible."""
        assert isinstance(self.centers, SparsePoints)
        return np.append(np.unique(self.centers.columns.numpy()), self.centers.n_columns)

    def _height(self, n_columns: int = 0) -> int:
        """Rows in a tile: it should stay in the L2 cache, yet feed its matrix products."""
        width = self.centers.shape[1] if isinstance(self.centers, Tensor) else 0
        # BLAS packs a factor anew for every tile, and partial sums are added for every tile.
        least = 512 if max(width, n_columns) > NARROW else 120 if n_columns > loops.FEW else 48
        row_bytes = len(self.centers) * self.dtype.itemsize
        height = GROUP * (max(_TILE_BYTES // row_bytes, least) // GROUP)
        return max(1, min(height, self.workspace // (3 * self._n_threads * row_bytes)))

    def _map(self, task: Callable[[slice], Result], n_rows: int, laps: int = 1) -> list[Result]:
        """Run a task on ranges of rows: several for each thread, to even out the load."""
        n_entries = n_rows * laps * len(self.centers)
        rounds = min(4, max(1, n_entries // (4 * _TASK_ENTRIES * self._n_threads)))
        n_tasks = max(1, min(rounds * self._n_threads, n_entries // _TASK_ENTRIES))
        return self._in_threads(task, row_slices(n_rows, -(-n_rows // n_tasks)))

    def _in_threads(self, task: Callable[[slice], Result], shares: list[slice]) -> list[Result]:
        """Run the tasks with BLAS at one thread, since ours already take every core."""
        with serial_blas():
            # Where each thread has a limit of its own, the helpers must lower theirs.
            task = serial_blas()(task) if len(shares) > 1 else task
            return thread_map(task, shares, self._n_threads)

    def _source(self, rows: Block, slope: bool = False) -> Callable[..., np.ndarray]:
        """A function from a range of rows, and a buffer, to that tile of K."""
        if isinstance(rows, Stored):
            matrix = rows.matrix.numpy()
            return lambda tile, buffer: matrix[tile]
        formula = self.kernel.formula
        side, packed = self._side, _packed(formula.slope() if slope else formula)
        if isinstance(rows, SparsePoints):
            values, indptr, columns = map(_array, (rows.values, rows.indptr, rows.columns))
            slots = np.searchsorted(self._columns, columns)
            slots[self._columns[slots] != columns] = -1
        else:
            points = _array(rows)

        def fill(tile: slice, buffer: np.ndarray) -> np.ndarray:
            out = buffer[: tile.stop - tile.start]
            if isinstance(rows, SparsePoints):
                loops.sparse_tile(values, slots, indptr[tile.start :], side, packed, out)
            else:
                loops.dense_tile(points[tile], side, packed, out)
            return out

        return fill

    def _scratch(self, share: slice, n_columns: int = 0) -> tuple[list[slice], np.ndarray]:
        """The tiles of a thread's rows, and a buffer for them."""
        height = min(self._height(n_columns), share.stop - share.start)
        starts = range(share.start, share.stop, height)
        tiles = [slice(start, min(start + height, share.stop)) for start in starts]
        return tiles, np.empty((height, len(self.centers)), self._real)

    def matrix(self, rows: Block) -> Tensor:
        if isinstance(rows, Stored):
            return rows.matrix
        # NumPy asks for huge pages, which halves the cost of touching fresh memory.
        matrix = np.empty((len(rows), len(self.centers)), self._real)
        fill = self._source(rows)

        def task(share: slice) -> None:
            for tile in self._scratch(share)[0]:
                fill(tile, matrix[tile])

        self._map(task, len(rows))
        return torch.from_numpy(matrix)

    def add_rows(self, rows: Block, scale: Tensor, out: Tensor) -> None:
        fill, factors, target = self._source(rows), _array(scale), out.numpy()
        laps = row_slices(len(rows), len(out))

        def task(share: slice) -> None:
            tiles, buffer = self._scratch(share)
            for tile in tiles:
                for lap in laps:
                    part = slice(lap.start + tile.start, min(lap.start + tile.stop, lap.stop))
                    if part.start < part.stop:
                        loops.add_scaled(fill(part, buffer), factors[part], target[tile])

        self._map(task, laps[0].stop, len(laps))

    def add_gram(self, rows: Block, scale: Tensor, targets: Tensor, out: Tensor) -> Tensor:
        width = len(out)
        if 16 * width**2 * self._n_threads > min(self.workspace, 2**25 * self._n_threads):
            return super().add_gram(rows, scale, targets, out)
        # A small Gram matrix for each thread beats BLAS's threads on one.
        fill, factors, values = self._source(rows), _array(scale), _array(targets)

        def task(share: slice) -> tuple[np.ndarray, np.ndarray]:
            features = np.zeros((share.stop - share.start, width))
            tiles, buffer = self._scratch(share)
            for tile in tiles:
                into = features[tile.start - share.start :]
                loops.add_scaled(fill(tile, buffer), factors[tile], into)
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
        scores: np.ndarray,
        coef: Tensor | None = None,
        weights: Tensor | None = None,
        softmax: Tensor | None = None,
        transposed: bool = True,
    ) -> Tensor:
        """Run `loops._reduce` over all tiles: updates `scores`, and returns Kᵀ·scores."""
        n_columns = scores.shape[1]
        few = n_columns <= loops.FEW
        factor, by_row, shares = (
            self._nothing if tensor is None else _array(tensor)
            for tensor in (coef.T if coef is not None and few else coef, weights, softmax)
        )
        panels = pack(self._nothing if few else factor)
        height = self._height(n_columns)
        shape = (n_columns, len(self.centers)) if transposed else (0, 0)
        fill, formula = self._source(rows), _packed(self.kernel.formula)
        points, side = (_array(rows), self._side) if isinstance(rows, Tensor) else (None, ())

        def job(part: slice) -> tuple[np.ndarray, ...]:
            return factor, panels, scores[part], by_row[part], shares[part]

        def task(share: slice) -> np.ndarray:
            total = np.zeros(shape)
            if points is not None:
                loops.dense_products(points[share], side, formula, height, job(share), total)
            elif isinstance(rows, Stored):
                loops.stored_products(fill(share, None), height, job(share), total)
            else:
                tiles, buffer = self._scratch(share, n_columns)
                for tile in tiles:
                    loops.stored_products(fill(tile, buffer), height, job(tile), total)
            return total

        return torch.from_numpy(np.sum(self._map(task, len(rows)), axis=0).T)

    def matmul(self, rows: Block, coef: Tensor) -> Tensor:
        scores = np.zeros((len(rows), coef.shape[1]), self._real)
        self._products(rows, scores, coef, transposed=False)
        return torch.from_numpy(scores)

    def rmatmul(self, rows: Block, residuals: Tensor) -> Tensor:
        return self._products(rows, _array(residuals))

    def normal(
        self, rows: Block, coef: Tensor, offset: Tensor, hessian: Hessian
    ) -> tuple[Tensor, Tensor]:
        residuals = np.array(offset.numpy(), order="C")
        total = self._products(rows, residuals, coef, *hessian)
        return total, torch.from_numpy(residuals)

    def _weighted_slopes(
        self, rows: Tensor, left: Tensor, right: Tensor
    ) -> Callable[[slice], Iterator[tuple[slice, np.ndarray]]]:
        """A function from a thread's rows to its tiles of (left·rightᵀ) ∘ dk/ds."""
        fill, factors, others = self._source(rows, slope=True), _array(left), _array(right.T)
        panels = pack(others)

        def walk(share: slice) -> Iterator[tuple[slice, np.ndarray]]:
            tiles, buffer = self._scratch(share, len(others))
            scratch = np.empty_like(buffer)
            for tile in tiles:
                weighted = fill(tile, buffer)
                outer = scratch[: len(weighted)]
                packed_product(factors[tile], others, panels, outer)
                weighted *= outer
                yield tile, weighted

        return walk

    def pullback(self, rows: Points, left: Tensor, right: Tensor) -> Pullback:
        if not isinstance(rows, Tensor):
            return super().pullback(rows, left, right)
        walk = self._weighted_slopes(rows, left, right)
        finish = self._pull_signs if self.kernel.pairing == "manhattan" else self._pull_products
        of_rows, of_centers, *of_offset = map(torch.from_numpy, finish(_array(rows), walk))
        return Pullback(of_rows, of_centers, tuple(of_offset))

    def _pull_signs(self, points: np.ndarray, walk: Callable[..., Any]) -> list[np.ndarray]:
        by_feature, of_points = self._side[1], np.empty_like(points)

        def task(share: slice) -> np.ndarray:
            of_centers = np.zeros_like(by_feature)
            for tile, weighted in walk(share):
                loops.manhattan_pullback(
                    weighted, points[tile], by_feature, of_points[tile], of_centers
                )
            return of_centers

        totals = self._map(task, len(points), laps=max(1, points.shape[1] // 8))
        return [of_points, np.stack(totals).astype(np.float64).sum(axis=0).T]

    def _pull_products(self, rows: np.ndarray, walk: Callable[..., Any]) -> list[np.ndarray]:
        # A last column of ones makes the products give the row and column sums too.
        points, poles = (
            np.ascontiguousarray(np.c_[x, np.ones(len(x), self._real)])
            for x in (rows, self._side[0])
        )
        by_row, panels = np.empty_like(points), pack(poles)

        def task(share: slice) -> np.ndarray:
            by_center, term = np.zeros(poles.shape[::-1]), np.empty(poles.shape[::-1], self._real)
            for tile, weighted in walk(share):
                packed_product(weighted, poles, panels, by_row[tile])
                flat_product(np.ascontiguousarray(points[tile].T), weighted, term)
                by_center += term
            return by_center.T

        by_center = np.sum(self._map(task, len(rows)), axis=0)
        if self.kernel.pairing == "dot":
            of_offset = [np.asarray(by_center[:, -1].sum()) for _ in self.kernel.tensors]
            return [by_row[:, :-1], by_center[:, :-1], *of_offset]
        pairs = (points, by_row), (poles, by_center)
        return [2 * (sums[:, -1:] * x[:, :-1] - sums[:, :-1]) for x, sums in pairs]
