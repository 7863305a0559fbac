"""The Triton kernels: pairing, profile and reduction of a tile, without leaving the chip.

Every built-in kernel is symmetric, so nothing here tells rows from centres. A program
owns `OWN` points of A and sweeps over points of B, `STEP` at a time; a transposed product
swaps A and B. No two programs write to one place, so results do not vary between runs.

A set of points is a tuple (values, squared norms, count) of contiguous rows. Positions
are 64-bit wherever they are multiplied by a width.
"""

import math

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from ...._kernels import formulas, pairings

SQEUCLIDEAN, MANHATTAN, DOT = map(constexpr, range(3))
# The kinds of formula. One travels as its kind, followed by its fields in their order.
EXPONENTIAL, RADIAL, POWER, TANH = map(constexpr, range(4))

_LOG2_E = constexpr(math.log2(math.e))
_UNDERFLOW = constexpr(formulas.UNDERFLOW)
_NEAR = constexpr(pairings.NEAR)
# Up to this many columns, a loop beats a matrix product that is padded to 16.
_NARROW = constexpr(4)

# Quoted where it is used, because Triton evaluates the names in a signature.
Cloud = tuple[tensor, tensor, tensor]


@triton.jit
def _dot(a: tensor, b: tensor) -> tensor:
    # Triton's default, plain TF32, keeps 10 bits: too few for a difference of squares.
    precision: constexpr = "tf32x3" if a.dtype == tl.float32 else "ieee"
    return tl.dot(a, b, input_precision=precision, out_dtype=a.dtype)


@triton.jit
def _load(values: tensor, i: tensor, count: tensor, columns: tensor, WIDTH: constexpr) -> tensor:
    """Those rows and columns of a matrix, with zeros beyond its edges."""
    inside = (i < count)[:, None] & (columns < WIDTH)[None, :]
    return tl.load(values + i[:, None] * WIDTH + columns[None, :], inside, 0.0)


@triton.jit
def _pair_by_loop(
    A: "Cloud", B: "Cloud", i: tensor, j: tensor, PAIRING: constexpr, WIDTH: constexpr
) -> tensor:
    s = tl.zeros((i.shape[0], j.shape[0]), A[0].dtype.element_ty)
    for column in range(WIDTH):
        a = tl.load(A[0] + i * WIDTH + column, i < A[2], 0.0)[:, None]
        b = tl.load(B[0] + j * WIDTH + column, j < B[2], 0.0)[None, :]
        if PAIRING == DOT:
            s += a * b
        elif PAIRING == MANHATTAN:
            s += tl.abs(a - b)
        else:
            s += (a - b) * (a - b)
    return s


@triton.jit
def _pair(
    A: "Cloud",
    B: "Cloud",
    i: tensor,
    j: tensor,
    head: tensor,
    norms: tensor,
    PAIRING: constexpr,
    WIDTH: constexpr,
    CAREFUL: constexpr,
) -> tensor:
    """s(A[i], B[j]). The first columns and the norms of A[i] are loaded once, by the caller."""
    if PAIRING == MANHATTAN or WIDTH <= _NARROW:
        s = _pair_by_loop(A, B, i, j, PAIRING, WIDTH)
    else:
        DEPTH: constexpr = head.shape[1]
        columns = tl.arange(0, DEPTH)
        s = _dot(head, tl.trans(_load(B[0], j, B[2], columns, WIDTH)))
        if WIDTH > DEPTH:
            for start in range(DEPTH, WIDTH, DEPTH):
                a = _load(A[0], i, A[2], start + columns, WIDTH)
                s += _dot(a, tl.trans(_load(B[0], j, B[2], start + columns, WIDTH)))
        if PAIRING == SQEUCLIDEAN:
            s = norms[:, None] + tl.load(B[1] + j, j < B[2], 0.0)[None, :] - 2 * s
            # Unlike `maximum`, this keeps the NaN of an overflow.
            s = tl.where(s < 0, 0.0, s)
            if CAREFUL:  # noqa: SIM102  (decided when compiling, unlike the next line)
                if tl.min(s - _NEAR * norms[:, None]) < 0:
                    s = _pair_by_loop(A, B, i, j, PAIRING, WIDTH)
    return s


@triton.jit
def _decay(t: tensor) -> tensor:
    exponent = t * -_LOG2_E
    return tl.where(exponent <= _UNDERFLOW, 0.0, tl.exp2(exponent))


