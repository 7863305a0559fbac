"""The values that a column is swept through, to see what it does to the predictions.

Each value has donors: rows of X to copy the cell from. So the model is only given cells that
occur, in their own type and spelling.
"""

from typing import NamedTuple

import numpy as np

from .._tables.columns import Column
from .._tables.kinds import Coding, Date, Duration, Quantity
from .._tables.kinds.quantity import PERIODS
from .._tables.reading.levels import count_levels

#: The predictions of so many rows are averaged, which gives the mean to 1/16 of their spread.
AVERAGED_ROWS = 256
# More levels than this would leave no room for their names.
_MOST_LEVELS = 12
# A curve has up to so many points, and leaves out this share of the rows at either end.
_MOST_POINTS, _TAIL = 50, 0.01
# With fewer rows, a stretch of time would often lack some days of the week.
_ROWS_OF_A_STRETCH = 20
_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}


class Sweep(NamedTuple):
    """The `donors` of each of the `values`. A last value of NaN or NaT stands for the gaps."""

    #: What follows the column's name on the axis.
    note: str
    values: np.ndarray
    donors: list[np.ndarray]
    #: Whether the values have an order of their own, as numbers and weekdays do.
    ordered: bool = True


def spread_over(items: np.ndarray) -> np.ndarray:
    """An item for each averaged row, evenly spaced."""
    return items[((np.arange(AVERAGED_ROWS) + 0.5) * len(items) / AVERAGED_ROWS).astype(int)]


def _of_levels(column: Column) -> Sweep:
    levels, counts, rows = count_levels(column)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    which = "commonest" if counts.max() > 1 else "examples"
    note = f"{_MOST_LEVELS} {which} of {len(levels)}" if len(levels) > _MOST_LEVELS else ""
    names = np.array([levels[place] or "missing" for place in commonest], dtype=object)
    return Sweep(note, names, [np.flatnonzero(rows == place) for place in commonest], False)


def _points(numbers: np.ndarray) -> np.ndarray:
    """Values that occur. Half follow the rows, and half are evenly spaced to fill the holes."""
    if len(distinct := np.unique(numbers)) <= _MOST_POINTS // 2:
        return distinct
    dense = np.quantile(numbers, np.linspace(_TAIL, 1 - _TAIL, _MOST_POINTS // 2), method="lower")
    # Where nearly all rows have one value, the others are all that there is to show.
    low, high = dense[[0, -1]] if dense[0] < dense[-1] else distinct[[0, -1]]
    even = distinct[distinct.searchsorted(np.linspace(low, high, _MOST_POINTS // 2))]
    return np.union1d(dense, even)


def _matched(rows: np.ndarray, groups: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """For each group, those of its rows whose keys are nearest to a sample of all the keys."""
    order = keys.argsort()
    rows, groups, keys, donors = rows[order], groups[order], keys[order], []
    for own in (groups == group for group in np.unique(groups)):
        nearest = np.interp(spread_over(keys), keys[own], np.arange(own.sum()))
        donors.append(rows[own][nearest.round().astype(int)])
    return donors


def _of_dates(seconds: np.ndarray, coding: Date) -> list[Sweep]:
    """The course of time, the weekday and the hour. Single dates would mix these up.

    The donors for one of them are matched in the others, so that two stretches of time do not
    differ only by having more Sundays or nights. A key's fraction only breaks ties.
    """
    rows = np.flatnonzero(np.isfinite(seconds))
    times = seconds[rows].clip(*np.quantile(seconds[rows], [_TAIL, 1 - _TAIL]))
    days = (seconds[rows] // PERIODS["day"] + 3).astype(int) % 7  # 1970 began on a Thursday.
    hours, count = seconds[rows] % PERIODS["day"] // _UNITS["hours"], _MOST_POINTS
    if cycles := [PERIODS[name] for name in coding.phases if name != "year"]:
        count = int(max(1, min(count, np.ptp(times) / max(cycles), len(rows) / _ROWS_OF_A_STRETCH)))
    stretches = np.quantile(times, np.arange(count) / count).searchsorted(times, "right")
    middles = np.array([np.median(times[stretches == each]) for each in np.unique(stretches)])
    by_chance = np.random.default_rng(0).random(len(rows)) / 2
    by_age = times.argsort().argsort() / len(rows) / 2
    found = [Sweep("", middles, _matched(rows, stretches, 24 * days + hours + by_chance))]
    zone = ", UTC" * (coding.style.get("zone") != "none")
    if "week" in coding.phases:
        donors = _matched(rows, days, hours + by_age)
        found.append(Sweep(f"weekday{zone}", _WEEKDAYS[np.unique(days)], donors))
    if "day" in coding.phases:
        found.append(Sweep(f"hour{zone}", np.unique(hours), _matched(rows, hours, days + by_age)))
    return found


def sweeps_of(column: Column, coding: Coding) -> list[Sweep]:
    """The sweep for each panel of a column, which is read as its `coding` reads it."""
    if not isinstance(coding, Quantity) or coding.style.get("holds") == "booleans":
        return [_of_levels(column)]
    numbers = coding.numbers_of(column, coding.style).astype(np.float64)
    if not (present := np.isfinite(numbers)).any():
        return [_of_levels(column)]
    if isinstance(coding, Date):
        (note, values, donors, _), *cycles = _of_dates(numbers, coding)
    else:
        note, values, cycles = coding.style.get("unit", ""), _points(numbers[present]), []
        donors = [np.flatnonzero(numbers == value) for value in values]
    if not present.all():
        values, donors = np.r_[values, np.nan], [*donors, np.flatnonzero(~present)]
    if isinstance(coding, Duration):
        longest = np.nanmax(np.abs(values))
        note = next((unit for unit, size in _UNITS.items() if longest >= 3 * size), "seconds")
        values = values / _UNITS[note]
    shown = np.round(1000 * values).astype("M8[ms]") if isinstance(coding, Date) else values
    return [Sweep(note, shown, donors), *cycles]
