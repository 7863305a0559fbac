"""The gradients of Σ W ∘ pairing(rows, centres), for the rows and the centres, a tile at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias

import numpy as np
from llvmlite import ir
from numpy import ndarray

from .code import Code
from .compiler import PROCESSOR, routine
from .products import NARROW, add_product, add_transposed_product, aligned, pack
from .values import LANE, Array, Pointer, Value, call_intrinsic

# The rows and the features whose sums are in registers together.
_ROWS, _FEATURES = 2, 2
# So many centres of those features stay in the nearest cache, with their sums.
_STRIP = 1024
# About so many rows are summed in their own precision, before the sum goes on in float64.
_RUN = 512

#: Ranges of rows, the tallest first, each with two matrices whose entrywise product is its W.
Tiles: TypeAlias = Iterable[tuple[slice, ndarray, ndarray]]


def _twice_the_sign(difference: Value) -> Value:
    """2, 0 or −2. The difference must not be a negative zero."""
    two, builder = difference.like(2), difference.builder
    if "+avx2" not in PROCESSOR.features or PROCESSOR.register_bytes != 32:
        return two.where(difference > 0, two.like(-2).where(difference < 0, 0))
    # One instruction negates or clears an integer by the sign of another, and the bits of 2.0,
    # negated as an integer, happen to be those of −2.0.
    words = ir.VectorType(LANE, 8)
    operands = [builder.bitcast(value.raw, words) for value in (two, difference)]
    signed = call_intrinsic(builder, "x86.avx2.psign.d", words, operands)
    return Value(builder, builder.bitcast(signed.raw, two.raw.type))


@routine
def _add_signed_sums(code: Code) -> None:
    """``(W, points, by_feature, of_points, of_centers)``: add up 2·W[i, j]·sign(aᵢₖ − bⱼₖ).

    The sums over j go to of_points[i, k], and those over i to of_centers[k, j]. Rows come in
    multiples of `_ROWS`, features of `_FEATURES`, and the centres fill whole vectors.
    """
    weights, points, by_feature, of_points, of_centers = code.begin(*[code.dtype] * 5)
    pairs = [(i, k) for i in range(_ROWS) for k in range(_FEATURES)]

    def rows_of(array: Array, first: Value, count: int) -> list[Pointer]:
        return [array.row(first + i) for i in range(count)]

    with (
        code.loop(weights.n_columns, _STRIP) as start,
        code.loop(by_feature.n_rows, _FEATURES) as f,
    ):
        stop = (start + _STRIP).at_most(weights.n_columns)
        features, intos = rows_of(by_feature, f, _FEATURES), rows_of(of_centers, f, _FEATURES)
        with code.loop(points.n_rows, _ROWS) as first:
            rows, sums = rows_of(weights, first, _ROWS), code.zeros(len(pairs))
            own = [points.row(first + i)[f + k].spread(code.lanes) for i, k in pairs]
            with code.loop(stop, code.lanes, sums, start) as j:
                (columns,) = code.columns(j, 1)
                others = [columns.load(feature) for feature in features]
                totals = [columns.load(into) for into in intos]
                for position, (i, k) in enumerate(pairs):
                    weight = columns.load(rows[i])
                    sign = _twice_the_sign(own[position] - others[k])
                    sums[position] = sign.times_plus(weight, sums[position])
                    totals[k] = sign.times_plus(weight, totals[k])
                for into, total in zip(intos, totals, strict=True):
                    columns.store(into, total)
            for (i, k), total in zip(pairs, sums, strict=True):
                of_points.row(first + i)[f + k] += total.sum()


def _padded(matrix: ndarray, row_multiple: int, column_multiple: int) -> ndarray:
    """A copy filled up with zeros, in which no zero is negative."""
    n_rows, n_columns = matrix.shape
    shape = n_rows + -n_rows % row_multiple, n_columns + -n_columns % column_multiple
    padded = aligned(shape, matrix.dtype)
    padded[n_rows:], padded[:, n_columns:] = 0, 0
    np.add(matrix, 0, out=padded[:n_rows, :n_columns])
    return padded


class PairingPullback(ABC):
    """Threads each `add` their own rows, and `finish` joins what they return."""

    @abstractmethod
    def add(self, tiles: Tiles) -> ndarray:
        """Keep these rows' sums, and return their float64 sums for the centres."""

    @abstractmethod
    def finish(self, by_center: ndarray, factor: float) -> list[ndarray]:
        """factor times the gradients for the rows, the centres, and a dot product's offset."""


