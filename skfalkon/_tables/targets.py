"""Target encodings: how far the target's mean in each level lies from its overall mean."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._data.structure import Structure
from .._solvers.sparse_ridge import sparse_ridge
from .columns import Column, Table, column_of
from .copies import copies_in_table
from .labels import class_labels, holds_amounts, target_numbers
from .reading.levels import LevelIndex, level_of
from .totals import totals_among_targets

#: With ten folds, a training row is encoded from nearly as many rows as a new row is.
FOLDS = 10
# Every category gets an output for each column of y and each class, so both have this bound.
_MOST_OUTPUTS = 24
# Where the task is unknown, integers with more values than this are numbers. With fewer,
# nothing is lost by taking them for classes, as the mean follows from their shares.
_MOST_GUESSED_CLASSES = 10
# The overall mean counts as between this few and this many rows of each level.
_SMOOTHING = 1.0, 100.0
#: The schema's entry for each column of y. It is None for numbers. Otherwise it has the "classes"
#: in order, and the places among them of those that are "encoded".
TargetEntries = list[dict[str, list[Any]] | None]


def target_suffixes(entries: TargetEntries) -> list[str]:
    """What each target encoding adds to its column's name."""
    suffixes = []
    for position, entry in enumerate(entries):
        stem = f"_target{position if len(entries) > 1 else ''}"
        if entry is None or len(entry["encoded"]) == 1:
            suffixes.append(stem)
        else:
            suffixes += [f"{stem}_{entry['classes'][place]}" for place in entry["encoded"]]
    return suffixes


@dataclass(frozen=True)
class KnownTargets:
    """Given to the encoder as its y, by a caller that knows more of the rows. None is unknown."""

    y: Any
    #: The groups, copies and time order that the folds must respect.
    structure: Structure | None = None
    #: The rows' weights in the means of the target.
    weights: np.ndarray | None = None
    #: Whether y holds classes, and not numbers.
    classification: bool | None = None
    #: Whether pairs of categories with many levels are encoded too, and the whole table's score.
    pairs: bool = False
    #: Each row's fold, if the caller has dealt them out.
    folds: np.ndarray | None = None


def _column_of(y: np.ndarray, classification: bool | None) -> Column:
    """A column of y as a model reads it. Text that can only be a regressor's is numbers."""
    column = column_of("y", pd.Series(y).infer_objects().to_numpy() if y.dtype.kind == "O" else y)
    if classification is None and column.values.dtype.kind == "O":
        classification = not holds_amounts(column, _MOST_OUTPUTS)
    if column.values.dtype.kind in "OmM":
        return column_of("y", class_labels(y, "y") if classification else target_numbers(y, "y"))
    if not np.isfinite(column.values).all():
        raise ValueError("Input y contains NaN or infinity. Drop those rows.")
    return column


def _columns_of(known: KnownTargets, n_rows: int) -> list[Column]:
    y = np.asarray(known.y.toarray() if sp.issparse(known.y) else known.y)
    if y.ndim not in (1, 2) or len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has the shape {y.shape}. Give one for each.")
    return [
        _column_of(each, known.classification) for each in y.reshape(n_rows, -1).T[:_MOST_OUTPUTS]
    ]


def _classes_of(column: Column) -> tuple[list[str], np.ndarray]:
    """The classes in scikit-learn's order, and each row's place among them."""
    column = column.distinct()
    order = sorted(column.values, key=lambda cell: (isinstance(cell, str), cell))
    places = {cell: place for place, cell in enumerate(order)}
    return list(map(level_of, order)), column.by_row(np.array([places[c] for c in column.values]))


def _choose_entry(column: Column, classification: bool | None) -> dict[str, list[Any]] | None:
    if classification is None:
        kind = column.values.dtype.kind
        few = kind in "iu" and len(pd.unique(column.values)) <= _MOST_GUESSED_CLASSES
        classification = few or kind in "Ob"
    if not classification:
        return None
    classes, rows = _classes_of(column)
    commonest = np.sort(np.argsort(-np.bincount(rows), kind="stable")[:_MOST_OUTPUTS])
    return {"classes": classes, "encoded": [1] if len(classes) == 2 else commonest.tolist()}


