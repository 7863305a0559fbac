"""The one splitter of rows: classes in proportion, groups and copies whole, and time in order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .copies import firsts_of, linked
from .reservoir import rank_within

Split = tuple[np.ndarray, np.ndarray]
# A few copies can chain all the groups together. So they join groups only up to this share of the
# rows, which one of five folds can still hold.
_MOST_JOINED = 0.2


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
    """What a split must respect: each row's class, its group, the order, and its copies."""

    n_rows: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    ordered: bool = False
    #: As `find_copies` numbers them.
    copies: np.ndarray | None = None

    @property
    def structure(self) -> "Structure":
        """These fields alone, without those of a subclass."""
        return Structure(self.n_rows, self.classes, self.groups, self.ordered, self.copies)

    def take(self, rows: np.ndarray) -> "Structure":
        classes, groups, copies = (
            None if a is None else a[rows] for a in (self.classes, self.groups, self.copies)
        )
        return Structure(len(rows), classes, groups, self.ordered, copies)

    def bundles(self) -> np.ndarray | None:
        """A number that the rows share which must stay together, or None if none must."""
        groups, copies = (
            a if a is not None and np.ptp(a) else None for a in (self.groups, self.copies)
        )
        if groups is None or copies is None:
            return copies if groups is None else groups
        joined = linked(self.n_rows, firsts_of(groups), firsts_of(copies))[firsts_of(groups)]
        most = max(np.bincount(groups).max(), _MOST_JOINED * self.n_rows)
        return joined if np.bincount(joined).max() <= most else groups

    def _ranks(self) -> np.ndarray:
        """Each row's place in time. A copy has the place of its original."""
        if self.copies is None:
            return np.arange(self.n_rows)
        return np.sort(firsts := firsts_of(self.copies)).searchsorted(firsts)

    def _class_counts(self, units: np.ndarray) -> np.ndarray:
        """How many of the bundles or rows have each class."""
        assert self.classes is not None
        n_units = units.max() + 1
        return np.bincount(np.unique(self.classes * n_units + units) // n_units)

    def _units(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The bundle or row that each row is split with, and the rarest class of each of those."""
        if (bundles := self.bundles()) is None:
            return np.arange(self.n_rows), self.classes
        names, members = np.unique(bundles, return_inverse=True)
        if self.classes is None:
            return members, None
        by_rarity = np.argsort(self._class_counts(members), kind="stable")
        rarest = np.full(len(names), len(by_rarity))
        np.minimum.at(rarest, members, np.argsort(by_rarity)[self.classes])
        return members, rarest

    def _positions(self, random: np.random.Generator) -> np.ndarray:
        """A place in [0, 1) for each row; any interval of places is a fair part."""
        if self.ordered:
            return (self._ranks() + 0.5) / self.n_rows
        members, classes = self._units()
        order = random.permutation(members.max() + 1)
        if classes is None:
            return np.asarray((order[members] + 0.5) / len(order))
        sizes, ranks = np.bincount(classes), np.empty(len(order))
        ranks[order] = rank_within(classes[order])
        # The first unit of a class has the place 0, and its last one nearly 1. So wherever the
        # places are cut, both sides have that class.
        offsets = np.where(
            ranks == sizes[classes] - 1, 1 - 1e-9, random.random(len(sizes))[classes]
        )
        return np.asarray(((ranks + (ranks > 0) * offsets) / sizes[classes])[members])

    def fair_order(self, random: np.random.Generator) -> np.ndarray:
        """The rows in an order in which any first few are a fair part."""
        return np.argsort(self._positions(random))

    def hold_out(self, share: float, random: np.random.Generator) -> Split:
        """Training rows and about `share` of the rows to test on; neither is empty."""
        positions = self._positions(random)
        held = positions >= min(1 - share, positions.max())
        if held.all():
            held = positions > positions.min() if np.ptp(positions) else np.arange(self.n_rows) > 0
        return np.flatnonzero(~held), np.flatnonzero(held)

    def parts(self, n_parts: int, random: np.random.Generator) -> np.ndarray:
        """Each row's part. In time order, the parts follow each other.

        Otherwise they are shuffled, and a rare class may lower their number.
        """
        if self.ordered:
            return self._ranks() * n_parts // self.n_rows
        members, classes = self._units()
        order = random.permutation(members.max() + 1)
        if classes is not None:
            order = order[np.argsort(classes[order], kind="stable")]
            counts = self._class_counts(members)
            # Two parts halve the training rows. That is accepted only for two classes, where a
            # part without the rare class could not be scored at all.
            if counts.min() >= (2 if len(counts) == 2 else 3):
                n_parts = min(n_parts, int(counts.min()))
        return np.asarray(np.argsort(order)[members] % n_parts)

    def blind_parts(self, n_parts: int, random: np.random.Generator) -> np.ndarray:
        """Like `parts`, but without a look at the classes, so that a part says nothing of them."""
        if self.ordered:
            return self.parts(n_parts, random)
        members, _ = replace(self.structure, classes=None)._units()
        return np.asarray(random.permutation(np.arange(members.max() + 1) % n_parts)[members])

    def folds(self, n_folds: int, random: np.random.Generator) -> list[Split]:
        """Splits that each test on one part. In time order, they train only on earlier parts."""
        if self.ordered:
            parts = self.parts(n_folds + 1, random)
            return [
                (np.flatnonzero(parts < k), np.flatnonzero(parts == k))
                for k in np.unique(parts)[1:]
            ]
        parts = self.parts(n_folds, random)
        return [(np.flatnonzero(parts != k), np.flatnonzero(parts == k)) for k in np.unique(parts)]
