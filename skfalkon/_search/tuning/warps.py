"""The learnable warps: where their knots go, and how the heights of their pieces move."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._kernels import InputMap, Warp
from ..._kernels.warp import Pairs
from ..._model import Basis
from .learnables import Learnable, SearchSpace

N_PIECES = int(os.environ.get("PIECES", 32))
START = float(os.environ.get("START", 0.5))
PRIOR0, PRIOR1 = float(os.environ.get("P0", 0.5)), float(os.environ.get("P1", 0.5))
RATE = float(os.environ.get("WR", 0.08))
CUTS = int(os.environ.get("CUTS", 3))
# No piece becomes more than e to this power steeper or flatter than it started.
_MOST_CHANGE = 12.0


def _cuts(column: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The values on both sides of the thresholds at which the targets change most."""
    from sklearn.tree import DecisionTreeRegressor

    tree = DecisionTreeRegressor(max_leaf_nodes=CUTS + 1, min_samples_leaf=5)
    tree = tree.fit(column[:, None], targets, weights).tree_
    values = np.unique(column)
    above = np.searchsorted(values, tree.threshold[tree.feature >= 0]).clip(1, len(values) - 1)
    return np.r_[values[above - 1], values[above]]


def place_knots(column: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Every value of a column that has few, or else its quantiles."""
    values = np.unique(column)
    if len(values) <= N_PIECES + 1:
        return values
    levels = np.linspace(0, 1, N_PIECES + 1)
    knots = np.unique(np.quantile(column, levels, method="nearest"))
    if len(knots) <= N_PIECES // 2:  # One value is so common that it took most of the quantiles.
        common = knots[np.argmax([np.sum(column == knot) for knot in knots])]
        knots = np.union1d(
            knots, np.quantile(column[column != common], levels[::2], method="nearest")
        )
    return np.union1d(knots, _cuts(column, targets, weights)) if CUTS else knots


@dataclass
class Warps(Learnable):
    """The logarithm of a factor on the height of each piece of the `start`.

    A warp keeps its column's mean and variance, so that gamma alone says how much the column
    matters. For that, `shares` has the share of the rows that lie nearest to each knot.
    """

    start: Warp
    shares: Tensor
    rate = RATE

    @classmethod
    def given(cls, warp: Warp) -> "Warps":
        """The estimator's own, which stay as they are."""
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
        """Start from the warps that are `given`, or else from the identity."""
        pairs: Pairs = list(given or [None] * X.shape[1])
        for j, column in enumerate(X.T):
            if pairs[j] is None and len(knots := place_knots(column, targets, weights)) > 2:
                pairs[j] = knots, knots
        if (start := Warp.of(pairs)) is None:
            return None
        shares = np.zeros_like(start.knots)
        for row, j, knots in zip(shares, start.columns, start.knots, strict=True):
            counts = np.bincount(np.searchsorted((knots[1:] + knots[:-1]) / 2, X[:, j]))
            row[: len(counts)] = counts / len(X)
        start, shares = (
            InputMap((start,)).to(device).stage(Warp),
            torch.tensor(shares, device=device),
        )
        logs = torch.zeros_like(shares[:, 1:])
        result = cls([logs], True, start, shares)
        if START:
            h = start.images.diff()
            m = (shares[:, 1:] + shares[:, :-1]) / 2 + 1e-3
            f = (m / (h / h.sum(1, keepdim=True))).pow(START).where(h > 0, 0)
            result.tensors = [f.clamp(min=1e-9).log()]
            result = cls([logs], True, result.stage(), shares)
        return result

    def _moments(self, images: Tensor) -> tuple[Tensor, Tensor]:
        mean = (self.shares * images).sum(1, keepdim=True)
        variance = (self.shares * (images - mean).square()).sum(1, keepdim=True)
        return mean, variance.clamp(min=1e-300).sqrt()

    def stage(self) -> Warp:
        if not self.tensors:
            return self.start
        heights = self.start.images.diff() * self.tensors[0].exp()
        images = torch.nn.functional.pad(heights.cumsum(1), (1, 0))
        (mean, spread), (origin, unit) = map(self._moments, (images, self.start.images))
        return replace(self.start, images=origin + (images - mean) * (unit / spread))

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        return replace(basis, input_map=basis.input_map.after(self.stage()))

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {"warp": basis.input_map.numpy().stage(Warp).pairs(len(space.unit))}

    def prior(self) -> Tensor | float:
        if not self.tensors:
            return 0.0
        real = self.start.knots.diff() > 0
        logs = self.tensors[0] * real
        return PRIOR0 * logs.square().sum() + PRIOR1 * (logs.diff() * real[:, 1:]).square().sum()

    def project_(self, space: SearchSpace) -> None:
        self.tensors[0].clamp_(-_MOST_CHANGE, _MOST_CHANGE)

    def for_columns(self, sources: Tensor) -> "Warps":
        columns, rows = (sources[:, None] == self.start.columns).nonzero().T
        start = Warp(columns, *(array[rows] for array in self.start.arrays[1:]))
        return Warps([t[rows] for t in self.tensors], self.learned, start, self.shares[rows])
