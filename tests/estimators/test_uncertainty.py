"""The spread is that of the Gaussian process which the model is the mean of."""

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
import sklearn
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from tests.reference import KERNELS, assert_close, curve, kernel_matrix, objective, with_ones

X, y = curve(300)
NEW = np.r_[curve(30, seed=1)[0], X[:5], 10 + X[:2]]
WEIGHTS = np.random.default_rng(1).uniform(0.1, 3, 300)
QUICK = {"max_iter": 3, "cv": 2, "gamma_shape": "isotropic", "random_state": 0}


def unsure(alpha=0.05, **params):
    defaults = {"gamma": 0.4, "uncertainty": True, "tol": 1e-12, "random_state": 0}
    return FalkonRegressor(alpha, **defaults | params)


def spread(model, rows=NEW):
    return model.predict(rows, return_std=True)[1]


def of_gaussian_process(model, rows, targets, weights):
    """A large constant in the kernel stands for the intercept."""
    signal = model.noise_variance_ / model.alpha
    kernel = ConstantKernel(signal) * Matern(1 / np.sqrt(2 * 0.4), nu=1.5)
    kernel = kernel + ConstantKernel(1e6 * signal) if model.fit_intercept else kernel
    process = GaussianProcessRegressor(
        kernel, alpha=model.noise_variance_ / weights, optimizer=None
    )
    return process.fit(rows, targets).predict(NEW, return_std=True)


@pytest.mark.parametrize("n_centers", ["auto", "all"])
@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize("intercept", [True, False])
def test_equals_the_gaussian_process_with_every_row_a_centre(intercept, solver, n_centers):
    model = unsure(n_centers=n_centers, solver=solver, fit_intercept=intercept).fit(X, y, WEIGHTS)
    mean, std = model.predict(NEW, return_std=True)
    expected = of_gaussian_process(model, X, y, WEIGHTS)
    assert_close(mean, expected[0], 1e-5)
    assert_allclose(std, expected[1], rtol=1e-5)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize("name", ["rbf", "matern3", "laplacian", "poly", "linear"])
def test_equals_the_formula_of_the_sparse_model(name, solver):
    Z, alphas, Y = (
        X[: 3 if name == "linear" else 15],
        np.array([0.5, 0.02, 0.5]),
        np.c_[y, y**2, 100 * y],
    )
    model = unsure(alphas, centers=Z, solver=solver, **KERNELS[name]).fit(X, Y, WEIGHTS)
    K, rows, new = (kernel_matrix(each, Z, 0.4, **KERNELS[name]) for each in (Z, X, NEW))
    unexplained = kernel_matrix(NEW, NEW, 0.4, **KERNELS[name]) - new @ np.linalg.solve(K, new.T)
    assert_allclose(model.noise_variance_, objective(model, X, Y, WEIGHTS) / len(X), 1e-6)
    for std, alpha, noise in zip(spread(model).T, alphas, model.noise_variance_, strict=True):
        hessian = with_ones(rows).T * WEIGHTS @ with_ones(rows) + alpha * np.pad(K, (0, 1))
        of_weights = with_ones(new) @ np.linalg.solve(hessian, with_ones(new).T)
        assert_allclose(std**2, noise * np.diag(unexplained / alpha + of_weights), rtol=1e-5)


