"""Kernel entries for a handful of rows, where setting up an operator would be most of the work."""

import numpy as np
import torch
from scipy.spatial.distance import cdist

from .._kernels import ProfileKernel

# Rows times centres times columns, up to which plain differences are fastest.
FEW_VALUES = 2**18
_METRICS = {"sqeuclidean": "sqeuclidean", "manhattan": "cityblock"}


def entries(
    X: np.ndarray,
    kernel: ProfileKernel,
    shift: np.ndarray | None,
    factors: list[np.ndarray],
    mapped_centers: np.ndarray,
) -> np.ndarray:
    """k(X, centres) in float64, from the arrays of a fitted input map."""
    points = (X.astype(np.float64) if shift is None else X - shift) * factors[0]
    if len(factors) > 1:
        points = points @ factors[1]
    if kernel.pairing == "dot":
        paired = points @ mapped_centers.T
    else:
        paired = cdist(points, mapped_centers, _METRICS[kernel.pairing])
    return kernel.profile_(torch.from_numpy(paired)).numpy()
