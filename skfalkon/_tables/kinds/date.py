"""Columns of dates, in seconds since 1970, with their phases in the year, the week and the day."""

import numpy as np

from ..columns import Column
from ..reading.cells import Reading
from ..reading.dates import read_dates
from ..reading.numbers import read_numbers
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
        numbers = read_numbers(probe(column))
        return "unit" not in numbers.style and numbers.n_read > len(numbers.unreadable)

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
    """Whether these sorted numbers are all dates like 20210304, and too many for chance."""
    if len(distinct) < MANY_VALUES or distinct[0] < 1900_01_01 or distinct[-1] > 2100_12_31:
        return False
    column = Column("", distinct)
    return not (read_dates(probe(column)).unreadable or read_dates(column).unreadable)
