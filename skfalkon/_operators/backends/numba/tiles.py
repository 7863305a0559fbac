"""Tiles of the kernel matrix for dense rows: pairing and profile, without leaving the registers.

Both distances are expanded into a term of the row, a term of the centre, and a sum that is
quicker than differences are:

    ‖a − b‖² = Σa² + Σb² − 2·Σa·b        ‖a − b‖₁ = −Σa − Σb + 2·Σmax(a, b)

That loses the digits of near pairs, which are then computed again from their differences.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ...._kernels.formulas import Formula
from ...._kernels.pairings import NEAR, Pairing
from .code import Code
from .compiler import routine
from .products import GROUP, Step, multiply_add, pack, packed_sums, panel_vectors
from .profiles import profiles
from .values import Array, Pointer, Value

# A strip of rows meets each panel of the centres while that is in the nearest cache.
_LOWEST_STRIP, _TALLEST_STRIP = 12, 48
_CACHED_CENTERS_BYTES = 2**20


class _Expansion(NamedTuple):
    """A distance is factor·(the sum of `step`) plus the two terms, or the sum of `exact_step`."""

    step: Step
    factor: float
    exact_step: Step
    #: How many rows' sums there are registers for.
    group: int


def _add_twice_the_larger(total: Value, a: Value, b: Value) -> Value:
    # As a multiply-add, since on AMD processors a plain addition would queue with the maximum.
    return a.where(a > b, b).times_plus(2, total)


_EXPANSIONS = {
    "sqeuclidean": _Expansion(
        multiply_add, -2, lambda s, a, b: multiply_add(s, a - b, a - b), GROUP
    ),
    "manhattan": _Expansion(_add_twice_the_larger, 1, lambda s, a, b: s + abs(a - b), 4),
}


class Centers(NamedTuple):
    """The centres and the kernel's constants, as `fill_tile` takes them."""

    panels: ndarray
    # Each centre's own term of the pairing, which for a dot product is coef0.
    terms: ndarray
    # Rows up to this size (the square of the norm, or the 1-norm) lose no digits that matter.
    safe_size: float
    strip_height: int

    @classmethod
    def of(cls, centers: ndarray, pairing: Pairing, coef0: float, safe_size: float) -> "Centers":
        if pairing == "sqeuclidean":
            terms = np.einsum("ij,ij->i", centers, centers)
        elif pairing == "manhattan":
            terms = -np.einsum("ij->i", centers)
        else:
            terms = np.full(len(centers), coef0, centers.dtype)
        height = _LOWEST_STRIP if centers.nbytes <= _CACHED_CENTERS_BYTES else _TALLEST_STRIP
        return cls(pack(centers.T), pack(terms[None]), safe_size, height)


def center_parameters(code: Code) -> tuple[object, ...]:
    """What a routine declares to be given `Centers`."""
    return code.dtype, code.dtype, float, int


def _measure_rows(
    code: Code, pairing: Pairing, strip: Array, safe_size: Value, terms: Pointer, limits: Pointer
) -> Value:
    """Set each row's term, and the distance below which it is near. Tell if any row has one."""
    unsafe = [code.index(0) > 0]
    with code.loop(strip.n_rows, carried=unsafe) as i:
        row, sums = strip.row(i), code.zeros(2)
        for (columns,) in code.sweep(strip.n_columns, carried=sums):
            a = columns.load(row)
            if pairing == "manhattan":
                sums[:] = sums[0] - a, sums[1] + abs(a)
            else:
                sums[:] = [a.times_plus(a, sums[0])] * 2
        terms[i], size = sums[0].sum(), sums[1].sum()
        limits[i] = (size * NEAR).where(size > safe_size, -math.inf)
        unsafe[0] |= size > safe_size
    return unsafe[0]


def _refine(
    code: Code,
    distances: list[Value],
    limits: list[Value],
    exact_sums: Callable[[], list[list[Value]]],
) -> None:
    """Replace the near distances, and those that overflowed, by sums of differences."""

    def are_near() -> list[Value]:
        return [~(s >= limit) for s, limit in zip(distances, limits, strict=True)]

    with code.when(reduce(or_, are_near()).any(), distances):
        exact = chain.from_iterable(exact_sums())
        distances[:] = map(Value.where, exact, are_near(), list(distances))


@routine
def fill_tile(code: Code, pairing: Pairing, *formulas: Formula) -> None:
    """``(points, *centers, *outs)``: fill each out with a formula between points and centres."""
    parameters = code.dtype, *center_parameters(code), *[code.dtype] * len(formulas)
    points, panels, center_terms, safe_size, height, *outs = code.begin(*parameters)
    row_terms, limits = code.scratch(_TALLEST_STRIP), code.scratch(_TALLEST_STRIP)
    expansion, count = _EXPANSIONS.get(pairing), panel_vectors()

    def pairings(strip: Array, group: list[Value], p: Value, unsafe: Value | None) -> list[Value]:
        rows = [strip.row(i) for i in group]
        sums_of = partial(packed_sums, code, rows, panels.row(p), strip.n_columns)
        sums = sums_of(expansion.step if expansion else multiply_add)
        terms = [(center_terms.row(p) + j * code.lanes).load(code.lanes) for j in range(count)]
        if expansion is None or unsafe is None:
            return [total + term for row in sums for total, term in zip(row, terms, strict=True)]
        distances = [
            total.times_plus(expansion.factor, term + row_terms[i])
            for i, row in zip(group, sums, strict=True)
            for total, term in zip(row, terms, strict=True)
        ]
        with code.when(unsafe, distances):
            by_vector = [limits[i] for i in group for _ in terms]
            _refine(code, distances, by_vector, partial(sums_of, expansion.exact_step))
        return [s.like(0).where(s < 0, s) for s in distances]

    # The last panel goes here first, since it may be wider than what is left of a row.
    width, n_grouped = count * code.lanes, expansion.group if expansion else GROUP
    spares = [code.scratch(n_grouped * width) for _ in outs]
    with code.loop(points.n_rows, height) as start:
        strip, tiles = points.rows(start, height), [out.rows(start, height) for out in outs]
        unsafe = expansion and _measure_rows(code, pairing, strip, safe_size, row_terms, limits)
        with code.loop(panels.n_rows) as p, code.loop(strip.n_rows, n_grouped) as first:
            found = pairings(strip, strip.group(first, n_grouped), p, unsafe)
            n_rows = (strip.n_rows - first).at_most(n_grouped)
            n_columns = (outs[0].n_columns - p * width).at_most(width)
            ragged = n_rows * n_columns < n_grouped * width
            corners = [tile.row(first) + p * width for tile in tiles]
            targets = [x.where(ragged, y) for x, y in zip(spares, corners, strict=True)]
            stride = code.index(width).where(ragged, outs[0].n_columns)
            entries = zip(*(profiles(code, formula, found) for formula in formulas), strict=True)
            for position, vectors in enumerate(entries):
                i, j = divmod(position, count)
                for target, vector in zip(targets, vectors, strict=True):
                    (target + stride * i + j * code.lanes).store(vector)
            with code.when(ragged), code.loop(n_rows) as i, code.loop(n_columns) as j:
                for spare, corner in zip(spares, corners, strict=True):
                    corner[i * outs[0].n_columns + j] = spare[i * width + j]
