"""Minibatches: a small problem to solve, and other rows to judge it on."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from ..._data import LocalRows
from ..._data.reservoir import rank_within
from ..._data.structure import Structure
from ..._kernels import Matrix

# A minibatch takes this many rows of a rare class, so that both of its sides have a few.
_LEAST_OF_A_CLASS = 6


@dataclass(frozen=True)
class Minibatch:
    """`centers` are some of the rows of `fit`. `seed` is for whatever else is random."""

    fit: LocalRows
    validation: LocalRows | None
    centers: Matrix
    seed: int = 0
    #: Whether the centres are the last rows of `fit`, so that a step need not map them again.
    ends_with_centers: bool = False


@dataclass(eq=False)
class Minibatches:
    """Draws minibatches from the rows `pool`, at a cost that does not grow with it.

    With `size` None a batch has every row of the pool, and X is not copied.
    """

    rows: LocalRows
    structure: Structure
    pool: np.ndarray
    size: int | None
    n_centers: int
    random: np.random.Generator
    seed: int = 0

    def __post_init__(self) -> None:
        self.n_fit, self._seeds = self.size or len(self.pool), itertools.count(self.seed)
        self._everything: Minibatch | None = None
        self._strata = [self.pool]
        if self.structure.classes is not None:
            classes = self.structure.classes[self.pool]
            order = np.argsort(classes, kind="stable")
            self._strata = np.split(self.pool[order], np.flatnonzero(np.diff(classes[order])) + 1)

    def of_all_rows(self) -> "Minibatches":
        """Minibatches like these, but with every row in their pool."""
        return replace(self, pool=np.arange(self.rows.n_rows))

    def _draw(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Sorted rows, and factors on their weights that make up for over-sampled classes."""
        share = min(1.0, size / len(self.pool))
        least = min(_LEAST_OF_A_CLASS, max(1, size // len(self._strata)))
        parts, factors = [], []
        for stratum in self._strata:
            count = min(len(stratum), max(least, round(share * len(stratum))))
            parts.append(stratum[self.random.choice(len(stratum), count, replace=False)])
            factors.append(np.full(count, share * len(stratum) / count))
        rows = np.concatenate(parts)
        order = np.argsort(rows)
        return rows[order], np.concatenate(factors)[order]

    def _gather(self, rows: np.ndarray, factors: np.ndarray | float = 1.0) -> LocalRows:
        source = self.rows
        if self.size is None:
            return source.take(rows)
        return LocalRows(
            source.features(rows), source.targets(rows), source.weights(rows) * factors
        )

    def _batch(
        self, rows: np.ndarray, factors: np.ndarray, validation: LocalRows | None
    ) -> Minibatch:
        keys = self.random.standard_exponential(len(rows)) / (self.rows.weights(rows) * factors)
        order = np.argsort(keys)
        if self.structure.classes is not None:  # One row of every class is among the centres.
            later = rank_within(self.structure.classes[rows[order]]) > 0
            order = order[np.argsort(later, kind="stable")]
        fit = self._gather(rows[order[::-1]], factors[order[::-1]])
        centers = fit.features(slice(-self.n_centers, None))
        return Minibatch(fit, validation, centers, next(self._seeds), ends_with_centers=True)

    def draw(self) -> Minibatch:
        """Two thirds of a fresh sample to fit, and one third to validate."""
        rows, factors = self._draw(self.n_fit * 3 // 2)
        # In time order the cut moves, or all steps on a small table would validate on one part.
        share = self.random.uniform(1 / 6, 2 / 3) if self.structure.ordered else 1 / 3
        fit, held = self.structure.take(rows).hold_out(share, self.random)
        return self._batch(rows[fit], factors[fit], self._gather(rows[held], factors[held]))

    def draw_unsplit(self) -> Minibatch:
        """Rows to fit, and none to validate.

        A batch of all rows keeps its centres, so that a step can reuse the last one's solutions.
        """
        if self.size is not None:
            return self._batch(*self._draw(self.n_fit), None)
        if self._everything is None:
            self._everything = self._batch(*self._draw(self.n_fit), None)
        return replace(self._everything, seed=next(self._seeds))

    def against(self, held_out: np.ndarray) -> Minibatch:
        """A batch that is judged on rows outside the pool."""
        size = min(len(held_out), self.n_fit)
        rows = self.random.choice(held_out, size, replace=False)
        return self._batch(*self._draw(self.n_fit), self._gather(rows))
