"""The fitted state of each column, as frozen plain data, and how it is fitted.

A column's entry in the schema says which outputs it has. Its coding adds the numbers.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .cells import Style
from .columns import Column
from .kinds import are_compact_dates, check_levels, check_numbers, decide, read_as, reported
from .levels import LevelIndex, count_levels, expected_unseen
from .scaling import Scaling, distinct_values, fit_scaling
from .targets import Target

#: The lengths in seconds of the cycles that a date has a phase in.
PERIODS = {"year": 365.2425 * 86400, "week": 7 * 86400.0, "day": 86400.0}
_MOST_INDICATORS, _FEWEST_ROWS = 24, 5
# With more levels than this, a category gets a target encoding.
_FEW_LEVELS = 8
Entry = dict[str, Any]


@dataclass(frozen=True, eq=False)
class NumberCoding:
    """A number, date or duration: its value, whether it is missing, and its phases."""

    kind: str
    style: Style
    has_value: bool
    has_indicator: bool
    phases: tuple[str, ...]
    scaling: Scaling

    def entry(self) -> Entry:
        outputs = {"value": self.has_value, "missing": self.has_indicator}
        return {"kind": self.kind, "style": dict(self.style), **outputs, "phases": [*self.phases]}

    def suffixes(self, target_names: list[str]) -> list[str]:
        waves = [f"_{phase}_{wave}" for phase in self.phases for wave in ("sin", "cos")]
        return [""] * self.has_value + ["_missing"] * self.has_indicator + waves

    def read(self, column: Column) -> np.ndarray:
        rows = read_as(column, self.kind, self.style)[0]
        if not self.has_indicator and len(rows) > 1:
            column.check_new_gaps(np.isnan(rows))
        return rows


@dataclass(frozen=True, eq=False)
class CategoryCoding:
    """Indicators of the first `n_indicators` levels, and then the level's row of `table`.

    That has `n_targets` target encodings, and perhaps the log count. Its last row is for the
    levels that are unseen, which a new row is expected to be with `unseen_share`.
    """

    levels: tuple[str, ...]
    n_indicators: int
    n_targets: int
    table: np.ndarray
    unseen_share: float
    kind: str = "category"

    @property
    def has_count(self) -> bool:
        return bool(self.table.shape[1] > self.n_targets)

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.unseen_share)

    def entry(self) -> Entry:
        outputs = {"target": self.n_targets > 0, "count": self.has_count}
        return {"kind": self.kind, "levels": [*self.levels[: self.n_indicators]], **outputs}

    def suffixes(self, target_names: list[str]) -> list[str]:
        indicators = [f"_{level or 'missing'}" for level in self.levels[: self.n_indicators]]
        return indicators + target_names[: self.n_targets] + ["_count"] * self.has_count

    def read(self, column: Column) -> np.ndarray:
        return self._index.find(column)


@dataclass(frozen=True)
class Dropped:
    """A column that was constant or empty. Its later cells are not read."""

    kind: str = "constant"

    def entry(self) -> Entry:
        return {"kind": self.kind}

    def suffixes(self, target_names: list[str]) -> list[str]:
        return []

    def read(self, column: Column) -> np.ndarray:
        return column.values


Coding = NumberCoding | CategoryCoding | Dropped


def as_plain(coding: Coding) -> dict[str, Any]:
    """The coding as it is saved, which names no class."""
    state = {field.name: getattr(coding, field.name) for field in fields(coding)}
    return state | ({"scaling": tuple(state["scaling"])} if "scaling" in state else {})


def from_plain(state: dict[str, Any]) -> Coding:
    if "scaling" in state:
        state = state | {"scaling": Scaling(*state["scaling"])}
        return NumberCoding(**state)
    return CategoryCoding(**state) if state["kind"] == "category" else Dropped()


class Fitted(NamedTuple):
    """A coding, what it reads in the training rows, and their cross-fitted target encodings."""

    coding: Coding
    rows: np.ndarray
    crossed: np.ndarray | None = None


def phases_of(distinct: np.ndarray) -> list[str]:
    """The cycles that these sorted times go round, in steps fine enough to show them."""
    if len(distinct) < 3:
        return []
    span, step = distinct[-1] - distinct[0], np.diff(distinct).min()
    return [name for name, period in PERIODS.items() if step <= 0.6 * period <= 0.71 * span]


def indicator_levels(counts: np.ndarray) -> np.ndarray:
    """The places of the levels that get an indicator."""
    fewest = 1 if len(counts) <= _FEW_LEVELS else min(_FEWEST_ROWS, 1 + counts.sum() // 50)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_INDICATORS]
    return np.sort(commonest[counts[commonest] >= fewest])


def _fit_numbers(column: Column, kind: str, rows: np.ndarray, style: Style) -> Fitted:
    rows = np.ascontiguousarray(rows)
    distinct, counts = distinct_values(rows)
    if kind == "number":
        if are_compact_dates(distinct):
            return _fit_numbers(column, "date", *read_as(column, "date", None))
        check_numbers(column, distinct, len(rows))
        if np.array_equal(distinct, [0, 1]):
            style = {**style, "holds": "booleans"}
    varies, has_gaps = len(distinct) > 1, bool(0 < counts.sum() < len(rows))
    if not (varies or has_gaps):
        return Fitted(Dropped(), rows)
    phases = tuple(phases_of(distinct) if kind == "date" else ())
    coding = NumberCoding(kind, style, varies, has_gaps, phases, fit_scaling(distinct, counts))
    return Fitted(coding, rows)


def _refit_numbers(column: Column, entry: Entry) -> Fitted:
    rows, style = read_as(column, entry["kind"], entry["style"])
    outputs = entry["value"], entry["missing"], tuple(entry["phases"])
    scaling = fit_scaling(*distinct_values(rows))
    return Fitted(NumberCoding(entry["kind"], style, *outputs, scaling), rows)


def _fit_category(
    column: Column, entry: Entry | None, target: Callable[[], Target] | None
) -> Fitted:
    levels, counts, rows = count_levels(column)
    if entry is None:
        if len(levels) == 1:
            return Fitted(Dropped(), rows)
        check_levels(column, levels, counts)
        first = indicator_levels(counts).tolist()
        encoded = target is not None and len(levels) > _FEW_LEVELS
        counted = len(levels) > _MOST_INDICATORS
    else:
        levels, counts, rows = _with_levels(entry["levels"], levels, counts, rows)
        first = list(range(len(entry["levels"])))
        encoded, counted = entry["target"], entry["count"]
    order = np.r_[first, np.setdiff1d(np.arange(len(levels)), first)].astype(int)
    rows, counts = np.argsort(order).astype(np.int32)[rows], counts[order]
    table, crossed = np.zeros((len(levels) + 1, 0)), None
    if encoded and target is not None:
        table, crossed = target().encode(rows, len(levels) + 1)
    n_targets = table.shape[1]
    if counted:
        logs = np.log(np.maximum(np.r_[counts, 0], 1))
        logs -= np.average(logs[:-1], weights=counts)
        # Counts that are all about equal differ by chance, which must not be blown up.
        table = np.c_[table, logs / max(1, np.sqrt(np.average(logs[:-1] ** 2, weights=counts)))]
    unseen_share = expected_unseen(counts)
    names = tuple(levels[place] for place in order)
    return Fitted(CategoryCoding(names, len(first), n_targets, table, unseen_share), rows, crossed)


def _with_levels(
    wanted: list[str], levels: list[str], counts: np.ndarray, rows: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """What `count_levels` gave, but with a schema's levels first, and in its spelling."""
    merged, places, exact = list(wanted), [], set(levels)
    index = LevelIndex(wanted)
    for level in levels:
        place = index.place_of(level)
        # Two spellings that these rows both have are two levels, as they are without a schema.
        if place < 0 or (wanted[place] != level and wanted[place] in exact):
            place = len(merged)
            merged.append(level)
        places.append(place)
    return merged, np.bincount(places, counts, len(merged)), np.array(places)[rows]


def fit_column(column: Column, entry: Entry | None, target: Callable[[], Target] | None) -> Fitted:
    """Fit a column, with the outputs of its `entry` in a schema, or else with those it needs."""
    if entry is None:
        kind, reading = decide(column)
        if reading is not None:
            return _fit_numbers(column, kind, reported(column, kind, reading), reading.style)
    elif entry["kind"] == "constant":
        return Fitted(Dropped(), column.values)
    elif entry["kind"] != "category":
        return _refit_numbers(column, entry)
    return _fit_category(column, entry, target)
