"""Tiles of the kernel matrix for dense rows: pairing and profile, without leaving the registers.

Both distances are expanded into a term of the row, a term of the centre, and a sum that is
quicker than differences are:

    ‖a − b‖² = Σa² + Σb² − 2·Σa·b        ‖a − b‖₁ = −Σa − Σb + 2·Σmax(a, b)

That loses the digits of near pairs, which are then computed again from their differences.
"""

import math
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
from .profiles import profile
from .values import Array, Pointer, Value

#: So many rows meet a part of the centres while that part stays in the L2 cache.
STRIP = 96
_CACHED_BYTES = 2**17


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
    # How many panels are a part.
    n_cached: int

    @classmethod
    def of(cls, centers: ndarray, pairing: Pairing, coef0: float, safe_size: float) -> "Centers":
        if pairing == "sqeuclidean":
            terms = np.einsum("ij,ij->i", centers, centers)
        elif pairing == "manhattan":
            terms = -np.einsum("ij->i", centers)
        else:
            terms = np.full(len(centers), coef0, centers.dtype)
        panels = pack(centers.T)
        n_cached = max(1, _CACHED_BYTES // panels[0].nbytes)
        return cls(panels, pack(terms[None]), safe_size, n_cached)


def center_parameters(code: Code) -> tuple[object, ...]:
    """What a routine declares to be given `Centers`."""
    return code.dtype, code.dtype, float, int


class _Group(NamedTuple):
    """A few rows, with what `_measure_rows` found."""

    rows: list[Pointer]
    depth: Value
    terms: Pointer
    limits: Pointer
    unsafe: Value


def _measure_rows(
    code: Code, pairing: Pairing, strip: Array, safe_size: Value, terms: Pointer, limits: Pointer
) -> Value:
    """Set each row's term, and the distance below which it is near. Tell if any row has one."""
    unsafe = [code.index(0) > 0]
    if pairing == "dot":
        return unsafe[0]
    # The last group may reach past the strip, where it repeats the last row.
    with code.loop(strip.n_rows + (GROUP - 1), carried=unsafe) as i:
        row, sums = strip.row(i.at_most(strip.n_rows - 1)), code.zeros(2)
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


def _pairings(
    code: Code, pairing: Pairing, group: _Group, panel: Pointer, center_terms: Pointer
) -> list[Value]:
    """A group's pairings with a panel of centres, row after row."""
    terms = [(center_terms + j * code.lanes).load(code.lanes) for j in range(panel_vectors())]
    sums_of = partial(packed_sums, code, group.rows, panel, group.depth)
    if pairing == "dot":
        return [total + term for row in sums_of() for total, term in zip(row, terms, strict=True)]
    expansion = _EXPANSIONS[pairing]
    distances = [
        total.times_plus(expansion.factor, term + group.terms[i])
        for i, row in enumerate(sums_of(expansion.step))
        for total, term in zip(row, terms, strict=True)
    ]

    def are_near() -> list[Value]:
        """Those that overflowed count too."""
        return [~(s >= group.limits[i // len(terms)]) for i, s in enumerate(distances)]

    with code.when(group.unsafe, distances), code.when(reduce(or_, are_near()).any(), distances):
        exact = chain(*sums_of(expansion.exact_step))
        distances[:] = [
            s.where(*choice) for s, *choice in zip(exact, are_near(), distances, strict=True)
        ]
    if pairing == "manhattan":  # Its near pairs are all computed again, so none is left below 0.
        return distances
    return [s.like(0).where(s < 0, s) for s in distances]


@routine
def fill_tile(code: Code, pairing: Pairing, *formulas: Formula) -> None:
    """``(points, *centers, *outs)``: fill each out with a formula between points and centres."""
    parameters = code.dtype, *center_parameters(code), *[code.dtype] * len(formulas)
    points, panels, center_terms, safe_size, n_cached, *outs = code.begin(*parameters)
    height = GROUP if pairing == "dot" else _EXPANSIONS[pairing].group
    width, n_centers = panel_vectors() * code.lanes, outs[0].n_columns
    row_terms, limits = code.scratch(STRIP + GROUP), code.scratch(STRIP + GROUP)
    # What would reach past the last row or column is written here, and its valid part copied.
    spares = [code.scratch(height * width) for _ in outs]

    def fill_panel(group: _Group, n_rows: Value, corners: list[Pointer], p: Value) -> None:
        found = _pairings(code, pairing, group, panels.row(p), center_terms.row(p))
        corners = [corner + p * width for corner in corners]
        n_columns = (n_centers - p * width).at_most(width)
        ragged = n_rows * n_columns < height * width
        targets = [x.where(ragged, y) for x, y in zip(spares, corners, strict=True)]
        stride = code.index(width).where(ragged, n_centers)
        for position, s in enumerate(found):
            i, j = divmod(position, panel_vectors())
            for target, formula in zip(targets, formulas, strict=True):
                (target + stride * i + j * code.lanes).store(profile(formula, s))
        with code.when(ragged), code.loop(n_rows) as row, code.loop(n_columns) as column:
            for spare, corner in zip(spares, corners, strict=True):
                corner[row * n_centers + column] = spare[row * width + column]

    with code.loop(points.n_rows, STRIP) as start:
        strip = points.rows(start, STRIP)
        unsafe = _measure_rows(code, pairing, strip, safe_size, row_terms, limits)
        with code.loop(panels.n_rows, n_cached) as begin, code.loop(strip.n_rows, height) as first:
            rows = [strip.row(i) for i in strip.group(first, height)]
            group = _Group(rows, strip.n_columns, row_terms + first, limits + first, unsafe)
            n_rows = (strip.n_rows - first).at_most(height)
            corners = [out.row(start + first) for out in outs]
            with code.loop((begin + n_cached).at_most(panels.n_rows), start=begin) as p:
                fill_panel(group, n_rows, corners, p)
