"""A kernel matrix with its gradients, against autograd on plain float64 differences."""

import math

import pytest
import torch

from skfalkon._kernels import make_kernel
from skfalkon._losses import Hessian
from skfalkon._operators.backends import choose_backend
from skfalkon._operators.backends.numba import backend as numba_backend
from skfalkon._operators.backends.numba import compiler
from skfalkon._runtime import CPU
from tests.operators.test_products import TOL
from tests.reference import assert_close


def matern(A, B):
    t = math.sqrt(6) * torch.linalg.vector_norm(A[:, None] - B, dim=2)
    return (1 + t) * torch.exp(-t)


REFERENCES = {
    "laplacian": lambda A, B, coef0: torch.exp(-(A[:, None] - B).abs().sum(2)),
    "rbf": lambda A, B, coef0: torch.exp(-(A[:, None] - B).square().sum(2)),
    "matern": lambda A, B, coef0: matern(A, B),
    "poly": lambda A, B, coef0: (A @ B.T + coef0) ** 3,
}


def points(name, n_rows, n_centers, width, dtype):
    """Rows and centres with many tied values, zeros of both signs, and some equal rows."""
    random = torch.Generator().manual_seed(0)
    X = torch.randn(n_rows + n_centers, width, generator=random, dtype=dtype)
    X[:, ::2] = X[:, ::2].round()
    X /= width if name == "laplacian" else width**0.5
    X[n_rows + 1 : n_rows + 2] = X[0]
    return X[:n_rows].clone(), X[n_rows:].clone(), torch.randn(n_rows, n_centers, generator=random)


def backend_for(backend, kernel, centers):
    return choose_backend(backend, kernel, CPU, 0)(kernel, centers, centers.dtype, 2**26)


def matrix_of(backend, kernel, rows, centers):
    return backend_for(backend, kernel, centers).matrix(rows)


def check(name, backend, dtype, shape):
    rows, centers, weights = points(name, *shape, dtype)
    kernel = make_kernel(name, 1.5, 3, 0.5)
    exact = [x.detach().double().requires_grad_() for x in (rows, centers, *kernel.tensors)]
    expected = REFERENCES[name](*exact, *[None] * (3 - len(exact)))
    matrix, pull = backend_for(backend, kernel, centers).matrix_with_pullback(rows)
    assert matrix.dtype == dtype
    assert_close(matrix.detach(), expected.detach(), TOL[dtype])
    for G in (weights, weights.T.contiguous().T.square()):
        found = pull(G.to(dtype), torch.eye(len(centers), dtype=dtype))
        wanted = torch.autograd.grad(expected, exact, G.double(), retain_graph=True)
        for pair in zip((found.rows, found.centers, *found.kernel), wanted, strict=True):
            assert_close(*pair, TOL[dtype])


@pytest.mark.parametrize("dtype", TOL, ids=str)
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("name", REFERENCES)
def test_every_shape(name, backend, dtype):
    for shape in (1, 1, 2), (7, 17, 1), (51, 32, 9), (13, 1100, 3), (1100, 500, 2), (30, 45, 210):
        check(name, backend, dtype, shape)


@pytest.mark.parametrize("name", ["laplacian", "matern"])
def test_threads_share_the_rows(name, monkeypatch):
    monkeypatch.setattr(numba_backend, "_TASK_ENTRIES", 50)
    monkeypatch.setattr(numba_backend, "thread_count", lambda: 3)
    check(name, "numba", torch.float64, (131, 23, 5))


@pytest.mark.parametrize("register_bytes", [16, 64])
@pytest.mark.parametrize("name", ["laplacian", "matern"])
def test_the_vectors_of_other_processors(name, register_bytes, monkeypatch):
    """LLVM splits or pads them, so that this processor can run their code."""
    monkeypatch.setattr(compiler.Processor, "register_bytes", register_bytes)
    monkeypatch.setattr(compiler, "_routines", {})
    check(name, "numba", torch.float32, (51, 70, 19))
    rows, centers, coef = points(name, 70, 70, 3, torch.float32)
    backend = numba_backend.NumbaBackend(make_kernel(name, 1.5, 3, 0), centers, rows.dtype, 2**26)
    K, coef = REFERENCES[name](rows.double(), centers.double(), None), coef[:, :2]
    found = backend.normal(rows, coef, torch.zeros(70, 2), Hessian(torch.ones(70, 1)))[0]
    assert_close(found, K.T @ K @ coef.double(), TOL[rows.dtype])


@pytest.mark.parametrize("spread", [0.1, 3, 30, 1e4])
@pytest.mark.parametrize("width", [2, 200])
def test_a_manhattan_distance_keeps_its_digits_far_from_the_origin(width, spread):
    random = torch.Generator().manual_seed(0)
    middles = spread * torch.randn(4, 1, width, generator=random)
    scales = torch.logspace(-3, 1, 25)[:, None]
    X = (middles + scales * torch.randn(4, 25, width, generator=random)).flatten(0, 1) / width
    matrix = matrix_of("numba", make_kernel("laplacian", 1.5, 3, 0), X, X)
    assert_close(matrix, REFERENCES["laplacian"](X.double(), X.double(), None), TOL[X.dtype])
    assert (matrix.diagonal() == 1).all()


@pytest.mark.parametrize("name", REFERENCES)
def test_a_row_that_is_not_a_number_shows_and_harms_no_other(name):
    rows, centers, _ = points(name, 9, 20, 3, torch.float32)
    kernel = make_kernel(name, 1.5, 3, 0.5)
    before = matrix_of("numba", kernel, rows, centers)
    rows[8, 1] = torch.nan
    after = matrix_of("numba", kernel, rows, centers)
    assert after[8].isnan().all() and after[:8].equal(before[:8])


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_weights_must_have_the_shape_of_the_matrix(backend):
    rows, centers, weights = points("laplacian", 5, 4, 3, torch.float32)
    kernel = make_kernel("laplacian", 1.5, 3, 0)
    _, pull = backend_for(backend, kernel, centers).matrix_with_pullback(rows)
    right = torch.eye(4)
    assert_close(pull(weights.double(), right).centers, pull(weights, right).centers, 1e-6)
    with pytest.raises(ValueError, match=r"shape \(5, 1\), but K has \(5, 4\)"):
        pull(weights, right[:1])


def test_the_compiled_loops_refuse_rows_of_another_width():
    with pytest.raises(ValueError, match="need 3 columns"):
        matrix_of("numba", make_kernel("rbf", 1.5, 3, 0), torch.ones(5, 4), torch.ones(2, 3))


@pytest.mark.parametrize("name", ["laplacian", "rbf"])
def test_rounding_lifts_no_entry_above_one(name):
    rows = 3 * points(name, 200, 2, 9, torch.float32)[0]
    assert matrix_of("numba", make_kernel(name, 1.5, 3, 0), rows, rows).max() == 1
