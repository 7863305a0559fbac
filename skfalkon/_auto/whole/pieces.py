"""What is done to one partition of a Dask table, where it lies: it is read, drawn from, encoded.

A partition that is computed again may have its rows in another order, as after a shuffle. So all
that is random about a row comes from a hash of its cells.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import is_classifier

from ..._data import PackedRows
from ..._data.copies import firsts_of
from ..._estimators import BaseFalkon
from ..._estimators.input import Tally, as_at_fit, is_weightless
from ..._estimators.input.tasks import task_type
from ..._estimators.input.validation import check_weights
from ..._tables import TableEncoder, class_places, encoded_blocks, hashed_rows
from ..._tables.parts import Crossing, Part
from ..._tables.targets import FOLDS
from ..._validation import Dataset
from .samples import reweighted
from .table import Change, Grouping

# Each row's place in the table, and hashes: of its group, its cells, those of them that are words,
# those with its target, and one that is its own.
_HASHES = "group", "cells", "words", "words_and_target", "own"
_MARKS = np.dtype([("place", np.int64), *((name, np.uint64) for name in _HASHES)])
# Under this share of the rows is too little to go by.
_SELDOM = 0.005


class Piece(NamedTuple):
    """Some rows and their marks. The table's `groups` are the caller's labels."""

    table: Dataset
    marks: np.ndarray

    def take(self, mask: np.ndarray) -> "Piece":
        return (
            self if mask.all() else Piece(self.table.take(np.flatnonzero(mask)), self.marks[mask])
        )


class Chances(NamedTuple):
    """The chance that a row is drawn is `share`, unless there are `classes` with their own."""

    share: float
    classes: np.ndarray | None = None
    of_classes: np.ndarray = np.empty(0)

    def drawn(self, piece: Piece) -> Piece:
        """Higher chances draw the same rows, and more. Weights make up for a class's own."""
        chances: Any = self.share
        if self.classes is not None:
            chances = self.of_classes[class_places(self.classes, piece.table.y)]
            piece = piece._replace(table=reweighted(piece.table, self.share / chances))
        return piece.take(piece.marks["own"] / 2.0**64 <= chances)


class TargetSurvey(NamedTuple):
    """A partition's targets: tallied by weight, and by the rows that have any.

    Of numbers there is also their sum, and the `ends`: the first row and the last two.
    """

    tally: Tally
    counts: Tally
    ends: np.ndarray
    total: np.ndarray


@dataclass(frozen=True)
class PieceReader:
    """The `model` says what y holds and how it is spelled. `starts` has each partition's place."""

    model: BaseFalkon
    starts: np.ndarray
    seed: int
    #: The places of any rows that hold the totals of the others.
    totals: tuple[int, ...] = ()
    #: Makes the targets and weights that are fitted, once those of all rows have been tallied.
    coding: Change | None = None
    #: Which rows count, if there is no time for all.
    chances: Chances | None = None

    def _labels(self, y: Any, weights: Any) -> tuple[np.ndarray, np.ndarray | None]:
        y = task_type(self.model).check_y(as_at_fit(self.model, y), "y")
        return y, np.zeros(len(y)) if is_weightless(weights) else check_weights(weights, y)

    def survey(self, i: int, pieces: tuple[Any, ...]) -> TargetSurvey:
        (y, weights), tally = self._labels(*pieces[1:3]), task_type(self.model).tally
        counted = np.ones(len(y)) if weights is None else np.sign(weights)
        counts = replace(tally(y, counted), n_rows=int(counted.sum()))
        numbers = np.zeros(len(y)) if is_classifier(self.model) else y.astype(np.float64)
        return TargetSurvey(
            tally(y, weights), counts, np.r_[numbers[:1], numbers[-2:]], numbers.sum(0)
        )

    def __call__(self, i: int, pieces: tuple[Any, ...]) -> Piece:
        """The partition's rows that count."""
        X, groups = pieces[0], None if pieces[3] is None else np.asarray(pieces[3])
        if sp.issparse(X):
            raise TypeError(
                "X has sparse chunks. Pass X.compute(), or use a FalkonRegressor or "
                "FalkonClassifier, which take them as they are."
            )
        y, weights = self._labels(*pieces[1:3])
        marks = np.zeros(len(y), _MARKS)
        marks["place"] = self.starts[i] + np.arange(len(y))
        marks["cells"], marks["words"] = hashed_rows(X)
        if groups is not None:
            marks["group"] = hashed_rows(groups.reshape(len(y), -1))[0]
        of_target = pd.util.hash_array(hashed_rows(y.reshape(len(y), -1))[0])
        marks["words_and_target"], whole = marks["words"] + of_target, marks["cells"] + of_target
        repeats = pd.Series(whole).groupby(whole, sort=False).cumcount().to_numpy(np.uint64)
        salt = pd.util.hash_array(np.array([i << 32 | self.seed]))
        marks["own"] = pd.util.hash_array(pd.util.hash_array(whole + salt) + repeats)
        table = Dataset(len(y), groups=groups, X=X, y=y, weights=weights)
        piece = Piece(table if self.coding is None else self.coding(table), marks)
        piece = piece.take(~np.isin(marks["place"], self.totals))
        if (weights := piece.table.weights) is not None:
            piece = piece.take(weights > 0)
        return piece if self.chances is None else self.chances.drawn(piece)


