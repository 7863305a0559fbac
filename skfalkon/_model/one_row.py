"""One row's distances to the centres, from only the columns in which it is not usual.

Most columns of an encoded table are indicators, which nearly every row leaves at their usual
value. One row's time goes into reading the centres from memory, so those columns are not read.
"""

from dataclasses import dataclass

import numpy as np
import torch

from .._kernels import InputMap, ProfileKernel
from .._kernels.stages import LowRankMix, Mix

# With a larger share of unusual values, plain differences are as fast.
_MOST_UNUSUAL = 0.4


@dataclass(frozen=True, eq=False)
class UsualRow:
    """The map is split into stages that work `by_column`, and the `mixing` ones after them."""

    by_column: InputMap
    mixing: InputMap
    #: Each column's median over the centres, before any mixing.
    usual: np.ndarray
    #: Each centre's distance from the usual row.
    distances: np.ndarray
    #: For each column and centre, their difference; for squared distances, times the metric.
    offsets: np.ndarray
    manhattan: bool

    @classmethod
    def of(cls, kernel: ProfileKernel, stages: InputMap, centers: np.ndarray) -> "UsualRow | None":
        """None where it would be no faster, or would lose digits."""
        mixes = [isinstance(stage, Mix | LowRankMix) for stage in stages.stages]
        first = [*mixes, True].index(True)
        by_column, mixing = InputMap(stages.stages[:first]), InputMap(stages.stages[first:])
        usual = np.median(points := by_column.apply(centers.astype(np.float64)), axis=0)
        offsets = points - usual
        if kernel.pairing == "dot" or np.count_nonzero(offsets) > _MOST_UNUSUAL * offsets.size:
            return None
        if kernel.pairing == "manhattan":
            return cls(by_column, mixing, usual, np.abs(offsets).sum(1), offsets.T.copy(), True)
        if kernel.needs_care(torch.from_numpy(mixed := mixing.apply(offsets))):
            return None
        offsets = mixing.apply(np.eye(len(usual))) @ mixed.T if any(mixes) else offsets.T.copy()
        return cls(by_column, mixing, usual, np.square(mixed).sum(1), offsets, False)

    def __call__(self, row: np.ndarray) -> np.ndarray:
        """The pairing of a float64 matrix of one row with each centre."""
        step = self.by_column.apply(row) - self.usual
        (unusual,) = step[0].nonzero()
        moves, offsets = step[:, unusual], self.offsets[unusual]
        if self.manhattan:
            # |o − u| = |o| + |u| − 2·|the part of o that lies between 0 and u|.
            offsets.clip(np.minimum(moves.T, 0), np.maximum(moves.T, 0), out=offsets)
            size, shared = np.abs(moves).sum(), np.sign(moves) @ offsets
        else:
            size, shared = np.square(self.mixing.apply(step)).sum(), moves @ offsets
        return np.asarray(np.maximum(self.distances + size - 2 * shared, 0))
