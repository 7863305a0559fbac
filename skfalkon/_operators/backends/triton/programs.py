"""The Triton kernels: pairing, profile and reduction of a tile, without leaving the chip.

Every built-in kernel is symmetric, so nothing here tells rows from centres. A program
owns `OWN` points of A and sweeps over points of B, `STEP` at a time; a transposed product
swaps A and B. No two programs write to one place, so results do not vary between runs.

Points and factors come as padded clouds, which are small enough for 32-bit positions. What
comes straight from the caller is not specialised on, so that a slice with another alignment
or length never compiles another variant.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .arithmetic import weighted_sums
from .formulas import apply
from .operands import Cloud, load_row, load_rows
from .pairings import MANHATTAN, SQEUCLIDEAN, inner, largest_norm, pair


@triton.jit
def _part_of_b(n_steps: tensor, span: tensor) -> "tuple[tensor, tensor]":
    """The program's first step, and the one after its last."""
    first = tl.program_id(1) * span
    return first, tl.minimum(first + span, n_steps)


@triton.jit
def _add_products(
    total: tensor, k: tensor, V: "Cloud", j: tensor, columns: tensor, N_VECTORS: constexpr
) -> tensor:
    """total + k·V[j, columns]. A matrix product needs 16 columns."""
    if columns.shape[0] < 16:
        for column in tl.static_range(N_VECTORS):
            sums = tl.sum(k * load_row(V, column, j)[None, :], 1)[:, None]
            total = tl.where(columns[None, :] == column, total + sums, total)
    else:
        total += weighted_sums(k, load_rows(V, columns, j, N_VECTORS))
    return total


@triton.jit(do_not_specialize=["offset", "n_a", "n_steps", "span"])
def product(
    A: "Cloud",
    B: "Cloud",
    offset: tensor,
    V: "Cloud",
    out: tensor,
    n_a: tensor,
    n_steps: tensor,
    span: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    DEPTH: constexpr,
    SAFE: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    N_VECTORS: constexpr,
    CHUNK: constexpr,
    TWO_WAYS: constexpr,
) -> None:
    """out[p] = k(A, B[p])·V[p] for each part p of `span` steps through B.

    The grid is (blocks of A, parts of B, chunks of the vectors). With `TWO_WAYS`, a program
    whose own points are all safe takes a loop without care.
    """
    i = tl.program_id(0) * OWN + tl.arange(0, OWN)
    columns = tl.program_id(2) * CHUNK + tl.arange(0, CHUNK)
    steps, largest, coef0 = _part_of_b(n_steps, span), largest_norm(A, i, WIDTH), tl.load(offset)
    total = tl.zeros((OWN, CHUNK), coef0.dtype)
    # This compiles the loop once for each way, and a program runs one of them.
    for careful in tl.static_range(0 if TWO_WAYS else 1, 2):
        if not TWO_WAYS or (largest > SAFE) == (careful == 1):
            for step in range(steps[0], steps[1]):
                j = step * STEP + tl.arange(0, STEP)
                s = pair(A, B, i, j, largest, PAIRING, WIDTH, DEPTH, SAFE, careful)
                # Tiny entries do not slow a GPU, and flushing them would be a sixth of this loop.
                k = apply(s, coef0, FORMULA, N_VECTORS > 1)
                total = _add_products(total, k, V, j, columns, N_VECTORS)
    places = (tl.program_id(1).to(tl.int64) * n_a + i)[:, None] * N_VECTORS + columns[None, :]
    tl.store(out + places, total, (i < n_a)[:, None] & (columns < N_VECTORS)[None, :])


@triton.jit(do_not_specialize=["offset", "n_a", "n_b", "n_steps", "span"])
def both_products(
    A: "Cloud",
    B: "Cloud",
    offset: tensor,
    L: "Cloud",
    R: "Cloud",
    of_a: tensor,
    of_b: tensor,
    n_a: tensor,
    n_b: tensor,
    n_steps: tensor,
    span: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    DEPTH: constexpr,
    SAFE: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    TWO_WAYS: constexpr,
) -> None:
    """of_a[p] = k(A, B[p])·R[p] for each part p of B; of_b[q] = k(B, A[q])·L[q] for each block q.

    The grid is (blocks of A, parts of B), and L and R have one column. The own points are a tile's
    columns: a sum down those crosses warps, so it is put off until the end.
    """
    i = tl.program_id(0) * OWN + tl.arange(0, OWN)
    steps, largest, coef0 = _part_of_b(n_steps, span), largest_norm(A, i, WIDTH), tl.load(offset)
    total, left = tl.zeros((STEP, OWN), coef0.dtype), load_row(L, 0, i)
    sums_of_b = of_b + tl.program_id(0).to(tl.int64) * n_b
    for careful in tl.static_range(0 if TWO_WAYS else 1, 2):
        if not TWO_WAYS or (largest > SAFE) == (careful == 1):
            for step in range(steps[0], steps[1]):
                j = step * STEP + tl.arange(0, STEP)
                s = pair(B, A, j, i, largest, PAIRING, WIDTH, DEPTH, SAFE, careful)
                k = apply(s, coef0, FORMULA, False)
                total += k * load_row(R, 0, j)[:, None]
                tl.store(sums_of_b + j, tl.sum(k * left[None, :], 1), j < n_b)
    tl.store(of_a + tl.program_id(1).to(tl.int64) * n_a + i, tl.sum(total, 0), i < n_a)


