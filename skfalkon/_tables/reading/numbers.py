"""Reads numbers, also as people write them: "$1,234.50", "12,5", "45%", "1.5M", "<5" or "7 kg"."""

import math
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..columns import Column
from .cells import Reading, Style, is_number, sort_cells, unread
from .units import ALSO_UNITS, MULTIPLIERS, conversion

_CURRENCY = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₦₱₫₴]|(?:Rs|Rp|kr)\.?|zł|Kč"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|INR|CNY|BRL|MXN|ZAR|SEK|NOK|DKK|PLN"
)
_MULTIPLIER = "|".join(word for word in MULTIPLIERS if word.isalpha())
_UNIT = r"[%‰°]|°?[^\W\d_]{1,12}(?:[/ ][^\W\d_]{1,5})?(?:[23.]|\(s\))?|/[^\W\d_]{1,8}2?"
_SPELLING = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-$)? ?"
    rf"(?:(?P<multiplier>(?i:{_MULTIPLIER}))s?\b(?!/[sh]\b)\.? ?)?"
    rf"(?P<after>{_CURRENCY})?(?P<unit>{_UNIT})?"
)
# The words around a bound, by the side of it that the value is on. An estimate is on neither.
_BOUNDS = {
    -1: re.compile(r"^([<≤]=?|(less than|under|below|up to) )| or (less|fewer)$", re.IGNORECASE),
    1: re.compile(
        r"^([>≥]=?|(more than|over|above|at least) )|(?<=\w)\+(?!\d)| or more$", re.IGNORECASE
    ),
    0: re.compile(r"^([~≈]|approx\.?|about |ca\.)", re.IGNORECASE),
}
# Spreadsheets' formats, and feet with inches, each with what makes a plain number of it.
_FORMATS = (
    (re.compile(rf"^((?:{_CURRENCY})? ?)\((.*)\)$"), lambda m: f"-{m[1]}{m[2]}"),
    (re.compile(rf"^({_CURRENCY}) ?-$|^- ?({_CURRENCY})$"), lambda m: f"{m[1] or m[2]}0"),
    (
        re.compile(r"^(?:(\d+) ??)??(?:(\d)⁄|(?<!\d)(\d\d?)/)([2-9]|10|16|32|64)(?![\d/])"),
        lambda m: m[0] if (part := int(m[2] or m[3]) / int(m[4])) > 1 else _sum(m[1], part),
    ),
    (
        re.compile(r"^(\d) ?(?:'|ft) ?(\d\d?)? ?(?:in)?$"),
        lambda m: f"{12 * int(m[1]) + int(m[2] or 0)}in",
    ),
)
# Thousands come in threes, or in India in twos before the last three.
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?")
_WITH_COMMA = re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?")
_PLAIN_MARKS = str.maketrans("−–’", "--'")
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
_ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}
_SIGNS = {
    "US$": "$",
    "USD": "$",
    "EUR": "€",
    "GBP": "£",
    "JPY": "¥",
    "INR": "₹",
    "Rs": "₹",
    "Rs.": "₹",
}
# A cell's suffix and its column's, where the first can only be a multiplier.
_ALWAYS_MULTIPLY = frozenset([("M", ""), ("b", "m"), ("m", "b")])
# Amounts in these are never written with a decimal comma.
_POINT_CURRENCIES = frozenset(["$", "US$", "USD", "£", "GBP", "¥", "₹"])


class _Spelled(NamedTuple):
    """A text's value if its decimal mark is a point, and if it is a comma, with its trimmings."""

    point: float
    comma: float
    currency: str = ""
    multiplier: str = ""
    unit: str = ""
    is_bound: bool = False

    def value(self, mark: str | None) -> float:
        first, second = (self.comma, self.point) if mark == "," else (self.point, self.comma)
        return second if math.isnan(first) else first

    def factor(self, style: Style) -> float:
        """What gives the value in the column's unit. It is NaN if the two cannot be compared."""
        currencies = self.currency, style.get("currency", "")
        if all(currencies) and len({_SIGNS.get(each, each) for each in currencies}) > 1:
            return math.nan
        unit, own, times = style.get("unit", ""), self.unit, MULTIPLIERS.get(self.multiplier)
        multiplies = "multiplies" in style or unit == "k" or (own, unit) in _ALWAYS_MULTIPLY
        if multiplies and own in ALSO_UNITS and math.isnan(conversion(own, unit)):
            own, times = "", MULTIPLIERS[own]
        scale = times / MULTIPLIERS.get(unit, 1) if times else 1.0
        return scale * conversion(own, unit) if own else scale


def _sum(whole: str | None, part: float) -> str:
    return f"{int(whole or 0) + part:.6f}"


def _parse(text: str) -> _Spelled | None:
    if (word := _WORDS.get(text.lower())) is not None:
        return _Spelled(word, word)
    text = text.translate(_PLAIN_MARKS).lstrip("='\"").rstrip('"')
    text = re.sub(r"(?<=\d\d)'$|(?<=\d),--?(?= |$)", "", text)
    if " or " not in text and (plain := _parse_plain(text)):
        return plain
    side = next((side for side, words in _BOUNDS.items() if words.search(text)), None)
    text = text if side is None else _BOUNDS[side].sub("", text).strip()
    for pattern, respelled in _FORMATS:
        text = pattern.sub(respelled, text)
    return _parse_plain(text, side or 0)


