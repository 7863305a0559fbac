"""Draws a large table's sample so that a rare class has enough rows in it, but no more weight."""

from dataclasses import replace

import numpy as np

from ..._data.reservoir import rank_within
from ..._validation import Dataset

# A rare class gets the larger of these numbers of rows, or all that it has. Among many classes it
# gets fewer, so that they add no more than this share to the sample.
_ROWS_OF_A_CLASS, _MOST_ADDED = (20, 200), 0.25


def class_chances(counts: np.ndarray, size: int) -> np.ndarray:
    """For classes with so many rows, each one's chance to be in a sample of about this size."""
    fewest = np.clip(_MOST_ADDED * size / len(counts), *_ROWS_OF_A_CLASS)
    return np.asarray(np.maximum(size / counts.sum(), fewest / counts.clip(1)).clip(max=1))


def drawn(
    table: Dataset, rows: np.ndarray, size: int, seed: int, reweighs: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """About so many of these rows, and a factor for the weight of each.

    Unless the caller `reweighs` them, the classes stay in proportion, with a row each at least.
    """
    if len(rows) <= size:
        return rows, np.ones(len(rows))
    rows, share = np.random.default_rng(seed).permutation(rows), size / len(rows)
    classes = np.zeros(len(rows), np.intp) if table.classes is None else table.classes[rows]
    counts = np.bincount(classes)
    chances = class_chances(counts, size) if reweighs else np.full(len(counts), share)
    kept = np.flatnonzero(rank_within(classes) < (chances * counts).round().clip(1)[classes])
    kept = kept[np.argsort(rows[kept])]
    return rows[kept], share / chances[classes[kept]]


def reweighted(table: Dataset, factors: np.ndarray) -> Dataset:
    """With these factors on the weights of the fits, and on those of a caller's score."""
    weights, given = (
        factors if w is None else factors * w for w in (table.weights, table.given_weights)
    )
    return replace(
        table, weights=weights, score_params=table.score_params | {"sample_weight": given}
    )
