"""Columns of numbers and of booleans."""

import re

import numpy as np

from ..columns import Column
from ..reading.cells import Reading, Style
from ..reading.numbers import read_numbers
from ..scaling import Distinct, distinct_values
from .base import Fitted
from .date import Date, are_compact_dates
from .quantity import MANY_VALUES, Quantity

#: In fewer rows than this, all values may differ by chance, so they show no identifier.
IDENTIFIER_ROWS = 20
_IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?id|index|unnamed: 0)|.*[a-z]I[dD]")


class Number(Quantity):
    kind, dtypes = "number", "biuf"
    reader = staticmethod(read_numbers)

    @classmethod
    def is_lookalike(cls, column: Column, reading: Reading) -> bool:
        """Labels such as "01" and "2A" can be read as numbers, but are codes."""
        if reading.style.get("unit", "%") != "%":
            return reading.n_read < MANY_VALUES
        read = column.values[~np.isnan(reading.numbers)]
        texts = [cell.strip() for cell in read if isinstance(cell, str)]
        return all(map(str.isdigit, texts)) and any(len(t) > 1 and t[0] == "0" for t in texts)

    @classmethod
    def fit(cls, column: Column, rows: np.ndarray, style: Style, found: Distinct) -> Fitted:
        if are_compact_dates(distinct := found[0]):
            rows, style = Date.numbers_of(column, None)
            return Date.fit(column, rows, style, distinct_values(rows))
        _warn_of_codes(column, distinct, len(rows))
        if np.array_equal(distinct, [0, 1]):
            style = {**style, "holds": "booleans"}
        return super().fit(column, rows, style, found)


def _warn_of_codes(column: Column, distinct: np.ndarray, n_rows: int) -> None:
    """Warn of integers that are probably codes. For small ones, only the column's name can tell."""
    too_long = column.values.dtype.kind in "iu" and np.abs(distinct).max() > 2**53
    if too_long and len(np.unique(column.values)) > len(distinct):
        column.warn(
            "has integers with so many digits that some were rounded to the same number. Name "
            "it in categorical_features if they are codes, or subtract their minimum."
        )
    unique = len(distinct) == n_rows >= IDENTIFIER_ROWS
    if unique and _IDENTIFIER_NAME.fullmatch(column.name) and not (distinct % 1).any():
        column.warn(
            "looks like an identifier, by its name and as every row has another integer. It was "
            "read as a number. Drop it, unless its order means something."
        )
