"""The formulas in vector instructions, with an exponential of our own since libm's has none."""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from ...._kernels.formulas import UNDERFLOW, Exponential, Formula, Power, Radial
from .code import Code
from .compiler import routine
from .values import Value, join

_LOG2_E = math.log2(math.e)
# An exponential is one long chain of operations. Taking this many vectors as one makes their
# chains alternate, which keeps the processor busy.
_CHAINS = 4


@cache
def _power_series(degree: int) -> list[float]:
    """A near-minimax polynomial for 2^x on [−½, ½] that is exactly 1 at 0."""
    nodes = np.cos(np.pi * (np.arange(2 * degree) + 0.5) / (2 * degree)) / 2
    quotient = np.expm1(np.log(2) * nodes) / nodes
    series = np.polynomial.Chebyshev.fit(nodes, quotient, degree - 1, domain=(-0.5, 0.5))
    return [1.0, *series.convert(kind=np.polynomial.Polynomial).coef]


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule. The constant term comes first."""
    *lower, leading = np.trim_zeros(list(coefficients), "b") or [0.0]
    value = x.like(leading)
    for coefficient in reversed(lower):
        value = value.times_plus(x, coefficient)
    return value


def _exp2(power: Value) -> Value:
    """2^power for power ≤ 0, to rounding, and 0 below 2^UNDERFLOW."""
    mantissa_bits, degree = (23, 5) if power.n_bits == 32 else (52, 11)
    # Adding this rounds to an integer, and leaves it in the lowest bits.
    magic = 1.5 * 2.0**mantissa_bits
    rounded = power + magic
    value = _polynomial(power - (rounded - magic), _power_series(degree))
    value = (value.bits() + (rounded.bits() << mantissa_bits)).bits()
    return power.like(0).where(power < UNDERFLOW, value)


def _profile(formula: Formula, s: Value) -> Value:
    """The formula at s, which must not be negative if it is a distance."""
    if isinstance(formula, Exponential):
        return _exp2(s * -_LOG2_E) * formula.factor
    if isinstance(formula, Radial):
        # In terms of r = √s, which saves a multiplication.
        r, root = s.sqrt(), math.sqrt(formula.stretch)
        terms = formula.constant, formula.linear * root, formula.square * formula.stretch
        factor = _polynomial(r, terms)
        if formula.inverse:
            factor += (r.like(formula.inverse / root) / r).where(r > 0, 0)
        return factor * _exp2(r * (-_LOG2_E * root))
    if isinstance(formula, Power):
        value = s.like(formula.factor)
        for bit in range(formula.degree.bit_length()):
            value = value * s if formula.degree >> bit & 1 else value
            s = s * s
        return value
    small, one = _exp2(abs(s) * (-2 * _LOG2_E)), s.like(1)
    value = (one - small) / (one + small)
    return one - value * value if formula.sloped else value.where(s > 0, value * -1)


def profiles(code: Code, formula: Formula, pairings: list[Value]) -> Iterator[Value]:
    """The formula at each vector, for a multiple of `_CHAINS` of them."""
    for first in range(0, len(pairings), _CHAINS):
        yield from _profile(formula, join(pairings[first : first + _CHAINS])).split(code.lanes)


@routine
def apply_profile(code: Code, formula: Formula) -> None:
    """``(pairings)``: replace each by the formula at it."""
    (pairings,) = code.begin(code.dtype)
    with code.loop(pairings.n_rows) as i:
        row = pairings.row(i)
        for vectors in code.sweep(pairings.n_columns, _CHAINS):
            values = profiles(code, formula, [columns.load(row) for columns in vectors])
            for columns, value in zip(vectors, values, strict=True):
                columns.store(row, value)