@triton.jit
def _radial(
    s: tensor,
    STRETCH: constexpr,
    CONSTANT: constexpr,
    LINEAR: constexpr,
    SQUARE: constexpr,
    INVERSE: constexpr,
) -> tensor:
    t = tl.sqrt(s * STRETCH)
    factor = tl.full(t.shape, CONSTANT, t.dtype)
    if LINEAR != 0:
        factor += t * LINEAR
    if SQUARE != 0:
        factor += s * (STRETCH * SQUARE)
    if INVERSE != 0:
        factor += tl.where(t == 0, 0.0, INVERSE / tl.where(t == 0, 1.0, t))
    return factor * _decay(t)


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
    e, q = _decay(2 * tl.abs(x)), x * x
    far = tl.where(x < 0, e - 1, 1 - e) / (1 + e)
    # 1 − e cancels near zero, where the series is exact to rounding.
    reach: constexpr = 1 / 16 if x.dtype == tl.float32 else 1 / 1024
    series = x * (1 + q * (-1 / 3 + q * (2 / 15 + q * (-17 / 315 + q * (62 / 2835)))))
    return tl.where(q < reach, series, far)


@triton.jit
def _apply(s: tensor, coef0: tensor, FORMULA: constexpr) -> tensor:
    if FORMULA[0] == EXPONENTIAL:
        k = FORMULA[1] * _decay(s)
    elif FORMULA[0] == RADIAL:
        k = _radial(s, FORMULA[1], FORMULA[2], FORMULA[3], FORMULA[4], FORMULA[5])
    elif FORMULA[0] == POWER:
        k = FORMULA[2] * _power(s + coef0, FORMULA[1])
    else:
        k = _tanh(s + coef0)
        if FORMULA[1]:
            k = 1 - k * k
    return k


@triton.jit
def _own(
    A: "Cloud", block: tensor, WIDTH: constexpr, OWN: constexpr, DEPTH: constexpr
) -> "tuple[tensor, tensor, tensor]":
    """The positions, first columns and norms of a program's points."""
    i = block.to(tl.int64) * OWN + tl.arange(0, OWN)
    return i, _load(A[0], i, A[2], tl.arange(0, DEPTH), WIDTH), tl.load(A[1] + i, i < A[2], 0.0)


@triton.jit(do_not_specialize=["n_a", "n_b", "span"])
def product(
    a: tensor,
    a_norms: tensor,
    n_a: tensor,
    b: tensor,
    b_norms: tensor,
    n_b: tensor,
    offset: tensor,
    vectors: tensor,
    out: tensor,
    span: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    CAREFUL: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    DEPTH: constexpr,
    N_VECTORS: constexpr,
    CHUNK: constexpr,
) -> None:
    """out[p] = k(A, B[p])·vectors[p] for each part p of `span` points of B.

    The grid is (blocks of A, parts of B, chunks of the vectors).
    """
    A, B, coef0 = (a, a_norms, n_a), (b, b_norms, n_b), tl.load(offset)
    i, head, norms = _own(A, tl.program_id(0), WIDTH, OWN, DEPTH)
    part = tl.program_id(1).to(tl.int64)
    columns = tl.program_id(2) * CHUNK + tl.arange(0, CHUNK)
    total = tl.zeros((OWN, CHUNK), head.dtype)
    for start in range(0, tl.minimum(span, n_b - part * span).to(tl.int32), STEP):
        j = part * span + start + tl.arange(0, STEP)
        k = _apply(_pair(A, B, i, j, head, norms, PAIRING, WIDTH, CAREFUL), coef0, FORMULA)
        if N_VECTORS == 1:
            total += tl.sum(k * tl.load(vectors + j, j < n_b, 0.0)[None, :], 1)[:, None]
        else:
            total += _dot(k, _load(vectors, j, n_b, columns, N_VECTORS))
    places = (part * n_a + i)[:, None] * N_VECTORS + columns[None, :]
    tl.store(out + places, total, (i < n_a)[:, None] & (columns < N_VECTORS)[None, :])


