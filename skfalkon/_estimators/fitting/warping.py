"""What a fit needs to know of its rows once they are warped."""

from dataclasses import replace

import torch

from ..._data import LocalRows, Moments, Rows
from ..._kernels import InputMap, Warp, to_dense
from ..._runtime import CPU, Budget, row_slices

# Rows that are not in memory are judged by a sample of this many values.
_SAMPLED_VALUES = 2**22
# Warping holds several float64 temporaries.
_BYTES_OF_A_VALUE = 128


def warped_moments(
    rows: Rows, features: Moments, warp: Warp, device: torch.device, budget: Budget
) -> Moments:
    """The columns' moments after the warp. `features` are those before it."""
    if rows.is_sparse:
        raise ValueError(
            "A warp needs dense rows, since it may move a column's zeros. Pass X.toarray(), or "
            "leave out warp."
        )
    if not isinstance(rows, LocalRows):
        rows = rows.sample(max(1000, _SAMPLED_VALUES // rows.shape[1]), 0)
    moments = Moments(0.0, features.mean, features.variance)
    on_device = InputMap((warp,)).to(device)
    height = min(rows.blocks()[0].stop, budget.total // (_BYTES_OF_A_VALUE * rows.shape[1]))
    for part in row_slices(rows.n_rows, height):
        if device == CPU:
            warped = warp(to_dense(rows.features(part), CPU).numpy())
        else:
            warped = on_device(rows.features_in_place(part), torch.float64)
        moments = moments.merge(Moments.of(warped, rows.weights(part)))
    return replace(moments, weight=features.weight)
