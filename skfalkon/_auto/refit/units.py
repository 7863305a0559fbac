"""Carries what was learned from one fit's encoded columns to another's.

Each fit scales its numbers and dates by its own rows. So a warp's knots, and two marks that give a
column's scale, are kept in the input's units. The other encoded columns mean the same in every fit.
"""

from typing import Any

import numpy as np

from ..._model import Curve
from ..._tables import TableEncoder, outputs_of
from ..._tuning.fits import Values

#: For the place of each encoded column that has units, some values in those.
Points = dict[int, np.ndarray]
# These lie a standard deviation to either side of an encoded column's mean.
_MARKS = np.array([-1.0, 1.0])
# An encoding is linear but for its far tails, which this many pieces follow closely.
_N_PIECES = 2000


def marks_of(encoder: TableEncoder) -> Points:
    outputs = enumerate(outputs_of(encoder))
    return {place: output.inverse(_MARKS) for place, output in outputs if output.inverse}


def knots_of(warp: Any, encoder: TableEncoder) -> Points:
    pairs = enumerate(zip(outputs_of(encoder), warp or (), strict=False))
    return {place: out.inverse(pair[0]) for place, (out, pair) in pairs if out.inverse and pair}


class Units:
    """How the `encoder` that gave the rows X differs from the one that had these `marks`."""

    def __init__(self, marks: Points, encoder: TableEncoder, X: np.ndarray) -> None:
        self._encodings: dict[int, Curve] = {}
        #: A row times `scale`, plus `shift`, is that row as the earlier encoder gave it.
        self.scale, self.shift = np.ones(X.shape[1]), np.zeros(X.shape[1])
        for place, output in enumerate(outputs_of(encoder)):
            if output.inverse is None or not np.ptp(column := X[:, place]):
                continue
            grid = np.linspace(column.min(), column.max(), _N_PIECES + 1)
            # Far from zero, as dates are, neighbours on the grid may round to the same input.
            inputs, first = np.unique(output.inverse(grid), return_index=True)
            self._encodings[place] = Curve(inputs, grid[first])
            low, high = self._encodings[place](marks[place])
            if low < high:
                self.scale[place] = np.ptp(_MARKS) / (high - low)
                self.shift[place] = _MARKS[0] - self.scale[place] * low

    def carried(self, values: Values, knots: Points, power: int) -> Values:
        """The same metric and warps, for the new columns. One width suits any standardised ones."""
        warp: list[Any] = list(values["warp"] or [None] * len(self.scale))
        for place in knots.keys() & self._encodings.keys():
            now, first = np.unique(self._encodings[place](knots[place]), return_index=True)
            warp[place] = (now, warp[place][1][first]) if len(now) > 1 else None
        gamma, scale = values["gamma"], np.where([bool(pair) for pair in warp], 1, self.scale)
        if np.ndim(gamma):
            gamma = gamma * (np.outer(scale, scale) if np.ndim(gamma) == 2 else scale**power)
        return values | {"gamma": gamma, "warp": warp if any(warp) else None}
