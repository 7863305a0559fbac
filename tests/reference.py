"""Naive dense float64 formulas, which every backend and solver is held to."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp
import torch

from skfalkon._kernels import InputMap, make_kernel
from skfalkon._model import Basis

KERNELS = {
    "rbf": {"kernel": "rbf"},
    "matern1": {"kernel": "matern", "nu": 0.5},
    "matern3": {"kernel": "matern", "nu": 1.5},
    "matern5": {"kernel": "matern", "nu": 2.5},
    "laplacian": {"kernel": "laplacian"},
    "poly": {"kernel": "poly", "degree": 3, "coef0": 0.7},
    "sigmoid": {"kernel": "sigmoid", "coef0": -0.3},
    "linear": {"kernel": "linear"},
}


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)


def kernel_matrix(X, Z, gamma, kernel, nu=1.5, degree=3, coef0=1.0):
    X, Z, gamma = dense(X), dense(Z), np.asarray(gamma, dtype=float)
    metric = gamma if gamma.ndim == 2 else np.eye(X.shape[1]) * gamma
    if kernel == "linear":
        return X @ Z.T
    if kernel in ("poly", "sigmoid"):
        s = X @ metric @ Z.T + coef0
        return s**degree if kernel == "poly" else np.tanh(s)
    differences = X[:, None] - Z
    if kernel == "laplacian":
        return np.exp(-np.abs(differences) @ np.diag(metric))
    squared = np.einsum("ijk,kl,ijl->ij", differences, metric, differences, optimize=True).clip(0)
    if kernel == "rbf":
        return np.exp(-squared)
    t = np.sqrt(2 * nu) * np.sqrt(2 * squared)
    return {0.5: 1, 1.5: 1 + t, 2.5: 1 + t + t**2 / 3}[nu] * np.exp(-t)


def absolute(K):
    eigenvalues, vectors = np.linalg.eigh(K)
    return (vectors * np.abs(eigenvalues)) @ vectors.T


def with_ones(K):
    return np.c_[K, np.ones(len(K))]


def objective(model, X, y, weights=1.0):
    """What a fitted regressor is meant to minimise."""
    params = {name: getattr(model, name) for name in ("kernel", "nu", "degree", "coef0")}
    K = absolute(kernel_matrix(model.centers_, model.centers_, model.gamma_, **params))
    residuals = kernel_matrix(X, model.centers_, model.gamma_, **params) @ model.dual_coef_
    residuals += model.intercept_ - y
    penalty = (model.dual_coef_ * (K @ model.dual_coef_)).sum(axis=0)
    return (weights * residuals.T**2).T.sum(axis=0) + model.alpha * penalty


def exact_fit(K, y, noise, intercept=True):
    """The coefficients and the intercept with every row a centre. `noise` is alpha over weight."""
    matrix = np.array(K, dtype=float)
    matrix[np.diag_indices(len(K))] += noise
    factor = scipy.linalg.cho_factor(matrix.T, overwrite_a=True)  # The transpose is not copied.
    solved = scipy.linalg.cho_solve(factor, np.c_[y, np.ones(len(K))])
    bias = intercept * solved[:, :-1].sum(axis=0) / solved[:, -1].sum()
    return (solved[:, :-1] - solved[:, -1:] * bias).reshape(y.shape), bias.reshape(y.shape[1:])


def make_basis(Z, gamma, kernel, nu=1.5, degree=3, coef0=1.0, intercept=True):
    kernel = make_kernel(kernel, nu, degree, coef0)
    shift = dense(Z).mean(axis=0) if kernel.stationary else None
    gamma = np.asarray(gamma if kernel.has_metric else 1.0, dtype=float)
    input_map = InputMap.from_gamma(gamma, kernel.power, shift, sp.issparse(Z))
    return Basis(kernel, input_map, Z, intercept)


def assert_close(actual, expected, tol):
    """Relative to the largest expected value."""
    actual, expected = (
        x.detach().cpu().numpy() if isinstance(x, torch.Tensor) else np.asarray(x)
        for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tol * np.abs(expected).max())


def curve(n_rows, n_features=3, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_features))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, -1] + noise * random.standard_normal(n_rows)
