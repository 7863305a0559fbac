"""Finds the rows that are copies of each other, which a split must keep on one side.

A copy comes from appending, joining or oversampling. It has its original's features, exactly or
with a little jitter, and its original's target. So a model that has seen one knows the other's
noise, and scores well on it without having learned anything.

Rows can also be equal by nature, as in a table of a few categories. Those are separate
observations, and new rows will equal them too, so they are left to be split.
"""

import math

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from .._kernels import Matrix
from .._runtime import row_slices
from .duplicates import Reader, first_of_equal_rows
from .near_copies import MOST_CLASSES, near_pairs, seldom_by_chance

#: A row with this many equals is likely to be met again among new rows.
MANY_COPIES = 10
# Copies in a smaller share of the rows than this hardly change a score.
_LEAST_SHARE = 0.005
# A large table is searched whole only if a sample has copies. That has this many rows, or more in
# step with the root of the table's size, which keeps the number of pairs in it the same.
_SAMPLED, _SAMPLED_FOR_A_ROOT = 10_000, 20
# A row that has more than this share of the table as its equals is a common case, such as zeros.
_COMMON_SHARE = 0.1
# Rows are equal by nature if independent columns would give each this many equals.
_EXPECTED_BY_CHANCE = 0.1
# Rows are drawn from a catalogue if they come this many times on average, and under this share of
# them comes only once. That share is also the chance that a new row is unseen (Good and Turing).
_CATALOGUE_COUNT, _CATALOGUE_SINGLES = 5, 0.01
# A table needs this many originals for any to be held out, and a class needs the second number.
_FEWEST_ORIGINALS, _FEWEST_IN_A_CLASS = 10, 3
# Fewer large sets of near rows than this are clusters by nature.
_MOST_CLUSTERS = 100
# This many equal rows with different targets show that the target has noise.
_LEAST_NOISY = 3
# Larger values are clipped, so that their squares do not overflow.
_LARGEST = 1e100
_BLOCK_VALUES = 2**18


