"""Puts a column of numbers on a kernel's scale, with its far tails pulled in."""

from typing import Any, NamedTuple

import numpy as np

# Values are left as they are up to this many interquartile ranges beyond the quartiles.
_FENCE = 1.5
# Floats that differ by no more than this many units of their last place are one value.
_ROUNDING = {8: 64, 4: 2, 2: 0}


class Scaling(NamedTuple):
    """x ↦ (inner + width·asinh((x − inner) / width) − center) / scale, a gap being `median`.

    `inner` is x clipped to [low, high]. So the map is linear between those, logarithmic far
    beyond them, and smooth and strictly increasing everywhere. A column that did not vary has
    an infinite `scale`. The fields are numbers, or vectors for several columns at once.
    """

    median: Any = 0.0
    low: Any = 0.0
    high: Any = 0.0
    width: Any = 1.0
    center: Any = 0.0
    scale: Any = np.inf

    def __call__(self, values: np.ndarray) -> np.ndarray:
        inner = np.minimum(np.maximum(values, self.low), self.high)
        excess = values - inner
        inner -= self.center
        if (beyond := excess != 0).any():
            excess /= self.width
            inner += self.width * np.arcsinh(excess, out=excess, where=beyond)
        inner /= self.scale
        return inner


def distinct_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finite values in order, and their counts. What differs only by rounding is one value."""
    ordered = values.astype(np.float64)
    ordered.sort()
    ordered = ordered[slice(*np.searchsorted(ordered, [np.finfo(float).min, np.inf]))]
    steps = np.diff(ordered, prepend=-np.inf)
    starts = np.flatnonzero(steps)
    if values.dtype.kind == "f" and len(starts) > 1:
        tolerance = _ROUNDING.get(values.itemsize, 64) * float(np.finfo(values.dtype).eps)
        firsts, steps = ordered[starts], steps[starts]
        # A step of a whole unit is meant, however large the numbers are.
        starts = starts[(steps > tolerance * np.abs(firsts)) | (steps == 1)]
    return ordered[starts], np.diff(starts, append=len(ordered))


def fit_scaling(distinct: np.ndarray, counts: np.ndarray) -> Scaling:
    """The scaling that gives these values the mean 0 and the variance 1."""
    if len(distinct) < 2:
        return Scaling()
    # The quartiles are those of the distinct values. Where most rows are zero, the others are
    # then not taken for outliers.
    quarter = (len(distinct) + 2) // 4 if len(distinct) > 2 else 0
    lower, upper = distinct[quarter], distinct[-1 - quarter]
    width = upper - lower or np.diff(distinct).min()
    median = distinct[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    pull = Scaling(median, lower - _FENCE * width, upper + _FENCE * width, width, median, width)
    pulled, shares = pull(distinct), counts / counts.sum()
    mean = pulled @ shares
    deviation = np.sqrt((pulled - mean) ** 2 @ shares)
    return Scaling(*map(float, (*pull[:4], median + width * mean, width * deviation)))
