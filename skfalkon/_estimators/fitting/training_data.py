"""Training rows as the solvers see them: merged, standardised and summed up."""

from dataclasses import dataclass

import numpy as np

from ..._compat import cached_property
from ..._data import LocalRows, Moments, Rows, merge_equal_rows
from ..._data.copies import MANY_COPIES, find_copies
from ..._data.outliers import typical_moments
from ..input import Standardise, Task

# Up to this many rows, duplicates are merged and the rows put in a canonical order. They always
# are if every row is to be a centre.
MERGED_UP_TO = 100_000


def _recurring(rows: LocalRows, copies: np.ndarray, class_weights: np.ndarray) -> LocalRows | None:
    """The rows with many equals, which new rows will equal too, so their fitted scores calibrate.

    A class in which most rows have equals was oversampled or joined, and has no such rows.
    """
    if not (many := copies >= MANY_COPIES).any():
        return None
    classes = rows.classes(class_weights)
    many &= (2 * np.bincount(classes, copies == 1) >= np.bincount(classes))[classes]
    return rows.take(np.flatnonzero(many)) if many.any() else None


def _copies_among(rows: Rows, class_weights: np.ndarray | None) -> np.ndarray | None:
    if not isinstance(rows, LocalRows) or class_weights is None:
        return None
    return find_copies(rows.features, rows.n_rows, rows.classes(class_weights))


@dataclass(frozen=True)
class Data:
    """Rows with standardised targets, and what is known about them."""

    rows: Rows
    task: Task
    features: Moments
    standardise: Standardise
    class_weights: np.ndarray | None
    #: Whether equal rows were merged.
    distinct: bool
    #: How many rows were merged into each one, on average.
    n_copies: float
    #: The rows of classes that new rows will often equal, if there are any.
    recurring: LocalRows | None
    #: The rows before they were merged and standardised.
    given: Rows

    @classmethod
    def of(
        cls, rows: Rows, task: Task, intercept: bool, merge: bool = True, all_rows: bool = False
    ) -> "Data":
        given = rows = rows.weighted() if merge else rows
        distinct, n_given, recurring, copies = False, rows.n_rows, None, np.ones(1)
        merge = merge and task.loss.merges_rows and (n_given <= MERGED_UP_TO or all_rows)
        if merge and isinstance(rows, LocalRows):
            distinct, (rows, copies) = True, merge_equal_rows(rows)
        features, targets = rows.moments()
        standardise = task.standardisation(rows, targets, intercept)
        class_weights, n_copies = task.class_weights(targets), n_given / rows.n_rows
        if isinstance(rows, LocalRows) and class_weights is not None:
            recurring = _recurring(rows, copies, class_weights)
        rows = rows.reencoded(standardise)
        return cls(
            rows, task, features, standardise, class_weights, distinct, n_copies, recurring, given
        )

    @cached_property
    def typical(self) -> Moments:
        """The `features`, unless a few wild or heavy rows have set them."""
        return typical_moments(self.given, self.features)

    @cached_property
    def copies(self) -> np.ndarray | None:
        """`find_copies` for a classifier's `rows`. It finds those that merging has left."""
        return _copies_among(self.rows, self.class_weights)

    @cached_property
    def recurs_by_nature(self) -> bool:
        """Whether new rows of classes will mostly equal training rows, as with few categories."""
        if self.n_copies < MANY_COPIES:
            return False
        copies = _copies_among(self.given, self.class_weights)
        return copies is None or 2 * copies.max() > len(copies)

    def merged_away(self) -> np.ndarray | float:
        """Each target's weighted sum of squares about the means of equal rows, in y's units."""
        if self.n_copies == 1:
            return 0.0
        before, after = (rows.moments()[1].variance for rows in (self.given, self.rows))
        return np.asarray(
            self.features.weight * (before - after * self.standardise.scale**2).clip(0)
        )
