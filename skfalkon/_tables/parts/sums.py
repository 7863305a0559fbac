"""The sums of the targets in each level and fold, which add up over a table's parts."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..targets import FOLDS, level_effects

#: The key of all the levels that are unseen, or too rare to be kept apart.
OTHERS = -1


def _places(keys: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """`OTHERS` and the keys of the most weight in order, and each given key's place among them."""
    distinct, places = np.unique(np.r_[OTHERS, keys.clip(min=OTHERS)], return_inverse=True)
    if len(distinct) <= most + 1:
        return distinct, places[1:]
    # Ties go by the keys' hashes, so that all parts keep the same ones.
    totals = np.bincount(places, np.r_[np.inf, weights])
    kept = np.zeros(len(distinct), bool)
    kept[np.lexsort((pd.util.hash_array(distinct), -totals))[: most + 1]] = True
    return distinct[kept], np.where(kept, kept.cumsum() - 1, 0)[places[1:]]


class LevelSums(NamedTuple):
    """`sums` has the axes key, fold and term. The terms are the weight and each weighted target."""

    keys: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, folds: np.ndarray, terms: np.ndarray, most: int) -> "LevelSums":
        """For rows with these keys, folds and terms."""
        keys, places = _places(keys, terms[:, 0], most)
        cells, size = places * FOLDS + folds, len(keys) * FOLDS
        sums = np.stack([np.bincount(cells, term, size) for term in terms.T], axis=1)
        return cls(keys, sums.reshape(len(keys), FOLDS, -1))

    def merged(self, other: "LevelSums", most: int) -> "LevelSums":
        weights = [each.sums[:, :, 0].sum(axis=1) for each in (self, other)]
        keys, places = _places(np.r_[self.keys, other.keys], np.concatenate(weights), most)
        sums = np.zeros((len(keys), *self.sums.shape[1:]))
        for each, own in zip((self, other), np.split(places, [len(self.keys)]), strict=True):
            sums[own[own > 0]] += each.sums[own > 0]
            sums[0] += each.sums[own == 0].sum(axis=0)
        return LevelSums(keys, sums)

    def effects(
        self, squares: np.ndarray, unit: float, ordered: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each key's encodings for new rows, and for the rows of each fold, on a second axis.

        `squares` has the sums of each target's weighted squares in the folds, and `unit` is the
        mean weight of a row.
        """
        weights, *targets = self.sums.T / unit
        pairs = zip(targets, squares / unit, strict=True)
        table, blind = zip(*(level_effects(weights, *pair, ordered) for pair in pairs), strict=True)
        return np.transpose(table), np.transpose(blind).astype(np.float32)
