"""An encoded table: all rows for the last fits, and a bounded sample of them for all else."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import clone

from ..._compat import cached_property
from ..._data import PackedRows
from ..._data.structure import Split
from ..._estimators.input import Measure
from ..._tables import TableEncoder
from ..._validation import Dataset, measure_of
from ..._validation.folds import encode_table, quietly
from ..growth import LARGE, Capacity
from ..reading import at_most
from .allowance import Allowance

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

    `everything` has all rows, for a Falkon estimator to fit. The sample is the local rows `seen`.
    """

    local: Dataset
    encoder: TableEncoder
    allowance: Allowance
    encoded: Dataset
    everything: Dataset
    seen: np.ndarray | None = None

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
        return self.local if self.seen is None else self.local.take(self.seen)

    @cached_property
    def rows(self) -> Dataset:
        """The sample's encoded rows, in an array."""
        rows, seen = self.encoded, slice(None) if self.seen is None else self.seen
        weights = None if rows.weights is None else rows.weights[seen]
        return replace(self.table, X=rows.X[seen], y=rows.y[seen], weights=weights)

    def _most_seen(self, n_splits: int) -> int:
        most = self.allowance.most_tuned(self.n_columns, 1 + n_splits)
        return int(min(most, SAMPLE_ROWS if self.n_rows > LARGE else LARGE))

    def with_any_sample(self, seed: int) -> "WholeTable":
        if (most := self._most_seen(0)) >= self.local.n_rows:
            return self
        places = np.arange(self.local.n_rows)
        return replace(self, seen=at_most(places, most, np.random.default_rng(seed)))

    def with_sample_of(
        self, splits: list[Split], every_test: bool, seed: int
    ) -> tuple["WholeTable", list[Split]]:
        """With the rows of these splits of the local rows, and the same splits of that sample.

        They may lose training rows, and test rows too unless `every_test` counts.
        """
        if (most := self._most_seen(len(splits))) >= self.local.n_rows:
            return self, splits
        random, n_tested = np.random.default_rng(seed), int(_TESTED_SHARE * most)
        splits = [
            (at_most(a, most - n_tested, random), b if every_test else at_most(b, n_tested, random))
            for a, b in splits
        ]
        seen = np.unique(np.concatenate([rows for split in splits for rows in split]))
        splits = [(seen.searchsorted(train), seen.searchsorted(test)) for train, test in splits]
        return replace(self, seen=seen), splits

    def memory_for_fits(self, n_splits: int) -> int | str | None:
        """What the table and the sample's folds leave."""
        held = self.encoded.X.nbytes + (1 + n_splits) * self.rows.X.nbytes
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
