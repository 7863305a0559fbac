"""Columns of categories: indicators of the common levels, and estimates for all levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..._compat import cached_property
from ..columns import Column
from ..outputs import Output
from ..reading.levels import FEW_LEVELS, LevelIndex, count_levels, expected_unseen, level_of
from .base import CHOOSE_AGAIN, Coding, Constant, Entry, Fitted, LazyTarget
from .doubts import warn_of_doubtful_levels

#: More indicators than this would slow every kernel entry down, for levels that are rare anyway.
MOST_INDICATORS = 24
# Among many levels, an indicator needs this many rows to be learned from. A small table asks for
# only one row, and one more for each `_ROWS_FOR_ANOTHER` that it has.
_FEWEST_ROWS, _ROWS_FOR_ANOTHER = 5, 50


def indicator_levels(counts: np.ndarray) -> np.ndarray:
    """The places of the levels that get an indicator."""
    fewest = min(_FEWEST_ROWS, 1 + counts.sum() // _ROWS_FOR_ANOTHER)
    fewest = 1 if len(counts) <= FEW_LEVELS else fewest
    commonest = np.argsort(-counts, kind="stable")[:MOST_INDICATORS]
    return np.sort(commonest[counts[commonest] >= fewest])


def _log_counts(counts: np.ndarray) -> np.ndarray:
    """The standardised logarithm of each level's count, and last that of an unseen level."""
    logs = np.log(np.maximum(np.r_[counts, 0], 1))
    logs -= np.average(logs[:-1], weights=counts)
    # Counts that are all about equal differ by chance, so they are never scaled up.
    return np.asarray(logs / max(1, np.sqrt(np.average(logs[:-1] ** 2, weights=counts))))


def _after(
    wanted: Sequence[str], column: Column, n_rows: np.ndarray | None = None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """What `count_levels` gives, with the `wanted` levels first, whether or not they have rows."""
    found, counts, rows = count_levels(column, wanted, n_rows)
    levels, places, index, exact = list(wanted), [], LevelIndex(wanted), set(found)
    for level in found:
        place = index.place_of(level)
        # Spellings that were not merged are two levels, as they are without a schema.
        if place < 0 or (wanted[place] != level and wanted[place] in exact):
            place = len(levels)
            levels.append(level)
        places.append(place)
    return levels, np.bincount(places, counts, len(levels)), np.array(places)[rows]


@dataclass(frozen=True, eq=False)
class Category(Coding):
    """Its outputs are indicators of the first `n_indicators` levels, and a row of `table`.

    The table has `n_targets` target encodings, and perhaps the log count. It has a row for each
    level, and a last one for unseen levels. `unseen_share` of new rows are expected to have one.
    """

    levels: tuple[str, ...]
    n_indicators: int
    n_targets: int
    table: np.ndarray
    unseen_share: float

    kind = "category"

    @classmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted:
        levels, counts, rows = count_levels(column)
        if len(levels) == 1:
            return Constant.take(column)
        warn_of_doubtful_levels(column, levels, counts)
        return cls.of_levels(levels, counts, rows, target)

    @classmethod
    def of_levels(
        cls, levels: list[str], counts: np.ndarray, rows: np.ndarray, target: LazyTarget
    ) -> Fitted:
        target = target if len(levels) > FEW_LEVELS else None
        indicated, counted = indicator_levels(counts), len(levels) > MOST_INDICATORS
        return cls._fit(levels, counts, rows, indicated, target, counted)

    @classmethod
    def refit(cls, column: Column, entry: Entry, target: LazyTarget) -> Fitted:
        levels, counts, rows = _after(wanted := entry["levels"], column)
        target = target if entry["target"] else None
        new = [levels[place] for place in indicator_levels(counts) if place >= len(wanted)]
        if target is None and not entry["count"] and len(new) > 1:
            column.warn(
                f"has the levels {new[:5]}, which its outputs do not tell apart. {CHOOSE_AGAIN}"
            )
        return cls._fit(levels, counts, rows, np.arange(len(wanted)), target, entry["count"])

    @classmethod
    def _fit(
        cls,
        levels: list[str],
        counts: np.ndarray,
        rows: np.ndarray,
        indicated: np.ndarray,
        target: LazyTarget,
        counted: bool,
    ) -> Fitted:
        """Put the `indicated` levels first, and fill in the table."""
        order = np.r_[indicated, np.setdiff1d(np.arange(len(levels)), indicated)].astype(int)
        rows, counts = np.argsort(order).astype(np.int32)[rows], counts[order]
        table, crossed = np.zeros((len(levels) + 1, 0)), None
        if target is not None:
            table, crossed = target().encode(rows, len(levels) + 1)
        names, n_targets = tuple(levels[place] for place in order), table.shape[1]
        table = np.c_[table, _log_counts(counts)] if counted else table
        coding = cls(names, len(indicated), n_targets, table, expected_unseen(counts))
        return Fitted(coding, rows, crossed)

    @property
    def levelled(self) -> "Category":
        return self

    def with_levels(self, category: "Category") -> "Category":
        return category

    def counted(self, census: pd.Series) -> "Category":
        """With the same outputs, for texts that have these counts. Its target encodings are 0."""
        texts, indicated = Column("", census.index.to_numpy()), self.levels[: self.n_indicators]
        found = _after(indicated, texts, census.to_numpy())
        new: Any = self._fit(*found, np.arange(len(indicated)), None, self.has_count).coding
        table = np.pad(new.table, ((0, 0), (self.n_targets, 0)))
        return replace(self, levels=new.levels, table=table, unseen_share=new.unseen_share)

    @property
    def has_count(self) -> bool:
        return bool(self.table.shape[1] > self.n_targets)

    def entry(self) -> Entry:
        outputs = {"target": self.n_targets > 0, "count": self.has_count}
        return {"kind": self.kind, "levels": [*self.levels[: self.n_indicators]], **outputs}

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        indicated = self.levels[: self.n_indicators]
        return [
            *(Output(f"_{level or 'missing'}", "indicator") for level in indicated),
            *(Output(suffix, "target") for suffix in target_suffixes[: self.n_targets]),
            *[Output("_count", "count")] * self.has_count,
        ]

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.unseen_share)

    @cached_property
    def _indicators(self) -> np.ndarray:
        """A row for each level that has an indicator, and a row of zeros for all others."""
        return np.eye(self.n_indicators + 1, self.n_indicators)

    def read(self, column: Column) -> np.ndarray:
        return self._index.find(column)

    def places_of(self, column: Column) -> np.ndarray:
        """What `read` gives for a column of distinct cells, without its warnings."""
        places = [max(self._index.place_of(level_of(cell)), -1) for cell in column.values]
        return column.by_row(np.array(places, dtype=np.int32))

    def write(self, levels: np.ndarray, out: np.ndarray) -> None:
        # As an unsigned number, the -1 of an unseen level is clipped to the row of zeros.
        places = levels.view(np.uint32)
        out[:, : self.n_indicators] = self._indicators.take(places, axis=0, mode="clip")
        if self.table.shape[1]:
            out[:, self.n_indicators :] = self.table.take(levels, axis=0)
