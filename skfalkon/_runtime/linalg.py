"""In-place symmetric and triangular routines on row-major tensors.

On a CPU they call SciPy on zero-copy views: torch has no ``syrk``, and its Cholesky
factorisation and triangular solves copy the matrix. A row-major matrix is its own
transpose to LAPACK, which is why "upper" and "lower" swap in those calls.
"""

from contextlib import AbstractContextManager

import numpy as np
import torch
from scipy.linalg import blas, lapack
from torch import Tensor

from .threads import serial_blas


def _threads_for(flops: float) -> AbstractContextManager[None]:
    # BLAS threads keep spinning after a call, on cores that the next pass needs.
    return serial_blas(flops < 1e9)


def zeros(
    shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float64
) -> Tensor:
    """Like `torch.zeros`; on a CPU the pages are huge, and untouched until used."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, f"f{dtype.itemsize}"))
    return torch.zeros(shape, dtype=dtype, device=device)


def add_gram(upper: Tensor, rows: Tensor) -> None:
    """Add rowsᵀ·rows to the upper triangle; the lower one is left undefined."""
    if upper.device.type != "cpu":
        upper.addmm_(rows.T, rows)
        return
    with _threads_for(len(rows) * upper.numel()):
        blas.dsyrk(1.0, rows.numpy().T, 1.0, upper.numpy().T, lower=1, overwrite_c=1)


def cholesky_lower(matrix: Tensor) -> bool:
    """Factorise the lower triangle as L·Lᵀ, keeping the strictly upper one.

    Returns False if the matrix is not positive definite.
    """
    if matrix.device.type != "cpu":
        factor, info = torch.linalg.cholesky_ex(matrix)
        matrix.triu_(1).add_(factor.tril_())
    else:
        with _threads_for(len(matrix) ** 3 / 3):
            view = matrix.numpy().T
            _, info = lapack.get_lapack_funcs("potrf", (view,))(view, clean=0, overwrite_a=1)
    return bool(info == 0) and bool(matrix.diagonal().isfinite().all())


def solve_lower(lower: Tensor, rhs: Tensor, transpose: bool = False) -> Tensor:
    """Solve L·X = rhs, or Lᵀ·X = rhs, reading only the lower triangle."""
    if lower.device.type != "cpu":
        matrix = lower.T if transpose else lower
        return torch.linalg.solve_triangular(matrix, rhs, upper=transpose)
    view, trans = lower.numpy().T, int(not transpose)
    trsv, trsm = blas.get_blas_funcs(("trsv", "trsm"), (view,))
    with _threads_for(lower.numel() * rhs.shape[1]):
        if rhs.shape[1] == 1:
            solution = trsv(view, rhs.numpy()[:, 0], trans=trans)[:, None]
        else:
            solution = trsm(1.0, view, rhs.numpy(), trans_a=trans)
    return torch.from_numpy(solution)
