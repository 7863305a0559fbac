"""What a pass makes of a tile of the kernel matrix while that is still cached."""

import numpy as np

from .code import Code
from .compiler import Routine, routine
from .products import FLOAT64, GROUP, add_product, add_transposed_product
from .tiles import center_parameters
from .values import REALS, Array, Value

#: Up to this many right-hand sides, loops beat a matrix product.
FEW = 3
# A row's dot product is summed in runs of this many columns, which round less.
_RUN = 512


def _add_dots(code: Code, tile: Array, coef: Array, scores: Array) -> None:
    """scores += tile·coefᵀ, for a tile of one group."""
    rows = [tile.row(i) for i in tile.group(code.index(0), GROUP)]
    with code.loop(coef.n_rows) as k:
        factors, totals = coef.row(k), code.zeros(GROUP)
        with code.loop(tile.n_columns, _RUN, totals) as start:
            sums, stop = code.zeros(GROUP), (start + _RUN).at_most(tile.n_columns)
            for (columns,) in code.sweep(stop, 1, sums, start):
                factor = columns.load(factors)
                for i, row in enumerate(rows):
                    sums[i] = columns.load(row).times_plus(factor, sums[i])
            totals[:] = [total + part for total, part in zip(totals, sums, strict=True)]
        for i, total in enumerate(totals):
            with code.when(tile.n_rows > i):
                scores.row(i)[k] += total.sum()


def _add_combinations(code: Code, tile: Array, scores: Array, total: Array, stored: Value) -> None:
    """total += scoresᵀ·tile for a tile of one group, and in float64 from group to group.

    A longer float32 sum of residuals of one sign would round by more than the entries do.
    """
    group = tile.group(code.index(0), GROUP)
    rows, next_rows = [tile.row(i) for i in group], [tile.row(GROUP + i) for i in range(GROUP)]
    with code.loop(total.n_rows) as k:
        factors = [scores.row(row)[k].where(tile.n_rows > i, 0) for i, row in enumerate(group)]
        factors, into = [factor.spread(code.lanes) for factor in factors], total.row(k)
        for vectors in code.sweep(tile.n_columns, 2):
            # Memory delivers the next group while this one is worked on.
            with code.when(stored):
                for row in next_rows:
                    (row + vectors[0].first).prefetch()
            for columns in vectors:
                halves = [columns.load(rows[i]) * factors[i] for i in range(2)]
                for i in range(2, GROUP):
                    halves[i % 2] = columns.load(rows[i]).times_plus(factors[i], halves[i % 2])
                columns.add(into, halves[0] + halves[1])


def _weigh(code: Code, scores: Array, weights: Array, softmax: Array) -> None:
    """Multiply each row of scores by its `Hessian`, if there are weights."""
    with code.loop(weights.n_rows) as i:
        row = scores.row(i)
        with code.when(softmax.n_rows > 0):
            shares, mean = softmax.row(i), [code.number(0).to(REALS[8])]
            with code.loop(scores.n_columns, carried=mean) as k:
                mean[0] += (row[k] * shares[k]).to(REALS[8])
            with code.loop(scores.n_columns) as k:
                row[k] = shares[k] * (row[k] - mean[0].to(code.real))
        with code.loop(scores.n_columns) as k:
            row[k] *= weights.row(i)[k.at_most(weights.n_columns - 1)]


def _job_parameters(code: Code) -> tuple[np.dtype, ...]:
    return *[code.dtype] * 5, FLOAT64


def _job_for_rows(job: list[Array], first: Value, count: Value) -> list[Array]:
    coef, *by_row, total = job
    return [coef, *(array.rows(first, count) for array in by_row), total]


@routine
def reduce_matrix(code: Code, few: bool) -> None:
    """``(K, height, coef, scores, weights, softmax, left, total)``, `height` rows at a time.

    scores += K·coef; then the scores are weighed; then total += leftᵀ·K, where `left` may be the
    scores themselves. A step is left out if its array has no rows. For `few` columns coef comes
    transposed, and otherwise packed.
    """
    matrix, height, *job = code.begin(code.dtype, int, *_job_parameters(code))
    # A matrix of several tiles was stored, so it is not in the cache.
    stored = matrix.n_rows > height
    height = code.index(GROUP) if few else height
    with code.loop(matrix.n_rows, height) as first:
        tile = matrix.rows(first, height)
        coef, scores, weights, softmax, left, total = _job_for_rows(job, first, height)
        if few:
            _add_dots(code, tile, coef, scores)
        else:
            code.call(add_product(code.dtype).address, tile, coef, scores)
        _weigh(code, scores, weights, softmax)
        if few:
            _add_combinations(code, tile, left, total, stored)
        else:
            code.call(add_transposed_product(code.dtype).address, left, tile, total)


@routine
def fill_and_reduce(code: Code, fill: Routine, reduce: Routine) -> None:
    """``(points, buffer, *centers, *job)``: `reduce_matrix` on tiles made in the buffer."""
    centers = center_parameters(code)
    points, buffer, *rest = code.begin(code.dtype, code.dtype, *centers, *_job_parameters(code))
    height = buffer.n_rows
    with code.loop(points.n_rows, height) as first:
        part = points.rows(first, height)
        tile = buffer.rows(code.index(0), part.n_rows)
        code.call(fill.address, part, *rest[: len(centers)], tile)
        code.call(reduce.address, tile, height, *_job_for_rows(rest[len(centers) :], first, height))


@routine
def add_scaled(code: Code, out_dtype: np.dtype) -> None:
    """``(tile, scale, out)``: out[i] += scale[i]·[tile[i], 1], as far as `out` is wide."""
    tile, scale, out = code.begin(code.dtype, out_dtype, out_dtype)
    with code.loop(tile.n_rows) as i:
        factor, row, into = scale.data[i], tile.row(i), out.row(i)
        for (columns,) in code.sweep(tile.n_columns):
            columns.add(into, columns.load(row).to(into.element) * factor)
        with code.loop(out.n_columns, start=tile.n_columns) as j:
            into[j] += factor
