"""Compiled loops over tiles of the kernel matrix that are small enough to stay cached.

The expanded squared distance is ‖a‖² + ‖b‖² − 2a·b: a matrix product gives the last term, and
the loop that applies the profile adds the norms. Dot-product kernels pass coef0 and zeros
as their "norms". Numba compiles a function when it is first called, so the loops are
kept apart by what needs them: a dense fit never waits for the sparse code.
"""

import math

import numpy as np
from numpy import ndarray

from ...._kernels.pairings import NEAR, SPARSE_ZERO
from .exp import decay, exp2
from .jit import compiled, like
from .products import flat_product, packed_product

# The kinds of formula. One travels as its kind, followed by its fields in their order.
EXPONENTIAL, RADIAL, POWER, TANH = range(4)
# Pairings.
SQEUCLIDEAN, MANHATTAN, DOT = range(3)
_LOG2_E = math.log2(math.e)
#: Up to this many right-hand sides, loops beat a matrix product.
FEW = 3


@compiled()
def apply_profile(row: ndarray, own: float, norms: ndarray, formula: tuple) -> None:
    """Replace row[j] by the formula at s = row[j] + own + norms[j]."""
    zero, one, rate = like(own, 0), like(own, 1), like(own, -_LOG2_E)
    kind = formula[0]
    if kind == EXPONENTIAL:
        factor = like(own, formula[1])
        decay(row, own, norms, rate, None)
        for j in range(len(row) if factor != one else 0):
            row[j] *= factor
    elif kind == RADIAL:
        _, stretch, constant, linear, square, inverse = formula
        # In terms of r = √s, which saves a multiplication.
        root = math.sqrt(stretch)
        a, b, c = like(own, constant), like(own, linear * root), like(own, square * stretch)
        rate, pole = like(own, -_LOG2_E * root), like(own, inverse / root)
        if inverse == 0:
            decay(row, own, norms, rate, (a, b, c))
        for j in range(len(row) if inverse else 0):
            r = np.sqrt(max(row[j] + own + norms[j], zero))
            row[j] = (a + r * (b + r * c) + (pole / r if r > zero else zero)) * exp2(rate * r)
    elif kind == POWER:
        exponent, lead = int(formula[1]), like(own, formula[2])
        # Square and multiply, for a fixed number of bits so that it vectorises.
        for j in range(len(row)):
            base, value = row[j] + own, lead
            for bit in range(6):
                value = value * base if (exponent >> bit) & 1 else value
                base = base * base if exponent >> (bit + 1) else base
            row[j] = value
    else:
        sloped = formula[1] != 0
        for j in range(len(row)):
            s = row[j] + own
            small = exp2((rate + rate) * abs(s))
            value = (one - small) / (one + small)
            row[j] = one - value * value if sloped else (value if s > zero else -value)


@compiled(reorder_sums=True)
def _refine(row: ndarray, own: float, norms: ndarray, point: ndarray, centers: ndarray) -> None:
    """Add the norms, and recompute from differences what lost its digits."""
    limit = like(own, NEAR) * own
    for start in range(0, len(row), 64):
        part, others = row[start : start + 64], norms[start : start + 64]
        n_near = np.int32(0)
        for j in range(len(part)):
            part[j] += own + others[j]
            n_near = np.int32(n_near + (part[j] < limit))
        for j in range(len(part) if n_near else 0):
            if part[j] < limit:
                total = like(own, 0)
                for k in range(len(point)):
                    difference = point[k] - centers[start + j, k]
                    total += difference * difference
                part[j] = total


@compiled()
def _manhattan(row: ndarray, point: ndarray, by_feature: ndarray) -> None:
    row[:] = 0
    n_features = len(point)
    for k in range(0, n_features - 3, 4):
        a, b, c, d = point[k], point[k + 1], point[k + 2], point[k + 3]
        p, q, r, s = by_feature[k], by_feature[k + 1], by_feature[k + 2], by_feature[k + 3]
        for j in range(len(row)):
            row[j] += (abs(a - p[j]) + abs(b - q[j])) + (abs(c - r[j]) + abs(d - s[j]))
    for k in range(n_features - n_features % 4, n_features):
        a, p = point[k], by_feature[k]
        for j in range(len(row)):
            row[j] += abs(a - p[j])


@compiled(reorder_sums=True)
def _dot(a: ndarray, b: ndarray) -> float:
    total = like(a[0], 0)
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@compiled()
def dense_tile(points: ndarray, side: tuple, formula: tuple, out: ndarray) -> None:
    """Fill `out` with the formula between dense points and the centres."""
    centers, by_feature, panels, norms, zeros, pairing, coef0, safe_norm = side
    if pairing != MANHATTAN:
        packed_product(points, by_feature, panels, out)
    for i in range(len(points)):
        row, point = out[i], points[i]
        own, others = like(row[0], coef0), zeros
        if pairing == MANHATTAN:
            _manhattan(row, point, by_feature)
        elif pairing == SQEUCLIDEAN:
            norm = _dot(point, point)
            if norm > safe_norm:
                _refine(row, norm, norms, point, centers)
            else:
                own, others = norm, norms
        apply_profile(row, own, others, formula)


