"""The ways to write a day, a week, a month or a quarter, and which of them a column follows.

A general parser finds a date in nearly anything, picks the order of day and month cell by cell,
and takes the century from today's date. Here the column decides both, once.
"""

import datetime
import math
import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

_MONTH_NAMES = """
january janvier januar enero gennaio janeiro januari
february février fevrier februar febrero febbraio fevereiro februari
march mars märz mrz marzo março maart mrt
april avril abril aprile
may mai mayo maggio maio mei
june juin juni junio giugno junho
july juillet juli julio luglio julho
august août aout agosto augustus
september septembre septiembre settembre setembro
october octobre oktober octubre ottobre outubro
november novembre noviembre novembro
december décembre decembre dezember diciembre dicembre dezembro
"""
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES.strip().splitlines(), 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
#: What a column's open cells begin with, from the likeliest on. "week" reads "2021-05" as a week.
ORDERS = "month", "day", "year", "week"
#: The last year that two digits stand for, in a model whose fit met no date or did not store one.
LAST_YEAR = 2075
# A run of two-digit years, such as 45 to 99, is put in the century in which its middle is no later
# than the first of these. Few tables reach the second.
_LATEST_MIDDLE, _NEAR_FUTURE = 2040, 2032
_FEWEST_REGULAR = 4
# One order is clearly right if it gives at least so many days, so many times as regular.
_ENOUGH_DAYS, _CLEARLY = 10, 3
# In a form, each of these capitals stands for a field, and "S" repeats the separator "P".
_FIELDS = {
    "Y": r"(?P<year>[129]\d{3})",
    "C": r"(?P<year>(?:19|20)\d\d)",
    "Z": r"'?(?P<year>\d\d)",
    "A": r"'?(?P<year>[129]\d{3}|\d\d)",
    "M": r"(?P<month>\d\d?)",
    "N": r"(?P<month>[^\W\d_]{3,10})\.?",
    "D": r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?",
    "W": r"(?P<week>\d\d?)",
    "E": r"(?P<weekday>[1-7])",
    "Q": r"(?P<quarter>[1-4])",
    "P": r"(?P<mark>[-/]|\. ?)",
    "S": r"(?P=mark)",
    "_": r"(?: of | de |[-/., ]*)",
}
# The forms, by the orders that they belong to.
_FORMS = {
    ORDERS: (
        *(r"Y[-/.] ?M[-/.] ?D", r"Y(?=\d{4})MD", r"Y ?[年년] ?M ?[月월] ?(?:D ?[日일])?"),
        *(r"Y_N(?:_D)?", r"D_N_Y", r"N_D[-/., ]+A", r"N_A", r"M[-/]Y", r"(?=\d\d)M\.C", r"C ?mM"),
        *(r"A_w(?:eek|k)? ?W(?:-E)?", r"[ck]?w(?:eek|k)? ?W[-/, ]+A"),
        *(r"(?:fy)?A_qQ", r"qQ_A", r"QqA"),
    ),
    ("month", "day"): (r"D_N_Z", r"(?=\d\d/)M/Z"),
    ("month", "day", "year"): (r"Y[-/]M", r"C(?=\d\d)M", r"Z-N"),
    ("month",): (r"MPDSA",),
    ("day",): (r"DPMSA",),
    ("year",): (r"ZPMS(?=\d\d)D", r"Z-N-D"),
    ("week",): (r"C-?(?!00)(?=\d\d)W",),
}
_PATTERNS = [
    (orders, re.compile("".join(_FIELDS.get(c, c) for c in form)))
    for orders, forms in _FORMS.items()
    for form in forms
]
_LONG_WORD = re.compile(r"[^\W\d_]{5,}")
_EPOCH = datetime.date(1970, 1, 1).toordinal()
#: For each order in which a text can be read, the texts of its fields.
Fields = dict[str, dict[str, str]]


def fields_of(text: str) -> Fields:
    """The text is in lower case, and has no time of day."""
    if any(word not in _MONTHS for word in _LONG_WORD.findall(text)):  # Most other text ends here.
        return {}
    matches = ((orders, pattern.fullmatch(text)) for orders, pattern in _PATTERNS)
    valid = ((orders, match.groupdict("")) for orders, match in matches if match)
    # With two digits, this takes every fourth year for a leap year.
    return {o: each for orders, each in valid if not math.isnan(_day(each, 2099)) for o in orders}


