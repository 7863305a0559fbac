"""Matches the columns that two fits of the same preprocessing gave.

An encoder that has seen more rows has a few more columns, and what was learned for the
others still holds.
"""

from typing import NamedTuple

import numpy as np

_LEAST_SHARED = 0.9


class Columns(NamedTuple):
    """Some `rows` after preprocessing, in standard units, and the columns' names."""

    rows: np.ndarray
    values: np.ndarray | None
    names: np.ndarray | None


def match_columns(before: Columns, now: Columns) -> np.ndarray | None:
    """For each column now, its place before or −1. None if they have changed too much."""
    if before.values is None or now.values is None:
        return None
    n_before, n_now = before.values.shape[1], now.values.shape[1]
    if before.names is not None and now.names is not None:
        places = {name: place for place, name in enumerate(before.names)}
        sources = np.array([places.get(name, -1) for name in now.names])
    else:
        sources = np.arange(n_now) if n_now == n_before else np.full(n_now, -1)
    if len(set(sources) - {-1}) < _LEAST_SHARED * max(n_before, n_now):
        return None
    old, new = before.values[:, sources[sources >= 0]], now.values[:, sources >= 0]
    both = ~np.isnan(old + new).any(axis=1)
    change = np.abs(old - new)[both]
    # Two rare indicators are close on average, so no single value may jump either.
    close = (
        both.any()
        and (change.mean(axis=0) < 0.1).all()
        and (change < 0.5 + 0.3 * np.abs(new[both])).all()
    )
    return sources if close else None
