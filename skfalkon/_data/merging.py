"""Merges equal rows into one, with their total weight and their mean target."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .._runtime import row_slices
from .duplicates import group_equal_rows
from .rows import LocalRows

# More mean targets than this, as with many classes, are computed when they are read.
_MOST_STORED = 2**20


@dataclass(frozen=True)
class _MeanTargets:
    """An encoder of groups' numbers. `shares` has each row's part in each group's mean."""

    rows: LocalRows
    shares: sp.csr_array

    def __call__(self, groups: np.ndarray) -> np.ndarray:
        shares = self.shares[groups].tocoo()
        means = np.zeros((len(groups), self.rows.n_targets))
        for part in row_slices(shares.nnz, _MOST_STORED // means.shape[1]):
            owners = shares.row[part]
            starts = np.flatnonzero(np.diff(owners, prepend=-1))
            terms = self.rows.targets(shares.col[part]) * shares.data[part, None]
            means[owners[starts]] += np.add.reduceat(terms, starts)
        return means


def merge_equal_rows(rows: LocalRows) -> tuple[LocalRows, np.ndarray]:
    """The distinct rows of positive weight, and how many copies each had.

    Their order is set by their values alone. Only a loss that `merges_rows` keeps its minimum.
    """
    rows = rows.weighted()
    order, starts = group_equal_rows(rows.features, rows.blocks())
    weights, copies = rows.weights(order), np.diff(starts, append=len(order))
    totals = np.add.reduceat(weights, starts)
    shares = weights / np.repeat(totals, copies), order, np.append(starts, len(order))
    means = _MeanTargets(rows, sp.csr_array(shares, (len(starts), len(order))))
    # Shuffled, since sorted neighbours have similar targets: their residuals would add up to
    # large float32 sums, which round more.
    groups = np.random.default_rng(0).permutation(len(starts))
    index = rows.take(order[starts[groups]]).index
    if len(groups) * rows.n_targets <= _MOST_STORED:
        return LocalRows(rows.X, means(groups), totals[groups], index=index), copies[groups]
    return LocalRows(rows.X, groups, totals[groups], (means,), index), copies[groups]
