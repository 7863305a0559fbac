"""Columns of numbers and of booleans."""

import re

import numpy as np

from ..columns import Column
from ..reading.cells import Reading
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
        """Labels such as "01", "2A" and ">50K" can be read as numbers, but are codes."""
        read = column.values[~np.isnan(reading.numbers)]
        texts = [cell.strip() for cell in read if isinstance(cell, str)]
        if all(map(str.isalnum, texts)) and any(re.match(r"0\d+$", text) for text in texts):
            return True
        suffixed = "currency" not in reading.style and any(
            re.search(r"\d ?[kKMB]$", t) for t in texts
        )
        odd = reading.style.get("unit", "%") != "%" or suffixed or len(reading.bounds)
        odd = odd or any("/" in text for text in texts)
        return bool(odd) and reading.n_read < MANY_VALUES

    @classmethod
    def fit(cls, column: Column, reading: Reading, found: Distinct) -> Fitted | None:
        if are_compact_dates(distinct := found[0]):
            column, reading = Date.read_as_kind(column, None)
            return Date.fit(column, reading, distinct_values(column.by_row(reading.numbers)))
        # Integers that float64 cannot tell apart are codes, which a category keeps exactly.
        too_long = len(distinct) and np.abs(distinct[[0, -1]]).max() > 2**53
        if too_long and len(column.distinct().values) > 1.1 * len(distinct) + (
            column.codes is not None
        ):
            return None
        _warn_of_identifier(column, distinct)
        if np.array_equal(distinct, [0, 1]):
            reading = reading._replace(style={**reading.style, "holds": "booleans"})
        return super().fit(column, reading, found)


def _warn_of_identifier(column: Column, distinct: np.ndarray) -> None:
    """Only its name tells an identifier from other integers."""
    if not _IDENTIFIER_NAME.fullmatch(column.name) or (distinct % 1).any():
        return
    if len(distinct) == column.counts().sum() >= IDENTIFIER_ROWS:
        column.warn(
            "looks like an identifier, by its name and as every row has another integer. It was "
            "read as a number. Drop it, unless its order means something."
        )
