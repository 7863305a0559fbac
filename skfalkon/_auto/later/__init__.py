"""Rows that lie far from the training dates: after them, before them, or in a hole among them."""

from .column import named_time, time_output
from .horizon import Horizon
from .timeline import Timeline
from .tuning import LaterBlend, LaterTuner
