"""What the readers of numbers, dates and durations share: gaps, doubts and their result."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

#: What people and spreadsheets write where a number or a date is missing, in lower case.
GAP_WORDS = frozenset(
    (
        *("", "?", "??", ".", "..", "...", "-", "--", "---", "–", "—", "\\n", "0000-00-00"),
        *("na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "<na>", "null", "(null)", "none"),
        *("nil", "missing", "unknown"),
        *("#n/a", "#na", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
    )
)
#: How a column spells its values, such as {"decimal": ","}. Later cells are read by it.
Style = Mapping[str, str]


class Reading(NamedTuple):
    """A column's `values` as numbers, with NaN for what is missing or cannot be read."""

    numbers: np.ndarray
    style: Style
    unreadable: Sequence[Any] = ()
    #: Warnings about what could have been read in two ways.
    doubts: Sequence[str] = ()
    #: The cells that gave only a bound on their value, such as "<0.5".
    bounds: Sequence[Any] = ()

    @property
    def n_read(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.numbers)))


def is_missing(cell: Any) -> bool:
    if cell is None or cell is pd.NA:
        return True
    return not isinstance(cell, np.ndarray) and bool(cell != cell)


def is_number(cell: Any) -> bool:
    # NumPy counts its durations among the integers.
    return isinstance(cell, Real | Decimal | np.bool_) and not isinstance(cell, np.timedelta64)


def as_text(cell: str | bytes) -> str:
    """The text with one kind of space, and none at its ends."""
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.split())


def sort_cells(cells: np.ndarray) -> tuple[dict[int, str], dict[int, Any]]:
    """The texts, and the other objects, by their places. Gaps are in neither."""
    texts, others = {}, {}
    for place, cell in enumerate(cells):
        if isinstance(cell, str | bytes):
            if (text := as_text(cell)).lower() not in GAP_WORDS:
                texts[place] = text
        elif not is_missing(cell):
            others[place] = cell
    return texts, others


def unread(cells: np.ndarray, numbers: np.ndarray, *places: Iterable[int]) -> list[Any]:
    """The cells in these places that gave no number."""
    failed = np.isnan(numbers)
    return [cells[i] for some in places for i in some if failed[i]] if failed.any() else []


def examples(cells: Sequence[Any]) -> str:
    shown = list(dict.fromkeys(repr(str(cell)[:40]) for cell in cells[:20]))
    return ", ".join(shown[:3]) + (", ..." if len(shown) > 3 else "")
