"""A whole sparse matrix as one column: its topics, and what its columns say of the target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..columns import Column, fullest_columns
from ..outputs import Output
from .bag import ALPHA, Bag
from .base import Coding, Constant, Entry, Fitted, LazyTarget

#: Beyond this many times its column's mean, a value grows only as a logarithm.
LARGE = 10.0


def _stored(column: Column) -> sp.csr_array:
    """The matrix, with its gaps as zeros."""
    matrix = sp.csr_array(column.values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.data[~np.isfinite(matrix.data)] = 0
    matrix.eliminate_zeros()
    return matrix


def _in_units(matrix: sp.csr_array, units: np.ndarray) -> sp.csr_array:
    values = LARGE * np.arcsinh(matrix.data / units[matrix.indices] / LARGE)
    return sp.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


@dataclass(frozen=True, eq=False)
class SparseMatrix(Coding):
    """Each column counts in `units` of its mean value, so that no large one drowns the others.

    The `bag` suits counts of words, but is blind to a row's size. So for amounts there are also
    the scores of a linear fit, whose `coef` has a row for each term and one for the intercept.
    """

    units: np.ndarray
    bag: Bag
    coef: np.ndarray

    kind = "sparse"

    @classmethod
    def take(cls, column: Column, target: LazyTarget) -> Fitted | None:
        if not sp.issparse(column.values):
            return None
        # Where every column that has values is read as a number, the whole adds nothing.
        used = np.flatnonzero(np.bincount(_stored(column).indices))
        thin = np.setdiff1d(used, fullest_columns(column.values))
        return cls.refit(column, None, target) if len(thin) else Constant.take(column)

    @classmethod
    def refit(cls, column: Column, entry: Entry | None, target: LazyTarget) -> Fitted:
        """Without an `entry`, it chooses the outputs."""
        n_rows, width = (matrix := _stored(column)).shape
        sums, counts = (np.bincount(matrix.indices, v, width) for v in (abs(matrix.data), None))
        matrix = _in_units(matrix, units := np.where(counts, sums / counts.clip(1), 1))
        bag, _, crossed = Bag.fit(matrix, np.arange(n_rows), entry, target)
        coef = np.zeros((len(bag.terms) + 1, 0))
        if target is not None and crossed is not None:
            coef, linear = target().regress(
                matrix[:, bag.terms], ALPHA * max(1, matrix.nnz / n_rows)
            )
            crossed = np.c_[crossed, linear]
        return Fitted(cls(units, bag, coef), matrix, crossed)

    def entry(self) -> Entry:
        return {"kind": self.kind} | self.bag.entry()

    def outputs(self, target_suffixes: list[str]) -> list[Output]:
        linear = (Output(f"_values{s}", "target") for s in target_suffixes[: self.coef.shape[1]])
        return [*self.bag.outputs(target_suffixes), *linear]

    def read(self, column: Column) -> sp.csr_array:
        return _in_units(_stored(column), self.units)

    def write(self, matrix: sp.csr_array, out: np.ndarray) -> None:
        linear = matrix[:, self.bag.terms] @ self.coef[:-1] + self.coef[-1]
        out[:] = np.c_[self.bag(self.bag.weighted(matrix)), linear]

    def shares(self) -> np.ndarray:
        """Each column's share in the scores, as its coefficient and its number of rows suggest."""
        shares = np.zeros(len(self.units))
        shares[self.bag.terms] = np.square(self.coef[:-1]).sum(axis=1) * np.exp(-self.bag.rarity)
        return np.asarray(shares / (shares.sum() or 1))

    def state(self) -> dict[str, Any]:
        return super().state() | {"bag": self.bag.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Coding:
        return super().from_state(state | {"bag": Bag(**state["bag"])})