@compiled()
def sparse_tile(
    values: ndarray, slots: ndarray, indptr: ndarray, side: tuple, formula: tuple, out: ndarray
) -> None:
    """Fill `out` for CSR rows; `slots` places each column among the centres', or is −1."""
    starts, owners, center_values, norms, zeros, pairing, coef0 = side
    sums = np.empty(len(norms))
    for i in range(len(out)):
        sums[:] = 0
        own = 0.0
        for stored in range(indptr[i], indptr[i + 1]):
            a, slot = values[stored], slots[stored]
            own += abs(a) if pairing == MANHATTAN else a * a
            if slot < 0:
                continue
            for match in range(starts[slot], starts[slot + 1]):
                b = center_values[match]
                shared = abs(a - b) - abs(a) - abs(b) if pairing == MANHATTAN else a * b
                sums[owners[match]] += shared
        row = out[i]
        factor = -2.0 if pairing == SQEUCLIDEAN else 1.0
        for j in range(len(row)):
            distance = factor * sums[j] + own + norms[j]
            distance = distance if distance > SPARSE_ZERO * own else 0.0
            row[j] = sums[j] if pairing == DOT else distance
        apply_profile(row, like(row[0], coef0), zeros, formula)


@compiled()
def _weigh(scores: ndarray, weights: ndarray, softmax: ndarray) -> None:
    for i in range(len(scores)):
        row = scores[i]
        if softmax.size:
            mean = _dot(row, softmax[i])
            for k in range(len(row)):
                row[k] = softmax[i, k] * (row[k] - mean)
        for k in range(len(row)):
            row[k] *= weights[i, k if weights.shape[1] > 1 else 0]


@compiled()
def _add_combination(tile: ndarray, factors: ndarray, total: ndarray) -> None:
    """total += factors·tile, in float64 but for the sums of eight rows.

    A longer float32 sum of residuals of one sign would round by more than the entries do.
    """
    n_rows = len(tile)
    for i in range(0, n_rows - 7, 8):
        a, b, c, d = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        e, f, g, h = factors[i + 4], factors[i + 5], factors[i + 6], factors[i + 7]
        p, q, r, s = tile[i], tile[i + 1], tile[i + 2], tile[i + 3]
        t, u, v, w = tile[i + 4], tile[i + 5], tile[i + 6], tile[i + 7]
        for j in range(len(total)):
            first = (a * p[j] + b * q[j]) + (c * r[j] + d * s[j])
            total[j] += first + ((e * t[j] + f * u[j]) + (g * v[j] + h * w[j]))
    for i in range(n_rows - n_rows % 8, n_rows):
        a, p = factors[i], tile[i]
        for j in range(len(total)):
            total[j] += a * p[j]


@compiled()
def _reduce(tile: ndarray, first: int, job: tuple, partial: ndarray, total: ndarray) -> None:
    """The products of `job` for the tile's rows, which start at row `first`.

    With R = scores: R += K·coef if coef is not empty, R is weighed if the weights are
    not, and total += Rᵀ·K if it is not. For `FEW` columns coef comes transposed.
    """
    coef, panels, scores, weights, softmax = job
    rows = slice(first, first + len(tile))
    scores = scores[rows]
    n_columns = scores.shape[1]
    if coef.size and n_columns <= FEW:
        for i in range(len(tile)):
            for k in range(n_columns):
                scores[i, k] += _dot(tile[i], coef[k])
    elif coef.size:
        products = np.empty_like(scores)
        packed_product(tile, coef, panels, products)
        for i in range(len(tile)):
            for k in range(n_columns):
                scores[i, k] += products[i, k]
    if weights.size:
        _weigh(scores, weights[rows], softmax[rows])
    if not total.size:
        return
    if n_columns <= FEW:
        for k in range(n_columns):
            _add_combination(tile, scores[:, k], total[k])
        return
    by_column = np.empty((n_columns, len(tile)), scores.dtype)
    for i in range(len(tile)):
        for k in range(n_columns):
            by_column[k, i] = scores[i, k]
    flat_product(by_column, tile, partial)
    for k in range(n_columns):
        sums, into = partial[k], total[k]
        for j in range(len(sums)):
            into[j] += sums[j]


@compiled()
def dense_products(
    points: ndarray, side: tuple, formula: tuple, height: int, job: tuple, total: ndarray
) -> None:
    """Compute and reduce tiles of `height` rows."""
    buffer = np.empty((min(height, len(points)), len(side[0])), points.dtype)
    partial = np.empty(total.shape, points.dtype)
    for first in range(0, len(points), height):
        part = points[first : first + height]
        tile = buffer[: len(part)]
        dense_tile(part, side, formula, tile)
        _reduce(tile, first, job, partial, total)


@compiled()
def stored_products(matrix: ndarray, height: int, job: tuple, total: ndarray) -> None:
    """Reduce tiles of `height` rows of a matrix that is already there."""
    partial = np.empty(total.shape, matrix.dtype)
    for first in range(0, len(matrix), height):
        _reduce(matrix[first : first + height], first, job, partial, total)


@compiled()
def add_scaled(tile: ndarray, scale: ndarray, out: ndarray) -> None:
    """out[i] += scale[i]·[tile[i], 1], as far as `out` is wide."""
    width = tile.shape[1]
    for i in range(len(tile)):
        factor, row, into = scale[i], tile[i], out[i]
        for j in range(width):
            into[j] += factor * row[j]
        for j in range(width, len(into)):
            into[j] += factor


@compiled(reorder_sums=True)
def manhattan_pullback(
    weighted: ndarray, points: ndarray, by_feature: ndarray, of_points: ndarray, of_centers: ndarray
) -> None:
    """Gradients of Σ weighted ∘ distance: sets the points', adds to the centres' (by feature)."""
    zero = like(points[0, 0], 0)
    for k in range(len(by_feature)):
        others, into = by_feature[k], of_centers[k]
        for i in range(len(points)):
            row, own, total = weighted[i], points[i, k], zero
            for j in range(len(row)):
                weight, other = row[j], others[j]
                term = (weight if own > other else zero) - (weight if own < other else zero)
                total += term
                into[j] -= term
            of_points[i, k] = total
