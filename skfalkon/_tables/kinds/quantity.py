"""What numbers, dates and durations share: each cell is read as one number, which is scaled."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..columns import Column
from ..outputs import Output
from ..reading.cells import Reading, Style, examples
from ..reading.levels import folded, level_of
from ..scaling import Distinct, Scaling, distinct_values, fit_scaling
from .base import Coding, Constant, Entry, Fitted, LazyTarget, Placed, Writer

#: The lengths in seconds of the cycles that a time can have a phase in.
PERIODS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}
#: Fewer distinct values than this are well served as categories, so doubtful ones stay that.
MANY_VALUES = 10
# A reader is first tried on this many cells, so that a column of another kind costs little.
_PROBED_CELLS = 64
# A column with a few typing errors is still of a kind, if this share of its cells can be read.
_LEAST_READABLE = 0.8
# So many of the commonest words among a column's numbers get an indicator.
_MOST_WORDS = 8
_INFINITE = (
    "has infinite values, which count as missing, as fewer than two rows had them at fit. Replace "
    "them with NaN, or with a large number if that is what they mean."
)


def probe(column: Column) -> Column:
    """A few of the column's cells, evenly spaced."""
    return Column(column.name, column.values[:: max(1, len(column.values) // _PROBED_CELLS)])


def is_readable(n_read: int, n_unreadable: int) -> bool:
    """Whether a column with these counts of distinct cells is of a reader's kind."""
    if not n_unreadable:
        return n_read > 0
    return n_read >= MANY_VALUES and n_read >= _LEAST_READABLE * (n_read + n_unreadable)


def _word_of(cell: Any) -> str:
    return folded(level_of(cell)).replace(" ", "").lstrip("+")


def _recurring_words(column: Column, reading: Reading, found: Distinct) -> tuple[str, ...]:
    """The cells that are no plain value and that several rows have, such as "ask us" and "<5"."""
    counts = Counter[str]()
    if special := set(map(level_of, [*reading.unreadable, *reading.bounds])):
        for cell, count in zip(column.values, column.counts().tolist(), strict=True):
            counts[_word_of(cell)] += count * (level_of(cell) in special)
    if found[1].sum() < len(column.values if column.codes is None else column.codes):
        rows = column.by_row(reading.numbers)
        counts |= {str(end): int(np.count_nonzero(rows == end)) for end in (np.inf, -np.inf)}
    return tuple(sorted(word for word, count in counts.most_common(_MOST_WORDS) if count > 1))


def _as_index(places: Sequence[int]) -> slice | np.ndarray:
    """Increasing places, as a slice if they have no holes, since that is much the faster."""
    if places[-1] - places[0] == len(places) - 1:
        return slice(places[0], places[-1] + 1)
    return np.array(places)


class _MatrixWriter(Writer):
    """Scales all the quantities as one matrix, which takes one row far fewer calls."""

    def __init__(self, columns: list[Placed]) -> None:
        super().__init__(columns)
        self._sources = [each.source for each in self.columns]
        self._scaling = Scaling(*np.array([each.coding.scaling for each in self.columns]).T.copy())
        # Each of these pairs a place in the matrix with a place among the outputs.
        values, indicators, self._phases, self._words = [], [], [], {}
        for place, (coding, _, outputs) in enumerate(self.columns):
            values += [(place, outputs.start)] * coding.has_value
            indicators += [(place, outputs.start + coding.has_value)] * coding.has_indicator
            start = outputs.start + coding.has_value + coding.has_indicator
            self._phases += [
                (place, start + 2 * k, PERIODS[name]) for k, name in enumerate(coding.phases)
            ]
            if coding.words:
                self._words[place] = slice(outputs.stop - len(coding.words), outputs.stop)
        self._values, self._indicators = (
            [_as_index(places) for places in zip(*pairs, strict=True)]
            for pairs in (values, indicators)
        )

    def __call__(
        self, read: Sequence[np.ndarray], rows: slice, block: np.ndarray
    ) -> Iterable[tuple[int, str]]:
        columns = [read[source][rows] for source in self._sources]
        for place, outputs in self._words.items():
            columns[place], block[:, outputs] = columns[place][:, 0], columns[place][:, 1:]
        numbers = np.array(columns, dtype=np.float64).T
        present, infinite = np.isfinite(numbers), []
        if not present.all():
            infinite = np.flatnonzero(np.isinf(numbers).any(axis=0)).tolist()
            numbers = np.where(present, numbers, self._scaling.median)
        if self._values:
            block[:, self._values[1]] = self._scaling(numbers)[:, self._values[0]]
        if self._indicators:
            block[:, self._indicators[1]] = ~present[:, self._indicators[0]]
        for place, start, period in self._phases:
            angle = numbers[:, place] % period * (2 * np.pi / period)
            block[:, start] = np.sin(angle) * present[:, place]
            block[:, start + 1] = np.cos(angle) * present[:, place]
        return [(self._sources[place], _INFINITE) for place in infinite]


@dataclass(frozen=True, eq=False)
class Quantity(Coding):
    """Its outputs are the scaled value, an indicator of gaps, and two for each of the `phases`.

    Then comes an indicator for each of the `words`, which are cells that have no plain value.
    """

    style: Style
    has_value: bool
    has_indicator: bool
    phases: tuple[str, ...]
    scaling: Scaling
    words: tuple[str, ...] = ()

    writer = _MatrixWriter
    #: The letters of NumPy's types that hold this kind.
    dtypes: ClassVar[str]
    reader: ClassVar[Callable[..., Reading]]

    @classmethod
    def is_lookalike(cls, column: Column, reading: Reading) -> bool:
        """Whether text that can be read as this kind is something else all the same."""
        return False

    @classmethod
    def recognise(cls, column: Column) -> Reading | None:
        """The column's numbers, if its type or cells say that it is of this kind."""
        if column.declared:
            return None
        if (dtype := column.values.dtype.kind) != "O":
            return cls.reader(column, None) if dtype in cls.dtypes else None
        trial = cls.reader(probe(column), None)
        if trial.n_read < len(trial.unreadable):
            return None
        reading = cls.reader(column, None)
        readable = is_readable(reading.n_read, len(reading.unreadable))
        return reading if readable and not cls.is_lookalike(column, reading) else None

    @classmethod
    def _rows(cls, column: Column, reading: Reading, words: Sequence[str]) -> np.ndarray:
        """Each row's number, beside indicators of any `words`. It warns of all that is in doubt."""
        for doubt in reading.doubts:
            column.warn(doubt)
        if unreadable := [cell for cell in reading.unreadable if _word_of(cell) not in words]:
            column.warn(
                f"is a column of {cls.kind}s, but {examples(unreadable)} cannot be read as one of "
                "them, and counts as missing. Correct such cells, or make the column categorical."
            )
        if not words:
            return column.by_row(reading.numbers)
        numbers, places = reading.numbers, {word: place for place, word in enumerate(words, 1)}
        read = np.c_[numbers, np.zeros((len(numbers), len(words)))]
        odd = range(len(numbers)) if len(reading.bounds) else np.flatnonzero(~np.isfinite(numbers))
        for i in odd:
            if place := places.get(_word_of(column.values[i])):
                read[i, 0], read[i, place] = np.nan if np.isinf(numbers[i]) else numbers[i], 1
        return column.by_row(read)

    @classmethod
    def read_as_kind(cls, column: Column, style: Style | None) -> tuple[Column, Reading]:
        """Read the cells, whatever type they have now. The reading is of the returned column."""
        if (dtype := column.values.dtype.kind) in "biuf" and dtype not in cls.dtypes:
            column = column.distinct()
        return column, cls.reader(column, style)

    @classmethod
    def numbers_of(cls, column: Column, style: Style | None) -> np.ndarray:
        return cls._rows(*cls.read_as_kind(column, style), ())

    @classmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted | None:
        if (reading := cls.recognise(column)) is None:
            return None
        reading = reading._replace(numbers=np.ascontiguousarray(reading.numbers))
        return cls.fit(column, reading, distinct_values(column.by_row(reading.numbers)))

    @classmethod
    def fit(cls, column: Column, reading: Reading, found: Distinct) -> Fitted | None:
        """Choose the outputs for a reading, whose distinct values are `found`."""
        (distinct, counts), words = found, _recurring_words(column, reading, found)
        rows = cls._rows(column, reading, words)
        varies, has_gaps = len(distinct) > 1, bool(0 < counts.sum() < len(rows))
        if not (varies or has_gaps or words):
            return Constant.take(column)
        phases, scaling = cls.phases_of(distinct), fit_scaling(distinct, counts)
        return Fitted(cls(reading.style, varies, has_gaps, phases, scaling, words), rows)

    @staticmethod
    def phases_of(distinct: np.ndarray) -> tuple[str, ...]:
        """The `PERIODS` in which these sorted values get a phase."""
        return ()

    @classmethod
    def refit(cls, column: Column, entry: Entry, target: LazyTarget) -> Fitted:
        column, reading = cls.read_as_kind(column, entry["style"])
        outputs = entry["value"], entry["missing"], tuple(entry["phases"])
        scaling = fit_scaling(*distinct_values(column.by_row(reading.numbers)))
        coding = cls(reading.style, *outputs, scaling, tuple(entry.get("words", ())))
        return Fitted(coding, cls._rows(column, reading, coding.words))

    def entry(self) -> Entry:
        outputs = {"value": self.has_value, "missing": self.has_indicator}
        words = {"words": [*self.words]} if self.words else {}
        return {
            "kind": self.kind,
            "style": dict(self.style),
            **outputs,
            "phases": [*self.phases],
        } | words

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        value = [Output("", self.kind, self.scaling.inverse)] * self.has_value
        indicator = [Output("_missing", "indicator")] * self.has_indicator
        waves = (f"_{phase}_{wave}" for phase in self.phases for wave in ("sin", "cos"))
        words = [Output(f"_{word}", "indicator") for word in self.words]
        return value + indicator + [Output(suffix, "phase") for suffix in waves] + words

    def read(self, column: Column) -> np.ndarray:
        column, reading = self.read_as_kind(column, self.style)
        if not self.has_indicator and len(rows := column.by_row(reading.numbers)) > 1:
            column.check_new_gaps(np.isnan(rows))
        return self._rows(column, reading, self.words)

    def census(self, column: Column) -> pd.Series:
        """The number of values, and the sums of their scaled values and of those squared."""
        column, reading = self.read_as_kind(column, self.style)
        numbers = column.by_row(reading.numbers).astype(np.float64)
        scaled = self.scaling(numbers[np.isfinite(numbers)])
        return pd.Series([len(scaled), scaled.sum(), scaled @ scaled])

    def recounted(self, census: pd.Series) -> Coding:
        """The fences of the tails stay where the sample has put them."""
        if (unit := self.scaling.scale) == np.inf:
            return self
        mean, square = census.to_numpy()[1:] / census[0]
        center, scale = self.scaling.center + unit * mean, unit * np.sqrt(square - mean**2)
        return replace(
            self, scaling=self.scaling._replace(center=float(center), scale=float(scale))
        )

    def state(self) -> dict[str, Any]:
        return super().state() | {"scaling": tuple(self.scaling)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Coding:
        return super().from_state(state | {"scaling": Scaling(*state["scaling"])})
