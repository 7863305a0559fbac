"""The formulas of `_kernels.formulas`, for a tile of pairings.

A formula travels as a tuple: its kind, followed by its fields in their order.
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ...._kernels import formulas
from .arithmetic import exp2, root

EXPONENTIAL, RADIAL, POWER, TANH = map(constexpr, range(4))

_LOG2_E = constexpr(math.log2(math.e))
_UNDERFLOW = constexpr(formulas.UNDERFLOW)


@triton.jit
def _decay(x: tensor, RATE: constexpr, FLUSH: constexpr) -> tensor:
    """exp(−RATE·x)."""
    exponent = x * (-RATE * _LOG2_E)
    decay = exp2(exponent)
    if FLUSH or x.dtype == tl.float64:
        decay = tl.where(exponent <= _UNDERFLOW, 0.0, decay)
    return decay


@triton.jit
def _radial(s: tensor, FORMULA: constexpr, FLUSH: constexpr) -> tensor:
    # t = RATE·r. The coefficients take the factor, which spares each entry a multiplication.
    r = tl.sqrt(s) if FORMULA[5] != 0 else root(s)
    RATE: constexpr = FORMULA[1] ** 0.5
    factor = tl.full(r.shape, FORMULA[2], r.dtype)
    if FORMULA[3] != 0:
        factor += r * (FORMULA[3] * RATE)
    if FORMULA[4] != 0:
        factor += s * (FORMULA[4] * FORMULA[1])
    if FORMULA[5] != 0:
        factor += tl.where(r == 0, 0.0, (FORMULA[5] / RATE) / tl.where(r == 0, 1.0, r))
    return factor * _decay(r, RATE, FLUSH)


@triton.jit
def _power(x: tensor, DEGREE: constexpr) -> tensor:
    result = tl.full(x.shape, 1, x.dtype)
    for bit in tl.static_range(6):
        if (DEGREE >> bit) & 1:
            result *= x
        if DEGREE >> (bit + 1):
            x *= x
    return result


@triton.jit
def _tanh(x: tensor) -> tensor:
    e, q = _decay(tl.abs(x), 2, False), x * x
    far = tl.where(x < 0, e - 1, 1 - e) / (1 + e)
    # 1 − e cancels near zero, where the series is exact to rounding.
    reach: constexpr = 1 / 16 if x.dtype == tl.float32 else 1 / 1024
    series = x * (1 + q * (-1 / 3 + q * (2 / 15 + q * (-17 / 315 + q * (62 / 2835)))))
    return tl.where(q < reach, series, far)


@triton.jit
def apply(s: tensor, coef0: tensor, FORMULA: constexpr, FLUSH: constexpr) -> tensor:
    """The formula at s. With `FLUSH`, entries under 2^UNDERFLOW become zero."""
    if FORMULA[0] == EXPONENTIAL:
        k = FORMULA[1] * _decay(s, 1, FLUSH)
    elif FORMULA[0] == RADIAL:
        k = _radial(s, FORMULA, FLUSH)
    elif FORMULA[0] == POWER:
        k = FORMULA[2] * _power(s + coef0, FORMULA[1])
    else:
        k = _tanh(s + coef0)
        if FORMULA[1]:
            k = 1 - k * k
    return k
