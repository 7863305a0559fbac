"""The learnable warps: where their knots go, and how the heights of their pieces move."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.tree import DecisionTreeRegressor
from torch import Tensor

from ..._compat import cached_property
from ..._kernels import InputMap, Warp
from ..._kernels.warp import Pairs
from ..._model import Basis
from .learnables import Learnable, SearchSpace

# This many pieces follow any smooth bend, and each still has enough rows in a minibatch.
_N_PIECES = 32
# Quantiles would blur a jump in the target, so this many jumps get knots on both sides.
_N_THRESHOLDS = 3
# A piece's slope changes by at most e to this power, or the others' would be lost in rounding.
_MOST_CHANGE = 12.0
# Values that differ by under this share of their range, as equal sines of a date may, are one.
_ROUNDING = 1e-13


def _thresholds(column: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The values on both sides of the places where the targets' mean changes most."""
    values, ranks = np.unique(column, return_inverse=True)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_N_THRESHOLDS + 1, min_samples_leaf=5, random_state=0
    )
    with config_context(skip_parameter_validation=True):  # The checks take longer than the tree.
        nodes = tree.fit(ranks[:, None].astype(np.float32), targets, weights, False).tree_
    below = nodes.threshold[nodes.feature >= 0].astype(int)
    return np.asarray(values[np.r_[below, below + 1]])


def place_knots(column: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Every value of a column that has few. Otherwise quantiles, and room for a few jumps."""
    values, counts = np.unique(column, return_counts=True)
    is_new = np.diff(values, prepend=-np.inf) > _ROUNDING * np.ptp(values)
    column = values[is_new][values[is_new].searchsorted(column, "right") - 1]
    values, counts = values[is_new], np.add.reduceat(counts, np.flatnonzero(is_new))
    if len(values) <= _N_PIECES + 1:
        return np.asarray(values)
    # A very common value, such as zero, must not take the quantiles from all the others.
    totals = np.minimum(counts, (len(column) - counts.max()) / 4).cumsum()
    places = totals.searchsorted(np.linspace(0, totals[-1], _N_PIECES + 1))
    return np.union1d(values[places], _thresholds(column, targets, weights))


def _on(device: torch.device, warp: Warp) -> Warp:
    return InputMap((warp,)).to(device).stage(Warp)


@dataclass
class Warps(Learnable):
    """The logarithm of a factor on the height of each piece of the `start`.

    A warp keeps its column's mean and variance, so that gamma alone says how much the column
    matters. For that, `shares` has the share of the rows that lie nearest to each knot.
    """

    start: Warp
    shares: Tensor
    rate = 0.08

    @classmethod
    def given(cls, warp: Warp, device: torch.device) -> "Warps":
        """The estimator's own, which stay as they are."""
        warp = _on(device, warp)
        return cls([], False, warp, warp.knots)

    @classmethod
    def to_learn(
        cls,
        X: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray,
        given: Pairs | None,
        device: torch.device,
    ) -> "Warps | None":
        """Start from the warps that are `given`, or else halfway from the values to their ranks."""
        pairs: Pairs = list(given or [None] * X.shape[1])
        new = np.array([pair is None for pair in pairs])
        for j in np.flatnonzero(new):
            if len(knots := place_knots(X[:, j], targets, weights)) > 2:
                pairs[j] = knots, knots
        if (warp := Warp.of(pairs)) is None:
            return None
        shares = np.zeros_like(warp.knots)
        for row, j, knots, (last,) in zip(shares, warp.columns, warp.knots, warp.last, strict=True):
            middles = knots[: last + 1] + np.diff(knots[: last + 2]) / 2
            row += np.bincount(middles.searchsorted(X[:, j]), minlength=len(row)) / len(X)
        widths = np.diff(warp.knots)
        # This is the slope of the ranks. The floor is for a piece that has hardly any rows.
        density = ((shares[:, 1:] + shares[:, :-1]) / 2 + 1e-3) / np.where(widths > 0, widths, 1)
        logs, masses = (
            torch.tensor(array, device=device)
            for array in (np.log(density) / 2 * new[warp.columns, None], shares)
        )
        start = cls([logs], True, _on(device, warp), masses).stage()
        return cls([torch.zeros_like(logs)], True, start, masses)

    def _moments(self, images: Tensor) -> tuple[Tensor, Tensor]:
        mean = (self.shares * images).sum(1, keepdim=True)
        variance = (self.shares * (images - mean).square()).sum(1, keepdim=True)
        return mean, variance.clamp(min=1e-300).sqrt()

    @cached_property
    def _unchanged(self) -> tuple[Tensor, Tensor, Tensor]:
        """The start's heights, means and spreads."""
        return self.start.images.diff(), *self._moments(self.start.images)

    @cached_property
    def _real(self) -> Tensor:
        """Which pieces are no padding."""
        return self.start.knots.diff() > 0

    def stage(self) -> Warp:
        if not self.tensors:
            return self.start
        heights, origin, unit = self._unchanged
        images = torch.nn.functional.pad((heights * self.tensors[0].exp()).cumsum(1), (1, 0))
        mean, spread = self._moments(images)
        return replace(self.start, images=origin + (images - mean) * (unit / spread))

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        return replace(basis, input_map=basis.input_map.after(self.stage()))

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {"warp": basis.input_map.numpy().stage(Warp).pairs(len(space.unit))}

    def prior(self) -> Tensor | float:
        if not self.tensors:
            return 0.0
        logs = self.tensors[0] * self._real
        return logs.square().sum() + (logs.diff() * self._real[:, 1:]).square().sum()

    def project_(self, space: SearchSpace) -> None:
        self.tensors[0].clamp_(-_MOST_CHANGE, _MOST_CHANGE)

    def for_columns(self, sources: Tensor) -> "Warps":
        columns, rows = (sources[:, None] == self.start.columns).nonzero().T
        start = Warp(columns, *(array[rows] for array in self.start.arrays[1:]))
        return Warps([t[rows] for t in self.tensors], self.learned, start, self.shares[rows])