def linked(n_rows: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each row. Rows share it if a chain of these pairs of rows joins them."""
    graph = sp.coo_array((np.ones(len(first), bool), (first, second)), (n_rows, n_rows))
    return np.asarray(connected_components(graph, directed=False)[1])


def find_copies(
    read: Reader, n_rows: int, y: np.ndarray, are_levels: np.ndarray | bool = False
) -> np.ndarray | None:
    """A number for each row, which it shares with its copies; or None if there are hardly any.

    `read` gives rows of numbers, which may have gaps. Floats in y are amounts, and all else labels.
    `are_levels` marks the columns whose numbers only stand for the levels of a category.
    """
    y, size = y.reshape(n_rows, -1), max(_SAMPLED, int(_SAMPLED_FOR_A_ROOT * math.sqrt(n_rows)))
    if n_rows > 2 * size:
        some = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
        sample = _Search(lambda part: read(some[part]), y[some], are_levels)
        if sample.copies(size / n_rows) is None:
            return None
    return _Search(read, y, are_levels).copies(1.0)


def firsts_of(numbers: np.ndarray) -> np.ndarray:
    """For each row, the first that has its number."""
    _, firsts, members = np.unique(numbers, return_index=True, return_inverse=True)
    return np.asarray(firsts[members])


def _are_drawn_from_a_catalogue(counts: np.ndarray) -> bool:
    """Whether rows with these counts will recur. A table that was repeated has even counts."""
    few_singles = np.sum(counts == 1) < _CATALOGUE_SINGLES * counts.sum()
    mean = counts.mean()
    return bool(few_singles and mean >= _CATALOGUE_COUNT and counts.var() > mean / 2)


class _Search:
    """The search among some rows, first for equal ones and then for near ones."""

    def __init__(self, read: Reader, y: np.ndarray, are_levels: np.ndarray | bool) -> None:
        self._read, self._n_rows = read, len(y)
        self._width = (first := read(slice(0, 1))).shape[1]
        self._random, self._sparse = np.random.default_rng(0), sp.issparse(first)
        self._are_levels = np.broadcast_to(are_levels, self._width)
        self._labels = np.zeros(len(y), np.intp)
        for column in y.T:
            codes, values = pd.factorize(column, use_na_sentinel=False)
            self._labels = pd.factorize(self._labels * len(values) + codes)[0]
        self._has_classes = y.dtype.kind in "OUS" or self._labels.max() < MOST_CLASSES
        self._amounts = self._labels.astype(np.float64)
        if y.dtype.kind == "f":
            amounts = np.nan_to_num(y[:, 0].astype(np.float64)).clip(-_LARGEST, _LARGEST)
            self._amounts = amounts / (math.sqrt(2) * amounts.std() or 1)
        if not self._sparse:
            step = -(-len(y) // max(100, _BLOCK_VALUES // self._width))
            some = read(slice(None, None, step)).astype(np.float64)
            sample = np.ma.masked_array(some.clip(-_LARGEST, _LARGEST), ~np.isfinite(some))
            self._means, self._spreads = sample.mean(0).filled(0), sample.std(0).filled(0)

    def _rows(self, part: slice | np.ndarray) -> Matrix:
        """The rows, with their column's mean in each gap."""
        X = self._read(part)
        if self._sparse:
            return X
        return np.where(np.isfinite(X), X.astype(np.float64), self._means).clip(-_LARGEST, _LARGEST)

    def _blocks(self, n_rows: int) -> list[slice]:
        return row_slices(n_rows, n_rows if self._sparse else _BLOCK_VALUES // self._width)

    def copies(self, sampled_share: float) -> np.ndarray | None:
        """The rows are this share of the table, and so lack most of their copies if it is small."""
        rows = np.arange(n_rows := self._n_rows)
        firsts = first_of_equal_rows(self._rows, self._blocks(n_rows))
        distinct = rows[firsts == rows]
        if _are_drawn_from_a_catalogue(np.bincount(firsts)[distinct]):
            return None
        numbers = originals = self._originals(firsts, distinct)
        if not self._sparse:  # Jitter would have made the rows dense.
            amounts = self._amounts[distinct]
            pairs = near_pairs(lambda part: self._rows(distinct[part]), self._spreads, amounts)
            near = linked(n_rows, *np.c_[[rows, originals], distinct[pairs]])
            if near.max() >= min(_MOST_CLUSTERS, n_rows / MANY_COPIES):
                numbers = firsts_of(near)
        if self._has_classes:
            n_originals = np.bincount(self._labels, numbers == rows)[self._labels]
            numbers = np.where(n_originals < _FEWEST_IN_A_CLASS, rows, numbers)
        n_copies = np.count_nonzero(numbers != rows)
        matter = n_copies > _LEAST_SHARE * sampled_share * n_rows
        return (
            pd.factorize(numbers)[0] if matter and n_rows - n_copies >= _FEWEST_ORIGINALS else None
        )

    def _originals(self, firsts: np.ndarray, distinct: np.ndarray) -> np.ndarray:
        """For each row, the first that it is an exact copy of, or else itself."""
        rows, labels = np.arange(self._n_rows), self._labels
        counts = np.bincount(firsts, minlength=self._n_rows)
        # Oversampling makes several large sets, so the third largest is never a common case.
        most = max(MANY_COPIES, _COMMON_SHARE * self._n_rows, 2 * np.sort(counts)[-3:][0])
        repeated = (counts > 1) & (counts <= most)
        if repeated.any() and not self._sparse:
            repeated[distinct] &= ~self._are_expected(distinct, counts[distinct])
        agree = np.bincount(firsts, labels != labels[firsts], self._n_rows) == 0
        chance = np.square(np.bincount(labels) / self._n_rows).sum()
        copied = repeated & agree & seldom_by_chance(agree[repeated], chance)
        originals = np.where(copied[firsts], firsts, rows)
        if np.sum(~agree) >= _LEAST_NOISY and not self._has_classes:
            # Under noise, even rows that are equal by nature do not share an amount that no other
            # row has. Such rows are copies all the same.
            whole = firsts_of(firsts * (labels.max() + 1) + labels)
            own_amount = np.bincount(labels, whole == rows)[labels] == 1
            originals = np.where(own_amount & (counts[firsts] <= most), whole, originals)
        return originals

    def _are_expected(self, distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Marks the distinct rows whose values are so common that they would recur by chance."""
        expected = np.where(counts > 1, float(len(distinct)), 0)
        for column, is_level in zip(self._rows(distinct).T, self._are_levels, strict=True):
            codes = pd.factorize(column)[0]
            # A level is meant to recur. A row's own number is evidence only if it is seen often.
            others = np.bincount(codes)[codes] - (0 if is_level else counts < MANY_COPIES)
            expected *= others / len(distinct)
            if expected.max() < _EXPECTED_BY_CHANCE:
                break
        return expected >= _EXPECTED_BY_CHANCE
