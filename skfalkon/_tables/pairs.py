"""Target encodings of pairs of categories, for effects that neither column has alone.

A kernel finds those by itself among levels that have indicators, but not among rare ones.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .kinds import Category, Fitted
from .targets import Target

# Pairs grow as the square of the columns, so these bound their outputs and the columns looked at.
_MOST_OUTPUTS, _MOST_COLUMNS = 36, 12
# A pair must have this many times the levels of its finer column, or it only repeats that one;
# and this share of the rows must repeat a level, or its encoding knows hardly any new row.
_FINER, _LEAST_REPEATED = 1.05, 0.1
# This many rows show how often pairs repeat, and sorting more for each pair would be slow.
_MOST_ROWS_COMPARED = 200_000


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each pair of levels. It is negative if one of them is unseen."""
    return first.astype(np.int64) << 32 | second


class PairCoding(NamedTuple):
    """The places of two columns, their known pairs of levels, and a row of `table` for each.

    Its last row is for the pairs that are unseen.
    """

    first: int
    second: int
    keys: np.ndarray
    table: np.ndarray

    def __call__(self, read: Sequence[np.ndarray]) -> np.ndarray:
        """The outputs, from the levels that were `read` in each column."""
        first, second = read[self.first], read[self.second]
        if len(first) == 1:  # Python's integers are several times as fast as arrays of one.
            place = self.keys.searchsorted(key := first.item() << 32 | second.item())
            known = place < len(self.keys) and self.keys.item(place) == key
            return self.table[place if known else -1, None]
        keys = pair_keys(first, second)
        places = self.keys.searchsorted(keys)
        return np.asarray(
            self.table[np.where(self.keys.take(places, mode="clip") == keys, places, -1)]
        )


def choose_pairs(fitted: Sequence[Fitted], n_targets: int) -> list[list[int]]:
    """The places of the columns to pair. It does not look at the targets' values."""
    rows = {
        place: each.rows[:_MOST_ROWS_COMPARED]
        for place, each in enumerate(fitted)
        if isinstance(each.coding, Category) and each.coding.has_count
    }
    sizes = {place: len(np.unique(levels)) for place, levels in rows.items()}
    repeated = {}
    for a, b in itertools.combinations(
        sorted(sorted(sizes, key=sizes.__getitem__)[:_MOST_COLUMNS]), 2
    ):
        if (size := len(np.unique(pair_keys(rows[a], rows[b])))) >= _FINER * max(
            sizes[a], sizes[b]
        ):
            repeated[a, b] = 1 - size / len(rows[a])
    best = sorted(repeated, key=repeated.__getitem__, reverse=True)[: _MOST_OUTPUTS // n_targets]
    return [list(pair) for pair in sorted(best) if repeated[pair] >= _LEAST_REPEATED]


def fit_pair(
    first: int, second: int, fitted: Sequence[Fitted], target: Target
) -> tuple[PairCoding, np.ndarray]:
    """The coding, and its cross-fitted values for the training rows."""
    keys, rows = np.unique(pair_keys(fitted[first].rows, fitted[second].rows), return_inverse=True)
    table, crossed = target.encode(rows, len(keys) + 1)
    return PairCoding(first, second, keys, table), crossed
