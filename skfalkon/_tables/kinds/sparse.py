"""A whole sparse matrix as one column: its topics, and what its columns say of the target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..columns import Column
from ..outputs import Output
from .bag import Bag
from .base import Coding, Entry, Fitted, LazyTarget


def _stored(column: Column) -> sp.csr_array:
    """The matrix, with its gaps as zeros."""
    matrix = sp.csr_array(column.values, dtype=np.float64, copy=True)
    matrix.data[~np.isfinite(matrix.data)] = 0
    matrix.eliminate_zeros()
    return matrix


@dataclass(frozen=True, eq=False)
class Sparse(Coding):
    """Each column counts in `units` of its mean value, so that no large one drowns the others."""

    units: np.ndarray
    bag: Bag

    kind = "sparse"

    @classmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted | None:
        return cls.refit(column, None, target) if sp.issparse(column.values) else None

    @classmethod
    def refit(cls, column: Column, entry: Entry | None, target: LazyTarget) -> Fitted:
        """Without an `entry`, it chooses the outputs."""
        matrix = _stored(column)
        n_rows, width = matrix.shape
        sums, counts = (np.bincount(matrix.indices, v, width) for v in (abs(matrix.data), None))
        units = np.where(counts, sums / counts.clip(1), 1)
        matrix.data /= units[matrix.indices]
        bag, terms, crossed = Bag.fit(matrix, np.arange(n_rows), entry, target)
        return Fitted(cls(units, bag), terms, crossed)

    def entry(self) -> Entry:
        return {"kind": self.kind} | self.bag.entry()

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        return self.bag.outputs(target_suffixes)

    def read(self, column: Column) -> sp.csr_array:
        matrix = _stored(column)
        matrix.data /= self.units[matrix.indices]
        return self.bag.weighted(matrix)

    def write(self, terms: sp.csr_array, out: np.ndarray) -> None:
        out[:] = self.bag(terms)

    def shares(self) -> np.ndarray:
        """Each column's share in the scores, as its coefficient and its number of rows suggest."""
        bag, shares = self.bag, np.zeros(len(self.units))
        shares[bag.terms] = (
            np.square(bag.coef[:-1]).sum(axis=1) * bag.rarity**2 * np.exp(-bag.rarity)
        )
        return np.asarray(shares / (shares.sum() or 1))

    def state(self) -> dict[str, Any]:
        return super().state() | {"bag": self.bag.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Coding:
        return cls(state["units"], Bag(**state["bag"]))