@pytest.mark.usefixtures("matrix_free")
@pytest.mark.parametrize(("alpha", "intercept"), [(1e-4, False), (1.0, True)])
def test_from_the_neighbours_it_is_close(alpha, intercept):
    rows, targets = curve(1500)
    weights = np.tile(WEIGHTS, 5)
    model = unsure(alpha, n_centers="all", fit_intercept=intercept, tol=1e-4)
    model.fit(rows, targets, weights)
    assert_allclose(spread(model), of_gaussian_process(model, rows, targets, weights)[1], rtol=0.05)
    assert model._spread["whitener"].shape == (256, 256)
    assert_allclose(
        spread(clone(model).set_params(memory_limit="8MB").fit(rows, targets, weights)),
        spread(model),
        1e-3,
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_weights_are_precisions_in_any_unit(method):
    rows, targets = curve(3000, n_features=1, noise=0)
    weights, grid = np.r_[0, np.tile(WEIGHTS, 10)[1:]], np.linspace(-4, 4, 30)[:, None]
    targets += 0.2 * np.random.default_rng(2).standard_normal(3000) / np.sqrt(weights.clip(0.1))
    plain, scaled = (
        getattr(unsure(0.05 * unit, centers=grid), method)(rows, targets, unit * weights)
        for unit in (1, 100)
    )
    assert plain.noise_variance_ == pytest.approx(0.04, rel=0.1)
    assert_allclose(spread(scaled, rows[:9]), spread(plain, rows[:9]), 1e-5)


def test_equal_rows_show_the_noise():
    noise = 3 * np.random.default_rng(0).standard_normal(3000)
    assert unsure().fit(np.tile(X[:10], (300, 1)), noise).noise_variance_ == pytest.approx(9, 0.1)


@pytest.mark.parametrize("n_centers", [100, "all"])
def test_bands_cover_new_targets(n_centers):
    rows, targets = curve(3000, n_features=1, noise=0.3)
    model = FalkonRegressor(n_centers=n_centers, uncertainty=True, random_state=0)
    mean, std = model.fit(rows[:1000], targets[:1000]).predict(rows[1000:], return_std=True)
    inside = abs(targets[1000:] - mean) < 1.96 * np.sqrt(std**2 + model.noise_variance_)
    assert 0.92 < inside.mean() < 0.97


@pytest.mark.usefixtures("matrix_free")
@pytest.mark.parametrize("n_centers", [20, "all"])
def test_sparse_rows_and_a_saved_model(n_centers, tmp_path):
    rows = sp.random_array((300, 1500), density=0.01, random_state=0, format="csr")
    given = {"centers": rows[:20]} if n_centers == 20 else {"n_centers": "all"}
    joblib.dump(unsure(**given).fit(rows, y), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r")
    dense = unsure(**given).fit(rows.toarray(), y)
    assert_allclose(spread(model, 2 * rows[:9]), spread(dense, 2 * rows[:9].toarray()), 2e-2)


def test_a_stream_and_dask_give_that_of_one_fit():
    da = pytest.importorskip("dask.array")
    model = unsure(centers=X[:20])
    stream = clone(model).partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    chunked = clone(model).fit(da.from_array(X, chunks=(100, 3)), y)
    padded = da.from_array(np.r_[X, X], chunks=(100, 3)), np.r_[y, y], np.repeat([1, 0], 300)
    assert clone(model).fit(*padded).noise_variance_ == pytest.approx(chunked.noise_variance_)
    assert stream.noise_variance_ == pytest.approx(model.fit(X, y).noise_variance_)
    assert_allclose(spread(stream), spread(model), 1e-6)
    assert_allclose(spread(chunked, da.from_array(NEW, chunks=10)).compute(), spread(model), 1e-6)


@pytest.mark.parametrize("routed", [False, True])
def test_through_a_search_and_a_pipeline(routed):
    pipeline = make_pipeline(StandardScaler(), unsure(n_centers=20, tol=1e-3))
    with sklearn.config_context(enable_metadata_routing=routed):
        search = GradientKernelSearchCV(pipeline, **QUICK).fit(X, y)
        mean, std = search.predict(NEW, return_std=True)
        assert_allclose(mean, search.predict(NEW))
        assert_allclose(std, spread(search.best_estimator_))
        last = make_pipeline(StandardScaler(), search.set_params(estimator=pipeline[-1])).fit(X, y)
        assert_allclose(spread(last), std, 1e-3)


def test_asking_without_the_option_names_it():
    model = unsure(n_centers=10).fit(X, y).set_params(uncertainty=False).fit(X, y)
    for each in (model, GradientKernelSearchCV(model, **QUICK).fit(X, y)):
        with pytest.raises(ValueError, match=r"return_std=True needs .* uncertainty=True"):
            spread(each)
    with pytest.raises(AttributeError, match="uncertainty=True"):
        _ = model.noise_variance_
    search = GradientKernelSearchCV(TransformedTargetRegressor(unsure(n_centers=10)), **QUICK)
    with pytest.raises(ValueError, match="transform y before the search"):
        spread(search.fit(X, y))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"alpha": 0}, ValueError, "alpha > 0"),
        ({"kernel": "sigmoid"}, ValueError, "positive semi-definite kernel"),
        (
            {"n_centers": 300, "memory_limit": "2MB"},
            MemoryError,
            "with uncertainty=True do not fit",
        ),
    ],
)
def test_what_has_no_spread_is_refused(params, error, message, method):
    with pytest.raises(error, match=message):
        getattr(unsure(**{"n_centers": 20} | params), method)(X, y)
