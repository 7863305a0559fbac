"""Reads durations in seconds. A time of day is the duration since midnight."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd

from ..columns import Column
from .cells import Reading, Style, sort_cells, unread
from .dates import seconds_of

_CLOCK = re.compile(r"(-?\d+)(:[0-5]\d)(:[0-5]\d(?:\.\d+)?)?(?: ?([ap])\.?m\.?)?", re.IGNORECASE)
_UNIT = r"(days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s|ms)"
# A lone "5m" is more often metres or millions.
_SPAN = re.compile(
    rf"(?![\d. ]+m$)-?(\d+(\.\d+)? ?{_UNIT},? ?)+(\+?\d+:\d\d:\d\d(\.\d+)?)?"
    r"|P(?=.*\d)(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?"
)


def _for_pandas(text: str) -> str | None:
    """The text as pandas takes a duration, or None if it is not one."""
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds, half = clock.groups("")
        if half:
            hours = str(int(hours) % 12 + 12 * (half.lower() == "p"))
        return hours + minutes + (seconds or ":00")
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
    """Read the cells. They have no style to remember."""
    cells = column.values
    if cells.dtype.kind == "m":
        return Reading(seconds_of(cells), {})
    texts, others = sort_cells(cells)
    seconds = np.full(len(cells), np.nan)
    seconds[list(others)] = list(map(_object_seconds, others.values()))
    spans = {place: span for place, text in texts.items() if (span := _for_pandas(text))}
    if spans:
        parsed = pd.to_timedelta(list(spans.values()), errors="coerce")
        seconds[list(spans)] = seconds_of(parsed.to_numpy())
    doubts = []
    short = [texts[i] for i in spans if re.fullmatch(r"(2[5-9]|[3-5]\d):\d\d", texts[i])]
    if short and any(texts[i].count(":") == 2 for i in spans):
        doubts.append(
            f"is ambiguous: {short[0]!r} was read as hours and minutes, but may be minutes and "
            "seconds. Write every value as H:MM:SS."
        )
    return Reading(seconds, {}, unread(cells, seconds, texts, others), doubts)
