"""Dot products of a few points with all centres, for narrow data.

BLAS would repack the centres and clear the output for every tile, which for few columns
costs more than the arithmetic. Here the centres are packed once, in panels of a cache
line for each column, and a panel's products with a few points stay in registers.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy import ndarray

from .numba_jit import compiled

_LINE_BYTES = 64
# Beyond this, a panel and its points outgrow the first-level cache.
_MOST_COLUMNS = 160
#: A tile of a multiple of this many rows leaves no ragged group, here or in the reductions.
GROUP = 24


def pack(by_feature: ndarray) -> ndarray:
    """Panels of shape (n_features, centres in a cache line), or none where BLAS is faster.

    The last panel ends at the last centre, so it may overlap the one before.
    """
    (n_features, n_centers), width = by_feature.shape, _LINE_BYTES // by_feature.itemsize
    if n_centers < width or n_features > _MOST_COLUMNS:
        return np.empty((0, 0, width), by_feature.dtype)
    starts = np.arange(0, n_centers, width).clip(max=n_centers - width)
    return np.ascontiguousarray(by_feature[:, starts[:, None] + np.arange(width)].swapaxes(0, 1))


@intrinsic
def _panel_products(context: Any, points: Any, panel: Any, out: Any, column: Any) -> Any:
    """out[:, column : column + width] = points·panel."""
    if any(array.layout != "C" for array in (points, panel, out)):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        A, B, C = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        n_rows, n_features = cgutils.unpack_tuple(builder, A.shape)
        stride, index = cgutils.unpack_tuple(builder, C.shape)[1], n_rows.type
        itemsize = points.dtype.bitwidth // 8
        line = ir.VectorType(context.get_data_type(points.dtype), _LINE_BYTES // itemsize)
        lane = ir.IntType(32)
        first_lane = ir.Constant(ir.VectorType(lane, line.count), None)
        # Twelve sums in flight hide the latency of a multiply-add, and fit the registers.
        height = 12 if "+avx512f" in context.codegen().magic_tuple()[2] else 6
        sums = [cgutils.alloca_once(builder, line) for _ in range(height)]

        def at(array: Any, row: Any, width: Any, offset: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, width), offset)])

        with cgutils.for_range_slice(builder, index(0), n_rows, index(height)) as (first, _):
            last = builder.sub(n_rows, index(1))
            rows = [builder.add(first, index(i)) for i in range(height)]
            # A ragged group repeats its last row.
            rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
            for total in sums:
                builder.store(ir.Constant(line, None), total)
            with cgutils.for_range(builder, n_features) as feature:
                source = at(B, feature.index, index(line.count), index(0))
                centers = builder.load(builder.bitcast(source, line.as_pointer()), align=itemsize)
                for row, total in zip(rows, sums, strict=True):
                    value = builder.load(at(A, row, n_features, feature.index))
                    value = builder.insert_element(ir.Constant(line, None), value, lane(0))
                    value = builder.shuffle_vector(value, value, first_lane)
                    term = builder.fmul(value, centers, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
            for row, total in zip(rows, sums, strict=True):
                target = builder.bitcast(at(C, row, stride, arguments[3]), line.as_pointer())
                builder.store(builder.load(total), target, align=itemsize)
        return context.get_dummy_value()

    return types.none(points, panel, out, types.intp), generate


@compiled()
def products(points: ndarray, by_feature: ndarray, panels: ndarray, out: ndarray) -> None:
    """out = points·by_feature, given `pack(by_feature)`."""
    if not len(panels):
        np.dot(points, by_feature, out)
    width = panels.shape[2]
    for p in range(len(panels)):
        _panel_products(points, panels[p], out, min(p * width, out.shape[1] - width))
