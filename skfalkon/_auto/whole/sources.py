"""Where a fit's rows come from: a table in memory, or the partitions of a Dask collection."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from numbers import Real
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import PredefinedSplit

from ..._dask import computed, is_dask
from ..._data.structure import group_numbers
from ..._estimators.input import Tally, as_at_fit, from_foreign, require_y
from ..._estimators.input.tasks import task_type
from ..._estimators.input.validation import check_weights
from ..._tables import TableEncoder
from ..._tables.parts import Crossing, Reduce, recount
from ..._tables.totals import totals_among_targets, weights_without
from ..._validation import Dataset, measure_of
from ..._validation.folds import encode_table, quietly
from ..growth import LARGE, Capacity
from ..reading import labelled_table
from .allowance import Allowance
from .pieces import (
    Chances,
    Dealer,
    Piece,
    PieceEncoder,
    PieceReader,
    TargetSurvey,
    applied,
    by_words,
    key_of_copies,
)
from .samples import class_chances
from .table import SAMPLE_ROWS, Change, Grouping, WholeTable

if TYPE_CHECKING:
    from ..._dask.partitions import Partitions

# This many of each partition's targets show how they are spelled.
_SPELLED = 200
# In the search for a row of totals, so many equal rows stand for all but the table's ends.
_STAND_INS = 1000
# If more of a sample's rows than this have the same words, a copy hardly moves their levels' means.
_COMMON = 20


class Source:
    """All the rows, which are the `table`. Its `groups` are also kept as they were given."""

    def __init__(self, table: Dataset, tally: Tally, groups: Any) -> None:
        self.table, self.tally, self.groups = table, tally, groups
        #: The number of rows that were given, and the place among those of each of the table's.
        self.n_given, self.places = tally.n_rows, np.arange(table.n_rows)
        #: Marks the table's rows that are used.
        self.kept = np.ones(table.n_rows, bool)
        #: The rows that count, but are not in the table.
        self.n_elsewhere = 0

    def code(self, coding: Change) -> None:
        """From now on, give the targets and weights that are fitted."""
        self.table = coding(self.table)

    def keep(self, kept: np.ndarray, n_elsewhere: int) -> None:
        """Use only the table's rows in this mask, and about so many others."""
        self.kept = kept

    def encoded(self, table: Dataset, encoder: TableEncoder, allowance: Allowance) -> WholeTable:
        """Fit the encoder. The `table` has the kept rows, with their copies and their order."""
        return WholeTable.of(table, encoder, allowance)


def _totals(surveys: list[TargetSurvey], n_rows: int) -> tuple[int, ...]:
    """The places of the rows whose targets are the totals of the others. The user is told."""
    first, last = surveys[0].ends[:1], np.concatenate([each.ends[1:] for each in surveys[-2:]])[-2:]
    rest = sum(each.total for each in surveys) - first.sum(0) - last.sum(0)
    y = np.r_[first, np.full((_STAND_INS, *first.shape[1:]), rest / _STAND_INS), last]
    weights_without(totals := totals_among_targets(y), None, len(y))
    return tuple(row and row - len(y) + n_rows for row in totals)


def _first_targets(i: int, pieces: tuple[Any, ...]) -> np.ndarray:
    return np.asarray(pieces[1][:_SPELLED])


def _all_pieces(i: int, pieces: tuple[Any, ...]) -> tuple[Any, ...]:
    return pieces


def _joined(pieces: list[Piece]) -> Piece:
    from ..._dask.align import stacked

    X, y, weights, groups = (
        stacked([getattr(piece.table, name) for piece in pieces if piece.table.n_rows])
        for name in ("X", "y", "weights", "groups")
    )
    marks = np.concatenate([piece.marks for piece in pieces])
    return Piece(Dataset(len(y), groups=groups, X=X, y=y, weights=weights), marks)


