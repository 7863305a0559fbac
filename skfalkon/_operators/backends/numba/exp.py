"""Exponentials that vectorise, which libm's does not."""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...._kernels.formulas import UNDERFLOW
from .jit import broadcast, multiply_add

# An exponential is one long chain of operations. Vectors several registers wide make the
# chains alternate, which keeps the processor busy; the narrower ones take what is left.
_VECTOR_BYTES = 128, 32


def _power_series(degree: int) -> list[float]:
    """A near-minimax polynomial for 2^x on [−½, ½] that is exactly 1 at 0."""
    nodes = np.cos(np.pi * (np.arange(2 * degree) + 0.5) / (2 * degree)) / 2
    quotient = np.expm1(np.log(2) * nodes) / nodes
    series = np.polynomial.Chebyshev.fit(nodes, quotient, degree - 1, domain=(-0.5, 0.5))
    return [1.0, *series.convert(kind=np.polynomial.Polynomial).coef]


def _exp2(builder: Any, power: Any, n_bits: int) -> Any:
    """The instructions of `exp2`, for a number or a vector."""
    mantissa_bits, degree = (23, 5) if n_bits == 32 else (52, 11)
    real, integer = power.type, ir.IntType(n_bits)
    if isinstance(real, ir.VectorType):
        integer = ir.VectorType(integer, real.count)
    # Adding this rounds to an integer, and leaves it in the lowest bits.
    magic = real(1.5 * 2.0**mantissa_bits)
    rounded = builder.fadd(power, magic)
    fraction = builder.fsub(power, builder.fsub(rounded, magic))
    *lower, leading = map(float, _power_series(degree))
    value = real(leading)
    for coefficient in reversed(lower):
        value = multiply_add(builder, value, fraction, real(coefficient))
    exponent = builder.shl(builder.bitcast(rounded, integer), integer(mantissa_bits))
    bits = builder.add(builder.bitcast(value, integer), exponent)
    underflows = builder.fcmp_ordered("<", power, real(UNDERFLOW))
    return builder.select(underflows, real(0.0), builder.bitcast(bits, real))


@intrinsic
def exp2(context: Any, x: Any) -> Any:
    """2^x for x ≤ 0, to rounding, and 0 below 2^UNDERFLOW."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _exp2(builder, arguments[0], x.bitwidth)

    return x(x), generate


@intrinsic
def decay(context: Any, row: Any, own: Any, norms: Any, rate: Any, polynomial: Any) -> Any:
    """With s = max(row + own + norms, 0), set row to 2^(rate·s) if `polynomial` is None.

    Otherwise set it to polynomial(r)·2^(rate·r) at r = √s, the constant term first.
    """
    if row.layout != "C" or norms.layout != "C" or not row.dtype == norms.dtype == own == rate:
        return None
    n_bits = own.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = context.make_array(row)(context, builder, arguments[0])
        others = context.make_array(norms)(context, builder, arguments[2])
        terms = [] if polynomial == types.none else cgutils.unpack_tuple(builder, arguments[4])
        index = values.nitems.type

        def sweep(start: Any, width: int) -> Any:
            vector = ir.VectorType(arguments[1].type, width)
            spread = partial(broadcast, builder, width=width)
            stop = builder.and_(values.nitems, index(-width))
            with cgutils.for_range_slice(builder, start, stop, index(width)) as (j, _):
                here, there = (
                    builder.bitcast(builder.gep(array.data, [j]), vector.as_pointer())
                    for array in (values, others)
                )
                s = builder.fadd(builder.load(here, align=1), spread(arguments[1]))
                s = builder.fadd(s, builder.load(there, align=1))
                s = builder.select(builder.fcmp_ordered(">", s, vector(0.0)), s, vector(0.0))
                if terms:
                    kind, name = ir.FunctionType(vector, [vector]), f"llvm.sqrt.v{width}f{n_bits}"
                    s = builder.call(
                        cgutils.get_or_insert_function(builder.module, kind, name), [s]
                    )
                value = _exp2(builder, builder.fmul(s, spread(arguments[3])), n_bits)
                if terms:
                    factor = spread(terms[-1])
                    for term in reversed(terms[:-1]):
                        factor = multiply_add(builder, factor, s, spread(term))
                    value = builder.fmul(factor, value)
                builder.store(value, here, align=1)
            return stop

        start = index(0)
        for width in (*(8 * n_bytes // n_bits for n_bytes in _VECTOR_BYTES), 1):
            start = sweep(start, width)
        return context.get_dummy_value()

    return types.none(row, own, norms, rate, polynomial), generate
