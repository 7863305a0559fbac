"""Reads dates, with or without a time of day, as seconds since 1970 in UTC."""

import datetime
import math
import re
from typing import Any

import numpy as np
import pandas as pd

from ..columns import Column
from .cells import Reading, Style, is_number, sort_cells, unread
from .days import LAST_YEAR, ORDERS, Fields, days_of, differs, fields_of, last_year_of, order_of

# The hours by which these zones are ahead of UTC. Others' short names mean several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_ZONES |= {"edt": -4, "est": -5, "cdt": -5, "cst": -6, "mdt": -6, "mst": -7, "pdt": -7, "pst": -8}
_TIME = re.compile(
    r"(?:^|(?<=\d)[t:_]|,? (?:at |- )?)(?P<hour>\d\d?)(?=:\d| ?[ap]\.?m\b|(?<=t\d\d)\d\d)"
    r"(?::?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d(?:[.,]\d+)?))?)?(?: ?(?P<half>[ap])\.?m\.?)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)})?"
    r" ?(?:(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?(?: ?[(\[].*[)\]])?(?=$|\b| )"
)
# Databases also write a time as "133000" or "01.30.00".
_WITHOUT_COLONS = re.compile(r"(?<=\d )(\d\d)\.?(\d\d)\.?(\d\d)(?=(\.\d+)?( ?[ap]m)?$)")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
# pandas writes a week as its first and its last day.
_LAST_DAY = re.compile(r"(?<=\d{4}-\d\d-\d\d)(/\d{4}-\d\d-\d\d|z)$")
_LIKE_A_DATE = re.compile(r"^\d\d?\.? \w+\.? \d{4}|^\d{4}\D\d\d\D\d\d(\D|$)|^\d\d?\D\d\d?\D\d{4}")
_EPOCH = datetime.datetime(1970, 1, 1)
_DAY, _YEAR = 86400, 365.2425 * 86400


def resembles_date(text: str) -> bool:
    """Whether a text that could not be read is probably a date all the same."""
    return bool(_LIKE_A_DATE.search(text))


def seconds_of(times: np.ndarray) -> np.ndarray:
    """NumPy's dates or durations in seconds, with NaN for the missing."""
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "generic"):
        times = times.astype(f"{times.dtype.kind}8[s]")
    spans = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(spans / np.timedelta64(1, "s"))


def _split(text: str) -> tuple[str, float, str]:
    """The text of the day, the seconds from its start in UTC, and the time's kind of zone."""
    if not (time := _TIME.search(text := _WITHOUT_COLONS.sub(r"\1:\2:\3", text.lower()))):
        return text, 0.0, "utc"
    hour, minute, second, half, zone, sign, hours, minutes = time.groups("0")
    clock = int(hour) if half == "0" else int(hour) % 12 + 12 * (half == "p")
    ahead = 60 * _ZONES.get(zone, 0)
    if sign != "0":
        ahead = int(f"{sign}1") * (60 * int(hours) + int(minutes))
    seconds = 60 * (60 * clock + int(minute) - ahead) + float(second.replace(",", "."))
    kind = "none" if zone == sign else "other" if ahead else "utc"
    day = f"{text[: time.start()]} {text[time.end() :].lstrip(', ')}".strip()
    return day, seconds if int(hour) <= 24 else math.nan, kind


def _object_seconds(cell: Any) -> float:
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    if isinstance(cell, np.datetime64):
        return float(seconds_of(np.array([cell]))[0])
    if isinstance(cell, datetime.datetime):
        if cell.tzinfo is None and not isinstance(cell, pd.Timestamp):
            return (cell - _EPOCH).total_seconds()  # Its timestamp() would use the local zone.
        return cell.timestamp()
    if isinstance(cell, datetime.date):
        return (cell - _EPOCH.date()).total_seconds()
    return np.nan


