"""Fits to rows that arrive in chunks and are not kept."""

from .earlier import Earlier
from .partial_fit import Stream, plan_stream
