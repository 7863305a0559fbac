"""Matches the columns that two fits of the same preprocessing gave.

An encoder that has seen more rows has a few more columns, and what was learned for the
others still holds.
"""

import re
from typing import NamedTuple

import numpy as np

_LEAST_SHARED = 0.9
# These outputs of a TableEncoder are estimated from a level's few rows, so they are noisy.
_ESTIMATED = re.compile(r"_target\d*(_|$)|_count$")
# Two unrelated columns in standard units differ by about 1.1 on average.
_MOST_NOISE = 0.7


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
    if not both.any():
        return None
    change = np.abs(old - new)[both]
    # Two rare indicators are close on average, so no single value may jump either.
    close = (change.mean(axis=0) < 0.1) & (change < 0.5 + 0.3 * np.abs(new[both])).all(axis=0)
    if before.names is not None and now.names is not None:
        estimated = [
            bool(_ESTIMATED.search(str(name))) for name in np.asarray(now.names)[sources >= 0]
        ]
        close |= estimated & (change.mean(axis=0) < _MOST_NOISE)
    return sources if close.all() else None
