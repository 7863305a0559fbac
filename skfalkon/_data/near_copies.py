"""Finds rows that jitter has made of one original: they lie close, and apart from all others."""

import math

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from .._runtime import row_slices
from .duplicates import Reader

#: With more values than this, a target is not taken for classes unless it is text.
MOST_CLASSES = 10
# Distances are measured in this many random directions, in which a tree finds neighbours quickly.
_N_DIRECTIONS = 8
# Near copies lie within this share of the usual distance between rows, in the features and in the
# target. The next row lies at least `_GAP` times as far.
_NEAR, _GAP = 0.15, 3.0
# This many rows show whether there are near copies, and each can show up to so many of its own.
_N_PROBES, _MOST_NEIGHBOURS = 200, 200
# Fewer rows than this have no crowd for a few of them to stand apart from.
_FEWEST_ROWS = 40
# Real columns are uneven, so up to this share of the rows has a close neighbour for no reason.
_CLOSE_ANYWAY = 0.03
# Near copies differ in more than this share of the columns that have many values.
_JITTERED = 0.75
# Alike rows must share their target with this many times the odds that any two rows do.
_LEAST_ODDS = 10
# This many rows show which columns have many values, and a block has this many numbers.
_MOST_COUNTED, _BLOCK_VALUES = 10_000, 2**18


def seldom_by_chance(agree: np.ndarray, chance: float) -> bool:
    """Whether targets `agree` far more often than separate observations would by `chance`."""
    return bool(agree.sum() * (1 - chance) > _LEAST_ODDS * chance * np.sum(~agree))


def near_pairs(read: Reader, spreads: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Two rows of places that pair the near copies among distinct, finite and dense rows.

    The columns have these `spreads`. The targets are `amounts`, whose usual distance is 1 or more.
    """
    n_rows, none, random = len(amounts), np.empty((2, 0), np.intp), np.random.default_rng(0)
    if n_rows < _FEWEST_ROWS:
        return none
    neighbours = _Neighbours(_points(read, n_rows, spreads, random), amounts)
    probes, most = random.permutation(n_rows)[:_N_PROBES], min(_MOST_NEIGHBOURS, n_rows // 4)
    pairs, gaps, agree = neighbours.close_sets(probes, most)
    chance = np.mean(abs(amounts[probes, None] - amounts[probes]) < _NEAR)
    if not (
        _are_too_many(gaps, len(probes))
        and seldom_by_chance(agree[gaps >= _GAP], chance)
        and _differ_by_jitter(read, n_rows, pairs)
    ):
        return none
    most = min(most, 2 * int(np.bincount(pairs[0]).max()) + 2)
    found, waiting = [], np.ones(n_rows, bool)
    for part in row_slices(n_rows, _BLOCK_VALUES // most):
        found.append(neighbours.close_sets(np.arange(n_rows)[part][waiting[part]], most)[0])
        waiting[found[-1][1]] = False
    return np.hstack(found)


def _points(
    read: Reader, n_rows: int, spreads: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """The standardised rows in a few random directions. Their usual distance is 1."""
    varies, width = spreads[:, None] > 0, len(spreads)
    directions = random.standard_normal((width, min(width, _N_DIRECTIONS))) * varies
    directions = np.linalg.qr(directions)[0] * varies / np.where(varies, spreads[:, None], 1)
    directions /= math.sqrt(2 * np.clip(varies.sum(), 1, _N_DIRECTIONS))
    origin, blocks = read(slice(0, 1)), row_slices(n_rows, _BLOCK_VALUES // width)
    return np.vstack([(read(part) - origin) @ directions for part in blocks])


def _are_too_many(gaps: np.ndarray, n_probes: int) -> bool:
    """Whether more rows have a wide gap among their neighbours than chance gives.

    By chance, gaps follow a power law: if a share s of the rows has a gap of √g, then s² has one
    of g. Copies give many wide gaps without the narrower ones.
    """
    n_wide, n_narrower = np.sum(gaps >= _GAP), np.sum((gaps >= _GAP**0.5) & (gaps < _GAP))
    at_most = n_narrower + 2 * np.sqrt(n_narrower)  # That count has its own noise.
    return bool(n_wide > 4 * at_most**2 / n_probes + _CLOSE_ANYWAY * n_probes)


def _differ_by_jitter(read: Reader, n_rows: int, pairs: np.ndarray) -> bool:
    """Jitter changes nearly all the columns that have values which only one row has.

    Rows that differ in only some of them, or by a step on a grid, are neighbours by nature.
    """
    X = read(slice(None, None, -(-n_rows // _MOST_COUNTED)))
    n_unique = np.array([np.sum(np.unique(c, return_counts=True)[1] == 1) for c in X.T])
    fine = n_unique > _CLOSE_ANYWAY * len(X)
    first, second = (read(rows[:: -(-len(rows) // _N_PROBES)]) for rows in pairs)
    return bool(np.median((first != second)[:, fine].sum(axis=1)) > _JITTERED * fine.sum())


class _Neighbours:
    """Finds the rows that lie close to a row, and apart from the rest."""

    def __init__(self, points: np.ndarray, amounts: np.ndarray) -> None:
        self._points, self._amounts = points, amounts
        self._has_classes = len(pd.unique(amounts)) <= MOST_CLASSES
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
        agree = abs(self._amounts.take(others, mode="clip") - self._amounts[rows, None]) < _NEAR
        alike = distances
        if self._has_classes:
            # A rare class may lie amid a dense one, whose rows then do not count. Among amounts,
            # like targets would mark out thin slices, whose edges would pass for gaps.
            alike = np.sort(np.where(agree, distances, distances[:, -1:]), axis=1)
        inner = alike[:, :-1]
        gaps = np.where(inner <= _NEAR, alike[:, 1:] / inner, 1)
        radii = np.where(gaps >= _GAP, inner, 0).max(axis=1, keepdims=True)
        places = np.nonzero(agree & (distances <= radii))
        return np.array([rows[places[0]], others[places]]), gaps.max(axis=1), agree[:, 0]
