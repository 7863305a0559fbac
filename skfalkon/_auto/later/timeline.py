"""A table along its time: its stretches, its horizon, and its rows without their trend."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._compat import cached_property
from ..._losses import TweedieLoss
from ..._tables import outputs_of
from ..._validation import Dataset, Scorer
from ..whole import WholeTable, dealt_out
from .horizon import Horizon
from .stretches import FEWEST_STRETCHES, Stretches

# A column that begins to vary in the last stretches is held if under this share of the rows differ
# in it, or under this number.
_FEW_DIFFER = 0.01, 5


def _late_columns(X: np.ndarray, train: np.ndarray) -> tuple[np.ndarray, bool]:
    """Of the columns that vary only after these rows: `Horizon.held`, and whether any is free."""
    differs = X[train[0]] != X
    late, (share, number) = ~differs[train].any(axis=0), _FEW_DIFFER
    few = differs.sum(axis=0) < max(share * len(X), number)
    return np.where(late & few, X[train[0]], np.nan), bool((late & ~few).any())


@dataclass(frozen=True)
class Timeline:
    """The encoded rows have their time at `place`. All is judged by the table's sample."""

    whole: WholeTable
    scorer: Scorer
    place: int

    @property
    def rows(self) -> Dataset:
        return self.whole.rows

    @cached_property
    def stretches(self) -> Stretches:
        return Stretches.of(self.rows.X, outputs_of(self.whole.encoder), self.place)

    @property
    def groups(self) -> np.ndarray:
        """A group for each stretch."""
        return dealt_out(self.stretches.numbers)

    @property
    def is_long_enough(self) -> bool:
        return bool(np.ptp(self.rows.X[:, self.place])) and self.stretches.count >= FEWEST_STRETCHES

    @cached_property
    def _late(self) -> tuple[np.ndarray, bool]:
        return _late_columns(self.rows.X, self.stretches.splits(1)[0][0])

    @property
    def has_begun(self) -> bool:
        """Whether something, such as a new price, varies only in the last stretches."""
        return self._late[1]

    @property
    def grouped(self) -> Dataset:
        """The table with its stretches for groups. Encodings can keep only one kind whole."""
        table = self.whole.table
        return replace(table, groups=self.groups) if table.groups is None else table

    def horizon_of(self, rows: Dataset, places: np.ndarray | slice) -> Horizon:
        """For the rows at these places, however they are encoded."""
        scorer = self.scorer
        link = "log" if isinstance(scorer.measure.loss, TweedieLoss) else "identity"
        targets = scorer.as_outputs(scorer.measure.tamed(rows.y, rows.weights))
        link = link if scorer.classes is None else "logit"
        return Horizon.of(rows, targets, self.place, self.stretches.numbers[places], link)

    def changed(self, horizon: Horizon, changes: Iterable[str]) -> Horizon:
        """What has only just begun also leaves the past little to say, so the memory is short."""
        return horizon.changed([*changes, "memory"] if self.has_begun else changes)

    def horizon(self, changes: Iterable[str]) -> Horizon:
        """For all rows."""
        whole = replace(self.horizon_of(self.rows, slice(None)), held=self._late[0])
        return self.changed(whole, changes)

    def without_trend(self, horizon: Horizon) -> WholeTable:
        """All rows as the models that serve only later rows are fitted to them."""
        change = partial(horizon.without_trend, loss=self.scorer.measure.loss)
        grouping = self.stretches.grouping(self.rows.X, outputs_of(self.whole.encoder), self.place)
        return self.whole.regrouped(grouping, change)
