"""Matches the columns that two fits of the same preprocessing gave.

An encoder that has seen more rows has a few more columns, and what was learned for the
others still holds.
"""

from typing import NamedTuple

import numpy as np

from .._kernels import to_dense
from .._runtime import CPU
from .._tables import outputs_of
from .._tables.outputs import ESTIMATED_KINDS
from .._validation import Preprocessed
from .tuning import Tuning

# If fewer of the columns than this share are in both fits, the metric is better learned again.
_LEAST_SHARED = 0.9
# Two unrelated columns in standard units differ by about 1.1 on average. A column that is the
# same differs by less than the first of these, or by less than the second if it is estimated.
_MOST_CHANGE, _MOST_NOISE = 0.1, 0.7
# More columns than this are too many to make dense for a comparison.
_MOST_COLUMNS = 2**13


class Fingerprint(NamedTuple):
    """Some `rows` after the preprocessing, in standard units, and the columns' names."""

    rows: np.ndarray
    values: np.ndarray | None
    names: np.ndarray | None


def fingerprint(tuning: Tuning, rows: np.ndarray) -> Fingerprint:
    """The values are NaN in the rows that the tuning leaves out."""
    descender, prepared = tuning.descender, tuning.prepared
    usable, positions = descender.rows.usable, descender.rows.positions
    if usable.shape[1] > _MOST_COLUMNS:
        return Fingerprint(rows, None, None)
    places = np.searchsorted(positions, rows).clip(max=len(positions) - 1)
    X = to_dense(usable.features(places), CPU).numpy()
    X[positions[places] != rows] = np.nan
    origin, unit = (part.cpu().numpy() for part in descender.start.space.center_units)
    return Fingerprint(rows, (X - origin) / unit, prepared.chain.input_names())


def estimated_columns(prepared: Preprocessed, columns: Fingerprint) -> list[int]:
    """The places of the columns that a `TableEncoder` estimates from the few rows of a level."""
    # Other steps put prefixes on the names, and rename the inputs that the encoder had to number.
    endings = tuple(
        output.name.removeprefix(f"x{output.sources[0]}")
        for encoder in prepared.encoders.values()
        for output in outputs_of(encoder)
        if output.kind in ESTIMATED_KINDS
    )
    names = () if columns.names is None else columns.names
    return [place for place, name in enumerate(names) if str(name).endswith(endings)]


def match_columns(before: Fingerprint, now: Fingerprint, estimated: list[int]) -> np.ndarray | None:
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
    shared = np.flatnonzero(sources >= 0)
    old, new = before.values[:, sources[shared]], now.values[:, shared]
    both = ~np.isnan(old + new).any(axis=1)
    if not both.any():
        return None
    change = np.abs(old - new)[both]
    # Two different rare indicators are close on average, so no single value may jump either.
    steady = (change < 0.5 + 0.3 * np.abs(new[both])).all(axis=0)
    close = steady & (change.mean(axis=0) < _MOST_CHANGE)
    close |= np.isin(shared, estimated) & (change.mean(axis=0) < _MOST_NOISE)
    return sources if close.all() else None
