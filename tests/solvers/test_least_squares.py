"""Every solver reaches the minimum of the stated objective, or says that it did not."""

import warnings
from functools import cache

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from skfalkon import FalkonRegressor
from skfalkon._operators import LocalOperator
from skfalkon._operators.rates import rates_of
from skfalkon._runtime import CPU
from skfalkon._solvers import cg, costs
from tests.reference import KERNELS, assert_close, curve, kernel_matrix, objective

X, y = curve(600)
WEIGHTS = np.random.default_rng(1).uniform(0.1, 3, 600)


@pytest.fixture(params=["centers", "sketch"])
def preconditioner(request, monkeypatch):
    monkeypatch.setattr(costs.Costs, "prefers_sketch", request.param == "sketch")
    monkeypatch.setattr(costs.Costs, "sketch_rows", property(lambda self: 3 * self.n_centers))


@cache
def nystroem_features(name):
    """Nystroem on row numbers, with the first 30 rows as its components."""
    K, rows = kernel_matrix(X, X[:30], 0.4, **KERNELS[name]), np.arange(len(X))[:, None]
    nystroem = Nystroem(lambda i, j: K[int(i[0]), int(j[0])], n_components=30)
    return nystroem.fit(rows[:30]).transform(rows)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_equals_nystroem_and_ridge(name, fit_intercept, solver, backend):
    params, Z, Y = KERNELS[name], X[:30], np.c_[y + 3, y**2]
    model = FalkonRegressor([0.3, 20], gamma=0.4, centers=Z, fit_intercept=fit_intercept, **params)
    model.set_params(solver=solver, backend=backend, tol=1e-14, random_state=0).fit(X, Y, WEIGHTS)
    features = nystroem_features(name)
    ridge = Ridge(np.array([0.3, 20]), fit_intercept=fit_intercept).fit(features, Y, WEIGHTS)
    assert (model.solver_, model.backend_) == (solver, backend)
    assert_close(model.predict(X), ridge.predict(features), 1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly", "polynomial", "linear", "matern"])
def test_equals_kernel_ridge_with_every_row_a_centre(kernel):
    model = FalkonRegressor(kernel=kernel, gamma=0.4, fit_intercept=False)
    reference = KernelRidge(0.1, kernel=kernel, gamma=0.4)
    A, B = X[:200], X[200:]
    model.fit(A, y[:200], WEIGHTS[:200])
    if kernel == "matern":
        matern = Matern(1 / np.sqrt(2 * 0.4), nu=1.5)
        reference, A, B = KernelRidge(0.1, kernel="precomputed"), matern(A), matern(B, A)
    assert_close(model.predict(X[200:]), reference.fit(A, y[:200], WEIGHTS[:200]).predict(B), 1e-8)


def test_the_dual_solver_agrees_with_the_normal_equations():
    every_row = FalkonRegressor([0.1, 2]).fit(X[:150], np.c_[y, -y][:150] + 5, WEIGHTS[:150])
    given = clone(every_row).set_params(centers=X[:150])
    given.fit(X[:150], np.c_[y, -y][:150] + 5, WEIGHTS[:150])
    assert_close(every_row.predict(X), given.predict(X), 1e-9)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("tol", [1e-2, 1e-4])
@pytest.mark.parametrize(("kernel", "alpha"), [("matern", 1e-2), ("matern", 10), ("rbf", 0.1)])
def test_tol_bounds_the_objective(kernel, alpha, tol, dtype, preconditioner):
    X, y = curve(3000, 5)
    exact = FalkonRegressor(alpha, kernel=kernel, n_centers=200, random_state=0).fit(X, y)
    model = clone(exact).set_params(solver="cg", tol=tol, dtype=dtype).fit(X, y)
    assert objective(model, X, y) <= (1 + 2 * tol) * objective(exact, X, y)


def test_a_poor_preconditioner_is_replaced(monkeypatch):
    monkeypatch.setattr(costs.Costs, "prefers_sketch", False)
    X, y = curve(3000)
    # These centres stand for one corner of the data only.
    exact = FalkonRegressor(1e-4, centers=X[X[:, 0] > 1][:150], random_state=0).fit(X, y)
    # That tolerance takes about 13 iterations with the replacement, and 45 without.
    model = clone(exact).set_params(solver="cg", tol=1e-6, max_iter=25).fit(X, y)
    assert objective(model, X, y) <= (1 + 2e-6) * objective(exact, X, y)
    monkeypatch.setattr(cg.ConjugateGradients, "steps_until", lambda *args: 0.0)
    with pytest.warns(ConvergenceWarning, match="max_iter=25"):
        model.fit(X, y)


def test_float32_does_not_fit_its_own_rounding(monkeypatch):
    """A wide kernel on a clean target: the first steps are long, and the residual small."""
    monkeypatch.setattr(costs.Costs, "prefers_sketch", False)
    X, y = curve(4000, 2, noise=0.02)
    exact = FalkonRegressor(1e-2, gamma=0.1, n_centers=500, backend="numba", random_state=0).fit(
        X, y
    )
    double, single = (
        clone(exact).set_params(solver="cg", dtype=d).fit(X, y) for d in ("float64", "float32")
    )
    assert objective(single, X, y) <= 1.003 * objective(exact, X, y)
    assert single.n_iter_ <= 1.5 * double.n_iter_


def test_running_out_of_iterations_warns(preconditioner):
    model = FalkonRegressor(1e-3, n_centers=30, solver="cg", max_iter=2, tol=1e-5, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(X, y)
    assert model.n_iter_ == 2


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_float32_is_left_or_warned_of_when_rounding_shows(solver):
    X, y = curve(2000, noise=0.01)
    X = X.astype(np.float32)
    model = FalkonRegressor(
        1e-6, kernel="rbf", gamma=0.05, n_centers=150, solver=solver, random_state=0
    )
    exact = clone(model).set_params(dtype="float64", solver="cholesky").fit(X, y)
    assert model.fit(X, y).dtype_ == "float64"
    assert 1 - model.score(X, y) <= 1.02 * (1 - exact.score(X, y))
    with pytest.warns(ConvergenceWarning, match="float32"):
        model.set_params(dtype="float32").fit(X, y)
    assert model.set_params(dtype="auto", alpha=1.0, gamma=0.3).fit(X, y).dtype_ == "float32"


@pytest.mark.parametrize("dtype", ["auto", "float32"])
@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize("n_centers", [40, 500])
@pytest.mark.parametrize("kernel", ["rbf", "matern"])
@pytest.mark.parametrize("alpha", [1e-10, 0])
def test_a_noise_free_curve_is_accurate_or_warns(alpha, kernel, n_centers, solver, dtype):
    X, X_test = np.linspace(0, 6, 500)[:, None], np.linspace(0.5, 5.5, 333)[:, None]
    model = FalkonRegressor(
        alpha, kernel=kernel, n_centers=n_centers, solver=solver, dtype=dtype, random_state=0
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        model.fit(X, np.sin(X[:, 0]))
    error = np.abs(model.predict(X_test) - np.sin(X_test[:, 0])).max()
    # Forty Matérn functions cannot come closer than 2.7e-3.
    assert error < (3e-3 if (kernel, n_centers) == ("matern", 40) else 5e-4) or (
        dtype == "float32" and caught
    )


@pytest.mark.parametrize("alpha", [0, 1.0])
@pytest.mark.parametrize("n_centers", [50, 600])
@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_linear_kernel_with_more_centres_than_columns_equals_ridge(solver, n_centers, alpha):
    model = FalkonRegressor(alpha, kernel="linear", n_centers=n_centers, solver=solver, tol=1e-12)
    for seed in range(5):  # Some draw first centres that are nearly dependent.
        model.set_params(random_state=seed).fit(X, y)
        assert_close(model.predict(X), Ridge(alpha).fit(X, y).predict(X), 1e-6)


def test_the_cost_model_follows_the_sizes():
    def costs_of(n_rows, n_centers, n_targets=1):
        rates = rates_of(CPU)
        return costs.Costs(n_rows, n_centers, n_targets, 10, 4, False, 1e-3, rates)

    assert costs_of(5000, 2000).prefers_direct
    assert costs_of(10**6, 100).prefers_direct
    assert costs_of(30_000, 4000, n_targets=500).prefers_direct
    assert not costs_of(30_000, 4000).prefers_direct
    assert not costs_of(30_000, 4000).prefers_sketch
    assert costs_of(10**7, 4000).prefers_sketch


def test_a_short_run_takes_one_pass_besides_its_iterations(monkeypatch):
    monkeypatch.setattr(costs.Costs, "prefers_sketch", False)
    passes = []
    for name in ("residual_product", "normal_product"):

        def spy(self, vectors, original=getattr(LocalOperator, name)):  # noqa: B008
            passes.append(original)
            return original(self, vectors)

        monkeypatch.setattr(LocalOperator, name, spy)
    X, y = curve(3000, 5, noise=3.0)
    exact = FalkonRegressor(n_centers=200, random_state=0).fit(X, y)
    model = clone(exact).set_params(solver="cg", dtype="float32").fit(X, y)
    assert len(passes) == model.n_iter_ + 1
    assert objective(model, X, y) <= 1.002 * objective(exact, X, y)


def test_a_smooth_kernel_takes_fewer_iterations_with_a_raised_shift(monkeypatch):
    monkeypatch.setattr(costs.Costs, "prefers_sketch", False)
    X = np.random.default_rng(0).uniform(-1.7, 1.7, (3600, 8))
    y = np.sin(X[:, 0] * X[:, 1]) + np.cos(X[:, 2] + X[:, 3])
    exact = FalkonRegressor(0.01, kernel="rbf", gamma=0.1, n_centers=600, random_state=0)
    exact.set_params(backend="numba", dtype="float32", solver="cholesky").fit(X, y)
    raised = clone(exact).set_params(solver="cg", dtype="float32").fit(X, y)
    assert objective(raised, X, y) <= 1.002 * objective(exact, X, y)
    monkeypatch.setattr("skfalkon._solvers.preconditioner._SHARE_OF_PIVOTS", 0.0)
    assert raised.n_iter_ < clone(raised).fit(X, y).n_iter_
