"""Reads durations in seconds. A time of day is the duration since midnight."""

import datetime
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from ..columns import Column
from .cells import Reading, Style, sort_cells, unread
from .dates import seconds_of

_CLOCK = re.compile(r"(-?\d+)(:[0-5]\d)(:[0-5]\d)?(\.\d+)?(?: ?([ap])\.?m\.?)?", re.IGNORECASE)
_UNIT = r"(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|ms)"
# A lone "5m" is more often metres or millions.
_SPAN = re.compile(
    rf"(?![\d. ]+m$)-?(\d+(\.\d+)? ?{_UNIT},? ?)+(\+?\d+:\d\d:\d\d(\.\d+)?)?"
    r"|P(?=.*\d)(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?"
)


def _clock_seconds(clock: re.Match[str], minutes_first: bool) -> float:
    first, second, third, fraction, half = clock.groups("")
    lead = int(first) % 12 + 12 * (half.lower() == "p") if half else abs(int(first))
    seconds = 60 * lead + int(second[1:])
    if third or half or not (minutes_first or fraction):
        seconds = 60 * seconds + int(third[1:] or 0)
    return math.copysign(seconds + float(fraction or 0), float(first))


def _minutes_first(clocks: Collection[re.Match[str]]) -> tuple[bool, bool]:
    """Whether cells such as "45:30" are minutes and seconds, and whether that is in doubt.

    A writer who leaves the hour out does so whenever it is 0. One who leaves the seconds out
    writes times of day, or has none but ":00".
    """
    short = [int(clock[1]) for clock in clocks if not clock[3]]
    long = [clock for clock in clocks if clock[3]]
    if not short or max(short) > 59 or any(clock[5] for clock in clocks):
        return False, False
    beyond_a_day, least_hour = max(short) > 24, min((int(c[1]) for c in long), default=None)
    if least_hour is None or all(clock[3] == ":00" and int(clock[1]) > 1 for clock in long):
        return beyond_a_day and not long, False
    return beyond_a_day or least_hour == 1, beyond_a_day and least_hour == 0


def _for_pandas(text: str) -> str | None:
    """The text as pandas takes a duration, or None if it is not one."""
    if not _SPAN.fullmatch(text):
        return None
    return re.sub(r"(hr|min|sec)s", r"\1", re.sub(r"d(?!ay)(?<!ond)", "D", text))


def _object_seconds(cell: Any) -> float:
    if isinstance(cell, datetime.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, datetime.timedelta | np.timedelta64):
        return float(pd.Timedelta(cell) / pd.Timedelta(seconds=1))
    return np.nan


def read_durations(column: Column, known: Style | None = None) -> Reading:
    """Read each cell by itself in the `known` style of a fit, or else find their style."""
    cells = column.values
    if cells.dtype.kind == "m":
        return Reading(seconds_of(cells), known or {})
    texts, others = sort_cells(cells)
    seconds = np.full(len(cells), np.nan)
    seconds[list(others)] = list(map(_object_seconds, others.values()))
    spans = {place: span for place, text in texts.items() if (span := _for_pandas(text))}
    if spans:
        parsed = pd.to_timedelta(list(spans.values()), errors="coerce")
        seconds[list(spans)] = seconds_of(parsed.to_numpy())
    clocks = {place: clock for place, text in texts.items() if (clock := _CLOCK.fullmatch(text))}
    minutes, doubtful = _minutes_first(clocks.values())
    if (style := known) is None:
        style = {"first": "minutes"} if minutes else {}
    else:
        doubtful = minutes and "first" not in style and any(c[3] for c in clocks.values())
    seconds[list(clocks)] = [_clock_seconds(clock, "first" in style) for clock in clocks.values()]
    doubt = (
        f"is ambiguous: the likes of '45:30' were read as {style.get('first', 'hours')} first, "
        "but other cells suggest otherwise. Write every value as H:MM:SS."
    )
    return Reading(seconds, style, unread(cells, seconds, texts, others), [doubt] * doubtful)
