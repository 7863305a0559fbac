"""Columns of dates, in seconds since 1970, with their phases in the year, the week and the day."""

import re

import numpy as np

from ..columns import Column
from ..reading.cells import Reading
from ..reading.dates import read_dates
from ..scaling import fences_of
from .quantity import MANY_VALUES, PERIODS, Quantity, probe

# Times show a cycle only if they meet it about twice in a round, so their smallest step must be
# at most this share of its period.
_LONGEST_STEP = 0.6
# They must also cover most of one round, or the phase would only repeat the value.
_LEAST_ROUNDS = 0.6 / 0.71
# A month and two digits, which alone may well be something else.
_SHORT = re.compile(r"\d\d\W(\d\d|[^\W\d]{3})|[^\W\d]{3}\W?\d\d")


def _is_season(text: str) -> bool:
    """Whether it is like "2019-20"."""
    match = re.fullmatch(r"(\d{4})[-/](\d\d)", text)
    return bool(match and (int(match[1]) + 1) % 100 == int(match[2]))


class Date(Quantity):
    kind, dtypes = "date", "M"
    reader = staticmethod(read_dates)

    @classmethod
    def is_lookalike(cls, column: Column, reading: Reading) -> bool:
        """Bare numbers such as 20210304 are left to `Number`, which asks `are_compact_dates`."""
        texts = [str(cell).strip() for cell in column.values[~np.isnan(reading.numbers)][:1000]]
        if all(re.fullmatch(r"\d+", text) or _is_season(text) for text in texts):
            return True
        if not all(_SHORT.fullmatch(text) for text in texts):
            return False
        # Labels such as "SET01", and days without a year such as "05-Mar", pass for months too.
        months = np.unique(
            reading.numbers[~np.isnan(reading.numbers)].astype("M8[s]").astype("M8[M]")
        )
        years, in_year = np.divmod(months.astype(int), 12)
        like_days = years.min() + 1970 == 2001 and 2028 <= years.max() + 1970 <= 2031
        return bool(len(months) < MANY_VALUES or like_days or not np.ptp(in_year))

    @staticmethod
    def phases_of(distinct: np.ndarray) -> tuple[str, ...]:
        if len(distinct) < 3:
            return ()
        # One wild date must not make a few weeks look like years.
        span, step = np.ptp(distinct[[0, -1]].clip(*fences_of(distinct))), np.diff(distinct).min()
        return tuple(
            name
            for name, period in PERIODS.items()
            if step <= _LONGEST_STEP * period and span >= _LEAST_ROUNDS * period
        )


def are_compact_dates(distinct: np.ndarray) -> bool:
    """Whether these sorted numbers are all dates like 20210304 or 202103, and not by chance."""
    years = ((1900 * size, 2101 * size) for size in (100, 10_000))
    if len(distinct) < MANY_VALUES or not any(a < distinct[0] < distinct[-1] < b for a, b in years):
        return False
    column = Column("", distinct)
    return not (read_dates(probe(column)).unreadable or read_dates(column).unreadable)
