"""Carries a recipe's metric and warps from one fit's encoded columns to another's.

Each fit scales its numbers and dates by its own rows. So a warp's knots, and two marks that give
the scale, are kept in the input's units. The other encoded columns mean the same in every fit.
"""

from typing import Any

import numpy as np

from ..._model import Curve
from ..._tables import Output
from ..._tuning.fits import Values

# These lie a standard deviation to either side of an encoded column's mean.
_MARKS = np.array([-1.0, 1.0])
# An encoding is linear but for its far tails, which this many pieces follow closely.
_N_PIECES = 2000


def landmarks_of(values: Values, outputs: list[Output]) -> dict[int, np.ndarray]:
    """By the place of each encoded column that has units: its marks and knots in those."""
    if not np.ndim(values["gamma"]):  # One width suits any standardised columns.
        return {}
    pairs = enumerate(zip(outputs, values["warp"] or [None] * len(outputs), strict=True))
    return {
        place: output.inverse(np.r_[_MARKS, pair[0] if pair else ()])
        for place, (output, pair) in pairs
        if output.inverse is not None
    }


def carried(
    values: Values,
    landmarks: dict[int, np.ndarray],
    outputs: list[Output],
    X: np.ndarray,
    power: int,
) -> Values:
    """The same map for the encoded rows X, whose columns are these `outputs`."""
    warp: list[Any] = list(values["warp"] or [None] * len(outputs))
    factors = np.ones(len(outputs))
    for place, points in landmarks.items():
        column, inverse = X[:, place], outputs[place].inverse
        if inverse is None or not np.ptp(column):
            continue
        grid = np.linspace(column.min(), column.max(), _N_PIECES + 1)
        # Far from zero, as dates are, neighbouring values of the grid may round to the same input.
        inputs, first = np.unique(inverse(grid), return_index=True)
        now = Curve(inputs, grid[first])(points)
        knots, first = np.unique(now[len(_MARKS) :], return_index=True)
        if len(knots) > 1:
            warp[place] = knots, warp[place][1][first]
        elif (spread := now[1] - now[0]) > 0:
            factors[place] = np.ptp(_MARKS) / spread
    gamma = values["gamma"]
    if np.ndim(gamma):
        gamma = gamma * (np.outer(factors, factors) if np.ndim(gamma) == 2 else factors**power)
    return values | {"gamma": gamma, "warp": warp if any(warp) else None}
