"""Weighted quantiles of columns, and the measures of spread that come from them."""

import numpy as np

# The standard deviation of a normal distribution, over its median absolute deviation.
_NORMAL_MAD = 1.4826
# A deviation below this share of the large ones is what rounding left of a zero.
_RESIDUE, _LARGE = 1e-6, 0.9


def _quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    """Where a whole stretch minimises the pinball loss, its middle. With no weight, 0."""
    values, weights = values[weights > 0], weights[weights > 0]
    if not len(values):
        return 0.0
    order = np.argsort(values)
    totals = weights[order].cumsum()
    places = totals.searchsorted(level * totals[-1] * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(np.sum(values[order[places.clip(max=len(values) - 1)]] / 2))


def quantiles(columns: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """Each column's quantile, for which a weight of 2 is a repeated row."""
    return np.array([_quantile(column, weights, level) for column in columns.T])


def _median_size(sizes: np.ndarray, weights: np.ndarray) -> float:
    # A code for a missing value may fill many rows, but it is only one of the distinct values.
    distinct = np.unique(sizes[weights > 0])
    large = min(_quantile(sizes, weights, _LARGE), np.quantile(distinct, _LARGE, method="lower"))
    return _quantile(sizes, weights * (sizes > _RESIDUE * large), 0.5)


def robust_scales(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """From each column's median size, leaving out the zeros, which may be most of it. Never 0."""
    medians = np.array([_median_size(each, weights) for each in abs(deviations.T)])
    return np.where(medians > 0, _NORMAL_MAD * medians, 1.0)