def _parse_plain(text: str, side: int = 0) -> _Spelled | None:
    if not (match := _SPELLING.fullmatch(text)):
        return None
    sign, before, inner_sign, digits, exponent, last_sign, times, after, unit = match.groups("")
    factor = -1 if "-" in (sign, inner_sign, last_sign) else 1

    def value(spelling: re.Pattern[str], thousands: str) -> float:
        if not spelling.fullmatch(digits):
            return math.nan
        plain = re.sub(f"[{thousands} ']", "", digits).replace(",", ".")
        # A bound is moved by half of its last digit, which keeps "<1" apart from "1".
        step = side * 0.5 * float(f"1{exponent}") / 10 ** len(plain.partition(".")[2])
        return factor * float(plain + exponent) + step

    point, comma = value(_WITH_POINT, ","), value(_WITH_COMMA, ".")
    if math.isnan(point) and math.isnan(comma):
        return None
    if "." not in digits and "," not in digits:
        comma = point
    elif before in _POINT_CURRENCIES and not math.isnan(point):
        comma = math.nan
    times, unit, currency = times if times == "M" else times.lower(), unit.lower(), before or after
    if times in ALSO_UNITS and (times == "cr" or not (currency or (times == "M" and unit))):
        times, unit = "", f"{times} {unit}".strip()
    return _Spelled(point, comma, currency, times, unit, bool(side))


def _decimal_mark(
    spelled: dict[int, _Spelled], texts: dict[int, str], known: Style | None
) -> tuple[str | None, list[str]]:
    """The mark of cells such as "1,234", and any doubt. Only at fit do other cells decide it."""
    proven: Counter[str] = Counter()
    open_text = None
    for place, each in spelled.items():
        if math.isnan(each.point) or math.isnan(each.comma):
            proven["," if math.isnan(each.point) else "."] += 1
        elif each.point != each.comma:
            open_text = texts[place]
    mark = max(proven, key=lambda m: (proven[m], m), default=None)
    mark = mark if known is None else known.get("decimal")
    if open_text is None or {*proven, *filter(None, [mark])} == {mark or "."}:
        return mark, []
    doubt = (
        f"is ambiguous: the mark in {open_text!r} may separate thousands or decimals. "
        f"{mark or '.'!r} was read as the decimal mark. Make the column numeric first, as with "
        "read_csv(..., thousands=',') or decimal=','."
    )
    return mark or ".", [doubt]


def _log_size(values: list[float]) -> float:
    return float(np.log(np.median(np.abs(values)) or 1))


def _measure(cells: Collection[_Spelled], mark: str | None) -> dict[str, str]:
    """The column's currency and unit, and whether the likes of "m" and "%" multiply in it."""
    currencies = Counter(each.currency for each in cells if each.currency)
    units = Counter(each.unit for each in cells if each.unit)
    common = [unit for unit, _ in units.most_common(8)]
    reach = {a: sum(units[b] for b in common if conversion(b, a) > 0) for a in common}
    unit = max(common, key=reach.__getitem__, default="")
    multiplies = any(each.multiplier for each in cells)
    bare = [each.value(mark) for each in cells if not (each.unit or each.multiplier)]
    multiplies |= "M" in units and units.keys() <= {"M", "m", "b"}
    if unit in ("m", "mm", "%", "‰") and bare and not multiplies:
        # It multiplies if that brings its cells nearer to the bare ones, as "45%" is to 0.5.
        apart = _log_size([c.value(mark) for c in cells if c.unit == unit]) - _log_size(bare)
        multiplies = abs(apart + math.log(MULTIPLIERS[unit])) < abs(apart)
    elif len(unit) == 1 and unit.isalpha() and units[unit] <= len(bare):
        unit = ""  # It is a part of a label, as in "12A".
    return {
        "currency": max(currencies, key=currencies.__getitem__, default=""),
        "unit": "" if multiplies and unit in ALSO_UNITS else unit.lower(),
        "multiplies": "yes" * multiplies,
        "bare": "yes" * bool(bare and unit in ALSO_UNITS),
    }


def read_numbers(column: Column, known: Style | None = None) -> Reading:
    """Read each cell by itself in the `known` style of a fit, or else find their style."""
    cells, style = column.values, dict(known or {})
    if cells.dtype.kind in "mM":
        return Reading(np.full(len(cells), np.nan), style, cells[~np.isnat(cells)])
    if cells.dtype.kind != "O":
        return Reading(cells, style, doubts=_bare_doubts(style))
    if all(type(cell) is float or type(cell) is int for cell in cells):
        return Reading(cells.astype(np.float64), style, doubts=_bare_doubts(style))
    texts, others = sort_cells(cells)
    spelled = {place: parsed for place, text in texts.items() if (parsed := _parse(text))}
    mark, doubts = _decimal_mark(spelled, texts, known)
    spelled |= {i: _Spelled(float(c), float(c)) for i, c in others.items() if is_number(c)}
    if known is None:
        style = {"decimal": mark or "", **_measure(spelled.values(), mark)}
        style = {key: value for key, value in style.items() if value}
    numbers = np.full(len(cells), np.nan)
    numbers[list(spelled)] = [each.value(mark) * each.factor(style) for each in spelled.values()]
    if style.get("holds") == "booleans":
        for place, text in texts.items():
            numbers[place] = _ANSWERS.get(text.lower(), numbers[place])
    if not all(each.unit or each.multiplier for each in spelled.values()):
        doubts += _bare_doubts(style)
    bounds = [cells[place] for place, each in spelled.items() if each.is_bound]
    return Reading(numbers, style, unread(cells, numbers, texts, others), doubts, bounds)


def _bare_doubts(style: Style) -> list[str]:
    if (unit := style.get("unit")) not in MULTIPLIERS or "bare" in style:
        return []
    doubt = (
        f"was written with {unit!r} at fit, but has bare numbers now. 45 was read as '45{unit}'. "
        "Write its values as at fit."
    )
    return [doubt]
