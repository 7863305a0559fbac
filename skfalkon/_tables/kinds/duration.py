"""Columns of durations and of times of day, in seconds."""

from ..reading.durations import read_durations
from .quantity import Quantity


class Duration(Quantity):
    kind, dtypes = "duration", "m"
    reader = staticmethod(read_durations)
