"""Warps: increasing piecewise linear maps of single columns, which come before `gamma`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from .stages import Array, Stage

# As an estimator takes them: for each column, None or its knots and their images.
Pairs: TypeAlias = list[tuple[np.ndarray, np.ndarray] | None]
# Counting the knots below each value is several times as fast as a search, whose branches are
# hard to predict. That holds up to so many knots, and the counts are made this many at a time.
_MOST_COUNTED, _COMPARISONS = 200, 2**20


def _count_below(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each value, how many of the knots in its row are no larger."""
    if knots.shape[1] > _MOST_COUNTED:
        return np.array([k.searchsorted(v, "right") for k, v in zip(knots, values, strict=True)])
    counts, step = np.empty(values.shape, np.uint8), max(256, _COMPARISONS // knots.size)
    for start in range(0, values.shape[1], step):
        passed = values[:, None, start : start + step] >= knots[:, :, None]
        passed.view(np.uint8).sum(1, np.uint8, counts[:, start : start + step])
    return counts


@dataclass(frozen=True)
class Warp(Stage):
    """Warps the `columns`. The first and last pieces of each warp go on for ever.

    `knots` and `images` have a row for each of those columns. A shorter row repeats its last
    value, and `last` is the number of each row's last piece.
    """

    columns: Array
    last: Array
    knots: Array
    images: Array
    name = "warp"
    learnable = ("images",)

    @classmethod
    def of(cls, pairs: Pairs) -> "Warp | None":
        """The stage for checked pairs, or None if no column has one."""
        given = {column: pair for column, pair in enumerate(pairs) if pair is not None}
        if not given:
            return None
        sizes = np.array([len(knots) for knots, _ in given.values()])
        knots, images = (
            np.array([np.pad(row, (0, sizes.max() - len(row)), "edge") for row in rows])
            for rows in zip(*given.values(), strict=True)
        )
        return cls(np.array(list(given), np.int64), sizes[:, None] - 2, knots, images)

    def pairs(self, n_columns: int) -> Pairs:
        """The reverse of `of`, for a stage of NumPy arrays."""
        pairs: Pairs = [None] * n_columns
        for column, (last,), knots, images in zip(*self.arrays, strict=True):
            pairs[column] = knots[: last + 2].copy(), images[: last + 2].copy()
        return pairs

    def _pieces(self, values: Array) -> Array:
        """The piece that each value is in. `values` has a row for each warp."""
        inner, last = self.knots[:, 1:], self.last
        if not isinstance(values, Tensor):
            return np.minimum(_count_below(inner, values), last)
        if values.device.type == "cpu":
            return torch.from_numpy(_count_below(inner.numpy(), values.numpy())).minimum(last)
        return torch.searchsorted(inner.contiguous(), values, right=True).minimum(last)

    def __call__(self, rows: Array) -> Array:
        tensors = isinstance(rows, Tensor)
        values = rows.T[self.columns].contiguous() if tensors else rows.T[self.columns]
        pieces = self._pieces(values.detach() if tensors else values)
        warps = torch.arange(len(pieces), device=rows.device) if tensors else np.arange(len(pieces))

        def at_pieces(table: Array) -> Array:
            # `gather` is faster, but on a GPU its gradient adds in an order that varies.
            if tensors and (rows.device.type == "cpu" or not table.requires_grad):
                return table.gather(1, pieces)
            return table[warps[:, None], pieces]

        widths = self.knots[:, 1:] - self.knots[:, :-1]
        slopes = (self.images[:, 1:] - self.images[:, :-1]) / (widths + (widths == 0))
        warped = at_pieces(self.images) + at_pieces(slopes) * (values - at_pieces(self.knots))
        if tensors:
            return rows.index_copy(1, self.columns, warped.T)
        rows = rows.astype(np.float64)
        rows[:, self.columns] = warped.T
        return rows


def _check_pair(pair: Any, column: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        knots, images = both = np.array(pair, dtype=np.float64)
    except (TypeError, ValueError):
        both = np.empty(0)
    if both.ndim != 2 or both.shape[1] < 2:
        raise ValueError(
            f"warp[{column}] must be None or a pair (knots, images) of two equally long arrays, "
            "each of 2 or more numbers."
        )
    if not np.isfinite(both).all():
        raise ValueError(f"warp[{column}] contains NaN or infinity. Give finite values.")
    if (np.diff(knots) <= 0).any():
        raise ValueError(f"The knots of warp[{column}] do not increase. Sort them, with no ties.")
    if (np.diff(images) < 0).any():
        raise ValueError(
            f"The images of warp[{column}] fall somewhere, but a warp must keep the order of the "
            "values. Sort them, or transform that column before the model."
        )
    return knots, images


def check_warp(warp: Any, n_features: int) -> Pairs | None:
    """Validate the parameter, and return it in new float64 arrays."""
    if warp is None:
        return None
    if not isinstance(warp, Sequence | np.ndarray) or len(warp) != n_features:
        raise ValueError(
            f"warp must have an entry for each of the {n_features} columns of X, either None or "
            f"a pair (knots, images), but it has {len(warp)}. If it was learned after an encoder "
            "that now gives other columns, pass that encoder its schema, or tune again."
        )
    return [None if pair is None else _check_pair(pair, j) for j, pair in enumerate(warp)]
