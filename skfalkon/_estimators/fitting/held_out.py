"""Chooses the training rows that a classifier's probabilities are calibrated on."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..._data import ClassSample, LocalRows, class_shares, positions_among
from ..._data.structure import Structure
from ..._model import Basis, Link
from ..._operators import Compute
from ..._runtime import Budget
from ..._solvers import HeldOut
from .calibration import fit_link
from .training_data import Data

MOST_CALIBRATION_ROWS = 4000
# The largest share of a class that an iterative solver does without at once.
_FOLD_SHARE = 1 / 4
# It takes more than one fold until this many rows outside the commonest class are held out.
_ENOUGH_RARE_ROWS = 250


def n_calibration_rows(n_rows: int) -> int:
    """Enough to fix some slopes, and few enough to cost a small part of the fit."""
    return min(n_rows, max(1000, min(n_rows // 4, MOST_CALIBRATION_ROWS)))


def most_calibration_rows(budget: Budget, basis_size: int, n_targets: int) -> int:
    """Each has a row of Φ, and some twenty numbers for each class while the link is fitted."""
    return max(1, budget.sample // (8 * (basis_size + 20 * n_targets)))


def n_folds_for(n_rare_rows: float) -> int:
    wanted = math.ceil(_ENOUGH_RARE_ROWS / max(1, _FOLD_SHARE * n_rare_rows))
    return min(wanted, round(1 / _FOLD_SHARE))


def folds_without_copies(
    data: Data, most: int, seed: int
) -> Iterator[tuple[LocalRows, ClassSample]]:
    """For each fold, the rows to fit on, and a sample of others that have no copy among those."""
    rows = data.rows
    assert isinstance(rows, LocalRows) and data.class_weights is not None
    assert data.copies is not None
    classes = rows.classes(data.class_weights)
    originals = np.bincount(classes[np.unique(data.copies, return_index=True)[1]])
    n_folds = n_folds_for(originals.sum() - originals.max())
    structure = Structure(rows.n_rows, classes, copies=data.copies)
    size = max(1, min(MOST_CALIBRATION_ROWS, most) // n_folds)
    for rest, held in structure.folds(round(1 / _FOLD_SHARE), np.random.default_rng(seed))[
        :n_folds
    ]:
        yield rows.take(rest), rows.take(held).class_sample(size, seed)


def _recur(sample: ClassSample, data: Data) -> np.ndarray:
    if data.recurring is None:
        return np.zeros(len(sample.weights), dtype=bool)
    return positions_among(sample.X, data.recurring.features()) >= 0


class CalibrationRows(NamedTuple):
    """A sample, and the folds in which it is left out. With no folds, rows are left out singly."""

    sample: ClassSample
    n_folds: int = 0

    @classmethod
    def draw(
        cls, data: Data, basis: Basis, budget: Budget, singly: bool, seed: int
    ) -> "CalibrationRows":
        """A solver that leaves rows out `singly` can take any rows.

        Any other cannot leave out a centre along with its row, and scores wildly at a
        centre that lacks its row. So it takes centres only from a class that is rare, or that
        has little else.
        """
        rows = data.rows
        # Where the rows are the centres, scoring one singly takes no row of Φ.
        n_entries = (
            0 if singly and basis.n_centers == rows.n_rows > budget.most_centers(2) else basis.size
        )
        most = most_calibration_rows(budget, n_entries, rows.n_targets)
        size = min(n_calibration_rows(rows.n_rows), most)
        if singly:
            return cls(rows.class_sample(size, seed))
        surplus = min(4, math.ceil(rows.n_rows / max(1, rows.n_rows - basis.n_centers)))
        sample = rows.class_sample(min(surplus * size, most), seed)
        counts = sample.counts()
        n_folds = n_folds_for(rows.n_rows - counts.max())
        rare = counts < min(_ENOUGH_RARE_ROWS / _FOLD_SHARE, counts.mean() / 4)
        is_center = positions_among(sample.X, basis.centers) >= 0
        is_precious = class_shares(sample.targets)[:, rare].any(axis=1) | _recur(sample, data)
        sample = sample.without(is_center & ~is_precious, least_share=0.1)
        return cls(sample.thinned(size, seed + 1, n_folds * _FOLD_SHARE), n_folds)

    def for_solver(self, basis: Basis, compute: Compute) -> HeldOut:
        rows = LocalRows(self.sample.X, self.sample.targets, self.sample.weights)
        return HeldOut.of(rows, basis, compute, max(1, self.n_folds))

    def link(
        self, held_out_scores: Tensor, fitted: Callable[[LocalRows], Tensor], data: Data
    ) -> Link:
        """`fitted` gives the final model's scores, which serve for rows that recur."""
        scores, multinomial = held_out_scores.cpu().numpy(), data.task.multinomial
        if self.n_folds:
            scores = self._with_true_shares(scores, multinomial)
        if (recurring := np.flatnonzero(_recur(self.sample, data))).size:
            scores[recurring] = fitted(LocalRows(self.sample.X[recurring])).numpy()
        return fit_link(scores, self.sample, multinomial)

    def _with_true_shares(self, scores: np.ndarray, multinomial: bool) -> np.ndarray:
        """A fit without a fold lacks more of the rare classes than of the others. Undo that.

        A score estimates 2p − 1. Each class's p is divided by the share of the class's weight
        that the fit kept, and a row's p are then scaled back to the sum that they had.
        """

        def by_class(values: np.ndarray) -> np.ndarray:
            return (1 + (values[:, None] if multinomial else values[..., None] * [-1, 1])) / 2

        held = self.sample.weights[:, None, None] * by_class(self.sample.targets)
        whole = np.tensordot(self.sample.expansion, held, 1).clip(1e-300)
        boost = 1 / np.maximum(1 - held.sum(axis=0) / (self.n_folds * whole), 0.5)
        shares = by_class(scores)
        valid = shares.clip(1e-12, 1)
        shares *= boost * valid.sum(-1, keepdims=True) / (boost * valid).sum(-1, keepdims=True)
        return np.asarray(2 * shares[:, 0] - 1 if multinomial else shares[..., 1] - shares[..., 0])
