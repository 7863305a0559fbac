"""Pairings of sparse rows, whose loop has nothing to vectorise and is left to Numba."""

from collections.abc import Callable

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numpy import ndarray

from ...._kernels import SparsePoints
from ...._kernels.pairings import SPARSE_ZERO, Pairing
from ...._runtime.forks import awaited_locks

# A child forked while another thread compiles would find the compiler locked for good.
awaited_locks.append(global_compiler_lock)

_SQEUCLIDEAN, _MANHATTAN, _DOT = range(3)
_PAIRINGS = {"sqeuclidean": _SQEUCLIDEAN, "manhattan": _MANHATTAN, "dot": _DOT}


@numba.njit(nogil=True, fastmath={"contract", "nsz"}, error_model="numpy")
def _fill_pairings(rows: tuple, centers: tuple, sums: ndarray, out: ndarray) -> None:
    """Fill `out` for CSR rows, whose `slots` place each column among the centres', or are −1."""
    values, slots, indptr = rows
    starts, owners, center_values, norms, pairing, coef0 = centers
    factor = -2.0 if pairing == _SQEUCLIDEAN else 1.0
    for i in range(len(out)):
        own = 0.0
        for stored in range(indptr[i], indptr[i + 1]):
            a, slot = values[stored], slots[stored]
            own += abs(a) if pairing == _MANHATTAN else a * a
            if slot < 0:
                continue
            for match in range(starts[slot], starts[slot + 1]):
                b = center_values[match]
                shared = abs(a - b) - abs(a) - abs(b) if pairing == _MANHATTAN else a * b
                sums[owners[match]] += shared
        for j in range(len(sums)):
            distance = factor * sums[j] + own + norms[j]
            distance = distance if distance > SPARSE_ZERO * own else 0.0
            out[i, j] = sums[j] + coef0 if pairing == _DOT else distance
            sums[j] = 0


class SparseCenters:
    """Sparse centres, sorted by column."""

    def __init__(self, centers: SparsePoints, pairing: Pairing, coef0: float) -> None:
        columns, positions = centers.by_column
        # The columns that the centres use, and one past the last possible.
        self._columns = np.append(np.unique(columns.numpy()), centers.n_columns)
        starts = np.searchsorted(columns.numpy(), self._columns)
        norms = centers.row_sums(centers.values.abs() ** (1 if pairing == "manhattan" else 2))
        arrays = (x.numpy() for x in (centers.rows[positions], centers.values[positions], norms))
        self._centers = starts, *arrays, _PAIRINGS[pairing], coef0

    def pair_with(self, rows: SparsePoints) -> Callable[[int, ndarray], None]:
        """A function that fills a matrix with the pairings of the rows from a given one on."""
        values, indptr, columns = (
            x.contiguous().numpy() for x in (rows.values, rows.indptr, rows.columns)
        )
        slots = np.searchsorted(self._columns, columns)
        slots[self._columns[slots] != columns] = -1

        def fill(first: int, out: ndarray) -> None:
            part = values, slots, indptr[first:]
            _fill_pairings(part, self._centers, np.zeros(out.shape[1]), out)

        return fill
