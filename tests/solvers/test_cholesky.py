import numpy as np
import pytest
import torch

from skfalkon._operators import Compute, Penalty
from skfalkon._solvers.cholesky import Cholesky
from tests.reference import assert_close, curve, kernel_matrix, make_basis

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


@pytest.mark.parametrize("n_columns", [1, 3, 5])
def test_the_penalty_can_be_read_beside_its_factor(n_columns):
    X, compute = curve(300)[0], Compute()
    K = torch.tensor(kernel_matrix(X, X, 0.5, kernel="laplacian"))
    penalty = Penalty(make_basis(X, 0.5, "laplacian"), compute)
    factor = Cholesky.of_penalty(penalty, torch.float64, 300).factorise(0.1)
    vectors = torch.tensor(np.random.default_rng(0).standard_normal((301, n_columns)))
    assert_close(factor.penalty_product(penalty, vectors), penalty.matmul(vectors), 1e-12)

    kept = torch.arange(1, 300, 2)
    part = factor.restricted(kept, 2.0, compute).factorise()
    assert_close(part.solve((K[kept][:, kept] + 2) @ vectors[:150]), vectors[:150], 1e-8)
    ratios = factor.inverse_diagonal() / torch.linalg.inv(K + 0.1 * torch.eye(300)).diagonal()
    assert 0.9 < ratios.mean() < 1.1 and ratios.std() < 0.3