@triton.jit(do_not_specialize=["offset", "scale", "out", "n_a", "n_b", "n_out", "stride"])
def entries(
    A: "Cloud",
    B: "Cloud",
    offset: tensor,
    scale: tensor,
    out: tensor,
    n_a: tensor,
    n_b: tensor,
    n_out: tensor,
    stride: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    DEPTH: constexpr,
    SAFE: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    ADD: constexpr,
) -> None:
    """out[j] = k(B[j], A); or with `ADD`, out[j mod n_out] += scale[j]·k(B[j], A)."""
    # Only a grid's first axis may be longer than 65,535.
    n_blocks = tl.cdiv(n_a, OWN)
    i = tl.program_id(0) % n_blocks * OWN + tl.arange(0, OWN)
    first = tl.program_id(0) // n_blocks * STEP
    rows, largest, coef0 = first + tl.arange(0, STEP), largest_norm(A, i, WIDTH), tl.load(offset)
    places = out + rows[None, :].to(tl.int64) * stride + i[:, None]
    inside = (i < n_a)[:, None] & (rows < n_out)[None, :]
    if ADD:
        total = tl.zeros((OWN, STEP), out.dtype.element_ty)
        for start in range(first, n_b, n_out):
            j = start + tl.arange(0, STEP)
            s = pair(A, B, i, j, largest, PAIRING, WIDTH, DEPTH, SAFE, True)
            k = apply(s, coef0, FORMULA, True).to(total.dtype)
            total += k * tl.load(scale + j, j < n_b, 0.0)[None, :]
        total += tl.load(places, inside, 0.0)
    else:
        s = pair(A, B, i, rows, largest, PAIRING, WIDTH, DEPTH, SAFE, True)
        total = apply(s, coef0, FORMULA, True)
    tl.store(places, total, inside)


@triton.jit(do_not_specialize=["offset", "n_a", "n_steps", "span"])
def gradient(
    A: "Cloud",
    B: "Cloud",
    offset: tensor,
    L: "Cloud",
    R: "Cloud",
    out: tensor,
    n_a: tensor,
    n_steps: tensor,
    span: tensor,
    PAIRING: constexpr,
    FORMULA: constexpr,
    WIDTH: constexpr,
    DEPTH: constexpr,
    SAFE: constexpr,
    OWN: constexpr,
    STEP: constexpr,
    RANK: constexpr,
) -> None:
    """out[p] = the gradient for A of Σ (L·R[p]ᵀ) ∘ k(A, B[p]), in parts as `product`.

    One more column has the gradient for a constant added to each row's pairings. The grid
    is (blocks of A, parts of B, chunks of the features).
    """
    i = tl.program_id(0) * OWN + tl.arange(0, OWN)
    first = tl.program_id(2) * DEPTH
    columns = first + tl.arange(0, DEPTH)
    steps, largest, coef0 = _part_of_b(n_steps, span), largest_norm(A, i, WIDTH), tl.load(offset)
    total, sums = tl.zeros((OWN, DEPTH), coef0.dtype), tl.zeros((OWN,), coef0.dtype)
    for step in range(steps[0], steps[1]):
        j = step * STEP + tl.arange(0, STEP)
        s = pair(A, B, i, j, largest, PAIRING, WIDTH, DEPTH, SAFE, True)
        weighted = apply(s, coef0, FORMULA, True) * inner(L, R, i, j, RANK, 16)
        sums += tl.sum(weighted, 1)
        if PAIRING == MANHATTAN:
            for column in range(first, tl.minimum(first + DEPTH, WIDTH)):
                x, z = load_row(A, column, i[:, None]), load_row(B, column, j[None, :])
                signed = tl.where(x > z, weighted, tl.where(x < z, -weighted, 0.0))
                total += tl.where(columns[None, :] == column, tl.sum(signed, 1)[:, None], 0.0)
        else:
            total += weighted_sums(weighted, load_rows(B, columns, j, WIDTH))
    if PAIRING == SQEUCLIDEAN:
        total = 2 * (sums[:, None] * load_rows(A, columns, i, WIDTH) - total)
    rows = out + (tl.program_id(1).to(tl.int64) * n_a + i) * (WIDTH + 1)
    tl.store(
        rows[:, None] + columns[None, :], total, (i < n_a)[:, None] & (columns < WIDTH)[None, :]
    )
    if first == 0:
        tl.store(rows + WIDTH, sums, i < n_a)
