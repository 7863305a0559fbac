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
from scipy.spatial import KDTree

from .._kernels import Matrix
from .._runtime import row_slices
from .duplicates import Reader, first_of_equal_rows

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
# Equal rows must share their target with this many times the odds that any two rows do.
_LEAST_ODDS = 10
# Distances are measured in this many random directions, in which a tree finds neighbours quickly.
_N_DIRECTIONS = 8
# Near copies lie within this share of the usual distance between rows, in the features and in the
# target. The next row lies at least `_GAP` times as far.
_NEAR, _GAP = 0.15, 3.0
# With more values than this, like targets may mark out thin slices, which would pass for gaps.
_MOST_CLASSES = 10
# This many rows show whether there are near copies, and each can show up to so many of its own.
_N_PROBES, _MOST_NEIGHBOURS = 200, 200
# Real columns are uneven, so up to this share of the rows has a close neighbour for no reason.
_CLOSE_ANYWAY = 0.03
# Near copies differ in more than this share of the columns that have many values.
_JITTERED = 0.75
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
        if (
            _Search(lambda part: read(some[part]), y[some], are_levels).copies(size / n_rows)
            is None
        ):
            return None
    return _Search(read, y, are_levels).copies(1.0)


def _seldom_by_chance(agree: np.ndarray, chance: float) -> bool:
    """Whether targets `agree` far more often than separate observations would by `chance`."""
    return bool(agree.sum() * (1 - chance) > _LEAST_ODDS * chance * np.sum(~agree))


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
        # Near copies must have targets within `_NEAR` of each other in these units.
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
        rows = np.arange(self._n_rows)
        firsts = first_of_equal_rows(self._rows, self._blocks(self._n_rows))
        distinct = rows[firsts == rows]
        pairs = [np.array([rows, firsts])[:, self._are_copied(firsts, distinct)[firsts]]]
        if not self._sparse:  # Jitter would have made the rows dense.
            pairs += [distinct[each] for each in self._near_pairs(distinct)]
        numbers = linked(self._n_rows, *np.hstack(pairs))
        n_copies = self._n_rows - 1 - numbers.max()
        return numbers if n_copies > _LEAST_SHARE * sampled_share * self._n_rows else None

    def _are_copied(self, firsts: np.ndarray, distinct: np.ndarray) -> np.ndarray:
        """Marks the first of each set of equal rows that are copies, and not equal by nature."""
        counts = np.bincount(firsts, minlength=self._n_rows)
        most = max(MANY_COPIES, _COMMON_SHARE * self._n_rows)
        repeated = (counts > 1) & (counts <= most)
        if repeated.any() and not self._sparse:
            repeated[distinct] &= ~self._are_expected(distinct, counts[distinct])
        agree = np.bincount(firsts, self._labels != self._labels[firsts], self._n_rows) == 0
        chance = np.square(np.bincount(self._labels) / self._n_rows).sum()
        return np.asarray(repeated & agree & _seldom_by_chance(agree[repeated], chance))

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

    def _differ_by_jitter(self, pairs: np.ndarray, distinct: np.ndarray) -> bool:
        """Jitter changes nearly all the columns that have values which only one row has.

        Rows that differ in only some of them, or by a step on a grid, are neighbours by nature.
        """
        X = self._rows(distinct[:: -(-len(distinct) // _SAMPLED)])
        n_unique = np.array([np.sum(np.unique(c, return_counts=True)[1] == 1) for c in X.T])
        fine = n_unique > _CLOSE_ANYWAY * len(X)
        first, second = (self._rows(rows[:: -(-len(rows) // _N_PROBES)]) for rows in pairs)
        return bool(np.median((first != second)[:, fine].sum(axis=1)) > _JITTERED * fine.sum())

    def _points(self, rows: np.ndarray) -> np.ndarray:
        """The standardised rows in a few random directions. Their usual distance is 1."""
        varies = self._spreads > 0
        directions = self._random.standard_normal((self._width, min(self._width, _N_DIRECTIONS)))
        directions = np.linalg.qr(directions * varies[:, None])[0] * varies[:, None]
        directions /= np.where(varies, self._spreads, 1)[:, None]
        directions /= math.sqrt(2 * np.clip(varies.sum(), 1, _N_DIRECTIONS))
        blocks = self._blocks(len(rows))
        return np.vstack([(self._rows(rows[part]) - self._means) @ directions for part in blocks])

    def _near_pairs(self, distinct: np.ndarray) -> list[np.ndarray]:
        """Pairs of places among the distinct rows, in blocks that each have two rows."""
        n_rows = len(distinct)
        if (most := min(_MOST_NEIGHBOURS, n_rows // 4)) < MANY_COPIES:
            return []
        neighbours = _Neighbours(self._points(distinct), self._amounts[distinct])
        probes = self._random.permutation(n_rows)[:_N_PROBES]
        pairs, gaps, agree = neighbours.close_sets(probes, most)
        # By chance, gaps follow a power law: if a share s of the rows has a gap of √g, then s² has
        # one of g. Copies give many wide gaps without the narrower ones.
        n_wide, n_narrower = np.sum(gaps >= _GAP), np.sum((gaps >= _GAP**0.5) & (gaps < _GAP))
        by_chance = 4 * n_narrower**2 / len(probes) + _CLOSE_ANYWAY * len(probes)
        chance = np.mean(abs(neighbours.amounts[probes, None] - neighbours.amounts[probes]) < _NEAR)
        if n_wide <= by_chance or not _seldom_by_chance(agree[gaps >= _GAP], chance):
            return []
        if not self._differ_by_jitter(distinct[pairs], distinct):
            return []
        most = min(most, 2 * int(np.bincount(pairs[0]).max()) + 2)
        found, waiting = [], np.ones(n_rows, bool)
        for part in row_slices(n_rows, _BLOCK_VALUES // most):
            found.append(neighbours.close_sets(np.arange(n_rows)[part][waiting[part]], most)[0])
            waiting[found[-1][1]] = False
        return found


class _Neighbours:
    """Finds the rows that lie close to a row, and apart from the rest."""

    def __init__(self, points: np.ndarray, amounts: np.ndarray) -> None:
        self._points, self.amounts = points, amounts
        self._has_classes = len(pd.unique(amounts)) <= _MOST_CLASSES
        self._tree = KDTree(points, balanced_tree=False)

    def close_sets(self, rows: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs that the rows make with their near copies, among so many neighbours at `most`.

        For each row that has a near neighbour at all, it also gives the widest ratio of one
        neighbour's distance to that of the one before, and whether the nearest has its target.
        """
        nearest = self._tree.query(self._points[rows], [2], distance_upper_bound=_NEAR)[0]
        rows, reach = rows[np.isfinite(nearest[:, 0])], _GAP * _NEAR * 1.01
        distances, others = self._tree.query(self._points[rows], most, distance_upper_bound=reach)
        distances, others = distances[:, 1:].clip(1e-12, reach), others[:, 1:]
        agree = abs(self.amounts.take(others, mode="clip") - self.amounts[rows, None]) < _NEAR
        alike = distances
        if (
            self._has_classes
        ):  # A rare class may lie amid a dense one, whose rows then do not count.
            alike = np.sort(np.where(agree, distances, distances[:, -1:]), axis=1)
        inner = alike[:, :-1]
        gaps = np.where(inner <= _NEAR, alike[:, 1:] / inner, 1)
        radii = np.where(gaps >= _GAP, inner, 0).max(axis=1, keepdims=True)
        places = np.nonzero(agree & (distances <= radii))
        return np.array([rows[places[0]], others[places]]), gaps.max(axis=1), agree[:, 0]
