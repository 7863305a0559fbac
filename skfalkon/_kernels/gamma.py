"""Checks the metric `gamma`, and factorises it."""

from typing import Any

import numpy as np

# Lets a positive semi-definite matrix pass after it was rounded to float32.
_TOLERANCE = 1e-5


def _hint(gamma: np.ndarray) -> str:
    """The likely cause, if gamma would suit another number of columns."""
    if gamma.ndim > 2 or len(set(gamma.shape)) > 1:
        return ""
    return (
        " It was probably learned on other encoded columns: an encoder that is fitted on other "
        "rows may find other categories or gaps. Use skfalkon.TableEncoder, whose schema "
        "parameter fixes the columns and is set by the search, or refit the whole search."
    )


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
        raise ValueError(f"gamma must be {expected}. Got shape {array.shape}.{_hint(array)}")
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
        factorise_gamma(array)
    return array


def factorise_gamma(gamma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write gamma as diag(s)·F·Fᵀ·diag(s), and return s and F.

    Scaling to a unit diagonal first makes the checks blind to the columns' units.
    """
    scale = np.sqrt(np.abs(np.diag(gamma)))
    divisor = np.where(scale > 0, scale, 1.0)
    unit = gamma / divisor / divisor[:, None]
    if np.abs(unit - unit.T).max() > _TOLERANCE:
        raise ValueError("gamma is not symmetric. Use (gamma + gamma.T) / 2.")
    used = (scale > 0) | (not scale.any())
    eigenvalues, vectors = np.linalg.eigh((unit + unit.T)[np.ix_(used, used)] / 2)
    eigenvectors = np.zeros((len(gamma), len(vectors)))
    eigenvectors[used] = vectors
    if eigenvalues[0] < -_TOLERANCE * max(eigenvalues[-1], 1) or gamma[scale == 0].any():
        raise ValueError(
            "gamma is not positive semi-definite, so it gives no distance. Build it "
            "as A @ A.T, or clip its negative eigenvalues to zero."
        )
    keep = eigenvalues > np.finfo(float).eps * eigenvalues[-1]
    keep[-1] = True
    return scale, np.ascontiguousarray(eigenvectors[:, keep] * np.sqrt(eigenvalues[keep].clip(0)))
