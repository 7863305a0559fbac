"""What a fit needs to know of its rows once they are warped."""

from dataclasses import replace

from ..._data import LocalRows, Moments, Rows
from ..._kernels import Warp, to_dense
from ..._runtime import CPU

# Rows that are not in memory are judged by a sample of this many values.
_SAMPLED_VALUES = 2**22


def warped_moments(rows: Rows, features: Moments, warp: Warp) -> Moments:
    """The columns' moments after the warp. `features` are those before it."""
    if rows.is_sparse:
        raise ValueError(
            "A warp needs dense rows, since it may move a column's zeros. Pass X.toarray(), or "
            "leave out warp."
        )
    if not isinstance(rows, LocalRows):
        rows = rows.sample(max(1000, _SAMPLED_VALUES // rows.shape[1]), 0)
    moments = Moments(0.0, features.mean, features.variance)
    for part in rows.blocks():
        warped = warp(to_dense(rows.features(part), CPU).numpy())
        moments = moments.merge(Moments.of(warped, rows.weights(part)))
    return replace(moments, weight=features.weight)
