"""An encoded table: all rows for the last fits, and a bounded sample of them for all else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.base import clone

from ..._compat import cached_property
from ..._data import PackedRows
from ..._data.structure import Split
from ..._estimators.input import Measure
from ..._tables import TableEncoder
from ..._validation import Dataset, Fold, measure_of
from ..._validation.folds import encode_table, quietly, table_fold
from ..growth import LARGE, Capacity
from .allowance import Allowance
from .samples import drawn, reweighted

#: Gives a group for each of some encoded rows, or -1 for one that may be in any.
Grouping = Callable[[np.ndarray], np.ndarray]
#: Changes the targets and weights of some encoded rows, each row by itself.
Change = Callable[[Dataset], Dataset]
# A large table is tuned on so many rows, so that all its trials take about as long as its last
# fits. This share of a sample is tested on.
SAMPLE_ROWS, _TESTED_SHARE = 120_000, 1 / 6


def dealt_out(groups: np.ndarray) -> np.ndarray:
    """With the rows that may be in any group dealt out among all."""
    return np.where(groups < 0, np.arange(len(groups)) % (groups.max() + 1), groups)


def _encode(
    table: Dataset, encoder: TableEncoder, measure: Measure, allowance: Allowance
) -> Dataset:
    """The rows are packed if a tuning may need only some of them."""
    large = table.n_rows > LARGE or allowance.for_rows < math.inf
    return encode_table(table, encoder, measure, allowance.for_rows if large else None)


@dataclass(frozen=True)
class WholeTable:
    """`local` has the raw rows that are in this process, and `encoded` has those as numbers.

    `everything` has all rows, for a Falkon estimator to fit. The sample is the local rows `seen`,
    whose weights are multiplied by `factors`.
    """

    local: Dataset
    encoder: TableEncoder
    allowance: Allowance
    encoded: Dataset
    everything: Dataset
    seen: np.ndarray | None = None
    factors: np.ndarray | float = 1.0

    @classmethod
    def of(cls, table: Dataset, encoder: TableEncoder, allowance: Allowance) -> "WholeTable":
        """It fits the encoder."""
        encoded = _encode(table, encoder, measure_of(allowance.model), allowance)
        return cls(table, encoder, allowance, encoded, encoded)

    @property
    def n_rows(self) -> int:
        return self.everything.n_rows

    @property
    def n_inputs(self) -> int:
        return len(self.encoder.column_to_kind_)

    @property
    def n_columns(self) -> int:
        return int(self.encoded.X.shape[1])

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.n_rows, self.n_columns)

    @cached_property
    def table(self) -> Dataset:
        """The sample's raw rows."""
        table = self.local if self.seen is None else self.local.take(self.seen)
        return table if np.all(self.factors == 1) else reweighted(table, np.asarray(self.factors))

    @cached_property
    def rows(self) -> Dataset:
        """The sample's encoded rows. They are an array, unless a caller's splits need too many."""
        rows, seen = self.encoded, slice(None) if self.seen is None else self.seen
        if self.seen is None and rows.n_rows > self._most_seen(0):
            return rows
        weights = self.table.weights if rows.weights is None else rows.weights[seen] * self.factors
        return replace(self.table, X=rows.X[seen], y=rows.y[seen], weights=weights)

    def fold(self, split: Split, n_splits: int) -> Fold[Dataset]:
        """Of the sample. Where its rows are packed, the test rows are too."""
        room = self.allowance.for_rows / n_splits if isinstance(self.rows.X, PackedRows) else None
        return table_fold(self.table, split, self.encoder, measure_of(self.allowance.model), room)

    def _most_seen(self, n_splits: int) -> int:
        most = self.allowance.most_tuned(self.n_columns, 1 + n_splits)
        return int(min(most, SAMPLE_ROWS if self.n_rows > LARGE else LARGE))

    def with_any_sample(self, seed: int) -> "WholeTable":
        if (most := self._most_seen(0)) >= self.local.n_rows:
            return self
        seen, factors = drawn(self.local, np.arange(self.local.n_rows), most, seed)
        return replace(self, seen=seen, factors=factors)

    def with_sample_of(
        self, splits: list[Split], own_splits: bool, seed: int
    ) -> tuple["WholeTable", list[Split]]:
        """With a sample of these splits of the local rows, and those splits of the sample.

        A caller's `own_splits` keep all their test rows.
        """
        if (most := self._most_seen(len(splits))) >= self.local.n_rows:
            return self, splits
        n_tested = int(_TESTED_SHARE * most)
        draw, sizes = partial(drawn, self.local, seed=seed), (most - n_tested, n_tested)
        if own_splits:
            return self, [(draw(a, sizes[0], reweighs=False)[0], b) for a, b in splits]
        sides = [draw(*pair) for split in splits for pair in zip(split, sizes, strict=True)]
        rows, factors = map(np.concatenate, zip(*sides, strict=True))
        seen, firsts = np.unique(rows, return_index=True)
        places = [seen.searchsorted(each) for each, _ in sides]
        sample = replace(self, seen=seen, factors=factors[firsts])
        return sample, list(zip(places[::2], places[1::2], strict=True))

    def memory_for_fits(self, n_splits: int) -> int | str | None:
        """What the table and the sample's folds leave."""
        n_seen = min(self.rows.n_rows, self._most_seen(n_splits))
        held = self.encoded.X.nbytes + 8 * (1 + n_splits) * n_seen * self.n_columns
        return self.allowance.for_fits(self.local.n_rows * self.n_columns, held)

    def regrouped(self, grouping: Grouping, change: Change) -> "WholeTable":
        """The same columns, cross-fitted by new groups unless it has some, and then changed."""
        table, X = self.local, self.encoded.X
        if table.groups is None:
            blocks = X.blocks() if isinstance(X, PackedRows) else [slice(None)]
            groups = np.concatenate([grouping(X[rows]) for rows in blocks])
            table = replace(table, groups=dealt_out(groups))
        with quietly():
            encoded = _encode(
                table, clone(self.encoder), measure_of(self.allowance.model), self.allowance
            )
        return replace(self, local=table, encoded=(encoded := change(encoded)), everything=encoded)
