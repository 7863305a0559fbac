"""Splits of rows that keep classes in proportion, groups whole, and time in order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

Split = tuple[np.ndarray, np.ndarray]
# Above this many rows, one hold-out scores the candidates well enough.
_FOLDS_UP_TO = 2500


@dataclass(frozen=True)
class Structure:
    """What a split must respect: each row's class number, its group's, and the order."""

    n_rows: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    ordered: bool = False

    def take(self, rows: np.ndarray) -> "Structure":
        classes, groups = (None if a is None else a[rows] for a in (self.classes, self.groups))
        return Structure(len(rows), classes, groups, self.ordered)

    def _positions(self, random: np.random.Generator) -> np.ndarray:
        """A place in [0, 1) for each row; any interval of places is a fair part."""
        if self.ordered:
            return (np.arange(self.n_rows) + 0.5) / self.n_rows
        if self.groups is not None:
            names, members = np.unique(self.groups, return_inverse=True)
            if len(names) > 1:
                return (random.permutation(len(names))[members] + 0.5) / len(names)
        order = random.permutation(self.n_rows)
        if self.classes is None:
            return (order + 0.5) / self.n_rows
        # A class's first row has the place 0, so it is never held out whole.
        order = order[np.argsort(self.classes[order], kind="stable")]
        sizes, classes = np.bincount(self.classes), self.classes[order]
        ranks = np.arange(self.n_rows) - (np.cumsum(sizes) - sizes)[classes]
        positions = np.empty(self.n_rows)
        positions[order] = (ranks + (ranks > 0) * random.random(len(sizes))[classes]) / sizes[
            classes
        ]
        return positions

    def hold_out(self, share: float, random: np.random.Generator) -> Split:
        """Training rows and about `share` of the rows to test on; neither is empty."""
        positions = self._positions(random)
        held = positions >= min(1 - share, positions.max())
        if held.all():
            held = positions > positions.min() if np.ptp(positions) else np.arange(self.n_rows) > 0
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, n_folds: int, random: np.random.Generator) -> list[Split]:
        """Shuffled folds, each tested on once."""
        if self.groups is not None and np.ptp(self.groups):
            places = np.unique(self._positions(random), return_inverse=True)[1]
        else:
            order = random.permutation(self.n_rows)
            if self.classes is not None:
                order = order[np.argsort(self.classes[order], kind="stable")]
            places = np.argsort(order)
        fold = places % n_folds
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def default_splits(structure: Structure, every_row: bool, seed: int) -> list[Split]:
    """Five folds on small data or if `every_row` must be tested, else one hold-out."""
    n_rows, random = structure.n_rows, np.random.default_rng(seed)
    if n_rows < 4:
        raise ValueError(
            f"Cannot cross-validate with n_samples={n_rows}: the search needs at least 4 "
            "rows. Fit the estimator itself."
        )
    if every_row or n_rows <= _FOLDS_UP_TO:
        return structure.folds(min(5, n_rows // 2), random)
    return [structure.hold_out(held_out_share(n_rows), random)]


def held_out_share(n_rows: int) -> float:
    """A quarter of few rows, an eighth of many, and no more than 20,000."""
    return min(max(1 / 8, min(1 / 4, 1000 / n_rows)), 20_000 / n_rows)


def runs_forward(cv: Any, splits: list[Split]) -> bool:
    """Whether a splitter goes by time: it always tests on rows after its training rows."""
    if isinstance(cv, TimeSeriesSplit):
        return True
    forward = all(
        len(train) and len(test) and np.max(train) < np.min(test) for train, test in splits
    )
    return hasattr(cv, "split") and len(splits) > 1 and forward
