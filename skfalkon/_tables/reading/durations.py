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
_SECONDS = {
    **{"ms": 1e-3, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60},
    **{"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400},
    **dict.fromkeys(["w", "wk", "week"], 7 * 86400),
    **dict.fromkeys(["mo", "month"], 365.25 / 12 * 86400),
    **dict.fromkeys(["y", "yr", "year"], 365.25 * 86400),
}
_PART = re.compile(rf"(\d+(?:\.\d+|,\d\d?)?) ?({'|'.join(_SECONDS)})s?(?![a-z]),? ?(?:and )?")
_SPAN = re.compile(rf"(-?)((?:{_PART.pattern})+)\+?(?P<clock>\d+:[0-5]\d:[0-5]\d(?:\.\d+)?)?")
_ISO = re.compile(r"P(?=.*\d)(\d+D)?(T(\d+H)?(\d+M)?([\d.]+S)?)?")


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
    if not short or any(clock[5] for clock in clocks):
        return False, False
    beyond_a_day, hours = max(short) > 24, [int(clock[1]) for clock in long]
    if not long or (min(hours) > 1 and all(clock[3] == ":00" for clock in long)):
        return beyond_a_day and max(short) < 60 and not long, False
    if beyond_a_day:
        return max(hours) < 24, min(hours) == 0
    return min(hours) == 1 and max(hours) <= 3, False


def _span_seconds(text: str) -> float:
    text = re.sub("[PT]", "", text) if _ISO.fullmatch(text) else text
    if not (span := _SPAN.fullmatch(text.lower())):
        return math.nan
    parts = _PART.findall(span[2])
    seconds = sum(float(number.replace(",", ".")) * _SECONDS[unit] for number, unit in parts)
    clock = _CLOCK.fullmatch(span["clock"] or "")
    # pandas and Python write a negative span as whole days back and a time forward.
    return (-seconds if span[1] else seconds) + (_clock_seconds(clock, False) if clock else 0)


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
    seconds[list(texts)] = list(map(_span_seconds, texts.values()))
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
