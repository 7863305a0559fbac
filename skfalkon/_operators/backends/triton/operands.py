"""Lays points out once, so that the programs' loops need no masks and no conversions.

A `Cloud` is a tuple (table, parts, stride). Its points are padded with zeros to `stride`.

- The table has a row of `stride` numbers for each feature, and then the rows `NORM` to `FINE`.
- `parts` is for squared distances in float32. It holds each point as float16 pieces, which
  tensor cores multiply at twice the rate of TF32. The pieces count in the point's own `UNIT`,
  a power of two in which its length is 2¹⁰ to 2¹¹. So float16's narrow range does no harm,
  and a far point costs the others nothing.

There are two ways to add pieces up to a point. `HIGH` + `LOW` has 22 bits of each feature.
`WHOLE` + `REST` + `LAST` has more, and `WHOLE` is an integer: the products of two such vectors,
and their sums, stay under 2²⁴ and so are exact in float32.

In a dot product a small feature can matter beside a huge one, which float16 has no range for.
There the parts are only `HIGH` and `LOW`, in TF32 and without a unit.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor

from .arithmetic import nearest_integer, power_of_two, tf32_halves

# The squared norm; the unit; the squared norm of `WHOLE`, and what it lacks of the true one.
NORM, UNIT, COARSE, FINE = map(constexpr, range(4))
HIGH, LOW, WHOLE, REST, LAST = map(constexpr, range(5))
N_STATISTICS = 4

# Quoted where it is used, because Triton evaluates the names in a signature.
Cloud = tuple[tensor, tensor, tensor]


@triton.jit
def load_row(P: "Cloud", row: tensor, i: tensor) -> tensor:
    """One row of the table, for the points i."""
    return tl.load(P[0] + row * P[2] + i)


@triton.jit
def load_rows(P: "Cloud", rows: tensor, i: tensor, N_ROWS: constexpr) -> tensor:
    """Several rows of the table, with a line for each of the points i. Zero from `N_ROWS` on."""
    return tl.load(P[0] + rows[None, :] * P[2] + i[:, None], (rows < N_ROWS)[None, :], 0.0)


@triton.jit
def part_of(
    P: "Cloud", PART: constexpr, i: tensor, first: tensor, WIDTH: constexpr, DEPTH: constexpr
) -> tensor:
    """Where one piece of the points i lies, for `DEPTH` features from `first` on."""
    PADDED: constexpr = (WIDTH + DEPTH - 1) // DEPTH * DEPTH
    return P[1] + (PART * P[2] * PADDED + first) + (i[:, None] * PADDED + tl.arange(0, DEPTH))


@triton.jit(do_not_specialize=["points", "count"])
def prepare(
    points: tensor,
    count: tensor,
    P: "Cloud",
    WIDTH: constexpr,
    DEPTH: constexpr,
    BLOCK: constexpr,
    SPLIT: constexpr,
) -> None:
    """Fill a cloud from contiguous rows; its parts only with `SPLIT`."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    # Norms are added up in float64, so that they are rounded only once.
    norm = tl.zeros((BLOCK,), tl.float64)
    for first in range(0, WIDTH, DEPTH):
        columns = (first + tl.arange(0, DEPTH))[None, :]
        inside = (i < count)[:, None] & (columns < WIDTH)
        x = tl.load(points + i[:, None] * WIDTH + columns, inside, 0)
        tl.store(P[0] + columns * P[2] + i[:, None], x, columns < WIDTH)
        norm += tl.sum(x.to(tl.float64) * x, 1)
        if SPLIT and P[1].dtype.element_ty == tl.float32:
            upper, lower = tf32_halves(x)
            tl.store(part_of(P, HIGH, i, first, WIDTH, DEPTH), upper)
            tl.store(part_of(P, LOW, i, first, WIDTH, DEPTH), lower)
    statistics = P[0] + WIDTH * P[2] + i
    tl.store(statistics + NORM * P[2], norm)
    if SPLIT and P[1].dtype.element_ty == tl.float16:
        of_norm = ((norm.to(tl.float32).to(tl.int32, bitcast=True) >> 23) & 255) - 127
        # The square of the smallest unit is still a normal float.
        exponent = tl.maximum((of_norm >> 1) - 10, -63)
        unit, inverse = power_of_two(exponent), power_of_two(-exponent)
        coarse = tl.zeros_like(unit)
        for first in range(0, WIDTH, DEPTH):
            columns = (first + tl.arange(0, DEPTH))[None, :]
            inside = (i < count)[:, None] & (columns < WIDTH)
            x = tl.load(points + i[:, None] * WIDTH + columns, inside, 0) * inverse[:, None]
            high, whole = x.to(tl.float16), nearest_integer(x)
            rest = x - whole
            tl.store(part_of(P, HIGH, i, first, WIDTH, DEPTH), high)
            tl.store(part_of(P, LOW, i, first, WIDTH, DEPTH), x - high)
            tl.store(part_of(P, WHOLE, i, first, WIDTH, DEPTH), whole)
            tl.store(part_of(P, REST, i, first, WIDTH, DEPTH), rest)
            tl.store(part_of(P, LAST, i, first, WIDTH, DEPTH), rest - rest.to(tl.float16))
            coarse += tl.sum(whole * whole, 1)
        tl.store(statistics + UNIT * P[2], unit)
        coarse *= unit * unit
        tl.store(statistics + COARSE * P[2], coarse)
        tl.store(statistics + FINE * P[2], norm - coarse)
