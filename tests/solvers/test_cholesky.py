import numpy as np
import pytest
import torch

from skfalkon._solvers.cholesky import Cholesky
from tests.reference import assert_close

ROOT = torch.tensor(np.random.default_rng(0).standard_normal((300, 40)))


def test_one_buffer_serves_many_shifts():
    matrix = ROOT @ ROOT.T
    factor = Cholesky(matrix.triu())
    for shift in (1.0, 50.0, 0.1):
        expected = torch.linalg.solve(matrix + shift * torch.eye(300, dtype=torch.float64), ROOT)
        assert_close(factor.factorise(shift).solve(ROOT), expected, 1e-9)


def test_jitter_grows_only_as_far_as_needed():
    matrix = ROOT @ ROOT.T
    assert Cholesky(matrix.clone()).factorise(1.0).jitter.max() < 1e-12
    assert 1e-8 < Cholesky(matrix.clone()).factorise(-1e-8).jitter.max() < 1e-6


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="positive semi-definite"):
        Cholesky(ROOT @ ROOT.T).factorise(-5.0)