def _with_zones(reading: Reading, zones: set[str]) -> Reading:
    """Note whether the times name a zone. Where only some do, the others may be hours off."""
    zones = (zones | {reading.style.get("zone", "utc")}) - {"utc"}
    if len(zones) < 2:
        return reading._replace(style={**reading.style, "zone": zones.pop()}) if zones else reading
    doubt = (
        "has times with a time zone and times without, here or at fit. Those without were read "
        "as UTC. Give all of them a zone, with tz_localize."
    )
    return reading._replace(doubts=[*reading.doubts, doubt])


def _century_of(seconds: np.ndarray) -> dict[str, str]:
    """The style that reads later years of two digits as lying around these times."""
    some = (some := seconds[:: 1 + len(seconds) // 1000])[~np.isnan(some)]
    year = min(1970 + np.median(some) / _YEAR + 49, datetime.MAXYEAR) if len(some) else 0
    return {"last_year": str(int(year))} if year > 100 else {}


def _read_days(cells: dict[str, Fields], known: Style | None) -> Reading:
    """The days since 1970 of these texts. Only at fit do the others say how one is read."""
    every = cells.values()
    # With no other evidence, "03.04.2021" begins with the day, and "03/04/2021" with the month.
    dotted = np.array([cell.get("day", {}).get("mark", "").startswith(".") for cell in every])
    usual = ("day", "month", *ORDERS[2:]) if dotted.any() else ORDERS
    order, doubtful = order_of(every, usual)
    if (style := known) is None:
        matters = order != usual[0] or any(cell.get("day") != cell.get("month") for cell in every)
        style = {"last_year": str(last_year_of(every, order))}
        style |= {"first": order} if matters else {}
    used, last_year = style.get("first", usual[0]), int(style.get("last_year", LAST_YEAR))
    days = days_of(every, style.get("first", "month"), last_year)
    if "first" not in style and dotted.any():
        days = np.where(dotted, days_of(every, "day", last_year), days)
    if known is not None:
        doubtful = "first" not in style and (doubtful or order != used)
    rivals = [each for each in usual[:2] if each != used]
    example = next((text for text, cell in cells.items() if differs(cell, used, rivals)), None)
    mixed = any(used not in cell and cell.keys() & rivals for cell in every)
    doubt = (
        f"is ambiguous: {example!r} can be read as more than one date. Its first number was taken "
        f"for the {used}. Convert the column first, with pandas.to_datetime(..., format=...)."
    )
    return Reading(days, style, doubts=[doubt] if example and (doubtful or mixed) else [])


def read_dates(column: Column, known: Style | None = None) -> Reading:
    """Read each cell by itself in the `known` style of a fit, or else find their style."""
    cells = column.values
    if cells.dtype.kind == "M":
        seconds = seconds_of(cells)
        style = _century_of(seconds) if known is None else known
        return _with_zones(Reading(seconds, style), {column.zone})
    texts, others = sort_cells(cells)
    seconds, zones = np.full(len(cells), np.nan), set()
    for place, cell in others.items():
        if is_number(cell) and 1e5 <= float(cell) < 1e8 and cell == int(float(cell)):
            texts[place] = str(int(float(cell)))  # As read_csv leaves 20210304 and 202103.
        else:
            seconds[place] = _object_seconds(cell)
        if isinstance(cell, datetime.datetime):
            zones.add("none" if not cell.tzinfo else "other" if cell.utcoffset() else "utc")
    reading = Reading(seconds, _century_of(seconds) if known is None else known)
    parts = {place: _split(text) for place, text in texts.items()}
    days = dict.fromkeys(day for day, _, _ in parts.values())
    found = {day: f for day in days if (f := fields_of(_LAST_DAY.sub("", _WEEKDAY.sub("", day))))}
    if found:
        reading = _read_days(found, known)
        starts = dict(zip(found, reading.numbers * _DAY, strict=True))
        seconds[list(parts)] = [starts.get(day, np.nan) + time for day, time, _ in parts.values()]
    reading = reading._replace(numbers=seconds, unreadable=unread(cells, seconds, texts | others))
    return _with_zones(reading, zones | {zone for _, _, zone in parts.values()})
