"""A tile of the pairing s(A[i], B[j]), for clouds that `operands.prepare` has filled.

‖a‖² + ‖b‖² − 2a·b runs on tensor cores, but its rounding grows with ‖a‖². So there are three
ways to a squared distance, each for points further from the origin than the last:

1. The expansion as it stands.
2. In float32, the expansion on a lattice, where the large terms cancel exactly.
3. Differences, for a tile that has a pair too near for either.

Loads of A do not change in a program's loop, and the compiler moves them out of it.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ...._kernels import pairings
from .arithmetic import dot
from .operands import (
    COARSE,
    FINE,
    HIGH,
    LAST,
    LOW,
    NORM,
    REST,
    UNIT,
    WHOLE,
    Cloud,
    load_row,
    load_rows,
    part_of,
)

SQEUCLIDEAN, MANHATTAN, DOT = map(constexpr, range(3))
# Up to this many columns, a loop beats a matrix product that is padded to 16.
NARROW = constexpr(4)

_NEAR = constexpr(pairings.NEAR)
# The expansion on the lattice rounds some 256 times less than the plain one. So it is safe
# for larger norms, and beyond those for nearer pairs, by these factors, which leave a margin.
_LARGER, _NEARER = constexpr(32), constexpr(128)


@triton.jit
def _add_differences(
    s: tensor, A: "Cloud", B: "Cloud", i: tensor, j: tensor, PAIRING: constexpr, WIDTH: constexpr
) -> tensor:
    for column in range(WIDTH):
        a, b = load_row(A, column, i[:, None]), load_row(B, column, j[None, :])
        if PAIRING == MANHATTAN:
            s += tl.abs(a - b)
        else:
            s += (a - b) * (a - b)
    return s


@triton.jit
def inner(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    """a·b, from the tables."""
    s = tl.zeros((i.shape[0], j.shape[0]), A[0].dtype.element_ty)
    if WIDTH <= NARROW:
        for column in tl.static_range(WIDTH):
            s += load_row(A, column, i)[:, None] * load_row(B, column, j)[None, :]
    else:
        for first in range(0, WIDTH, DEPTH):
            columns = first + tl.arange(0, DEPTH)
            s += dot(load_rows(A, columns, i, WIDTH), tl.trans(load_rows(B, columns, j, WIDTH)))
    return s


@triton.jit
def _plain_terms(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, first: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    a_high = tl.load(part_of(A, HIGH, i, first, WIDTH, DEPTH))
    a_low = tl.load(part_of(A, LOW, i, first, WIDTH, DEPTH))
    b_high = tl.load(part_of(B, HIGH, j, first, WIDTH, DEPTH)).T
    b_low = tl.load(part_of(B, LOW, j, first, WIDTH, DEPTH)).T
    # Tensor cores round towards zero, so the small terms go in while the sum is small.
    return tl.dot(a_high, b_high, tl.dot(a_high, b_low, tl.dot(a_low, b_high)))


@triton.jit
def _plain_products(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    products = _plain_terms(A, B, i, j, 0, WIDTH, DEPTH)
    for first in range(DEPTH, WIDTH, DEPTH):
        products += _plain_terms(A, B, i, j, first, WIDTH, DEPTH)
    return products


@triton.jit
def _plain(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    a_unit, a_norm = load_row(A, WIDTH + UNIT, i), load_row(A, WIDTH + NORM, i)
    b_unit, b_norm = load_row(B, WIDTH + UNIT, j), load_row(B, WIDTH + NORM, j)
    return _expand(_plain_products(A, B, i, j, WIDTH, DEPTH), a_unit, a_norm, b_unit, b_norm)


@triton.jit
def _expand(
    products: tensor, a_unit: tensor, a_norm: tensor, b_unit: tensor, b_norm: tensor
) -> tensor:
    """a_norm + b_norm − 2·a_unit·b_unit·products, in two multiply-adds for an entry."""
    factor = -2 * a_unit
    partial = products * b_unit[None, :] + tl.div_rn(a_norm, factor)[:, None]
    return partial * factor[:, None] + b_norm[None, :]


@triton.jit
def _lattice_terms(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, first: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> "tuple[tensor, tensor]":
    a_whole = tl.load(part_of(A, WHOLE, i, first, WIDTH, DEPTH))
    a_rest = tl.load(part_of(A, REST, i, first, WIDTH, DEPTH))
    a_last = tl.load(part_of(A, LAST, i, first, WIDTH, DEPTH))
    b_whole = tl.load(part_of(B, WHOLE, j, first, WIDTH, DEPTH)).T
    b_rest = tl.load(part_of(B, REST, j, first, WIDTH, DEPTH)).T
    b_last = tl.load(part_of(B, LAST, j, first, WIDTH, DEPTH)).T
    small = tl.dot(a_rest, b_rest, tl.dot(a_whole, b_last, tl.dot(a_last, b_whole)))
    return tl.dot(a_whole, b_whole), tl.dot(a_whole, b_rest, tl.dot(a_rest, b_whole, small))


@triton.jit
def _on_lattice(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    a_unit, b_unit = load_row(A, WIDTH + UNIT, i), load_row(B, WIDTH + UNIT, j)
    a_coarse, b_coarse = load_row(A, WIDTH + COARSE, i), load_row(B, WIDTH + COARSE, j)
    a_fine, b_fine = load_row(A, WIDTH + FINE, i), load_row(B, WIDTH + FINE, j)
    coarse, fine = _lattice_terms(A, B, i, j, 0, WIDTH, DEPTH)
    for first in range(DEPTH, WIDTH, DEPTH):
        more_coarse, more_fine = _lattice_terms(A, B, i, j, first, WIDTH, DEPTH)
        coarse, fine = coarse + more_coarse, fine + more_fine
    # Near points have units within a factor of two, so that the first term is exact.
    exact = _expand(coarse, a_unit, a_coarse, b_unit, b_coarse)
    return exact + _expand(fine, a_unit, a_fine, b_unit, b_fine)


@triton.jit
def largest_norm(A: "Cloud", i: tensor, WIDTH: constexpr) -> tensor:
    return tl.max(load_row(A, WIDTH + NORM, i))


@triton.jit
def pair(
    A: "Cloud",
    B: "Cloud",
    i: tensor,
    j: tensor,
    largest: tensor,
    PAIRING: constexpr,
    WIDTH: constexpr,
    DEPTH: constexpr,
    SAFE: constexpr,
    CAREFUL: constexpr,
) -> tensor:
    """s(A[i], B[j]), where `largest` is the `largest_norm` of either.

    The plain expansion is enough up to the norm `SAFE`, and is all there is unless `CAREFUL`.
    Only near pairs lose digits, and their norms are alike, so those of one side tell.
    """
    if PAIRING == DOT and WIDTH > NARROW and A[0].dtype.element_ty == tl.float32:
        s = _plain_products(A, B, i, j, WIDTH, DEPTH)
    elif PAIRING == DOT:
        s = inner(A, B, i, j, WIDTH, DEPTH)
    elif PAIRING == MANHATTAN or WIDTH <= NARROW:
        s = tl.zeros((i.shape[0], j.shape[0]), A[0].dtype.element_ty)
        s = _add_differences(s, A, B, i, j, PAIRING, WIDTH)
    else:
        norms = load_row(A, WIDTH + NORM, i)
        LARGEST: constexpr = SAFE if norms.dtype == tl.float64 else SAFE * _LARGER
        NEAR: constexpr = _NEAR if norms.dtype == tl.float64 else _NEAR / _NEARER
        if norms.dtype == tl.float64:
            s = norms[:, None] + load_row(B, WIDTH + NORM, j)[None, :]
            s -= 2 * inner(A, B, i, j, WIDTH, DEPTH)
        elif CAREFUL:
            s = _on_lattice(A, B, i, j, WIDTH, DEPTH)
        else:
            s = _plain(A, B, i, j, WIDTH, DEPTH)
        if CAREFUL:  # noqa: SIM102  (decided when compiling, unlike the next lines)
            if largest > LARGEST:
                nearest = tl.where(norms > LARGEST, norms * NEAR, -float("inf"))
                if tl.min(tl.min(s, 1) - nearest) < 0:
                    # Zeros that are made from s keep its layout in the registers.
                    s = _add_differences(tl.minimum(tl.abs(s), 0.0), A, B, i, j, PAIRING, WIDTH)
        # Rounding can make it negative. This costs no instruction, and keeps a NaN.
        s = tl.abs(s)
    return s
