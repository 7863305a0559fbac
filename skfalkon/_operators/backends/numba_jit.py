"""The compiler's settings, and scalar functions that LLVM can vectorise."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..._kernels.kernels import UNDERFLOW


def compiled(reorder_sums: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile at first use, without the GIL, and cache on disk where possible."""
    fastmath = {"contract", "nsz"} | ({"reassoc"} if reorder_sums else set())
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # Neither the package nor the user's cache is writable.
            return numba.njit(**options)(function)

    return decorate


@intrinsic
def like(context: Any, model: Any, value: Any) -> Any:
    """`value` in the type of `model`: a bare constant would promote to float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], value, model)

    return model(model, value), generate


def _power_series(degree: int) -> list[float]:
    """A near-minimax polynomial for 2^x on [−½, ½] that is exactly 1 at 0."""
    nodes = np.cos(np.pi * (np.arange(2 * degree) + 0.5) / (2 * degree)) / 2
    quotient = np.expm1(np.log(2) * nodes) / nodes
    series = np.polynomial.Chebyshev.fit(nodes, quotient, degree - 1, domain=(-0.5, 0.5))
    return [1.0, *series.convert(kind=np.polynomial.Polynomial).coef]


@intrinsic
def exp2(context: Any, x: Any) -> Any:
    """2^x for x ≤ 0, to rounding, and 0 below 2^UNDERFLOW. libm's does not vectorise."""
    mantissa_bits, degree = (23, 5) if x == types.float32 else (52, 11)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (power,) = arguments
        real, integer = power.type, ir.IntType(x.bitwidth)
        # Adding this rounds to an integer, and leaves it in the lowest bits.
        magic = real(1.5 * 2.0**mantissa_bits)
        rounded = builder.fadd(power, magic)
        fraction = builder.fsub(power, builder.fsub(rounded, magic))
        *lower, leading = _power_series(degree)
        value = real(leading)
        for coefficient in reversed(lower):
            product = builder.fmul(value, fraction, flags=["contract"])
            value = builder.fadd(product, real(coefficient), flags=["contract"])
        exponent = builder.shl(builder.bitcast(rounded, integer), integer(mantissa_bits))
        bits = builder.add(builder.bitcast(value, integer), exponent)
        underflows = builder.fcmp_ordered("<", power, real(UNDERFLOW))
        return builder.select(underflows, real(0.0), builder.bitcast(bits, real))

    return x(x), generate