@triton.jit(do_not_specialize=["n_a", "n_b", "n_out", "stride"])
def entries(
    a: tensor,
    a_norms: tensor,
    n_a: tensor,
    b: tensor,
    b_norms: tensor,
    n_b: tensor,
    offset: tensor,
    scale: tensor,
    out: tensor,
    n_out: tensor,
    stride: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    CAREFUL: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    DEPTH: constexpr,
    ADD: constexpr,
) -> None:
    """out[j] = k(B[j], A); or with `ADD`, out[j mod n_out] += scale[j]·k(B[j], A)."""
    A, B, coef0 = (a, a_norms, n_a), (b, b_norms, n_b), tl.load(offset)
    # Only a grid's first axis may be longer than 65,535.
    n_blocks = tl.cdiv(n_a, OWN)
    i, head, norms = _own(A, tl.program_id(0) % n_blocks, WIDTH, OWN, DEPTH)
    rows = (tl.program_id(0) // n_blocks).to(tl.int64) * STEP + tl.arange(0, STEP)
    places = out + rows[None, :] * stride + i[:, None]
    inside = (i < n_a)[:, None] & (rows < n_out)[None, :]
    if ADD:
        total = tl.load(places, inside, 0.0)
        for lap in range(0, n_b, n_out):
            j = rows + lap
            s = _pair(A, B, i, j, head, norms, PAIRING, WIDTH, CAREFUL)
            k = _apply(s, coef0, FORMULA).to(total.dtype)
            total += k * tl.load(scale + j, j < n_b, 0.0)[None, :]
    else:
        s = _pair(A, B, i, rows, head, norms, PAIRING, WIDTH, CAREFUL)
        total = _apply(s, coef0, FORMULA)
    tl.store(places, total, inside)


@triton.jit(do_not_specialize=["n_a", "n_b", "span"])
def gradient(
    a: tensor,
    a_norms: tensor,
    n_a: tensor,
    b: tensor,
    b_norms: tensor,
    n_b: tensor,
    offset: tensor,
    left: tensor,
    right: tensor,
    out: tensor,
    span: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    CAREFUL: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    DEPTH: constexpr,
    RANK: constexpr,
) -> None:
    """out[p] = the gradient for A of Σ (left·right[p]ᵀ) ∘ k(A, B[p]), in parts as `product`.

    One more column has the gradient for a constant added to each row's pairings. The grid
    is (blocks of A, parts of B, chunks of the features).
    """
    A, B, coef0 = (a, a_norms, n_a), (b, b_norms, n_b), tl.load(offset)
    i, head, norms = _own(A, tl.program_id(0), WIDTH, OWN, DEPTH)
    L, R = (left, a_norms, n_a), (right, b_norms, n_b)
    factors = _load(left, i, n_a, tl.arange(0, 16), RANK)
    part, first = tl.program_id(1).to(tl.int64), tl.program_id(2) * DEPTH
    columns = first + tl.arange(0, DEPTH)
    total, sums = tl.zeros((OWN, DEPTH), head.dtype), tl.zeros((OWN,), head.dtype)
    for start in range(0, tl.minimum(span, n_b - part * span).to(tl.int32), STEP):
        j = part * span + start + tl.arange(0, STEP)
        s = _pair(A, B, i, j, head, norms, PAIRING, WIDTH, CAREFUL)
        weighted = _apply(s, coef0, FORMULA)
        weighted *= _pair(L, R, i, j, factors, norms, DOT, RANK, False)
        sums += tl.sum(weighted, 1)
        if PAIRING == MANHATTAN:
            for column in range(first, tl.minimum(first + DEPTH, WIDTH)):
                x = tl.load(a + i * WIDTH + column, i < n_a, 0.0)[:, None]
                z = tl.load(b + j * WIDTH + column, j < n_b, 0.0)[None, :]
                signed = tl.where(x > z, weighted, tl.where(x < z, -weighted, 0.0))
                total += tl.where(columns[None, :] == column, tl.sum(signed, 1)[:, None], 0.0)
        else:
            total += _dot(weighted, _load(b, j, n_b, columns, WIDTH))
    if PAIRING == SQEUCLIDEAN:
        total = 2 * (sums[:, None] * _load(a, i, n_a, columns, WIDTH) - total)
    rows = out + (part * n_a + i) * (WIDTH + 1)
    tl.store(
        rows[:, None] + columns[None, :], total, (i < n_a)[:, None] & (columns < WIDTH)[None, :]
    )
    if first == 0:
        tl.store(rows + WIDTH, sums, i < n_a)
