"""In-place symmetric and triangular routines on row-major tensors.

On a CPU they call SciPy on zero-copy views: torch has no ``syrk``, and its Cholesky
factorisation and triangular solves copy the matrix. A row-major matrix is its own
transpose to LAPACK, which is why "upper" and "lower" swap in those calls.

A matrix on a GPU, out of core, or too large for one call is left to a `Tiling`.
"""

import math
from contextlib import AbstractContextManager

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor

from .blas import serial_blas
from .blocked import Tiling

# Up to this many columns, reading a matrix for each is faster than BLAS's packing it for all.
_FEW_COLUMNS = 3
# With several threads, OpenBLAS's syrk and the factorisations that use it crash on matrices of an
# order above about 20,000, or less on some processors.
_LARGEST_CALL = 10_000


def _threads_for(flops: float) -> AbstractContextManager[None]:
    # BLAS threads keep spinning after a call, on cores that the next pass needs.
    return serial_blas(flops < 1e9)


def _tiling_for(matrix: Tensor, given: Tiling | None, largest: float = math.inf) -> Tiling | None:
    if given is None and (matrix.device.type != "cpu" or len(matrix) > largest):
        # A CPU is at full speed on smaller tiles, which waste less beside the diagonal.
        memory = 2**26 if matrix.device.type == "cpu" else 2**30
        return Tiling((matrix.device,), memory, out_of_core=False)
    return given


def zeros(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float64
) -> Tensor:
    """Like `torch.zeros`; on a CPU the pages are huge, and untouched until used."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, f"f{dtype.itemsize}"))
    return torch.zeros(shape, dtype=dtype, device=device)


def add_gram(upper: Tensor, rows: Tensor, tiling: Tiling | None = None) -> None:
    """Add rowsᵀ·rows to the upper triangle; the lower one is left undefined."""
    if tiling := _tiling_for(upper, tiling, _LARGEST_CALL):
        tiling.add_gram(upper, rows)
        return
    with _threads_for(len(rows) * upper.numel()):
        blas.dsyrk(1.0, rows.numpy().T, 1.0, upper.numpy().T, lower=1, overwrite_c=1)


def cholesky_lower(matrix: Tensor, tiling: Tiling | None = None) -> bool:
    """Factorise the lower triangle as L·Lᵀ, keeping the strictly upper one.

    Returns False if the matrix is not positive definite.
    """
    if tiling := _tiling_for(matrix, tiling, _LARGEST_CALL):
        return tiling.cholesky_lower(matrix)
    with _threads_for(len(matrix) ** 3 / 3):
        view = matrix.numpy().T
        _, info = lapack.get_lapack_funcs("potrf", (view,))(view, clean=0, overwrite_a=1)
    return bool(info == 0) and bool(matrix.diagonal().isfinite().all())


def symmetric_product(upper: Tensor, vectors: Tensor) -> Tensor:
    """A·vectors on a CPU, reading only the upper triangle of A."""
    view = upper.numpy().T
    symv, symm = blas.get_blas_funcs(("symv", "symm"), (view,))
    with _threads_for(upper.numel() * vectors.shape[1]):
        if vectors.shape[1] <= _FEW_COLUMNS:
            product = np.stack([symv(1.0, view, each, lower=1) for each in vectors.numpy().T], 1)
        else:
            product = symm(1.0, view, vectors.numpy(), lower=1)
    return torch.from_numpy(product)


def solve_lower(
    lower: Tensor, rhs: Tensor, transpose: bool = False, tiling: Tiling | None = None
) -> Tensor:
    """Solve L·X = rhs, or Lᵀ·X = rhs, reading only the lower triangle."""
    if tiling := _tiling_for(lower, tiling):
        return tiling.solve_lower(lower, rhs, transpose)
    view, trans = lower.numpy().T, int(not transpose)
    trsv, trsm = blas.get_blas_funcs(("trsv", "trsm"), (view,))
    with _threads_for(lower.numel() * rhs.shape[1]):
        if 0 < rhs.shape[1] <= _FEW_COLUMNS:
            solution = np.stack([trsv(view, each, trans=trans) for each in rhs.numpy().T], 1)
        else:
            solution = trsm(1.0, view, rhs.numpy(), trans_a=trans)
    return torch.from_numpy(solution)
