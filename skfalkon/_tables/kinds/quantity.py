"""What numbers, dates and durations share: each cell is read as one number, which is scaled."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..columns import Column
from ..outputs import Output
from ..reading.cells import Reading, Style, examples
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
_INFINITE = (
    "has infinite values, which count as missing. Replace them with NaN, or with a large number "
    "if that is what they mean."
)


def probe(column: Column) -> Column:
    """A few of the column's cells, evenly spaced."""
    return Column(column.name, column.values[:: max(1, len(column.values) // _PROBED_CELLS)])


def is_readable(n_read: int, n_unreadable: int) -> bool:
    """Whether a column with these counts of distinct cells is of a reader's kind."""
    if not n_unreadable:
        return n_read > 0
    return n_read >= MANY_VALUES and n_read >= _LEAST_READABLE * (n_read + n_unreadable)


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
        values, indicators, self._phases = [], [], []
        for place, (coding, _, outputs) in enumerate(self.columns):
            values += [(place, outputs.start)] * coding.has_value
            indicators += [(place, outputs.start + coding.has_value)] * coding.has_indicator
            start = outputs.start + coding.has_value + coding.has_indicator
            self._phases += [
                (place, start + 2 * k, PERIODS[name]) for k, name in enumerate(coding.phases)
            ]
        self._values, self._indicators = (
            [_as_index(places) for places in zip(*pairs, strict=True)]
            for pairs in (values, indicators)
        )

    def __call__(
        self, read: Sequence[np.ndarray], rows: slice, block: np.ndarray
    ) -> Iterable[tuple[int, str]]:
        numbers = np.array([read[source][rows] for source in self._sources], dtype=np.float64).T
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
    """Its outputs are the scaled value, an indicator of gaps, and two for each of the `phases`."""

    style: Style
    has_value: bool
    has_indicator: bool
    phases: tuple[str, ...]
    scaling: Scaling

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
    def _reported(cls, column: Column, reading: Reading) -> np.ndarray:
        """The number of each row, after a warning about all that was doubtful or unreadable."""
        for doubt in reading.doubts:
            column.warn(doubt)
        if len(reading.unreadable):
            column.warn(
                f"is a column of {cls.kind}s, but {examples(reading.unreadable)} cannot be read as "
                "one of them, and counts as missing. Correct such cells, or make the column "
                "categorical."
            )
        return column.by_row(reading.numbers)

    @classmethod
    def numbers_of(cls, column: Column, style: Style | None) -> tuple[np.ndarray, Style]:
        """The number of each row, whatever type the column has now, and the style they were in."""
        if (dtype := column.values.dtype.kind) in "biuf" and dtype not in cls.dtypes:
            column = column.distinct()
        reading = cls.reader(column, style)
        return cls._reported(column, reading), reading.style

    @classmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted | None:
        if (reading := cls.recognise(column)) is None:
            return None
        rows = np.ascontiguousarray(cls._reported(column, reading))
        return cls.fit(column, rows, reading.style, distinct_values(rows))

    @classmethod
    def fit(cls, column: Column, rows: np.ndarray, style: Style, found: Distinct) -> Fitted:
        """Choose the outputs for the numbers of these `rows`, whose distinct values are `found`."""
        distinct, counts = found
        varies, has_gaps = len(distinct) > 1, bool(0 < counts.sum() < len(rows))
        if not (varies or has_gaps):
            return Constant.take(column)
        phases, scaling = cls.phases_of(distinct), fit_scaling(distinct, counts)
        return Fitted(cls(style, varies, has_gaps, phases, scaling), rows)

    @staticmethod
    def phases_of(distinct: np.ndarray) -> tuple[str, ...]:
        """The `PERIODS` in which these sorted values get a phase."""
        return ()

    @classmethod
    def refit(cls, column: Column, entry: Entry, target: LazyTarget) -> Fitted:
        rows, style = cls.numbers_of(column, entry["style"])
        outputs = entry["value"], entry["missing"], tuple(entry["phases"])
        return Fitted(cls(style, *outputs, fit_scaling(*distinct_values(rows))), rows)

    def entry(self) -> Entry:
        outputs = {"value": self.has_value, "missing": self.has_indicator}
        return {"kind": self.kind, "style": dict(self.style), **outputs, "phases": [*self.phases]}

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        value = [Output("", self.kind, self.scaling.inverse)] * self.has_value
        indicator = [Output("_missing", "indicator")] * self.has_indicator
        waves = (f"_{phase}_{wave}" for phase in self.phases for wave in ("sin", "cos"))
        return value + indicator + [Output(suffix, "phase") for suffix in waves]

    def read(self, column: Column) -> np.ndarray:
        rows = self.numbers_of(column, self.style)[0]
        if not self.has_indicator and len(rows) > 1:
            column.check_new_gaps(np.isnan(rows))
        return rows

    def state(self) -> dict[str, Any]:
        return super().state() | {"scaling": tuple(self.scaling)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Coding:
        return super().from_state(state | {"scaling": Scaling(*state["scaling"])})