class ManhattanPullback(PairingPullback):
    """Sums of W times the signs of the differences, where a tie has the sign 0."""

    def __init__(self, points: ndarray, centers: ndarray) -> None:
        self._points, self._n_centers = points, len(centers)
        self._by_feature = _padded(
            centers.T, _FEATURES, PROCESSOR.register_bytes // points.itemsize
        )
        self._of_points = np.empty_like(points)

    def add(self, tiles: Tiles) -> ndarray:
        dtype, add_signed_sums = self._points.dtype, _add_signed_sums(self._points.dtype)
        total, part = np.zeros(self._by_feature.shape), aligned(self._by_feature.shape, dtype)
        width = self._by_feature.shape[1]
        weights, n_summed, part[:] = None, 0, 0
        for tile, slopes, factors in tiles:
            points, n_rows = _padded(self._points[tile], _ROWS, _FEATURES), len(slopes)
            if weights is None:
                weights = aligned((len(points), width), dtype)
                weights[:, self._n_centers :] = 0
            np.multiply(slopes, factors, out=weights[:n_rows, : self._n_centers])
            weights[n_rows : len(points)] = 0
            sums = np.zeros_like(points)
            add_signed_sums(weights[: len(points)], points, self._by_feature, sums, part)
            self._of_points[tile] = sums[:n_rows, : self._points.shape[1]]
            if (n_summed := n_summed + n_rows) >= _RUN:
                total += part
                n_summed, part[:] = 0, 0
        return total + part

    def finish(self, by_center: ndarray, factor: float) -> list[ndarray]:
        self._of_points *= factor / 2
        of_centers = by_center[: self._points.shape[1], : self._n_centers].T
        return [self._of_points, of_centers * (-factor / 2)]


class DotPullback(PairingPullback):
    """Two matrix products, where a last column of ones gives the row and column sums of W too."""

    def __init__(self, points: ndarray, centers: ndarray) -> None:
        self._points, self._centers = (
            np.concatenate([x, np.ones((len(x), 1), x.dtype)], axis=1) for x in (points, centers)
        )
        self._by_row = np.zeros_like(self._points)
        # Wide rows are left to BLAS.
        self._panels = pack(self._centers) if points.shape[1] < NARROW else None

    def add(self, tiles: Tiles) -> ndarray:
        dtype, total, buffer = self._points.dtype, np.zeros(self._centers.shape[::-1]), None
        for tile, slopes, factors in tiles:
            buffer = aligned(slopes.shape, dtype) if buffer is None else buffer
            weights = np.multiply(slopes, factors, out=buffer[: len(slopes)])
            if self._panels is None:
                np.matmul(weights, self._centers, out=self._by_row[tile])
                total += self._points[tile].T @ weights
            else:
                add_product(dtype)(weights, self._panels, self._by_row[tile])
                add_transposed_product(dtype)(self._points[tile], weights, total)
        return total

    def finish(self, by_center: ndarray, factor: float) -> list[ndarray]:
        gradients = self._by_row[:, :-1], by_center[:-1].T, by_center[-1].sum()
        return [np.asarray(factor * gradient) for gradient in gradients]


class SquaredDistancePullback(DotPullback):
    """The same products, since Σⱼ W·2(a − bⱼ) = 2a·Σⱼ W − 2·Σⱼ W·bⱼ."""

    def finish(self, by_center: ndarray, factor: float) -> list[ndarray]:
        gradients = []
        for x, sums in (self._points, self._by_row), (self._centers, by_center.T):
            gradient = sums[:, -1:] * x[:, :-1]
            gradient -= sums[:, :-1]
            gradient *= 2 * factor
            gradients.append(gradient)
        return gradients


PULLBACKS: dict[str, Callable[[ndarray, ndarray], PairingPullback]] = {
    "manhattan": ManhattanPullback,
    "dot": DotPullback,
    "sqeuclidean": SquaredDistancePullback,
}
