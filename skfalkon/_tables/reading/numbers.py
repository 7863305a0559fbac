"""Reads numbers, also as people write them: "$1,234.50", "12,5", "45%", "(3)" or "7 kg"."""

import math
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from ..columns import Column
from .cells import Reading, Style, is_number, settle, sort_cells, unread

_CURRENCY = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₦₱₫₴]|(?:Rs|Rp|kr)\.?|zł|Kč"
    r"|USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|INR|CNY|BRL|MXN|ZAR|SEK|NOK|DKK|PLN"
)
_UNIT = r"[%‰°]|°?[^\W\d_]{1,12}(?:[/ ][^\W\d_]{1,4})?[23.]?|/[^\W\d_]{1,8}2?"
_SPELLING = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-$)? ?"
    rf"(?P<after>{_CURRENCY})?(?P<unit>{_UNIT})?"
)
# Thousands come in threes, or in India in twos before the last three.
_WITH_POINT = re.compile(r"(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?")
_WITH_COMMA = re.compile(r"(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?")
_PLAIN_MARKS = str.maketrans("−–’", "--'")
_WORDS = {"true": 1.0, "false": 0.0, "inf": math.inf, "+inf": math.inf, "-inf": -math.inf}
_ANSWERS = {"yes": 1.0, "y": 1.0, "t": 1.0, "no": 0.0, "n": 0.0, "f": 0.0}
# Beside one of these, a bare number may or may not be on the same scale.
_MULTIPLIERS = frozenset(["%", "‰", "k", "m", "mm", "mn", "b", "bn", "million", "billion"])
# Amounts in these are never written with a decimal comma.
_POINT_CURRENCIES = frozenset(["$", "US$", "USD", "£", "GBP", "¥", "₹"])


class _Spelled(NamedTuple):
    """A text's value if its decimal mark is a point, and if it is a comma."""

    point: float
    comma: float
    currency: str = ""
    unit: str = ""


def _parse(text: str) -> _Spelled | None:
    if (word := _WORDS.get(text.lower())) is not None:
        return _Spelled(word, word)
    text = text.translate(_PLAIN_MARKS).strip("'\"")
    in_brackets = text[:1] + text[-1:] == "()"  # An accountant's minus.
    if not (match := _SPELLING.fullmatch(text[1:-1] if in_brackets else text)):
        return None
    sign, before, inner_sign, digits, exponent, last_sign, after, unit = match.groups("")
    factor = -1 if in_brackets or "-" in (sign, inner_sign, last_sign) else 1
    digits_only = digits.replace(" ", "").replace("'", "")
    point = comma = math.nan
    if _WITH_POINT.fullmatch(digits):
        point = factor * float(digits_only.replace(",", "") + exponent)
    if _WITH_COMMA.fullmatch(digits) and not (before in _POINT_CURRENCIES and point == point):
        comma = factor * float(digits_only.replace(".", "").replace(",", ".") + exponent)
    if math.isnan(point) and math.isnan(comma):
        return None
    if "." not in digits and "," not in digits:
        comma = point
    return _Spelled(point, comma, before or after, unit.lower())


def _decimal_mark(
    spelled: dict[int, _Spelled], texts: dict[int, str], known: str | None
) -> tuple[str | None, list[str]]:
    proven, open_text = set(), None
    for place, (point, comma, _, _) in spelled.items():
        if math.isnan(point) or math.isnan(comma):
            proven.add("," if math.isnan(point) else ".")
        elif point != comma:
            open_text = texts[place]
    mark = settle(proven, known)
    if mark or open_text is None:
        return mark, []
    doubt = (
        f"is ambiguous: the mark in {open_text!r} may separate thousands or decimals. A point was "
        "read as the decimal mark, and a comma as separating thousands. Make the column numeric "
        "first, as with read_csv(..., thousands=',') or decimal=','."
    )
    return ".", [doubt]


def _commonest(words: list[str]) -> str:
    return Counter(words).most_common(1)[0][0] if words else ""


def read_numbers(column: Column, known: Style | None = None) -> Reading:
    """Read the cells in the `known` style of a fit, or else find their style."""
    cells, style = column.values, dict(known or {})
    if cells.dtype.kind in "mM":
        return Reading(np.full(len(cells), np.nan), style, cells[~np.isnat(cells)])
    if cells.dtype.kind != "O":
        return Reading(cells, style, doubts=_bare_doubts(style))
    if all(type(cell) is float or type(cell) is int for cell in cells):
        return Reading(cells.astype(np.float64), style, doubts=_bare_doubts(style))
    texts, others = sort_cells(cells)
    numbers, bare = np.full(len(cells), np.nan), bool(others)
    for place, cell in others.items():
        if is_number(cell):
            numbers[place] = float(cell)
    spelled = {place: parsed for place, text in texts.items() if (parsed := _parse(text))}
    if known is None:
        style["unit"] = _commonest([each.unit for each in spelled.values()] + [""] * len(others))
    # Amounts in a second currency or unit cannot be compared with the rest.
    currencies = [each.currency for each in spelled.values() if each.currency]
    currency, unit = style.get("currency") or _commonest(currencies), style.get("unit", "")
    spelled = {
        place: each
        for place, each in spelled.items()
        if each.currency in ("", currency) and each.unit in ("", unit)
    }
    mark, doubts = _decimal_mark(spelled, texts, style.get("decimal"))
    for place, (point, comma, _, own_unit) in spelled.items():
        first, second = (comma, point) if mark == "," else (point, comma)
        numbers[place] = second if math.isnan(first) else first
        bare |= not own_unit
    if style.get("holds") == "booleans":
        for place, text in texts.items():
            numbers[place] = _ANSWERS.get(text.lower(), numbers[place])
    style |= {"decimal": mark or "", "currency": currency}
    style = {key: value for key, value in style.items() if value}
    doubts += _bare_doubts(style) if bare else []
    return Reading(numbers, style, unread(cells, numbers, texts, others), doubts)


def _bare_doubts(style: Style) -> list[str]:
    if (unit := style.get("unit")) not in _MULTIPLIERS:
        return []
    doubt = (
        f"is written with {unit!r}, but has bare numbers too. 45 was read as '45{unit}'. Write "
        "all of its values in one way, at fit and later."
    )
    return [doubt]
