"""The metric `gamma`, as a linear map that is applied to rows before the kernel."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .points import Matrix, Points, SparsePoints, to_dense, with_values

# Lets a positive semi-definite matrix pass after it was rounded to float32.
_TOLERANCE = 1e-5


def check_gamma(gamma: Any, n_features: int, matrix_allowed: bool) -> np.ndarray:
    """Validate a number, vector or matrix, and return it as a new float64 array."""
    expected = (
        f"a number, a vector of shape ({n_features},) or a matrix of shape "
        f"({n_features}, {n_features}), as X has {n_features} features"
    )
    try:
        array = np.array(gamma, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"gamma must be {expected}. Got {gamma!r}.") from error
    if array.shape not in ((), (n_features,), (n_features, n_features)):
        raise ValueError(f"gamma must be {expected}. Got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError("gamma contains NaN or infinity. Give finite values.")
    if array.ndim < 2 and (array < 0).any():
        raise ValueError("gamma is negative. Use 0 to ignore a column.")
    if array.ndim == 2:
        if not matrix_allowed:
            raise ValueError(
                "kernel='laplacian' takes no matrix as gamma. Give a number or a "
                "vector, or use kernel='matern' with nu=0.5."
            )
        _factorise(array)
    return array


def _factorise(gamma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write gamma as diag(s)·F·Fᵀ·diag(s), and return s and F.

    Scaling to a unit diagonal first makes the checks blind to the columns' units.
    """
    scale = np.sqrt(np.abs(np.diag(gamma)))
    divisor = np.where(scale > 0, scale, 1.0)
    unit = gamma / divisor / divisor[:, None]
    if np.abs(unit - unit.T).max() > _TOLERANCE:
        raise ValueError("gamma is not symmetric. Use (gamma + gamma.T) / 2.")
    eigenvalues, eigenvectors = np.linalg.eigh((unit + unit.T) / 2)
    if eigenvalues[0] < -_TOLERANCE * max(eigenvalues[-1], 1) or gamma[scale == 0].any():
        raise ValueError(
            "gamma is not positive semi-definite, so it gives no distance. Build it "
            "as A @ A.T, or clip its negative eigenvalues to zero."
        )
    keep = eigenvalues > np.finfo(float).eps * eigenvalues[-1]
    keep[-1] = True
    return scale, np.ascontiguousarray(eigenvectors[:, keep] * np.sqrt(eigenvalues[keep].clip(0)))


@dataclass(frozen=True)
class InputMap:
    """The map x ↦ ((x − shift) ∘ scale)·F.

    `mixing` is empty if F is the identity, ``(F,)``, or ``(P, Q)`` for the cheaper
    F = I + P·Qᵀ. The shift is taken in float64, so that float32 kernel entries keep
    their digits on data far from the origin. Sparse rows that stay sparse are never
    shifted.
    """

    scale: Tensor
    mixing: tuple[Tensor, ...] = ()
    shift: Tensor | None = None
    keep_sparse: bool = False

    @classmethod
    def from_gamma(
        cls, gamma: np.ndarray, power: int, shift: np.ndarray | None, sparse: bool
    ) -> "InputMap":
        """The map under which a pairing of this homogeneous `power` has metric gamma."""
        mixing: tuple[Tensor, ...] = ()
        if gamma.ndim == 2:
            scale, root = _factorise(gamma)
            mixing, sparse = (torch.from_numpy(root),), False
        else:
            scale = np.asarray(gamma ** (1 / power))
        offset = None if shift is None or sparse else torch.tensor(shift)
        return cls(torch.from_numpy(scale), mixing, offset, sparse)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What can be learned."""
        return (self.scale, *self.mixing)

    def with_tensors(self, tensors: tuple[Tensor, ...]) -> "InputMap":
        return replace(self, scale=tensors[0], mixing=tensors[1:])

    def to(self, device: torch.device) -> "InputMap":
        shift = None if self.shift is None else self.shift.to(device)
        moved = self.with_tensors(tuple(tensor.to(device) for tensor in self.tensors))
        return replace(moved, shift=shift)

    def __call__(self, X: Matrix, dtype: torch.dtype) -> Points:
        device = self.scale.device
        if self.keep_sparse:
            points = SparsePoints.from_csr(sp.csr_array(X), device)
            scale = self.scale[points.columns] if self.scale.ndim else self.scale
            return with_values(points, points.values * scale)
        rows = to_dense(X, device)
        if self.shift is not None:
            rows = rows - self.shift
        rows = rows * self.scale
        if len(self.mixing) == 1:
            rows = rows @ self.mixing[0]
        elif self.mixing:
            rows = torch.addmm(rows, rows @ self.mixing[0], self.mixing[1].T)
        return rows.to(dtype).contiguous()
