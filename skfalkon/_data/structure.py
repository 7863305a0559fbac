"""Splits of rows that keep classes in proportion, groups whole, and time in order."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .reservoir import rank_within

Split = tuple[np.ndarray, np.ndarray]


def group_numbers(groups: Any) -> np.ndarray:
    """A number for each row's group. The rows that have no label make one group."""
    labels = np.asarray(groups)
    if labels.size != len(labels):
        raise ValueError(
            f"groups has the shape {labels.shape}, but must have one label for each row. Join its "
            "columns into one, as with frame.groupby(columns).ngroup()."
        )
    return np.asarray(pd.factorize(labels.ravel(), sort=True, use_na_sentinel=False)[0])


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

    def _class_counts(self, units: np.ndarray) -> np.ndarray:
        """How many of the groups or rows have each class."""
        assert self.classes is not None
        n_units = units.max() + 1
        return np.bincount(np.unique(self.classes * n_units + units) // n_units)

    def _units(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The group or row that each row is split with, and the rarest class of each of those."""
        if self.groups is None or not np.ptp(self.groups):
            return np.arange(self.n_rows), self.classes
        names, members = np.unique(self.groups, return_inverse=True)
        if self.classes is None:
            return members, None
        by_rarity = np.argsort(self._class_counts(members), kind="stable")
        rarest = np.full(len(names), len(by_rarity))
        np.minimum.at(rarest, members, np.argsort(by_rarity)[self.classes])
        return members, rarest

    def _positions(self, random: np.random.Generator) -> np.ndarray:
        """A place in [0, 1) for each row; any interval of places is a fair part."""
        if self.ordered:
            return (np.arange(self.n_rows) + 0.5) / self.n_rows
        members, classes = self._units()
        order = random.permutation(members.max() + 1)
        if classes is None:
            return np.asarray((order[members] + 0.5) / len(order))
        sizes, ranks = np.bincount(classes), np.empty(len(order))
        ranks[order] = rank_within(classes[order])
        # A class's first unit has the place 0 and its last all but 1, so both sides get it.
        offsets = np.where(
            ranks == sizes[classes] - 1, 1 - 1e-9, random.random(len(sizes))[classes]
        )
        return np.asarray(((ranks + (ranks > 0) * offsets) / sizes[classes])[members])

    def hold_out(self, share: float, random: np.random.Generator) -> Split:
        """Training rows and about `share` of the rows to test on; neither is empty."""
        positions = self._positions(random)
        held = positions >= min(1 - share, positions.max())
        if held.all():
            held = positions > positions.min() if np.ptp(positions) else np.arange(self.n_rows) > 0
        return np.flatnonzero(~held), np.flatnonzero(held)

    def folds(self, n_folds: int, random: np.random.Generator) -> list[Split]:
        """Shuffled folds, each tested on once. A rare class may lower their number."""
        members, classes = self._units()
        order = random.permutation(members.max() + 1)
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
            counts = self._class_counts(members)
            # Halving the training rows is worth it only where a fold would have one class.
            if counts.min() >= (2 if len(counts) == 2 else 3):
                n_folds = min(n_folds, int(counts.min()))
        fold = np.argsort(order)[members] % n_folds
        return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]

    def blind_folds(self, n_folds: int, random: np.random.Generator) -> np.ndarray:
        """Each row's fold, chosen without a look at its class. In time order, they follow it."""
        if self.ordered:
            return np.arange(self.n_rows) * n_folds // self.n_rows
        members, _ = Structure(self.n_rows, groups=self.groups)._units()
        return np.asarray(random.permutation(np.arange(members.max() + 1) % n_folds)[members])
