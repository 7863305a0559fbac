"""Reads cells as people write them: numbers, dates, durations and the levels of a category."""