def _places_among(known: list[str], column: Column) -> np.ndarray:
    """Each row's place among the `known` classes of a schema, or -1 for a new class."""
    classes, rows = _classes_of(column)
    numbered = list(map(str, range(len(known))))
    # Stacking and voting hand their members the classes' numbers in place of the labels.
    if set(classes) <= set(numbered) and not set(classes) <= set(known):
        known = numbered
    places = np.array(list(map(LevelIndex(known).place_of, classes)))
    if (places < 0).all():
        raise ValueError(
            f"The schema is for the classes {known[:5]}, but y has {classes[:5]}. Use the same "
            "labels, or schema=None."
        )
    return np.asarray(places[rows])


def _values_of(
    columns: list[Column],
    entries: TargetEntries,
    centred: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Iterator[np.ndarray]:
    """Each output's value in each row. Those that are numbers go through `centred`."""
    if len(entries) != len(columns):
        raise ValueError("y has other columns than the schema was made for. Use schema=None.")
    for column, entry in zip(columns, entries, strict=True):
        if entry is None:
            yield centred(column.by_row(column.values.astype(np.float64)))
        else:
            places = _places_among(entry["classes"], column)
            yield from ((places == place).astype(np.float64) for place in entry["encoded"])


def target_values(known: KnownTargets, n_rows: int, entries: TargetEntries) -> np.ndarray:
    """A column for each target encoding, with the value whose mean it is."""
    return np.transpose(list(_values_of(_columns_of(known, n_rows), entries)))


def _near_one(values: np.ndarray) -> np.ndarray:
    """Centred and scaled, so that their sums keep their digits."""
    values = values - np.median(values[:1000])
    return np.asarray(values / (np.abs(values).max() or 1))


def _effects(weights: np.ndarray, sums: np.ndarray, squares: float) -> np.ndarray:
    """Each level's shrunken distance from the overall mean, in the target's standard deviations.

    It takes the weight and the weighted sum of each level, and the sum of all squares. The more
    of the variance the levels explain, the less they are shrunk (empirical Bayes).
    """
    total, seen = weights.sum(), weights > 1e-9
    if (n_levels := np.count_nonzero(seen)) < 2:
        return np.zeros(len(weights))
    mean = sums.sum() / total
    spread = squares - total * mean**2
    if spread <= 1e-12 * squares:
        return np.zeros(len(weights))
    excess = np.where(seen, sums - mean * weights, 0)
    between = (excess[seen] ** 2 / weights[seen]).sum()
    noise = max(spread - between, 0) / max(total - n_levels, 1)
    signal = (between - (n_levels - 1) * noise) / (total - weights @ weights / total)
    smoothing = np.clip(noise / signal, *_SMOOTHING) if signal > 0 else _SMOOTHING[1]
    return np.asarray(excess / (weights + smoothing) / np.sqrt(spread / total))


def level_effects(
    weights: np.ndarray, sums: np.ndarray, squares: np.ndarray, ordered: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`_effects` for new rows, and for each fold's. The arguments have a first axis of folds.

    No part of a fold's effects, be it the smoothing or the scale, comes from that fold.
    """

    def others(by_fold: np.ndarray, fold: int) -> Any:
        earlier = by_fold[:fold].sum(axis=0)
        return earlier if ordered else earlier + by_fold[fold + 1 :].sum(axis=0)

    terms = weights, sums, squares
    blind = np.array([_effects(*(others(each, fold) for each in terms)) for fold in range(FOLDS)])
    # If no level is in two folds, as with identifiers, a model cannot learn to use the effects.
    return _effects(*(each.sum(axis=0) for each in terms)) * blind[weights > 0].any(), blind


def ridge_folds(folds: np.ndarray, ordered: bool) -> np.ndarray:
    """A ridge fit costs more than a level's mean, so for it the folds are taken two at a time."""
    return np.asarray(folds // 2 if ordered else folds % (FOLDS // 2))


class Target:
    """The y of one fit, with its folds. Given a schema's `entries`, it encodes just those."""

    def __init__(
        self, known: KnownTargets, table: Table, entries: TargetEntries | None, seed: int
    ) -> None:
        n_rows = table.n_rows
        columns = _columns_of(known, n_rows)
        self.entries = entries or [_choose_entry(c, known.classification) for c in columns]
        structure, weights = known.structure or Structure(n_rows), known.weights
        if structure.n_rows != n_rows or (weights is not None and len(weights) != n_rows):
            if structure.groups is not None or weights is not None:
                raise ValueError(
                    "A step before TableEncoder changed the number of rows, so their groups or "
                    "weights no longer match them. Put that step after the encoder."
                )
            structure = Structure(n_rows, ordered=structure.ordered)
        if structure is not known.structure:
            structure = replace(structure, copies=copies_in_table(table, known.y))
        self._ordered = structure.ordered
        random = np.random.default_rng(seed)
        self._folds = structure.blind_parts(FOLDS, random) if known.folds is None else known.folds
        self._weights = None
        if totals := [row for column in columns for row in totals_among_targets(column.values)]:
            weights = ~np.isin(range(n_rows), totals) * (1.0 if weights is None else weights)
        if weights is not None and weights.any():
            self._weights = weights / weights[weights > 0].mean()
        self.values = values = list(_values_of(columns, self.entries, _near_one))
        self._weighted = [v if self._weights is None else v * self._weights for v in values]
        self._squares = [
            np.bincount(self._folds, v * weighted, FOLDS)
            for v, weighted in zip(values, self._weighted, strict=True)
        ]

    def ridges(self, X: sp.csr_array, alpha: float) -> np.ndarray:
        """Ridge fits on sparse rows: one without each of the `ridge_folds`, and one on all.

        The coefficients have a row for each of X's columns and for the intercept, and a column for
        each target of each fit. They give the target's standard deviations from its mean.
        """
        folds, numbers = ridge_folds(self._folds, self._ordered)[:, None], np.arange(FOLDS // 2 + 1)
        weights = 1.0 * (folds < numbers if self._ordered else folds != numbers)
        weights *= 1 if self._weights is None else self._weights[:, None]
        shares, coefs = weights / weights.sum(axis=0).clip(1e-300), []
        for values in self.values:
            centred = values[:, None] - values @ shares
            spreads = np.sqrt(np.sum(shares * centred**2, axis=0))
            scaled = centred / np.where(spreads > 1e-9, spreads, np.inf)
            coefs.append(sparse_ridge(X, scaled, weights, alpha))
        return np.stack(coefs, axis=2).reshape(X.shape[1] + 1, -1)

    def regress(self, X: sp.csr_array, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """The `ridges`' coefficients for new rows, and their cross-fitted scores for these."""
        *blind, whole = np.hsplit(self.ridges(X, alpha), FOLDS // 2 + 1)
        folds = ridge_folds(self._folds, self._ordered)
        crossed = np.empty((len(folds), len(self.values)))
        for fold, coef in enumerate(blind):
            crossed[folds == fold] = (X @ coef[:-1] + coef[-1])[folds == fold]
        # If no row got a score, as with one group, a model cannot learn to use it.
        return whole * crossed.any(axis=0), crossed

    def encode(self, rows: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        """Encode the levels of `rows`: a table for new rows, and the values for these ones."""
        cells, shape = self._folds * n_levels + rows, (FOLDS, n_levels)
        weights = np.bincount(cells, self._weights, FOLDS * n_levels).reshape(shape).astype(float)
        table = np.empty((n_levels, len(self._weighted)))
        crossed = np.empty((len(self._weighted), len(rows)))
        for k, (weighted, squares) in enumerate(zip(self._weighted, self._squares, strict=True)):
            sums = np.bincount(cells, weighted, weights.size).reshape(shape)
            table[:, k], blind = level_effects(weights, sums, squares, self._ordered)
            crossed[k] = blind.ravel()[cells]
        return table, crossed.T