class DaskSource(Source):
    """Its `table` is a sample of about `size` rows, in their order."""

    def __init__(self, partitions: "Partitions", reader: PieceReader, size: int) -> None:
        surveys = partitions.gather(reader.survey)
        tally = reduce(Tally.merge, (each.tally for each in surveys))
        self._counts = reduce(Tally.merge, (each.counts for each in surveys))
        reader = replace(reader, totals=_totals(surveys, tally.n_rows))
        self.partitions, self.reader = partitions, reader
        if not self._counts.n_rows:
            raise ValueError(
                "sample_weight is zero for every row. Give some row a positive weight."
            )
        table, self.marks = _joined(partitions.gather(replace(reader, chances=self._chances(size))))
        numbers = None if table.groups is None else group_numbers(self.marks["group"])
        given = {"y": table.y, "sample_weight": table.weights}
        super().__init__(replace(table, groups=numbers, score_params=given), tally, table.groups)
        self.places = self.marks["place"]
        self.n_elsewhere = self._counts.n_rows - table.n_rows

    def _chances(self, size: int) -> Chances:
        counts, share = self._counts, size / self._counts.n_rows
        if counts.columns or not len(counts.labels):
            return Chances(share)
        chances = class_chances(counts.totals, size)
        rare = (chances[counts.totals > 0] > share).any()
        return Chances(share, counts.labels, chances) if rare else Chances(share)

    def code(self, coding: Change) -> None:
        super().code(coding)
        self.reader = replace(self.reader, coding=coding)

    def keep(self, kept: np.ndarray, n_elsewhere: int) -> None:
        if n_elsewhere < self.n_elsewhere:
            self.reader = replace(self.reader, chances=self._chances(len(kept) + n_elsewhere))
        self.kept, self.n_elsewhere = kept, n_elsewhere

    def reduce_with(self, prepare: Callable[[Piece], Any]) -> Reduce:
        """Goes through what is prepared from each partition."""
        return lambda function, merge: self.partitions.reduce(
            partial(applied, self.reader, prepare, function), merge
        )

    def _dealer(self, sample: Piece, has_targets: bool) -> Dealer:
        """If the sample shows no copies, rows that share their words are drawn together to see."""
        dealer, table = Dealer.of(sample, self.n_given, self.reader.seed), sample.table
        if not has_targets or dealer.key != "cells" or dealer.groups or table.ordered:
            return dealer
        words, counts = np.unique(sample.marks["words"], return_counts=True)
        share, common = table.n_rows / self.n_given, words[counts > _COMMON]
        pieces = self.partitions.gather(partial(by_words, self.reader, share, common))
        if not any(piece.table.n_rows for piece in pieces):
            return dealer
        table, marks = _joined(pieces)
        if (table := table.with_copies()).copies is None:
            return dealer
        return replace(dealer, key=key_of_copies(Piece(table, marks)))

    def encoded(self, table: Dataset, encoder: TableEncoder, allowance: Allowance) -> WholeTable:
        if not self.n_elsewhere:
            return super().encoded(table, encoder, allowance)
        encode_table(table, encoder, measure_of(allowance.model), packed_into=math.inf)
        recount(encoder, self.reduce_with(attrgetter("table.X")))
        dealer = self._dealer(Piece(table, self.marks[self.kept]), bool(encoder.schema_["targets"]))
        rows = self.cross_fitted(table, encoder, allowance, dealer, None)
        return DaskTable(table, encoder, allowance, *rows, source=self, dealer=dealer)

    def cross_fitted(
        self,
        table: Dataset,
        encoder: TableEncoder,
        allowance: Allowance,
        dealer: Dealer,
        change: Change | None,
    ) -> tuple[Dataset, Dataset]:
        """Fit the target encodings. Returns the sample and, lazily, all rows, encoded with them."""
        sample, model = Piece(table, self.marks[self.kept]), allowance.model
        part = partial(dealer.part, measure_of(model).fences(table.y, table.weights))
        with quietly():
            crossing = Crossing.of(
                encoder, part(sample), self.reduce_with(part), is_classifier(model), table.ordered
            )
            encode = PieceEncoder(self.reader, dealer, crossing, change)
            rows = encode.encoded(sample)
        like = rows.X[:1], rows.y, np.ones(1)
        X, y, weights = self.partitions.arrays(encode, rows.X.nbytes / rows.n_rows, like)
        return rows, Dataset(table.n_rows + self.n_elsewhere, X=X, y=y, weights=weights)


@dataclass(frozen=True, kw_only=True)
class DaskTable(WholeTable):
    """Only a sample of its rows is local."""

    source: DaskSource
    dealer: Dealer

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.n_rows, self.n_columns, self.source.partitions.most_centers)

    def regrouped(self, grouping: Grouping, change: Change) -> WholeTable:
        dealer = replace(self.dealer, regrouping=(self.encoder, grouping))
        own = copy.copy(self.encoder)
        rows = self.source.cross_fitted(self.local, own, self.allowance, dealer, change)
        return replace(self, encoded=rows[0], everything=rows[1])


def _in_memory(estimator: Any, X: Any, y: Any, weights: Any, groups: Any) -> Source:
    table = labelled_table(estimator, X, y, weights, groups)
    return Source(table, task_type(estimator).tally(table.y, table.weights), groups)


@contextmanager
def source_of(
    estimator: Any, allowance: Allowance, X: Any, y: Any, weights: Any, groups: Any
) -> Iterator[Source]:
    """Dask data that is no larger than a tuning can use is brought here, and fitted in memory."""
    if not is_dask(X):
        yield _in_memory(estimator, X, *map(computed, (y, weights, groups)))
        return
    from ..._dask.align import NO_ROWS, stacked
    from ..._dask.partitions import Partitions

    if isinstance(estimator.cv, PredefinedSplit | Iterable) and estimator.tuning is None:
        raise ValueError(
            "A Dask X is tuned on a sample, so cv cannot name rows by their positions. Give a "
            "number or a splitter, or pass X.compute()."
        )
    if isinstance(weights, Real):  # One weight for all rows changes nothing that is tuned.
        check_weights(weights, np.zeros(1))
        weights = None
    others = {
        "y": require_y(estimator, y),
        "sample_weight": from_foreign(weights),
        "groups": from_foreign(groups),
    }
    with closing(Partitions(X, others)) as partitions:
        if not (n_rows := int(partitions.lengths.sum())):
            raise ValueError(NO_ROWS)
        most = allowance.most_fetched(partitions.n_bytes.sum() / n_rows)
        if n_rows <= min(most, LARGE):
            columns = zip(*partitions.gather(_all_pieces), strict=True)
            yield _in_memory(estimator, *map(stacked, columns))
            return
        model = clone(allowance.model)
        if not is_classifier(model):
            as_at_fit(model, np.concatenate(partitions.gather(_first_targets)), reset=True)
            estimator._target_styles = model._target_styles
        starts = np.cumsum(partitions.lengths) - partitions.lengths
        reader = PieceReader(model, starts, model.random_state)
        yield DaskSource(partitions, reader, min(most, SAMPLE_ROWS))