def _day(fields: dict[str, str], last_year: int) -> float:
    """The days since 1970, or NaN if there is no such date."""
    year, month = int(fields["year"]), fields.get("month", "1")
    year = year if year > 99 else last_year - (last_year - year) % 100
    if week := fields.get("week"):
        monday = datetime.date.fromisocalendar(year, 1, 1).toordinal() + 7 * (int(week) - 1)
        return monday + int(fields.get("weekday") or 1) - 1 - _EPOCH if int(week) < 54 else math.nan
    number = int(month) if month.isdigit() else _MONTHS.get(month, 0)
    number += 3 * (int(fields.get("quarter", 1)) - 1)
    with suppress(ValueError):
        return datetime.date(year, number, int(fields.get("day") or 1)).toordinal() - _EPOCH
    return math.nan


def _in_order(cell: Fields, order: str) -> dict[str, str] | None:
    """A cell such as "25/03/2021" is read by its own evidence, whatever the column's order is."""
    return cell.get(order) or cell.get("month") or cell.get("day")


def days_of(cells: Collection[Fields], order: str, last_year: int) -> np.ndarray:
    chosen = (_in_order(cell, order) for cell in cells)
    return np.array([_day(fields, last_year) if fields else math.nan for fields in chosen])


def last_year_of(cells: Collection[Fields], order: str) -> int:
    """The end of the hundred years that are centred on the column's."""
    years = sorted({int(each["year"]) for cell in cells if (each := _in_order(cell, order))})
    if full := [year for year in years if year > 99]:
        return full[len(full) // 2] + 49
    if not years:
        return LAST_YEAR
    # The run of years ends at its widest gap. One that has the near future in it counts double.
    gaps = {a: (b - a - 1) % 100 for a, b in zip(years, [*years[1:], years[0]], strict=True)}
    soon = {year: (_NEAR_FUTURE - year) % 100 for year in years}
    end = max(gaps, key=lambda y: (gaps[y] * (1 + (soon[y] <= gaps[y])), -soon[y]))
    half = (99 - gaps[end]) // 2
    middle = _LATEST_MIDDLE - (_LATEST_MIDDLE - end + half) % 100
    return middle + half + gaps[end] // 2


def _regularity(days: np.ndarray) -> float:
    """The least step over the span. Months that are misread as days of January have a low one."""
    days = np.unique(days[~np.isnan(days)])
    if len(days) < _FEWEST_REGULAR:  # So few have no rhythm, and are likelier the closer they lie.
        return float(np.diff(days).min(initial=28) / max(np.ptp(days), 1)) if len(days) else 1.0
    dates = days.astype("M8[D]")
    monthly = (dates == dates.astype("M8[M]")).all()
    return float(np.diff(days).min() / np.ptp(days)) * (_CLEARLY**2 if monthly else 1)


def order_of(cells: Collection[Fields], usual: Sequence[str]) -> tuple[str, bool]:
    """The order that reads most cells, or else gives the most regular days; and any doubt."""
    counts = {order: sum(order in cell for cell in cells) for order in usual}
    orders = [order for order in usual if counts[order] == max(counts.values())]
    if all(cell.get(order) == cell.get(orders[0]) for cell in cells for order in orders):
        return orders[0], False
    scores = {o: _regularity(days_of(cells, o, last_year_of(cells, o))) for o in orders}
    # Few people begin with two digits of the year, or write a week as they would a month.
    scores["week"] = 0.0
    best = max(orders, key=lambda order: scores[order] * (_CLEARLY if order == orders[0] else 1))
    rivals = [order for order in orders if order != best and order in usual[:2]]
    clear = len(cells) >= _ENOUGH_DAYS and all(scores[best] >= _CLEARLY * scores[o] for o in rivals)
    return best, bool(rivals) and not clear


def differs(cell: Fields, order: str, others: Sequence[str]) -> bool:
    """Whether the cell can be read in this order, and is another day in one of the others."""
    days = {_day(cell[each], 2099) for each in (order, *others) if each in cell}
    return order in cell and len(days) > 1
