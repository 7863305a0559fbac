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


class Date(Quantity):
    kind, dtypes = "date", "M"
    reader = staticmethod(read_dates)

    @classmethod
    def is_lookalike(cls, column: Column, reading: Reading) -> bool:
        """Bare numbers such as 20210304 are left to `Number`, which asks `are_compact_dates`."""
        texts = [str(cell).strip() for cell in column.values[~np.isnan(reading.numbers)][:1000]]
        if all(re.fullmatch(r"[\d.]+", text) and text.count(".") < 2 for text in texts):
            return True
        # "05-Mar" and "03/21" are months only if their years do not run as a month's days do.
        short = all(re.fullmatch(r"\d\d\W\w+|\w+\W?\d\d", text) and len(text) < 7 for text in texts)
        years = 1970 + reading.numbers / PERIODS["year"]
        like_days = 2000 < np.nanmin(years) < 2002.9 and 2030 < np.nanmax(years) < 2032
        return short and bool(like_days or ("/" in texts[0] and reading.n_read < MANY_VALUES))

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