def by_words(
    reader: PieceReader, share: float, common: np.ndarray, i: int, pieces: tuple[Any, ...]
) -> Piece:
    """All rows of this share of the hashes of words, but for the `common` ones."""
    piece = reader(i, pieces)
    words = piece.marks["words"]
    return piece.take((words / 2.0**64 <= share) & ~np.isin(words, common))


def key_of_copies(sample: Piece) -> str:
    """The hash that keeps copies together, and as few other rows as can be.

    A copy may have jitter in its numbers, but it has its original's words and target. A sample
    lacks most rows' copies, so a hash that parts nearly all other rows is used even if it has none.
    """
    table, marks = sample
    if table.copies is None and len(np.unique(marks["cells"])) <= (1 - _SELDOM) * table.n_rows:
        return "own"  # Its rows are equal by nature.
    keys = marks["words_and_target"]
    n_targets, n_keys = len(np.unique(keys - marks["words"])), len(np.unique(keys))
    if n_targets > max(table.n_rows / 2, (1 - _SELDOM) * n_keys):
        return "words_and_target"
    firsts = slice(None) if table.copies is None else firsts_of(table.copies)
    return "words" if np.mean(marks["cells"] != marks["cells"][firsts]) > _SELDOM else "cells"


@dataclass(frozen=True)
class Dealer:
    """Deals rows into the folds of the target encodings, by their order, groups or copies."""

    #: The number of rows, if they are in time order.
    n_ordered: int | None
    #: The sorted hashes of the sample's groups, and their folds. Others go with their neighbours.
    groups: tuple[np.ndarray, np.ndarray] | None
    #: The hash that a row shares with its copies.
    key: str
    #: An encoder, and groups for its rows, if those are to stay together in place of any others.
    regrouping: tuple[TableEncoder, Grouping] | None = None

    @classmethod
    def of(cls, sample: Piece, n_rows: int, seed: int) -> "Dealer":
        """For a table of so many rows, whose sample has been searched for copies."""
        (table, marks), groups = sample, None
        hashes, firsts = np.unique(marks["group"], return_index=True)
        if len(hashes) > 1:
            groups = hashes, table.blind_parts(FOLDS, np.random.default_rng(seed))[firsts]
        return cls(n_rows if table.ordered else None, groups, key_of_copies(sample))

    def __call__(self, piece: Piece) -> np.ndarray:
        marks = piece.marks
        if self.n_ordered is not None:
            return np.asarray(marks["place"] * FOLDS // self.n_ordered)
        if self.groups is not None:
            hashes, folds = self.groups
            return np.asarray(folds.take(hashes.searchsorted(marks["group"]), mode="clip"))
        # A sample has the rows with the lowest hashes of their own, whose last digits are random.
        folds = (marks[self.key] % np.uint64(FOLDS)).astype(np.intp)
        if self.regrouping is None or not len(folds):
            return folds
        encoder, grouping = self.regrouping
        groups = np.concatenate(list(map(grouping, encoded_blocks(encoder, piece.table.X))))
        return np.where(groups < 0, folds, groups % FOLDS)

    def part(self, fences: np.ndarray | None, piece: Piece) -> Part:
        """With the targets within their fences, since a wild one would spoil its level's mean."""
        X, y, weights = piece.table.X, piece.table.y, piece.table.weights
        y = y if fences is None else y.reshape(len(y), -1).clip(*fences)
        return Part(X, y, weights, self(piece))


@dataclass(frozen=True)
class PieceEncoder:
    """Makes the rows of a last fit. It is the encoder that `Partitions.arrays` takes."""

    reader: PieceReader
    dealer: Dealer
    crossing: Crossing
    change: Change | None

    def encoded(self, piece: Piece) -> Dataset:
        rows = replace(piece.table, X=self.crossing.packed(piece.table.X, self.dealer(piece)))
        return rows if self.change is None or not rows.n_rows else self.change(rows)

    def prepare(self, i: int, pieces: tuple[Any, ...]) -> Piece:
        return self.reader(i, pieces)

    def block(
        self, piece: Piece, block: int, n_blocks: int
    ) -> tuple[PackedRows, np.ndarray, np.ndarray]:
        blocks = piece.marks["own"] // np.uint64(FOLDS) % np.uint64(n_blocks)
        rows = self.encoded(piece.take(blocks == block))
        return rows.X, rows.y, np.ones(rows.n_rows) if rows.weights is None else rows.weights


def applied(
    reader: PieceReader,
    prepare: Callable[[Piece], Any],
    function: Callable[[Any], Any],
    i: int,
    pieces: tuple[Any, ...],
) -> Any:
    """The function of what is prepared from a partition, or None if none of its rows count."""
    piece = reader(i, pieces)
    return function(prepare(piece)) if piece.table.n_rows else None
