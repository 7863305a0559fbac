"""`FalkonRegressor` under each loss, against other solvers on the same Nyström features."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import HuberRegressor, PoissonRegressor, TweedieRegressor

from skfalkon import FalkonRegressor
from tests.reference import assert_close, curve, kernel_matrix

X, SMOOTH = curve(120)
RANDOM = np.random.default_rng(1)
y = 50 * (SMOOTH + 0.2 * RANDOM.standard_t(2, 120)) + 7
COUNTS = RANDOM.poisson(np.exp(1 + SMOOTH)).astype(float)
WEIGHTS = RANDOM.integers(0, 4, 120)
AMOUNTS = RANDOM.gamma(0.7, np.exp(2 * SMOOTH))
CENTERS, GAMMA, ALPHA = X[:20], 0.3, 0.4
FEATURES = kernel_matrix(X, CENTERS, GAMMA, "matern") @ np.linalg.inv(
    np.linalg.cholesky(kernel_matrix(CENTERS, CENTERS, GAMMA, "matern")).T
)
DEVIATIONS = abs(y.repeat(WEIGHTS) - np.median(y.repeat(WEIGHTS)))
SCALE = 1.4826 * np.median(DEVIATIONS[DEVIATIONS > 0])
ROBUST = ["absolute_error", "huber", "quantile"]
every_loss = pytest.mark.parametrize("loss", [*ROBUST, "poisson", "tweedie", "gamma"])


def regressor(loss, **params):
    usual = {"centers": CENTERS, "gamma": GAMMA, "quantile": 0.8, "tol": 1e-8, "max_iter": 300}
    return FalkonRegressor(loss=loss, random_state=0, **usual | {"alpha": ALPHA} | params)


def target(loss):
    return {"poisson": COUNTS, "tweedie": AMOUNTS * (COUNTS > 1), "gamma": AMOUNTS}.get(loss, y)


def least_pinball_objective(quantile, weights):
    """By SciPy on the dual problem, which has no kinks, and the same optimum."""

    def negative_dual(pulls):
        coef = FEATURES.T @ pulls / ALPHA
        return ALPHA / 2 * coef @ coef - pulls @ y / SCALE, FEATURES @ coef - y / SCALE

    return -minimize(
        negative_dual,
        np.zeros(len(y)),
        jac=True,
        method="SLSQP",
        bounds=np.outer(weights, [quantile - 1, quantile]),
        constraints=[{"type": "eq", "fun": np.sum, "jac": np.ones_like}],
        options={"ftol": 1e-10, "maxiter": 500},
    ).fun


@pytest.mark.parametrize(
    ("loss", "quantile", "factor"),
    [("absolute_error", 0.5, 2), ("quantile", 0.8, 1), ("quantile", 0.05, 1)],
)
def test_a_kinked_loss_reaches_its_minimum(loss, quantile, factor):
    model = regressor(loss, quantile=quantile).fit(X, y, WEIGHTS)
    short, coef = (y - model.predict(X)) / SCALE, model.dual_coef_ / SCALE
    reached = factor * WEIGHTS @ np.maximum(quantile * short, (quantile - 1) * short)
    reached += ALPHA / 2 * coef @ kernel_matrix(CENTERS, CENTERS, GAMMA, "matern") @ coef
    least = least_pinball_objective(quantile, factor * WEIGHTS)
    assert reached == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("epsilon", [1.1, 2.0])
def test_huber_equals_scikit_learn(epsilon):
    theirs = HuberRegressor(epsilon=epsilon, alpha=ALPHA, tol=1e-10, max_iter=2000)
    expected = SCALE * theirs.fit(FEATURES, y / SCALE, WEIGHTS).predict(FEATURES)
    assert_close(regressor("huber", epsilon=epsilon).fit(X, y, WEIGHTS).predict(X), expected, 1e-3)


@pytest.mark.parametrize(("intercept", "unit"), [(True, 1), (False, 1), (True, 1e-3), (True, 1e4)])
def test_poisson_equals_scikit_learn(intercept, unit):
    theirs = PoissonRegressor(
        alpha=ALPHA / WEIGHTS.sum(), fit_intercept=intercept, solver="newton-cholesky", tol=1e-10
    )
    expected = theirs.fit(FEATURES, unit * COUNTS, WEIGHTS).predict(FEATURES)
    model = regressor("poisson", fit_intercept=intercept).fit(X, unit * COUNTS, WEIGHTS)
    assert_close(model.predict(X), expected, 1e-4)


@pytest.mark.parametrize("centers", [CENTERS, "uniform"], ids=["some rows", "all rows"])
@pytest.mark.parametrize(("intercept", "unit"), [(True, 1), (False, 1), (True, 1e-6), (True, 1e6)])
@pytest.mark.parametrize(("loss", "power"), [("tweedie", 1.2), ("tweedie", 1.9), ("gamma", 2)])
def test_tweedie_and_gamma_equal_scikit_learn(loss, power, intercept, unit, centers):
    amounts, alpha = unit * target(loss), ALPHA * unit ** (2 - power)
    model = regressor(loss, power=power, alpha=alpha, fit_intercept=intercept, centers=centers)
    model.fit(X, amounts, WEIGHTS)
    root = np.linalg.cholesky(kernel_matrix(model.centers_, model.centers_, GAMMA, "matern"))
    features = kernel_matrix(X, model.centers_, GAMMA, "matern") @ np.linalg.inv(root).T
    theirs = TweedieRegressor(
        power=power,
        alpha=ALPHA / WEIGHTS.sum(),
        fit_intercept=intercept,
        solver="newton-cholesky",
        tol=1e-10,
    )
    expected = unit * theirs.fit(features, target(loss), WEIGHTS).predict(features)
    assert_allclose(model.predict(X), expected, rtol=1e-3)


def test_the_gamma_loss_follows_amounts_over_many_orders_of_magnitude():
    amounts = np.exp(8 * SMOOTH)
    model = FalkonRegressor(1e-3, loss="gamma", gamma=GAMMA).fit(X, amounts)
    assert np.median(abs(np.log(model.predict(X) / amounts))) < 0.1


@every_loss
def test_each_of_several_targets_gets_the_fit_it_would_get_alone(loss):
    targets, alphas = np.c_[target(loss), 1000 * target(loss)[::-1]], [ALPHA, 3.0]
    together = regressor(loss, alpha=alphas, tol=1e-4).fit(X, targets).predict(X)
    for column, alpha in enumerate(alphas):
        alone = regressor(loss, alpha=alpha, tol=1e-4).fit(X, targets[:, column]).predict(X)
        assert_close(together[:, column], alone, 1e-3)


@every_loss
def test_a_weight_is_a_repeated_row_and_sparse_rows_are_the_same_rows(loss):
    weighted = regressor(loss).fit(sp.csr_array(X), target(loss), WEIGHTS)
    repeated = regressor(loss).fit(X.repeat(WEIGHTS, 0), target(loss).repeat(WEIGHTS))
    assert_close(weighted.predict(X), repeated.predict(X), 1e-3)


@pytest.mark.parametrize("loss", ROBUST)
def test_neither_the_units_of_y_nor_the_size_of_its_outliers_matter(loss):
    spoiled, expected = y.copy(), regressor(loss).fit(X, y).predict(X)
    spoiled[y.argmax()], spoiled[y.argmin()] = 1e30, -1e12
    predicted = regressor(loss).fit(X, 1e-9 * spoiled + 1).predict(X)
    assert_close(1e9 * (predicted - 1), expected, 1e-3)


def test_what_rounding_left_of_zeros_does_not_set_the_scale():
    mostly_zero, model = y * (X[:, 0] > np.quantile(X[:, 0], 0.7)), regressor("absolute_error")
    expected = model.fit(X, mostly_zero).predict(X)
    assert_close(model.fit(X, mostly_zero + 1e-12 * SMOOTH).predict(X), expected, 1e-3)


def test_nor_does_a_code_for_missing_targets():
    model, missing = regressor("absolute_error"), np.arange(120) % 5 == 0
    expected = model.fit(X, np.where(missing, 1e4, y)).predict(X)
    assert_close(model.fit(X, np.where(missing, 1e30, y)).predict(X), expected, 1e-3)


@pytest.mark.parametrize("loss", ["absolute_error", "poisson"])
def test_several_targets_stop_early_as_one_does(loss):
    one, two = (
        regressor(loss, alpha=1e-5, centers=X[:50]).fit(X[:60], Y[:60], X_val=X[60:], y_val=Y[60:])
        for Y in (target(loss), np.c_[target(loss), target(loss)])
    )
    assert two.n_iter_ == one.n_iter_ == np.argmax(one.validation_scores_) + 6
    assert_close(two.predict(X)[:, 1], one.predict(X), 1e-6)


def test_a_quantile_without_its_loss_is_not_ignored_in_silence():
    with pytest.warns(UserWarning, match=r"quantile=0\.8 has no effect.*loss='quantile'"):
        regressor("squared_error").fit(X, y)
    with pytest.warns(UserWarning, match=r"power=1\.2 has no effect.*loss='tweedie'"):
        FalkonRegressor(power=1.2).fit(X, y)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_many_outliers_do_not_loosen_the_tolerance(loss):
    spoiled = np.where(np.arange(120) % 5, y, 1e4 * y)
    usual = regressor(loss, tol=FalkonRegressor().tol).fit(X, spoiled)
    assert_close(usual.predict(X), regressor(loss).fit(X, spoiled).predict(X), 0.05)


@pytest.mark.parametrize(
    ("loss", "expected"), [("absolute_error", 2), ("quantile", 4), ("poisson", 20)]
)
def test_equal_rows_give_their_median_quantile_or_mean(loss, expected):
    rows, targets = np.repeat([[0.0], [5.0]], 5, axis=0), np.array([1, 2, 2, 4, 91] * 2, float)
    targets[5:] *= 3
    model = FalkonRegressor(1e-6, loss=loss, quantile=0.7, gamma=1.0).fit(rows, targets)
    assert_allclose(model.predict([[0], [5]]), [expected, 3 * expected], rtol=0.01)


@every_loss
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_a_constant_target(loss, value):
    if (loss, value) == ("gamma", 0):
        with pytest.raises(ValueError, match=r"y has zeros.*loss='tweedie'"):
            regressor(loss).fit(X, np.zeros(120))
        return
    assert_allclose(regressor(loss).fit(X, np.full(120, value)).predict(X), value, atol=1e-5)


@every_loss
def test_too_few_iterations_are_reported(loss):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        regressor(loss, max_iter=1).fit(X, target(loss))


@every_loss
def test_a_warm_start_ends_where_a_cold_one_does(loss):
    model = regressor(loss, alpha=5.0, warm_start=True).fit(X, target(loss))
    model.set_params(alpha=ALPHA).fit(X, target(loss))
    assert_close(model.predict(X), clone(model).fit(X, target(loss)).predict(X), 1e-3)


def test_a_fitted_model_keeps_its_link_when_the_parameter_changes():
    model = regressor("poisson").fit(X, COUNTS)
    expected = model.predict(X)
    assert_allclose(model.set_params(loss="squared_error").predict(X), expected)


def test_negative_counts_are_refused():
    with pytest.raises(ValueError, match=r"never negative, but y goes down to -2\. Correct"):
        regressor("poisson").fit(X, COUNTS - 2)


def test_a_count_that_overflows_is_refused():
    model = FalkonRegressor(loss="poisson", kernel="linear").fit(X, COUNTS)
    with pytest.raises(ValueError, match=r"overflowed.*Clip"):
        model.predict(1e6 * X)


@every_loss
def test_what_needs_the_squared_loss_says_so(loss):
    with pytest.raises(AttributeError) as raised:
        regressor(loss).partial_fit(X, target(loss))
    assert "partial_fit needs loss='squared_error'" in str(raised.value.__cause__)
    with pytest.raises(ValueError, match=r"uncertainty=True needs loss='squared_error'"):
        regressor(loss, uncertainty=True).fit(X, target(loss))


@pytest.mark.parametrize("spoiled", [False, True])
def test_a_large_robust_fit_starts_from_least_squares_unless_outliers_spoil_that(spoiled):
    """From zero, the first step leaves a median error of over 0.5 on clean targets."""
    rows, clean = curve(6000, n_features=5, noise=0)
    targets = np.where(spoiled & (np.arange(6000) % 50 == 0), 1e5, clean)
    model = FalkonRegressor(1e-3, loss="absolute_error", gamma=0.1, n_centers=1000, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.set_params(max_iter=200 if spoiled else 1).fit(rows, targets)
    assert np.median(abs(model.predict(rows) - clean)) < (0.03 if spoiled else 0.05)
