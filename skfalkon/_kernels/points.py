"""Rows as a kernel sees them: a dense tensor, or compressed sparse rows."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .._compat import cached_property

# Rows in the caller's units: a NumPy array, a SciPy CSR array or a tensor.
Matrix: TypeAlias = Any


@dataclass(frozen=True)
class SparsePoints:
    """CSR rows whose values are a plain tensor, so that autograd can follow them."""

    values: Tensor
    columns: Tensor
    indptr: Tensor
    n_columns: int

    @classmethod
    def from_csr(cls, X: sp.csr_array, device: torch.device) -> "SparsePoints":
        return cls(
            torch.from_numpy(X.data.astype(np.float64)).to(device),
            torch.from_numpy(X.indices.astype(np.int64)).to(device),
            torch.from_numpy(X.indptr.astype(np.int64)).to(device),
            X.shape[1],
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, rows: slice | Tensor) -> "SparsePoints":
        if isinstance(rows, Tensor):
            return self._gathered(rows)
        start, stop, _ = rows.indices(len(self))
        indptr = self.indptr[start : stop + 1]
        stored = slice(int(indptr[0]), int(indptr[-1]))
        return SparsePoints(
            self.values[stored], self.columns[stored], indptr - indptr[0], self.n_columns
        )

    def _gathered(self, rows: Tensor) -> "SparsePoints":
        counts = self.indptr[rows + 1] - self.indptr[rows]
        indptr = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        shifts = (self.indptr[rows] - indptr[:-1]).repeat_interleave(counts)
        stored = shifts + torch.arange(len(shifts), device=shifts.device)
        return SparsePoints(self.values[stored], self.columns[stored], indptr, self.n_columns)

    @cached_property
    def rows(self) -> Tensor:
        """The row of each stored value."""
        return torch.repeat_interleave(self.indptr.diff())

    @cached_property
    def by_column(self) -> tuple[Tensor, Tensor]:
        """The columns in ascending order, and where each is stored."""
        columns, positions = torch.sort(self.columns, stable=True)
        return columns, positions

    def row_sums(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self)).index_add(0, self.rows, values)


Points: TypeAlias = Tensor | SparsePoints


def values_of(points: Points) -> Tensor:
    """The numbers that gradients are taken with respect to."""
    return points if isinstance(points, Tensor) else points.values


def with_values(points: Points, values: Tensor) -> Points:
    """Points of the same pattern with other numbers."""
    return values if isinstance(points, Tensor) else replace(points, values=values)


def to_host(points: Points) -> Matrix:
    """As a NumPy array or a SciPy matrix, which may share their memory."""
    if isinstance(points, Tensor):
        return points.cpu().numpy()
    indices = (index.cpu().numpy().astype(np.int32) for index in (points.columns, points.indptr))
    return sp.csr_matrix((points.values.cpu().numpy(), *indices), (len(points), points.n_columns))


def to_dense(X: Matrix, device: torch.device) -> Tensor:
    """A row-major float64 tensor that may be changed unless X was a tensor."""
    if not isinstance(X, Tensor):
        X = X.toarray() if sp.issparse(X) else X
        X = torch.from_numpy(np.array(X, dtype=np.float64, order="C"))
    return X.to(device).double()
