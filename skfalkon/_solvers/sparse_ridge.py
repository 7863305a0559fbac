"""Ridge fits on sparse rows, for many targets and sets of weights at once."""

import numpy as np
import scipy.sparse as sp

# The fits are only features for a kernel, so they stop at this share of the first gradient.
_TOLERANCE, _MOST_ITERATIONS = 0.01, 30


def sparse_ridge(
    X: sp.csr_array, targets: np.ndarray, weights: np.ndarray, alpha: float
) -> np.ndarray:
    """The coefficients for each column of `targets` and `weights`, with the intercept last.

    The columns share each pass over X, but their conjugate gradients are apart, so that a row of
    weight zero has no part in a column's result.
    """
    X = sp.hstack([X, np.ones((X.shape[0], 1))], "csr", np.float32)
    weights, penalty = weights.astype(np.float32), np.float32(alpha)
    # The preconditioner is the root of the diagonal, which scales common columns down in part.
    scales = 1 / np.sqrt(X.power(2).T @ weights + penalty)
    residual = X.T @ (weights * targets.astype(np.float32))
    coef, direction = np.zeros_like(residual), scales * residual
    size = np.einsum("ij,ij->j", residual, direction)
    enough = _TOLERANCE**2 * size
    for _ in range(_MOST_ITERATIONS):
        if not (active := size > enough).any():
            break
        product = X.T @ (weights * (X @ direction)) + penalty * direction
        step = active * size / np.where(active, np.einsum("ij,ij->j", direction, product), 1)
        coef += step * direction
        residual -= step * product
        before, size = size, np.einsum("ij,ij,ij->j", residual, scales, residual)
        direction *= active * size / np.where(active, before, 1)
        direction += scales * residual
    return np.asarray(coef)
