"""A weighted sample of distinct rows, drawn in one pass."""

from collections.abc import Callable

import numpy as np

from .._kernels import Matrix
from .duplicates import first_equal_row, stack_rows


def class_shares(targets: np.ndarray) -> np.ndarray:
    """±1 targets or scores as each class's share of a row. One column stands for two classes."""
    shares = (targets + 1) / 2
    return np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares


def rarest_class(targets: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
    """For ±1 targets, the class of which each row holds the largest share."""
    return np.argmax(class_shares(targets) / np.maximum(class_weights, 1e-300), axis=1)


def rank_within(labels: np.ndarray) -> np.ndarray:
    """For each entry, how many earlier ones have the same label."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), dtype=np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


class Reservoir:
    """Keeps the distinct rows with the smallest keys, and the first few of each class.

    With exponential keys of rate w this samples by weight without replacement. The
    smallest key of equal rows has the rate of their total weight, so duplicates count
    as if they had been merged.
    """

    def __init__(self, size: int, class_weights: np.ndarray | None) -> None:
        self.size = size
        self.X: Matrix = None
        self.keys, self.labels = np.empty(0), np.empty(0, dtype=np.intp)
        self._n_classes = 1 if class_weights is None else len(class_weights)
        self._quota = max(1, size // (10 * self._n_classes))
        # Rows of a class whose keys are not below its limit cannot enter.
        self._limits = np.full(self._n_classes, np.inf)

    def offer(
        self, keys: np.ndarray, labels: np.ndarray, read: Callable[[np.ndarray], Matrix]
    ) -> None:
        """Consider some rows with their classes' numbers, reading only those that may enter."""
        waiting = np.flatnonzero(keys < self._limits[labels])
        waiting = waiting[np.argsort(keys[waiting])]
        while waiting.size:
            rows, waiting = np.split(waiting, [max(1024, 2 * self.size)])
            self._admit(read(rows), keys[rows], labels[rows])
            waiting = waiting[keys[waiting] < self._limits[labels[waiting]]]

    def merge(self, other: "Reservoir") -> "Reservoir":
        if other.X is not None:
            self._admit(other.X, other.keys, other.labels)
        return self

    def _admit(self, X: Matrix, keys: np.ndarray, labels: np.ndarray) -> None:
        X = X if self.X is None else stack_rows([self.X, X])
        keys, labels = np.append(self.keys, keys), np.append(self.labels, labels)
        by_key = np.argsort(keys)
        distinct = by_key[np.unique(first_equal_row(X[by_key]))]
        # Every class's first row, then every class's second, … then the rest by key.
        turns = np.minimum(rank_within(labels[distinct]), self._quota)
        kept = distinct[np.argsort(turns, kind="stable")[: self.size]]
        self.X, self.keys, self.labels = X[kept], keys[kept], labels[kept]
        if len(kept) == self.size:
            reserved = np.sort(turns)[: self.size] < self._quota
            last = np.zeros(self._n_classes)
            np.maximum.at(last, self.labels[reserved], self.keys[reserved])
            last = np.maximum(last, self.keys[~reserved].max(initial=0))
            counts = np.bincount(self.labels, minlength=self._n_classes)
            self._limits = np.where(counts < self._quota, np.inf, last)
