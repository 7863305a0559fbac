"""Matrix products that keep their sums in registers.

BLAS would repack both factors and clear the output for every tile, which costs more than the
arithmetic when one side is narrow. Here a factor is packed once, or not at all, in panels a few
registers wide, and each panel meets a group of rows.
"""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np
from numpy import ndarray

from .code import Code, Columns
from .compiler import PROCESSOR, routine
from .values import Array, Pointer, Value

FLOAT64 = np.dtype(np.float64)
#: Rows in a group. With a panel of two registers, twelve sums hide the latency of a multiply-add.
GROUP = 6
#: With a side longer than this, BLAS's packing pays.
NARROW = 160
_LINE_BYTES = 64
# Sums are taken in runs of this length, which round less.
_RUN = 192

#: Takes a sum, a row's number in every lane, and a vector of a panel; gives the new sum.
Step = Callable[[Value, Value, Value], Value]


def panel_vectors() -> int:
    """How many registers wide a panel is."""
    return max(2, _LINE_BYTES // PROCESSOR.register_bytes)


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> ndarray:
    """An empty array that starts on a cache line, so that fewer vectors straddle two."""
    n_bytes = math.prod(shape) * dtype.itemsize
    room = np.empty(n_bytes + _LINE_BYTES, np.uint8)
    start = -room.ctypes.data % _LINE_BYTES
    return room[start : start + n_bytes].view(dtype).reshape(shape)


def pack(matrix: ndarray) -> ndarray:
    """A matrix's columns in panels, with shape (panels, rows, width). Zeros fill the last."""
    depth, n_columns = matrix.shape
    width = panel_vectors() * PROCESSOR.register_bytes // matrix.itemsize
    n_whole, rest = divmod(n_columns, width)
    panels = aligned((n_whole + bool(rest), depth, width), matrix.dtype)
    panels[:n_whole] = matrix[:, : n_whole * width].reshape(depth, n_whole, width).swapaxes(0, 1)
    panels[n_whole:] = 0
    panels[n_whole:, :, :rest] = matrix[:, n_whole * width :]
    return panels


def multiply_add(total: Value, a: Value, b: Value) -> Value:
    return a.times_plus(b, total)


def _by_row(sums: list[Value]) -> list[list[Value]]:
    count = panel_vectors()
    return [sums[i : i + count] for i in range(0, len(sums), count)]


def panel_sums(
    code: Code,
    depth: Value,
    numbers: Callable[[Value], list[Pointer]],
    vectors: Callable[[Value], list[Value]],
    step: Step = multiply_add,
    height: int = GROUP,
) -> list[list[Value]]:
    """For each row of a group, its sums over k of `step`, for each vector of a panel."""
    count = panel_vectors()
    sums = code.zeros(height * count)
    with code.loop(depth, carried=sums) as k:
        panel = vectors(k)
        for i, address in enumerate(numbers(k)):
            number = address[0].spread(code.lanes)
            for j, vector in enumerate(panel):
                sums[i * count + j] = step(sums[i * count + j], number, vector)
    return _by_row(sums)


def packed_sums(
    code: Code, rows: list[Pointer], panel: Pointer, depth: Value, step: Step = multiply_add
) -> list[list[Value]]:
    """`panel_sums` for rows of a matrix, and a panel from `pack`."""
    count, lanes = panel_vectors(), code.lanes

    def vectors(k: Value) -> list[Value]:
        line = panel + k * (count * lanes)
        return [(line + j * lanes).load(lanes) for j in range(count)]

    return panel_sums(code, depth, lambda k: [row + k for row in rows], vectors, step, len(rows))


def _add_sums(
    code: Code, sums: list[list[Value]], out: Array, first: Value, panel: list[Columns]
) -> None:
    for i, vectors in enumerate(sums):
        with code.when(first + i < out.n_rows):
            row = out.row(first + i)
            for columns, vector in zip(panel, vectors, strict=True):
                columns.add(row, vector)


@routine
def add_product(code: Code) -> None:
    """``(A, pack(B), out)``: out += A·B."""
    A, panels, out = code.begin(*[code.dtype] * 3)
    count = panel_vectors()
    width = count * code.lanes
    with code.loop(panels.n_rows) as p, code.loop(A.n_rows, GROUP) as first:
        rows, totals = [A.row(i) for i in A.group(first, GROUP)], code.zeros(GROUP * count)
        with code.loop(A.n_columns, _RUN, totals) as start:
            depth, panel = (A.n_columns - start).at_most(_RUN), panels.row(p) + start * width
            sums = packed_sums(code, [row + start for row in rows], panel, depth)
            totals[:] = [x + y for x, y in zip(totals, chain(*sums), strict=True)]
        for columns in code.panel(p * width, count, out.n_columns):
            _add_sums(code, _by_row(totals), out, first, columns)


@routine
def add_transposed_product(code: Code) -> None:
    """``(A, B, out)``: out += Aᵀ·B, where out is float64 and B is used too little to pack it."""
    A, B, out = code.begin(code.dtype, code.dtype, FLOAT64)

    def add_group(left: Array, right: Array, first: Value, panel: list[Columns]) -> None:
        group = out.group(first, GROUP)
        for i in group:  # A tall `out` is not cached, and arrives while the sums are taken.
            for columns in panel:
                (out.row(i) + columns.first).prefetch()
        starts = [left.data + i for i in group]
        sums = panel_sums(
            code,
            left.n_rows,
            lambda k: [start + k * left.n_columns for start in starts],
            lambda k: [columns.load(right.row(k)) for columns in panel],
        )
        _add_sums(code, sums, out, first, panel)

    with code.loop(A.n_rows, _RUN) as start:
        left, right = A.rows(start, _RUN), B.rows(start, _RUN)
        for panel in code.sweep(out.n_columns, panel_vectors()):
            with code.loop(out.n_rows, GROUP) as first:
                add_group(left, right, first, panel)
