"""Shapley values, from walks that turn a background row into the row to explain.

Each step of a walk takes one more input column from that row, and credits the column with the
change in the prediction. So the credits add up to the whole change. Each walk is also made in the
opposite order, which is exact for all that columns do alone or in twos.

The recall of training rows makes a prediction jump at either end of a walk. Such a jump needs every
column in which the ends differ, so its Shapley values are equal shares, and are not sampled.

Where few columns act together so much that walks would cost more, every set of them is tried.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import comb

from ..._compat import cached_property
from ..._runtime import row_slices
from .background import FEWEST_ROWS, MOST_ROWS

# Up to so many columns, the whole background is walked from, for as many rounds as it takes to
# bring the relative error down to this. That leaves a margin to the 5% that the manual states.
_FEW_COLUMNS, _AIMED_ERROR = 8, 0.03
# The error is measured on so many rows, against a background of as many.
_TRIAL_ROWS = 16
# With more columns, a row may cost about this many kernel entries: under 20 ms on one busy core.
_ENTRIES = 1.2e7
# The steps of several rows are predicted together, since the fused pass serves only large calls.
# These bound the steps that are listed at once, and the encoded values that are held.
_MOST_STEPS, _MOST_VALUES = 2**17, 2**23


@dataclass(frozen=True)
class Walks:
    """The same walks serve every row, so that its values depend on no other row."""

    #: These give a column for each target or class.
    predict: Callable[[np.ndarray], np.ndarray]
    without_recall: Callable[[np.ndarray], np.ndarray]
    background: np.ndarray
    #: For each column of a row, the input that it goes with.
    sources: np.ndarray
    #: The mask of the inputs that the model looks at.
    used: np.ndarray
    #: How many pairs of walks start from each background row. With 0, every set of inputs is tried.
    n_rounds: int = 1
    seed: int = 0

    def sized(self, entries_of_a_step: int) -> "Walks":
        """With as much of the background, and as many rounds, as the model needs and can afford."""
        if (n_used := int(self.used.sum())) > _FEW_COLUMNS:
            affordable = _ENTRIES / (2 * (n_used - 1) * entries_of_a_step)
            size = 2 ** int(math.log2(np.clip(affordable, FEWEST_ROWS, MOST_ROWS)))
            return replace(self, background=self.background[:size])
        spaced = self.background[:: MOST_ROWS // (2 * _TRIAL_ROWS)]
        rows, trial = spaced[::2], replace(self, background=spaced[1::2])
        predictions = self.predict(rows)
        one, other = (replace(trial, seed=seed).values(rows, predictions) for seed in (1, 2))
        # The two have independent errors, so their product is the square of the exact values.
        allowed = _AIMED_ERROR**2 * np.sum(one * other)
        of_a_round = np.square(one - other).sum() / 2 * _TRIAL_ROWS / MOST_ROWS
        cheaper_than_all_sets = range(1, 2**n_used // max(1, 2 * (n_used - 1)) + 1)
        enough = (n for n in cheaper_than_all_sets if of_a_round <= n * allowed)
        return replace(self, n_rounds=next(enough, 0))

    @property
    def base_value(self) -> np.ndarray:
        return np.asarray(self._starts[0].mean(axis=0))

    @cached_property
    def _starts(self) -> tuple[np.ndarray, np.ndarray]:
        return self.predict(self.background), self.without_recall(self.background)

    @cached_property
    def _orders(self) -> np.ndarray:
        """For each walk, the inputs in the order in which it takes them."""
        shape = self.n_rounds * len(self.background), len(self.used)
        orders = np.random.default_rng(self.seed).random(shape).argsort()
        return np.vstack([orders, orders[:, ::-1]])

    def values(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """In the shape (rows, inputs, targets). They add up to the `predictions` of the rows."""
        if not self.n_rounds:
            return self._of_all_sets(rows, predictions)
        by_input = sp.eye_array(len(self.used), format="csr")[self.sources]
        ends, (starts, smooth_starts) = self.without_recall(rows), self._starts
        values = np.zeros((len(rows), len(self.used), ends.shape[1]))
        for part in row_slices(len(rows), _MOST_STEPS // self._orders.size):
            differ = np.array([(row != self.background) @ by_input for row in rows[part]]) > 0
            differ &= self.used
            # Even between equal rows, the predictions may differ by rounding.
            differ |= self.used & ~differ.any(axis=2, keepdims=True)
            shares = differ / differ.sum(axis=2, keepdims=True).clip(1) / len(starts)
            jumps = (predictions[part] - ends[part])[:, None] - (starts - smooth_starts)
            values[part] = shares.swapaxes(1, 2) @ jumps
            values[part] += self._walk(rows[part], ends[part], differ)
        return values

    def _walk(self, rows: np.ndarray, ends: np.ndarray, differ: np.ndarray) -> np.ndarray:
        """The mean credits. Only the inputs that `differ` between the two ends take a step."""
        origins = np.arange(len(self._orders)) % len(self.background)
        row, walk, place = np.nonzero(differ[:, origins[:, None], self._orders])
        taken_at, is_first = self._orders.argsort()[:, self.sources], np.diff(walk, prepend=-1) != 0
        after, not_last = ends[row], np.flatnonzero(~np.roll(is_first, -1))
        for part in row_slices(len(not_last), _MOST_VALUES // len(self.sources)):
            steps = not_last[part]
            taken = taken_at[walk[steps]] <= place[steps, None]
            mixed = np.where(taken, rows[row[steps]], self.background[origins[walk[steps]]])
            after[steps] = self.predict(mixed)
        before = np.roll(after, 1, axis=0)
        before[is_first] = self._starts[1][origins[walk[is_first]]]
        credits = np.zeros((len(rows), len(self.used), ends.shape[1]))
        np.add.at(credits, (row, self._orders[walk, place]), after - before)
        return credits / len(self._orders)

    def _of_all_sets(self, rows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        """The exact values, from the mean prediction with each set of inputs taken from the row."""
        n = int(self.used.sum())
        sets = np.zeros((2**n, len(self.used)), dtype=bool)
        sets[:, self.used] = np.arange(2**n)[:, None] >> np.arange(n) & 1
        # A set counts for each input that it has, and against each that it lacks.
        n_others = sets.sum(axis=1, keepdims=True) - sets
        weights = self.used * (2 * sets - 1) / (n * comb(n - 1, n_others).clip(1))
        values = weights[0, :, None] * self.base_value + weights[-1, :, None] * predictions[:, None]
        for part in row_slices(len(rows) * (2**n - 2), _MOST_VALUES // self.background.size):
            row, chosen = np.divmod(np.arange(part.start, part.stop), 2**n - 2)
            taken = sets[chosen + 1][:, None, self.sources]
            mixed = np.where(taken, rows[row, None], self.background).reshape(-1, rows.shape[1])
            worth = self.predict(mixed).reshape(len(row), len(self.background), -1).mean(axis=1)
            np.add.at(values, row, weights[chosen + 1, :, None] * worth[:, None])
        return np.asarray(values)
