"""The formulas in vector instructions, with an exponential of our own since libm's has none."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ...._kernels.formulas import UNDERFLOW, Exponential, Formula, Power, Radial
from .code import Code
from .compiler import routine
from .values import Value


@cache
def _power_series(degree: int) -> list[float]:
    """A near-minimax polynomial for 2^x on [−½, ½] that is exactly 1 at 0."""
    nodes = np.cos(np.pi * (np.arange(2 * degree) + 0.5) / (2 * degree)) / 2
    quotient = np.expm1(np.log(2) * nodes) / nodes
    series = np.polynomial.Chebyshev.fit(nodes, quotient, degree - 1, domain=(-0.5, 0.5))
    return [1.0, *series.convert(kind=np.polynomial.Polynomial).coef]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    *lower, leading = np.polynomial.polynomial.polytrim(coefficients).tolist()
    value = x.like(leading)
    for coefficient in reversed(lower):
        value = value.times_plus(x, coefficient)
    return value


def _decay(x: Value, rate: float) -> Value:
    """exp(−rate·x) to rounding, and 0 below 2^UNDERFLOW. x must not be negative."""
    mantissa_bits, degree = (23, 5) if x.n_bits == 32 else (52, 11)
    to_power_of_2 = -rate * math.log2(math.e)
    # Adding this rounds to an integer, and leaves it in the lowest bits.
    magic = 1.5 * 2.0**mantissa_bits
    rounded = x.times_plus(to_power_of_2, magic)
    fraction = x.times_plus(to_power_of_2, x.like(magic) - rounded)
    value = _polynomial(fraction, _power_series(degree))
    value = (value.bits() + (rounded.bits() << mantissa_bits)).bits()
    return x.like(0).where(x > UNDERFLOW / to_power_of_2, value)


def profile(formula: Formula, s: Value) -> Value:
    """The formula at s, which must not be negative if it is a distance."""
    if isinstance(formula, Exponential):
        return _decay(s, 1) * formula.factor
    if isinstance(formula, Radial):
        # In terms of r = √s, which saves a multiplication.
        r, root = s.sqrt(), math.sqrt(formula.stretch)
        terms = formula.constant, formula.linear * root, formula.square * formula.stretch
        factor = _polynomial(r, terms)
        if formula.inverse:
            factor += (r.like(formula.inverse / root) / r).where(r > 0, 0)
        return factor * _decay(r, root)
    if isinstance(formula, Power):
        value = s.like(formula.factor)
        for bit in range(formula.degree.bit_length()):
            value = value * s if formula.degree >> bit & 1 else value
            s = s * s
        return value
    small, one = _decay(abs(s), 2), s.like(1)
    value = (one - small) / (one + small)
    return one - value * value if formula.sloped else value.where(s > 0, value * -1)


@routine
def apply_profile(code: Code, formula: Formula) -> None:
    """``(pairings)``: replace each by the formula at it."""
    (pairings,) = code.begin(code.dtype)
    for (columns,) in code.sweep(pairings.n_rows * pairings.n_columns):
        columns.store(pairings.data, profile(formula, columns.load(pairings.data)))
