"""With ``n_centers="all"``, other losses reach the minimum that Newton's method finds with K."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skfalkon import FalkonClassifier, FalkonRegressor
from tests.reference import KERNELS, assert_close, curve, kernel_matrix

pytestmark = pytest.mark.usefixtures("matrix_free")

X, y = curve(300)
NEW = curve(50, seed=1)[0]
WEIGHTS = np.random.default_rng(1).uniform(0.1, 3, 300)
SETTINGS = {"gamma": 0.4, "n_centers": "all", "tol": 1e-6, "max_iter": 2000, "random_state": 0}
TARGETS = {
    "huber": y,
    "absolute_error": y,
    "quantile": y,
    "poisson": np.random.default_rng(0).poisson(30 * np.exp(y)),
    "tweedie": np.exp(y) * np.random.default_rng(0).poisson(1, 300),
    "gamma": np.random.default_rng(0).gamma(2, np.exp(2 * y)),
}


def with_matrix(model):
    return clone(model).set_params(n_centers=1000, tol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", TARGETS)
def test_regression_losses_with_weights(loss, intercept):
    model = FalkonRegressor(0.3, loss=loss, quantile=0.8, fit_intercept=intercept, **SETTINGS)
    ours, direct = (m.fit(X, TARGETS[loss], WEIGHTS) for m in (model, with_matrix(model)))
    assert ours.solver_ == "newton-cg"
    # At a kink only the penalty bends, so `tol` leaves the root of 2·tol·objective/alpha open.
    assert_close(ours.predict(NEW), direct.predict(NEW), 2e-2 if loss == "quantile" else 5e-3)


@pytest.mark.parametrize("tol", [1e-2, 1e-3])
def test_tol_is_about_the_share_of_the_objective_that_is_left(tol):
    def objective(model):
        K = kernel_matrix(model.centers_, model.centers_, 0.4, **KERNELS["matern3"])
        penalty = model.dual_coef_ @ K @ model.dual_coef_
        return WEIGHTS @ abs(y - model.predict(X)) + 0.15 * penalty / y.std()

    model = FalkonRegressor(0.3, loss="absolute_error", **SETTINGS)
    least = objective(with_matrix(model).fit(X, y, WEIGHTS))
    assert objective(model.set_params(tol=tol).fit(X, y, WEIGHTS)) < (1 + 3 * tol) * least


@pytest.mark.parametrize("labels", [y > 0.3, np.c_[y > 0, X[:, 0] > 1]], ids=["one", "several"])
@pytest.mark.parametrize("alpha", [1e-3, 1.0])
def test_the_log_loss(labels, alpha):
    model = FalkonClassifier(alpha, loss="log_loss", **SETTINGS)
    ours, direct = (m.fit(X, labels, WEIGHTS) for m in (model, with_matrix(model)))
    assert_close(ours.decision_function(NEW), direct.decision_function(NEW), 5e-3)


def test_it_needs_no_room_for_the_matrix():
    rows, targets = curve(1500)
    model = FalkonClassifier(loss="log_loss", n_centers="all", memory_limit="8MB")
    assert len(model.fit(rows, targets > 0).centers_) == 1500
    assert model.score(rows, targets > 0) > 0.9


def test_wild_targets_equal_rows_and_targets_with_their_own_alphas():
    rows, targets = np.r_[X, X[:40]], np.c_[np.r_[y, y[:40] + 1], np.r_[y, y[:40]] ** 2]
    targets[::50, 0] = 1e9
    model = FalkonRegressor([0.3, 0.05], loss="absolute_error", **SETTINGS)
    ours, direct = (m.fit(rows, targets).predict(NEW) for m in (model, with_matrix(model)))
    assert_close(ours, direct, 1e-2)


@pytest.mark.parametrize(
    ("loss", "value"),
    [(loss, value) for loss in TARGETS for value in (0.0, 3.0) if value or loss != "gamma"],
)
def test_a_constant_target(loss, value):
    model = FalkonRegressor(loss=loss, n_centers="all").fit(X, np.full(300, value))
    assert model.predict(NEW) == pytest.approx(value, abs=1e-3)


def test_a_warm_start_saves_steps_and_too_few_steps_warn():
    model = FalkonClassifier(1e-3, loss="log_loss", warm_start=True, **SETTINGS)
    n_cold = model.fit(X, y > 0).n_iter_
    assert model.fit(X, y > 0).n_iter_ <= 2 < n_cold
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        clone(model).set_params(max_iter=2).fit(X, y > 0)
