"""Matrix products, roots and powers that keep their type's digits in few instructions."""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

# The Taylor series of 2^x, which is exact to float64's rounding for |x| ≤ 1/2.
_DEGREE = constexpr(12)
_SERIES = constexpr(tuple(math.log(2) ** n / math.factorial(n) for n in range(13)))
# A sum with one of these has no bits left for a fraction, and the integer in its lowest bits.
_ROUNDER_32, _ROUNDER_64 = constexpr(1.5 * 2**23), constexpr(1.5 * 2**52)
# Well within float32's range.
_TINY, _HUGE = constexpr(2.0**-120), constexpr(2.0**120)


@triton.jit
def nearest_integer(x: tensor) -> tensor:
    """For float32 numbers under 2²²."""
    return (x + _ROUNDER_32) - _ROUNDER_32


@triton.jit
def power_of_two(exponent: tensor) -> tensor:
    """Exactly 2^exponent, as a float of the integer's size."""
    if exponent.dtype == tl.int32:
        power = ((exponent + 127) << 23).to(tl.float32, bitcast=True)
    else:
        power = ((exponent + 1023) << 52).to(tl.float64, bitcast=True)
    return power


@triton.jit
def exp2(x: tensor) -> tensor:
    """2^x; in float64 only for |x| < 1000.

    CUDA's float64 functions branch for extreme arguments. That keeps the compiler from
    interleaving a tile's entries, so this and `root` do without.
    """
    if x.dtype == tl.float32:
        result = tl.exp2(x)
    else:
        shifted = x + _ROUNDER_64
        fraction = x - (shifted - _ROUNDER_64)
        result = tl.full(x.shape, _SERIES[_DEGREE], x.dtype)
        for n in tl.static_range(_DEGREE - 1, -1, -1):
            result = result * fraction + _SERIES[n]
        result *= power_of_two(shifted.to(tl.int64, bitcast=True))
    return result


@triton.jit
def root(s: tensor) -> tensor:
    """√s. In float64, a root beyond 2^±60 is only some number that is as extreme."""
    if s.dtype == tl.float32:
        r = tl.sqrt(s)
    else:
        inverse = tl.rsqrt(tl.maximum(s.to(tl.float32), _TINY)).to(s.dtype)
        r, half = s * inverse, inverse * 0.5
        # Each of Newton's steps adds the 22 bits that `inverse` has.
        for _ in tl.static_range(2):
            r += (s - r * r) * half
        r = tl.where(s < _HUGE, r, s)
    return r


@triton.jit
def tf32_halves(x: tensor) -> "tuple[tensor, tensor]":
    """A float32 rounded to the 11 bits of TF32, and what that leaves."""
    high = ((x.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, x - high


@triton.jit
def dot(a: tensor, b: tensor) -> tensor:
    """a·b. One TF32 product would keep only 11 bits, so float32 takes three."""
    if a.dtype == tl.float32:
        a_high, a_low = tf32_halves(a)
        b_high, b_low = tf32_halves(b)
        # Tensor cores round towards zero, so the small terms go in while the sum is small.
        result = tl.dot(a_low, b_high, input_precision="tf32")
        result = tl.dot(a_high, b_low, result, input_precision="tf32")
        result = tl.dot(a_high, b_high, result, input_precision="tf32")
    else:
        result = tl.dot(a, b, input_precision="ieee", out_dtype=a.dtype)
    return result


@triton.jit
def _evens_first(x: tensor) -> tensor:
    """In each group of 8 columns, the even ones and then the odd ones."""
    return x.reshape(x.shape[0], x.shape[1] // 8, 4, 2).permute(0, 1, 3, 2).reshape(x.shape)


@triton.jit
def weighted_sums(weights: tensor, values: tensor) -> tensor:
    """weights·values, for weights that come from a matrix product.

    A thread gets neighbouring columns of a product, and must supply columns 4 apart to the
    next. Summing in another order spares the threads an exchange.
    """
    return dot(_evens_first(weights), _evens_first(values.T).T)
