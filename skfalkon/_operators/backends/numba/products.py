"""Matrix products with one narrow side: few features, or few right-hand sides.

BLAS would repack both factors and clear the output for every tile, which then costs more
than the arithmetic. Here a factor is packed once, or not at all, in panels a cache line
wide, and a panel's products with a few rows stay in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray

from .jit import broadcast, compiled, multiply_add

_LINE_BYTES = 64
#: With a side longer than this, BLAS's packing pays.
NARROW = 160
#: A tile of a multiple of this many rows leaves no ragged group, here or in the reductions.
GROUP = 24
# Sums are taken in runs of this length, which round less and keep a panel's part cached.
_RUN = 192


def pack(matrix: ndarray) -> ndarray:
    """A matrix's columns in panels, padded with zeros; none if BLAS would be faster."""
    (depth, n_columns), width = matrix.shape, _LINE_BYTES // matrix.itemsize
    if min(depth, n_columns) > NARROW or not matrix.size:
        return np.empty((0, 0, width), matrix.dtype)
    padded = np.zeros((depth, -(-n_columns // width) * width), matrix.dtype)
    padded[:, :n_columns] = matrix
    return np.ascontiguousarray(padded.reshape(depth, -1, width).swapaxes(0, 1))


@intrinsic
def _run_of_products(context: Any, A: Any, B: Any, C: Any, where: Any) -> Any:
    """With where = (start, stop, b, c): C[:, c:] += A[:, start:stop]·B[start:stop, b:].

    It takes a cache line of columns, and overwrites them if `start` is 0.
    """
    if any(array.layout != "C" for array in (A, B, C)):
        return None
    scalar = A.dtype

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        start, stop, from_column, to_column = cgutils.unpack_tuple(builder, arguments[3])
        n_rows, index = cgutils.unpack_tuple(builder, left.shape)[0], start.type
        itemsize = scalar.bitwidth // 8
        line = ir.VectorType(context.get_data_type(scalar), _LINE_BYTES // itemsize)
        # Twelve registers of sums hide the latency of a multiply-add.
        height = 12 if "+avx512f" in context.codegen().magic_tuple()[2] else 6
        sums = [cgutils.alloca_once(builder, line) for _ in range(height)]

        def at(array: Any, row: Any, column: Any, kind: Any = line) -> Any:
            width = cgutils.unpack_tuple(builder, array.shape)[1]
            address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
            return builder.bitcast(address, kind.as_pointer())

        with cgutils.for_range_slice(builder, index(0), n_rows, index(height)) as (first, _):
            last = builder.sub(n_rows, index(1))
            rows = [builder.add(first, index(i)) for i in range(height)]
            # A ragged group repeats its last row, so all is loaded before anything is stored.
            rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
            for total in sums:
                builder.store(line(None), total)
            with cgutils.for_range_slice(builder, start, stop, index(1)) as (k, _):
                columns = builder.load(at(right, k, from_column), align=itemsize)
                for row, total in zip(rows, sums, strict=True):
                    value = builder.load(at(left, row, k, line.element))
                    value = broadcast(builder, value, line.count)
                    builder.store(multiply_add(builder, value, columns, builder.load(total)), total)
            with builder.if_then(builder.icmp_signed(">", start, index(0))):
                for row, total in zip(rows, sums, strict=True):
                    earlier = builder.load(at(out, row, to_column), align=itemsize)
                    builder.store(builder.fadd(builder.load(total), earlier), total)
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(total), at(out, row, to_column), align=itemsize)
        return context.get_dummy_value()

    return types.none(A, B, C, where), generate


@compiled()
def _panel_product(A: ndarray, B: ndarray, b: int, out: ndarray, c: int) -> None:
    """Set up to a cache line of the columns of `out`, from c on, to A·B[:, b:]."""
    width, depth = _LINE_BYTES // out.itemsize, len(B)
    ragged = out.shape[1] - c < width
    target = np.empty((len(A), width), out.dtype) if ragged else out
    for start in range(0, depth, _RUN):
        _run_of_products(A, B, target, (start, min(start + _RUN, depth), b, 0 if ragged else c))
    for i in range(len(A) if ragged else 0):
        for j in range(out.shape[1] - c):
            out[i, c + j] = target[i, j]


@compiled()
def packed_product(A: ndarray, B: ndarray, panels: ndarray, out: ndarray) -> None:
    """out = A·B, given `pack(B)`."""
    if not len(panels):
        np.dot(A, B, out)
    for p in range(len(panels)):
        _panel_product(A, panels[p], 0, out, p * panels.shape[2])


@compiled()
def flat_product(A: ndarray, B: ndarray, out: ndarray) -> None:
    """out = A·B, for an A of few rows and a B that is used only once."""
    width, n_columns = _LINE_BYTES // out.itemsize, B.shape[1]
    if len(A) > NARROW or n_columns < width:
        np.dot(A, B, out)
        return
    for column in range(0, n_columns, width):
        first = min(column, n_columns - width)  # The last panel overlaps the one before.
        _panel_product(A, B, first, out, first)
