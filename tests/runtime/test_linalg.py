"""Large matrices never reach BLAS's symmetric routines whole."""

import numpy as np
import torch
from numpy.testing import assert_allclose

from skfalkon._runtime import blocked, linalg


def test_large_calls_go_tile_by_tile(monkeypatch):
    monkeypatch.setattr(linalg, "_LARGEST_CALL", 20)
    monkeypatch.setattr(blocked, "_SIDE_IN_CORE", 16)
    monkeypatch.setattr(linalg, "blas", None)
    monkeypatch.setattr(linalg, "lapack", None)
    rows = np.random.default_rng(0).standard_normal((90, 50))
    matrix = torch.zeros((50, 50), dtype=torch.float64)
    linalg.add_gram(matrix, torch.from_numpy(rows))
    assert_allclose(matrix.triu(), np.triu(rows.T @ rows))
    matrix = torch.from_numpy(rows.T @ rows)
    assert linalg.cholesky_lower(matrix)
    assert_allclose(matrix.tril(), np.linalg.cholesky(rows.T @ rows), atol=1e-12)
