"""Reads dates, with or without a time of day, as seconds since 1970 in UTC.

pandas parses the text. It finds a date in nearly anything, and picks the order of day and month
cell by cell, so this module says which texts it is shown, and in what order to read them.
"""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..columns import Column
from .cells import Reading, Style, is_number, settle, sort_cells, unread

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR = r"\d\d?(st|nd|rd|th)?", r"[129]\d{3}"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_SHAPES = (
    rf"{_YEAR}([-/.] ?\d\d?[-/.] ?\d\d?|[-/]\d\d|[01]\d[0-3]\d)",
    rf"{_YEAR}[- /]{_MONTH}",
    rf"{_DAY}( of)?[- ./]*{_MONTH}[-, /]*\d\d(\d\d)?",
    rf"{_MONTH}[- /]{_DAY}[-, /]+(\d\d:\d\d:\d\d (\w+ )?)?\d\d(\d\d)?",
    rf"({_MONTH}[-, /]+|[01]?\d[-/]){_YEAR}",
)
# What pandas reads only after it is respelled: "2021年3月4日", a web log's "2021:13:30", and
# the time before the date.
_RESPELLINGS = (
    (re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?"), r"\1-\2-\3 "),
    (re.compile(r"(/\d{4}):(?=\d\d:)"), r"\1 "),
    (re.compile(r"^(\d\d?:[\d:]+(?: ?[ap]m)?),? (.{6,})", re.IGNORECASE), r"\2 \1"),
)
_LIKE_A_DATE = re.compile(
    rf"\b{_MONTH}[-/ ']+\d|\d[-/ ]{_MONTH}|{_YEAR}-?W\d|^\d\d?\.? \w+\.? {_YEAR}"
    rf"|^{_YEAR}\D\d\d\D\d\d(\D|$)|^\d\d?[-/.]\d\d?[-/.]{_YEAR}",
    re.IGNORECASE,
)
# What follows a date is nothing, or a time.
_END = r"(?=$|[t ,].*\d|z$)"
_PLAIN_DATE = re.compile(rf"{_WEEKDAY}({'|'.join(_SHAPES)}){_END}", re.IGNORECASE)
_THREE_NUMBERS = re.compile(
    rf"{_WEEKDAY}(\d\d?)([-/]|\. ?)(\d\d?)\2(\d{{4}}|\d\d){_END}", re.IGNORECASE
)
_QUARTER = re.compile(rf"{_YEAR}[- ]?Q[1-4]|Q[1-4][- ]{_YEAR}", re.IGNORECASE)
_ZONE = re.compile(r":\d\d(?:\.\d+)? ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)$", re.IGNORECASE)
_EPOCH = datetime.datetime(1970, 1, 1)
# From this many texts on, it pays to find their format first.
_MANY = 200


def resembles_date(text: str) -> bool:
    """Whether a text that could not be read is probably a date all the same."""
    return bool(_LIKE_A_DATE.search(text))


def _respelled(text: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    return text.rstrip()


def seconds_of(times: np.ndarray) -> np.ndarray:
    """NumPy's dates or durations in seconds, with NaN for the missing."""
    if np.datetime_data(times.dtype)[0] in ("Y", "M", "generic"):
        times = times.astype(f"{times.dtype.kind}8[s]")
    spans = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return np.asarray(spans / np.timedelta64(1, "s"))


def _parsed(texts: list[str], **options: Any) -> np.ndarray:
    times = pd.to_datetime(texts, errors="coerce", utc=True, cache=False, **options)
    return seconds_of(times.tz_convert(None).to_numpy())


def _parse(texts: list[str], first: str) -> np.ndarray:
    """The seconds of texts whose `first` number is the "day", "month" or "year", or is "plain"."""
    seconds, day_first = np.full(len(texts), np.nan), first == "day"
    if first == "plain":
        seconds = _parsed(texts, format="ISO8601")
    elif first != "year" and len(texts) >= _MANY:
        guess = guess_datetime_format(texts[0], dayfirst=day_first)
        if guess and "%p" not in guess:  # The guess may pair "PM" with a clock of 24 hours.
            seconds = _parsed(texts, format=guess)
    if len(left := np.flatnonzero(np.isnan(seconds))):
        options = {"format": "mixed", "dayfirst": day_first, "yearfirst": first == "year"}
        seconds[left] = _parsed([texts[i] for i in left], **options)
    return seconds


def _years_seem_first(matches: list[re.Match[str]]) -> bool:
    """Whether they go like "21-03-04": the last number varies as days do, and the first less."""
    if any(len(match[4]) == 4 or int(match[3]) > 12 for match in matches):
        return False
    first, last = ({int(match[i]) for match in matches} for i in (1, 4))
    return min(first) > 12 and max(last) <= 31 and (max(first) > 31 or len(first) < len(last))


def _orders(
    matches: dict[int, re.Match[str]], known: str | None
) -> tuple[dict[int, str], str | None, list[str]]:
    """What comes first in each date of three numbers, and in the column; and any doubts."""
    doubt = (
        "is ambiguous: {!r} can be read as more than one date. Its first number was taken for "
        "the {}. Convert the column first, with pandas.to_datetime(..., format=...)."
    )
    if known == "year" or (not known and _years_seem_first(list(matches.values()))):
        orders = {i: "year" for i, match in matches.items() if len(match[4]) == 2}
        example = next(iter(matches.values())).string
        return orders, "year", [] if known else [doubt.format(example, "year")]
    orders, undecided = {}, None
    for place, match in matches.items():
        first, second = int(match[1]), int(match[3])
        if (first > 12) != (second > 12):
            orders[place] = "day" if first > 12 else "month"
        elif first != second:
            undecided = match
    order, doubts = settle(set(orders.values()), known), []
    if order is None and undecided:
        order = known or ("day" if "." in undecided[2] else "month")
        doubts = [doubt.format(undecided.string, order)]
    return {place: orders.get(place, order or "month") for place in matches}, order, doubts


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


def _zones(texts: dict[int, str], others: dict[int, Any]) -> set[str]:
    """Which occur among the times: "none", "utc" or "other"."""
    found = set()
    for text in texts.values():
        if ":" in text:
            zone = _ZONE.search(text)
            found.add("none" if not zone else "other" if re.search("[1-9]", zone[1]) else "utc")
    for cell in others.values():
        if isinstance(cell, datetime.datetime):
            found.add("none" if not cell.tzinfo else "other" if cell.utcoffset() else "utc")
    return found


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


def read_dates(column: Column, known: Style | None = None) -> Reading:
    """Read the cells in the `known` style of a fit, or else find their style."""
    style = dict(known or {})
    if column.values.dtype.kind == "M":
        return _with_zones(Reading(seconds_of(column.values), style), {column.zone})
    cells = column.values
    texts, others = sort_cells(cells)
    seconds = np.full(len(cells), np.nan)
    for place, cell in others.items():
        if is_number(cell) and 1e7 <= float(cell) < 1e8 and cell == int(float(cell)):
            texts[place] = str(int(float(cell)))  # As read_csv leaves 20210304.
        else:
            seconds[place] = _object_seconds(cell)
    orders, matches = {}, {}
    for place, text in texts.items():
        if not (_PLAIN_DATE.match(text) or _THREE_NUMBERS.match(text)):
            text = texts[place] = _respelled(text)
        if _PLAIN_DATE.match(text):
            orders[place] = "plain"
        elif match := _THREE_NUMBERS.match(text):
            matches[place] = match
        elif _QUARTER.fullmatch(text):
            year_first = "".join(sorted(re.split("[- ]", text.upper())))
            seconds[place] = _object_seconds(pd.Period(year_first))
    doubts: list[str] = []
    if matches:
        own_orders, order, doubts = _orders(matches, style.get("first"))
        orders |= own_orders
        style |= {"first": order} if order else {}
    for first in set(orders.values()):
        places = [place for place, order in orders.items() if order == first]
        seconds[places] = _parse([texts[place] for place in places], first)
    reading = Reading(seconds, style, unread(cells, seconds, texts | others), doubts)
    return _with_zones(reading, _zones(texts, others))
