"""The rows that a classifier's stream keeps, to calibrate its probabilities on."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import brentq

from ...._data import ClassSample, LocalRows, Rows, positions_among, stack_rows
from ...._kernels import Matrix
from ...._losses import LogLoss
from ...._model import Basis, Link
from ...._runtime import Budget
from ..calibration import fit_link
from ..held_out import MOST_CALIBRATION_ROWS, most_calibration_rows

# With many classes a sample has fewer rows, so that its targets stay within this many values.
_MOST_TARGETS = 2**20
_SLOPE_BOUNDS = math.log(1e-2), math.log(1e3)


class StratifiedSample(ClassSample):
    """A sample of all the chunks so far, which holds every class."""

    @staticmethod
    def kind() -> str:
        return "stratified"

    @staticmethod
    def _size(rows: Rows) -> int:
        return min(MOST_CALIBRATION_ROWS, _MOST_TARGETS // rows.n_targets)

    @classmethod
    def first(cls, rows: Rows, seed: int) -> "StratifiedSample":
        return cls(*rows.class_sample(cls._size(rows), seed))

    def extended(self, rows: Rows, n_before: int, seed: int) -> "StratifiedSample":
        new = self.first(rows, seed + (n_before << 32))
        return StratifiedSample(*self.merge(new, self._size(rows), seed))

    def to_score(self, basis: Basis, budget: Budget, seed: int) -> "StratifiedSample":
        size = most_calibration_rows(budget, basis.size, self.targets.shape[1])
        return StratifiedSample(*self.thinned(size, seed))

    def link(self, scores: np.ndarray, multinomial: bool) -> Link:
        return fit_link(scores, self, multinomial)


class UniformSample(NamedTuple):
    """What a stream that was saved in format 1 keeps. It goes on with its own, linear link."""

    X: Matrix
    targets: np.ndarray
    weights: np.ndarray

    @staticmethod
    def kind() -> str:
        return "uniform"

    @classmethod
    def of(cls, *pieces: LocalRows) -> "UniformSample":
        return cls(
            stack_rows([piece.features() for piece in pieces]),
            np.concatenate([piece.targets() for piece in pieces]),
            np.concatenate([piece.weights() for piece in pieces]),
        )

    def extended(self, rows: Rows, n_before: int, seed: int) -> "UniformSample":
        """Draw from all rows so far. Any part of the old sample is a sample of the old rows."""
        random, n_rows = np.random.default_rng([seed, n_before]), n_before + rows.n_rows
        is_old = random.choice(n_rows, min(MOST_CALIBRATION_ROWS, n_rows), replace=False) < n_before
        sizes = (LocalRows(*self), int(is_old.sum())), (rows, int((~is_old).sum()))
        return self.of(*(part.sample(n, int(random.integers(2**31))) for part, n in sizes if n))

    def to_score(self, basis: Basis, budget: Budget, seed: int) -> "UniformSample":
        """Without the centres, if enough rows remain."""
        rows, others = LocalRows(*self), np.flatnonzero(positions_among(self.X, basis.centers) < 0)
        rows = rows if len(others) < rows.n_rows / 10 else rows.take(others)
        return self.of(rows.sample(max(1, budget.sample // (8 * basis.size)), seed))

    def link(self, scores: np.ndarray, multinomial: bool) -> Link:
        """The one factor with the lowest log loss, on targets that are softened as Platt's are."""
        doubt, neutral = 2 / (len(scores) + 2), 2 / scores.shape[1] - 1 if multinomial else 0.0
        targets = torch.from_numpy((1 - doubt) * self.targets + doubt * neutral)
        scores = np.nan_to_num(scores)

        def slope(log_factor: float) -> float:
            logits = torch.from_numpy(math.exp(log_factor) * scores)
            errors = LogLoss(multinomial).gradient(logits, targets).numpy()
            return float(self.weights @ (errors * scores).sum(axis=1))

        low, high = _SLOPE_BOUNDS
        if slope(low) >= 0 or slope(high) <= 0:
            return Link.linear(math.exp(high if slope(low) < 0 else low))
        return Link.linear(math.exp(brentq(slope, low, high)))


StreamSample = StratifiedSample | UniformSample


SAMPLE_KINDS: dict[str, Any] = {kind.kind(): kind for kind in (StratifiedSample, UniformSample)}
