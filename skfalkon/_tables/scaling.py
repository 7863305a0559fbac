"""Puts a column of numbers on a kernel's scale, with its far tails pulled in."""

from typing import Any, NamedTuple

import numpy as np

# Values are left as they are up to this many interquartile ranges beyond the quartiles.
_FENCE = 1.5
# Floats that differ by no more than this many units of their last place are one value.
_ROUNDING = {8: 64, 4: 2, 2: 0}
_LARGEST = np.finfo(np.float64).max
# A long column is worked through this many values at a time, which stay in the cache.
_BLOCK = 2**15
#: A column's distinct values in order, and their counts.
Distinct = tuple[np.ndarray, np.ndarray]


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
            with np.errstate(over="ignore"):  # Some files write the largest float for a gap.
                excess /= self.width
            np.clip(excess, -_LARGEST, _LARGEST, out=excess)
            inner += self.width * np.arcsinh(excess, out=excess, where=beyond)
        inner /= self.scale
        return inner

    def inverse(self, scaled: np.ndarray) -> np.ndarray:
        pulled = scaled * self.scale + self.center
        inner = pulled.clip(self.low, self.high)
        return np.asarray(inner + self.width * np.sinh((pulled - inner) / self.width))


def distinct_values(values: np.ndarray) -> Distinct:
    """The finite values in order, and their counts. What differs only by rounding is one value."""
    ordered = values.astype(np.float64)
    ordered.sort()
    ordered = ordered[slice(*np.searchsorted(ordered, [-_LARGEST, np.inf]))]
    is_new = np.ones(len(ordered) + 1, dtype=bool)
    if values.dtype.kind != "f":
        is_new[1:-1] = ordered[1:] != ordered[:-1]
    else:
        tolerance = _ROUNDING.get(values.itemsize, 64) * float(np.finfo(values.dtype).eps)
        for first in range(1, len(ordered), _BLOCK):
            part = ordered[first - 1 : first + _BLOCK]
            steps = np.diff(part)
            # A step of a whole unit is meant, however large the numbers are.
            meant = (steps > tolerance * np.abs(part[1:])) | (steps == 1)
            is_new[first : first + len(steps)] = meant
        # Close neighbours can add up to a wide range, as coordinates in float32 do.
        starts = np.flatnonzero(~is_new[1:] & is_new[:-1])
        ends = np.flatnonzero(is_new[1:] & ~is_new[:-1])
        wide = ordered[ends] - ordered[starts] > 2 * tolerance * np.abs(ordered[ends])
        for start, end in zip(starts[wide], ends[wide], strict=True):
            is_new[start + 1 : end + 1] = np.diff(ordered[start : end + 1]) > 0
    bounds = np.flatnonzero(is_new)
    return ordered[is_new[:-1]], np.diff(bounds)


def _quartiles(distinct: np.ndarray) -> tuple[float, float, float]:
    """The lower and the upper quartile, and a width that is above zero.

    They are those of the distinct values. Where most rows are zero, the others are then not taken
    for outliers.
    """
    quarter = max(1, (len(distinct) - 1) // 4) if len(distinct) > 2 else 0
    lower, upper = distinct[quarter], distinct[-1 - quarter]
    return lower, upper, upper - lower or np.diff(distinct).min(initial=np.inf)


def fences_of(distinct: np.ndarray) -> tuple[float, float]:
    """The bounds beyond which these sorted values are outliers."""
    lower, upper, width = _quartiles(distinct)
    return lower - _FENCE * width, upper + _FENCE * width


def fit_scaling(distinct: np.ndarray, counts: np.ndarray) -> Scaling:
    """The scaling that gives these values the mean 0 and the variance 1."""
    if len(distinct) < 2:
        return Scaling()
    width = _quartiles(distinct)[2]
    median = distinct[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
    pull = Scaling(median, *fences_of(distinct), width, median, width)
    sums = np.zeros(2)
    for first in range(0, len(distinct), _BLOCK):
        pulled = pull(distinct[first : first + _BLOCK])
        weighted = pulled * counts[first : first + _BLOCK]
        sums += weighted.sum(), (weighted * pulled).sum()
    # About the median, the mean is no larger than the deviation, so no digits cancel.
    mean, square = sums / counts.sum()
    deviation = np.sqrt(square - mean**2)
    return Scaling(*map(float, (*pull[:4], median + width * mean, width * deviation)))
