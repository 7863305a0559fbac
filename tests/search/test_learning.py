"""The search finds what there is to find, and avoids the faults of other tuners."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._tuning.descent import learnables
from tests.estimators.test_features import Gaussian
from tests.reference import KERNELS, curve

X, y = curve(1000, 5)


def tuned(model, X=X[:200], y=y[:200], **params):
    """A search in which the tuned recipe is taken, whatever it scores."""
    rows = np.arange(X.shape[0])
    defaults = {"cv": [(rows[rows % 4 > 0], rows[::4])], "gamma_shape": "diagonal", "max_iter": 40}
    defaults |= {"refit": lambda results: 1, "random_state": 0, "error_score": "raise"}
    return GradientKernelSearchCV(model, **defaults | params).fit(X, y)


def error(model, X=X[500:], y=y[500:]):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_irrelevant_columns_are_found():
    search = tuned(FalkonRegressor(), max_iter=200)
    # Each starts at a fifth. The descent stops once they no longer harm unseen rows.
    importances = search.feature_importances_
    assert importances[1:4].max() < min(0.02, importances[4] / 2)
    assert error(search) < 0.5 * error(FalkonRegressor().fit(X[:200], y[:200]))
    assert {len(column) for column in search.history_.values()} == {search.n_iter_ + 1}
    assert (np.diff(search.history_["time"]) > 0).all()


@pytest.mark.parametrize("low_rank", [False, True])
@pytest.mark.usefixtures("short_walks")
def test_a_full_metric_finds_a_direction(low_rank, monkeypatch):
    if low_rank:
        monkeypatch.setattr(learnables, "_DENSE_UP_TO", 4)
    ridge = np.sin(X.sum(axis=1))
    search = tuned(
        FalkonRegressor(n_centers=100), X[:400], ridge[:400], gamma_shape="full", max_iter=80
    )
    direction = np.linalg.eigh(search.best_params_["gamma"])[1][:, -1]
    assert abs(direction.sum()) / np.sqrt(5) > 0.98
    assert error(search, y=ridge[500:]) < 0.15


@pytest.mark.parametrize("shape", ["isotropic", "diagonal"])
@pytest.mark.parametrize("kernel", ["rbf", "matern"])
def test_recovers_from_a_width_that_is_off_by_a_hundred(kernel, shape):
    errors = [
        error(tuned(FalkonRegressor(kernel=kernel, gamma=gamma), gamma_shape=shape, max_iter=24))
        for gamma in (0.2, 2e-5, 2e3)
    ]
    assert max(errors) < 1.2 * errors[0] < 0.7


def test_a_number_stays_a_number_and_a_vector_keeps_its_ratios():
    assert (
        type(tuned(FalkonRegressor(), gamma_shape="isotropic", max_iter=2).best_params_["gamma"])
        is float
    )
    model = FalkonRegressor([0.1, 1], gamma=[1, 2, 0, 4, 5])
    params = tuned(model, y=np.c_[y, y][:200], gamma_shape="isotropic", max_iter=2).best_params_
    assert params["gamma"] / params["gamma"][0] == pytest.approx([1, 2, 0, 4, 5])
    assert params["alpha"][1] == pytest.approx(10 * params["alpha"][0])


def test_eighty_rows_and_ten_centres():
    model = FalkonRegressor(n_centers=10, random_state=0)
    search = tuned(model, X[:80], y[:80], max_iter=200)
    assert error(search) < 0.8 * error(model.fit(X[:80], y[:80]))


@pytest.mark.parametrize("nu", [0.5, 1.5])
def test_repeated_rows(nu):
    rows = np.r_[np.arange(200), np.arange(40)]
    model = FalkonRegressor(nu=nu, random_state=0)
    search = tuned(model, X[rows], y[rows], max_iter=16)
    assert search.n_iter_ == 16 and np.isfinite(search.history_["objective"]).all()
    assert error(search) < 0.8 * error(model.fit(X[rows], y[rows]))


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_improves_on_a_poor_start(kernel):
    model = FalkonRegressor(300, n_centers=40, random_state=0, **KERNELS[kernel])
    search = tuned(model, max_iter=16)
    assert error(search) < 0.97 * error(model.fit(X[:200], y[:200]))
    assert ("coef0" in search.best_params_) == (kernel in ("poly", "sigmoid"))


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.usefixtures("short_walks")
def test_classifiers(loss):
    labels = np.digitize(np.sin(3 * X[:, 0]), [-0.5, 0.5])
    model = FalkonClassifier(loss=loss, n_centers=50, random_state=0)
    search = tuned(model, y=labels[:200], max_iter=24)
    assert (
        search.score(X[500:], labels[500:])
        > 0.8
        > model.fit(X[:200], labels[:200]).score(X[500:], labels[500:])
    )


def test_a_modules_parameters_are_learned_on_a_copy():
    module = Gaussian(3.0)
    search = tuned(
        FalkonRegressor(kernel=module, n_centers=60), learn=["kernel", "alpha"], max_iter=80
    )
    assert search.best_params_["kernel"].log_gamma.exp() < 0.6
    assert module.log_gamma.exp().item() == pytest.approx(3.0) and module.log_gamma.grad is None


def test_learned_centres_beat_drawn_ones():
    bumps = np.sin(2 * X[:, 0]) * np.sin(2 * X[:, 1])
    model, data = FalkonRegressor(kernel="rbf", n_centers=12), (X[:500, :2], bumps[:500])
    learned, drawn = (
        tuned(model, *data, learn=["gamma", "alpha", *more], max_iter=200)
        for more in (["centers"], [])
    )
    assert learned.best_params_["centers"].shape == (12, 2)
    assert error(learned, X[500:, :2], bumps[500:]) < 0.6 * error(drawn, X[500:, :2], bumps[500:])


@pytest.mark.parametrize("shape", ["auto", "diagonal"])
@pytest.mark.usefixtures("short_walks")
def test_wide_sparse_rows(shape):
    wide = sp.hstack([sp.csr_array(X[:, [0, 4]]), sp.csr_array((1000, 100_000))], format="csr")
    model = FalkonRegressor(30, n_centers=40, random_state=0)
    search = tuned(model, wide[:200], gamma_shape=shape, max_iter=8)
    assert search.cv_results_["gamma_shape"][1] == ("isotropic" if shape == "auto" else shape)
    assert error(search, wide[500:]) < 0.5 * error(model.fit(wide[:200], y[:200]), wide[500:])


def test_noise_is_not_mistaken_for_signal():
    random = np.random.default_rng(0)
    search = GradientKernelSearchCV(FalkonRegressor(), cv=3, random_state=0)
    assert (
        search.fit(random.standard_normal((300, 30)), random.standard_normal(300)).best_score_
        < 0.05
    )


def test_searches_share_nothing_and_leave_the_global_generators_alone():
    def generators():
        return (
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            np.random.get_state()[2],  # noqa: NPY002
            torch.get_rng_state().tolist(),
        )

    before, first = generators(), tuned(FalkonRegressor(n_centers=30), max_iter=4)
    tuned(FalkonRegressor(n_centers=30), y=-y[200:400], max_iter=4, random_state=None)
    assert_array_equal(clone(first).fit(X[:200], y[:200]).predict(X), first.predict(X))
    assert generators() == before
