"""Sparse rows, kernels of the user's own, centres, validation and warm starts."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._solvers.costs import Costs
from tests.reference import KERNELS, assert_close, curve, dense, kernel_matrix

X, y = curve(900)


def words(n_rows, n_columns):
    random = np.random.default_rng(0)
    columns = random.zipf(1.3, (n_rows, 6)) % n_columns
    counts = sp.coo_array(
        (np.ones(columns.size), (np.arange(n_rows).repeat(6), columns.ravel())), (n_rows, n_columns)
    )
    return counts, (columns == 2).sum(axis=1) + 0.1 * random.standard_normal(n_rows)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_equals_dense(kernel, backend):
    counts, y = words(150, 1200)
    model = FalkonRegressor(n_centers=40, backend=backend, random_state=0, **KERNELS[kernel])
    plain = clone(model).fit(counts.toarray(), y)
    model.fit(counts, y)
    assert sp.issparse(model.centers_) and model._model.input_map.keep_sparse
    for fitted, rows in ((model, counts), (model, counts.toarray()), (plain, counts.tocsc())):
        assert_close(fitted.predict(rows), plain.predict(counts.toarray()), 1e-7)


@pytest.mark.parametrize("centers", ["uniform", "rpcholesky", "kmeans"])
def test_a_million_columns_stay_sparse(centers):
    counts, y = words(400, 1_000_000)
    model = FalkonRegressor(n_centers=60, centers=centers, random_state=0).fit(counts, y)
    assert model.centers_.nnz <= counts.nnz
    assert model.score(counts, y) > 0.8


class Gaussian(torch.nn.Module):
    def __init__(self, gamma):
        super().__init__()
        self.log_gamma = torch.nn.Parameter(torch.tensor(gamma).log())

    def forward(self, A, B):
        return torch.exp(-self.log_gamma.exp() * (A[:, None] - B).square().sum(-1))


def test_a_function_or_module_as_the_kernel():
    module = Gaussian(1.0)
    model = FalkonRegressor(kernel="rbf", gamma=1.0, n_centers=50, random_state=0)
    expected = model.fit(X, y).predict(X)
    for kernel in (lambda A, B: torch.exp(-(torch.cdist(A, B) ** 2)), module):
        assert_close(
            model.set_params(kernel=kernel, gamma="scale").fit(X, y).predict(X), expected, 1e-8
        )
    assert module.training and module.log_gamma.dtype == torch.float32
    with torch.no_grad():
        module.log_gamma += 1
    assert_close(model.predict(X), expected, 1e-8)


@pytest.mark.parametrize("kernel", KERNELS)
def test_one_row_is_predicted_as_in_a_batch(kernel):
    gamma = [0.1, 0.2, 0.3] if kernel == "laplacian" else np.eye(3) / 5 + 0.1
    model = FalkonRegressor(gamma=gamma, n_centers=200, random_state=0, **KERNELS[kernel]).fit(
        X + 2, y
    )
    assert model._predictor().are_few(X[:1]) and not model._predictor().are_few(X)
    assert_close(model.predict(X[:1] + 2), model.predict(X + 2)[:1], 1e-7)


def test_gamma_by_name():
    def gamma(**params):
        return FalkonRegressor(n_centers=5, **params).fit(X * [1, 2, 5], y).gamma_

    assert gamma() == pytest.approx(1 / (X * [1, 2, 5]).var(axis=0).sum())
    assert gamma(kernel="laplacian") == pytest.approx(1 / (X * [1, 2, 5]).std(axis=0).sum())
    assert gamma(gamma="auto") == gamma(gamma=None) == 1 / 3


def test_fitted_attributes_describe_the_model():
    root = np.array([[1e3, 0], [0.5, 1e-3], [0, 1]]) * 0.5
    units = X / [1e3, 1, 1]
    model = FalkonRegressor(gamma=root @ root.T, n_centers=30, random_state=0).fit(units, y)
    K = kernel_matrix(units, model.centers_, model.gamma_, "matern")
    assert_close(model.predict(units), K @ model.dual_coef_ + model.intercept_, 1e-7)
    assert not any(isinstance(value, torch.Tensor) for value in vars(model).values())
    assert max(np.size(v) for v in vars(model).values() if isinstance(v, np.ndarray)) == 90


@pytest.mark.parametrize("centers", ["rpcholesky", "kmeans"])
def test_informed_centres_approximate_the_kernel_better(centers):
    def unexplained(centers, seed):
        Z = (
            FalkonRegressor(
                kernel="rbf", gamma=0.2, n_centers=60, centers=centers, random_state=seed
            )
            .fit(X, y)
            .centers_
        )
        assert len(np.unique(Z, axis=0)) == 60
        K = kernel_matrix(Z, X, 0.2, "rbf")
        return 1 - np.mean(np.sum(K * np.linalg.solve(kernel_matrix(Z, Z, 0.2, "rbf"), K), axis=0))

    informed, uniform = (
        sum(unexplained(c, seed) for seed in range(4)) for c in (centers, "uniform")
    )
    assert informed < 0.9 * uniform


@pytest.mark.parametrize("centers", ["uniform", "rpcholesky", "kmeans"])
def test_every_class_gets_centres(centers):
    labels = np.r_[1, 2, 3, np.zeros(897, dtype=int)]
    Z = FalkonClassifier(n_centers=8, centers=centers, random_state=0).fit(X, labels).centers_
    assert all((dense(Z) == row).all(axis=1).any() for row in X[:3])


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (FalkonRegressor(), y),
        (FalkonClassifier(), y > 0),
        (FalkonClassifier(loss="log_loss"), np.digitize(y, [-0.5, 0.5])),
    ],
)
def test_validation_rows_stop_an_overfitting_fit(model, target):
    noisy = np.where(np.arange(900) % 2, target, target[::-1])[:600]
    model = clone(model).set_params(
        alpha=1e-9, n_centers=300, solver="cg", tol=1e-5, random_state=0
    )
    model.fit(X[:600], noisy, X_val=X[600:], y_val=target[600:])
    scores = model.validation_scores_
    assert len(scores) == model.n_iter_ <= len(scores) - np.argmax(scores[::-1]) + 5
    assert model.score(X[600:], target[600:]) == pytest.approx(scores.max())
    assert not hasattr(model.set_params(alpha=1).fit(X, target), "validation_scores_")


def test_early_stopping_ends_the_iterations():
    from skfalkon._estimators.fitting.progress import Caller, Progress

    scores = iter([0.1, 0.5, 0.4, 0.4, 0.3, 0.45, 0.2])
    progress = Progress(Caller(), lambda coef: next(scores))
    assert [progress(step) for step in range(7)] == [False] * 6 + [True]
    assert progress.best == 1


@pytest.mark.parametrize("model", [FalkonRegressor(), FalkonClassifier(loss="log_loss")])
def test_warm_start_reuses_centres_and_coefficients(model, monkeypatch):
    monkeypatch.setattr(Costs, "prefers_sketch", False)
    model = clone(model).set_params(alpha=1e-2, n_centers=100, solver="cg", warm_start=True)
    model.set_params(random_state=np.random.RandomState(0))
    centers, n_iter = model.fit(X, y > 0).centers_.copy(), model.n_iter_
    model.set_params(tol=1e-5).fit(X, y > 0).set_params(tol=1e-3).fit(X, y > 0)
    assert_array_equal(model.centers_, centers)
    assert model.n_iter_ == 1 < n_iter
    model.set_params(tol=1e-6)
    cold = clone(model).set_params(gamma=30.0, centers=centers).fit(X, y > 0)
    assert_close(model.set_params(gamma=30.0).fit(X, y > 0)._output(X), cold._output(X), 0.03)
    assert len(model.set_params(n_centers=20).fit(X, y > 0).centers_) == 20


def test_a_progress_bar_only_when_verbose(capsys):
    model = FalkonRegressor(n_centers=50, solver="cg").fit(X, y)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=1).fit(X, y)
    assert f"FalkonRegressor: {model.n_iter_} iterations" in capsys.readouterr().err
