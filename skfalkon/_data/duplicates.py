"""Finds equal rows, and an order of rows that depends on their values alone."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from .._kernels import Matrix
from .._runtime import row_slices

Reader = Callable[[slice | np.ndarray], Matrix]


def _extremes(X: Matrix) -> tuple[np.ndarray, np.ndarray]:
    if sp.issparse(X):
        return X.min(axis=0).toarray().ravel(), X.max(axis=0).toarray().ravel()
    return X.min(axis=0), X.max(axis=0)


def _keys(read: Reader, blocks: Sequence[slice]) -> np.ndarray:
    """A fixed random projection, blind to each column's origin and unit."""
    low, high = np.array(np.inf), np.array(-np.inf)
    for part in blocks:
        least, most = _extremes(read(part))
        low, high = np.minimum(low, least, dtype=float), np.maximum(high, most, dtype=float)
    direction = np.random.default_rng(0).standard_normal(len(low))
    direction = np.where(high > low, direction, 0) / np.where(high > low, high - low, 1)
    keys = []
    for part in blocks:
        X = read(part)
        if sp.issparse(X):
            keys.append(X @ direction)
        else:
            # Not BLAS, whose rounding depends on a row's place in the block.
            keys.append((np.subtract(X, low, order="C") * direction).sum(axis=1))
    return np.concatenate(keys)


def group_equal_rows(read: Reader, blocks: Sequence[slice]) -> tuple[np.ndarray, np.ndarray]:
    """An order of the rows, and where in it each run of equal rows starts.

    Equal rows stay in their given order. This is far cheaper than `np.unique`.
    """
    keys = _keys(read, blocks)
    order = np.argsort(keys, kind="stable")
    is_start = np.diff(keys[order], prepend=-np.inf) != 0
    # Distinct rows share a key when an outlier swamps their difference.
    suspects = np.flatnonzero(~is_start)
    for part in blocks:
        if (places := suspects[part]).size:
            differs = read(order[places]) != read(order[places - 1])
            is_start[places] = np.asarray(differs.sum(axis=1)).ravel() > 0
    return order, np.flatnonzero(is_start)


def stack_rows(parts: list[Matrix]) -> Matrix:
    if any(sp.issparse(part) for part in parts):
        return sp.vstack([sp.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)


def first_of_equal_rows(read: Reader, blocks: Sequence[slice]) -> np.ndarray:
    """For each row, the position of the first that equals it."""
    order, starts = group_equal_rows(read, blocks)
    firsts = np.empty(len(order), dtype=np.intp)
    firsts[order] = np.repeat(order[starts], np.diff(starts, append=len(order)))
    return firsts


def first_equal_row(X: Matrix) -> np.ndarray:
    """`first_of_equal_rows` of a small matrix."""
    n_rows = X.shape[0]
    blocks = row_slices(n_rows, n_rows if sp.issparse(X) else 2**20 // X.shape[1])
    return first_of_equal_rows(X.__getitem__, blocks)


def positions_among(X: Matrix, others: Matrix) -> np.ndarray:
    """For each row of X, the first of the `others` that equals it, or −1."""
    n_others = others.shape[0]
    firsts = first_equal_row(stack_rows([others, X]))[n_others:]
    return np.where(firsts < n_others, firsts, -1)
