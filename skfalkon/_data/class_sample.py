"""A sample of classified rows that holds every class, and knows how many rows each stands for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._kernels import Matrix
from .._runtime import row_slices
from .duplicates import stack_rows
from .reservoir import class_shares, rank_within


def _strata(read: Callable[[slice], np.ndarray], expansion: np.ndarray) -> np.ndarray:
    """Each row's rarest class. Rows without any label have a stratum of their own."""
    blocks = row_slices(len(expansion), 2**18 // read(slice(0, 1)).shape[1])
    counts = sum(expansion[part] @ class_shares(read(part)) for part in blocks)

    def of(part: slice) -> np.ndarray:
        rarity = class_shares(read(part)) / np.maximum(counts, 1e-300)
        return np.where(rarity.any(axis=1), rarity.argmax(axis=1), rarity.shape[1])

    return np.concatenate([of(part) for part in blocks])


def allocate(counts: np.ndarray, size: int, most_share: float = 1.0) -> np.ndarray:
    """How many rows to take of each class, and at least one.

    Half of `size` is offered to the classes equally, and the rest goes by their counts. No
    class gives more than `most_share` of its rows.
    """
    most = np.minimum(counts, np.maximum(1, np.floor(most_share * counts + 1e-6)))
    equal = np.minimum(most, max(1, size // (2 * int(np.count_nonzero(counts)))))
    share = np.clip((size - equal.sum()) / max(1, (most - equal).sum()), 0, 1)
    return np.diff(np.cumsum(equal + share * (most - equal)).round(), prepend=0).astype(int)


def _draw(
    strata: np.ndarray, expansion: np.ndarray, size: int, most_share: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Priority sampling (Duffield et al. 2007) in each stratum: positions and expansions."""
    counts = np.bincount(strata, expansion)
    wanted = allocate(counts, size, most_share)
    keys = np.random.default_rng(seed).random(len(strata)) / expansion
    # Only rows with small keys need sorting. This bound all but never keeps too few.
    near = np.flatnonzero(keys * counts[strata] <= 2 * wanted[strata] + 40)
    order = near[np.argsort(keys[near])]
    ranks = rank_within(strata[order]) - wanted[strata[order]]
    kept, first_left = np.sort(order[ranks < 0]), order[ranks == 0]
    least = np.zeros(len(counts))
    least[strata[first_left]] = 1 / keys[first_left]
    new, own = np.maximum(expansion[kept], least[strata[kept]]), strata[kept]
    return kept, new * counts[own] / np.bincount(own, new)[own]


class ClassSample(NamedTuple):
    """Rows with ±1 targets. Each stands for `expansion` rows, which is fewer in a rare class."""

    X: Matrix
    targets: np.ndarray
    weights: np.ndarray
    expansion: np.ndarray

    @classmethod
    def of(cls, rows: Any, size: int, seed: int) -> "ClassSample":
        """A sample of some `LocalRows`."""
        expansion = np.ones(rows.n_rows)
        kept, expansion = _draw(_strata(rows.targets, expansion), expansion, size, 1.0, seed)
        return cls(rows.features(kept), rows.targets(kept), rows.weights(kept), expansion)

    def counts(self) -> np.ndarray:
        """How many rows of each class it stands for."""
        return np.asarray(self.expansion @ class_shares(self.targets))

    def thinned(self, size: int, seed: int, most_share: float = 1.0) -> "ClassSample":
        strata = _strata(self.targets.__getitem__, self.expansion)
        kept, expansion = _draw(strata, self.expansion, size, most_share, seed)
        return ClassSample(self.X[kept], self.targets[kept], self.weights[kept], expansion)

    def without(self, unwanted: np.ndarray, least_share: float) -> "ClassSample":
        """Drop those rows, except from a class of which less than `least_share` would remain.

        The rest of each class makes up for their weight.
        """
        strata = _strata(self.targets.__getitem__, self.expansion)
        mass = self.expansion * self.weights
        remaining = (
            np.bincount(strata, mass * ~unwanted)[strata] / np.bincount(strata, mass)[strata]
        )
        spared = remaining < least_share
        kept = np.flatnonzero(spared | ~unwanted)
        expansion = self.expansion / np.where(spared, 1, remaining)
        return ClassSample(self.X[kept], self.targets[kept], self.weights[kept], expansion[kept])

    def merge(self, other: "ClassSample", size: int, seed: int) -> "ClassSample":
        """A sample of the rows behind both."""
        arrays = (np.concatenate(pair) for pair in zip(self[1:], other[1:], strict=True))
        both = ClassSample(stack_rows([self.X, other.X]), *arrays)
        # Each merge needs other random numbers than the ones before it.
        return both.thinned(size, seed + round(both.expansion.sum()))
