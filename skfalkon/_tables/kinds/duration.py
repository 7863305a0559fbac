"""Columns of durations and of times of day, in seconds."""

import re

import numpy as np

from ..columns import Column
from ..reading.cells import Reading
from ..reading.durations import read_durations
from .quantity import Quantity

_AS_A_NUMBER = re.compile(r"-?[\d.,]+ ?(m|mo(nth)?s?|w(ee)?k?s?|y(ea)?r?s?)", re.IGNORECASE)


class Duration(Quantity):
    kind, dtypes = "duration", "m"
    reader = staticmethod(read_durations)

    @classmethod
    def is_lookalike(cls, column: Column, reading: Reading) -> bool:
        """A column of only the likes of "5m" or "2 years" has numbers with a unit."""
        read = column.values[~np.isnan(reading.numbers)]
        return all(_AS_A_NUMBER.fullmatch(str(cell).strip()) for cell in read)
