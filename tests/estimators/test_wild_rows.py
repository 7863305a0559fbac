"""gamma="scale" is that of most rows, whatever a few cells or weights are."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler

from skfalkon import FalkonClassifier, FalkonRegressor
from tests.reference import curve

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
X, y = curve(3000, n_features=4)


def spoilt(where, value=999_999.0):
    rows = X.copy()
    rows[where] = value
    return rows


def plain_gamma(rows, kernel="matern", weights=None):
    rows = rows.toarray() if sp.issparse(rows) else rows.astype(float)
    variances = np.average((rows - np.average(rows, 0, weights)) ** 2, 0, weights)
    return 1 / np.sum(variances ** (1 if kernel == "matern" else 0.5))


SPOILT = {
    "a row": spoilt(5),
    "standardised": StandardScaler().fit_transform(spoilt(5)),
    "a value": spoilt((5, 2)),
    "a mild value": spoilt((5, 2), 400),
    "a code for missing": spoilt((slice(20), 2), -9999),
    "a common code": spoilt((slice(150), 2)),
    "indicators": np.where(spoilt(5) > 9, 999_999.0, X > 0)[:, :3],
    "sparse, far from zero": sp.csr_array(spoilt(5, 1e4) + 100),
    "sparse": sp.csr_array(spoilt(5) * (np.abs(X) > 0.5)),
}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("kernel", ["matern", "laplacian"])
@pytest.mark.parametrize("name", SPOILT)
def test_wild_cells(name, kernel, method):
    model = getattr(FalkonRegressor(kernel=kernel, n_centers=9), method)(SPOILT[name], y)
    assert model.gamma_ == pytest.approx(plain_gamma(SPOILT[name][150:], kernel), rel=0.05)


@pytest.mark.parametrize(("dtype", "value"), [("float32", 1e9), ("float64", 1e30)])
def test_the_other_rows_keep_their_digits(dtype, value):
    model = FalkonRegressor(n_centers=200, dtype=dtype, random_state=0)
    clean = model.fit(X, y).score(X[9:], y[9:])
    assert model.fit(spoilt(5, value), y).score(X[9:], y[9:]) == pytest.approx(clean, abs=0.01)


def test_a_wild_row_among_few():
    model = FalkonRegressor().fit(spoilt(5)[:15], y[:15])
    assert model.gamma_ == pytest.approx(plain_gamma(np.delete(X[:15], 5, axis=0)))


@pytest.mark.parametrize("n_heavy", [1, 3])
def test_a_few_heavy_rows(n_heavy):
    rows = np.r_[X[:n_heavy] / 10, X[n_heavy:]]
    model = FalkonRegressor(n_centers=50).fit(rows, y, np.where(np.arange(3000) < n_heavy, 1e7, 1))
    assert model.gamma_ == pytest.approx(plain_gamma(X), rel=0.05)


@pytest.mark.parametrize(
    "rows",
    [X * [1e6, 1, 1, 1], np.exp(X), X > 2.7, X + 1e9, sp.csr_array(X * (X > 2))],
    ids=["unscaled", "skewed", "rare indicators", "far from zero", "sparse"],
)
@pytest.mark.parametrize("weights", [None, np.exp(X[:, 0])], ids=["even", "uneven"])
def test_ordinary_rows_give_the_variances(rows, weights):
    model = FalkonClassifier(n_centers=20).fit(rows, y > 0, weights)
    assert model.gamma_ == pytest.approx(plain_gamma(rows, weights=weights))


def test_a_code_for_missing_that_goes_with_the_target_does_not():
    model = FalkonRegressor(n_centers=20).fit(spoilt((np.argsort(-y)[:100], 0)), np.exp(3 * y))
    assert model.gamma_ == pytest.approx(plain_gamma(X), rel=0.05)


@pytest.mark.parametrize("order", [1, -1])
def test_a_long_tail_counts_in_a_stream_too(order):
    rows = (np.geomspace(0.01, 100, 1500)[:, None] * np.c_[np.ones(1500), np.tanh(X[:1500, 0])])[
        ::order
    ]
    model, target = FalkonRegressor(n_centers=100, random_state=0), np.sin(rows[:, 0] / 20)
    for part in np.split(np.arange(1500), 10):
        model.partial_fit(rows[part], target[part])
    assert model.score(rows, target) > 0.9


def test_far_rows_that_explain_the_target_count():
    rows = spoilt((slice(60), 0), 500 + 100 * X[:60, 1])
    model = FalkonClassifier(n_centers=20).fit(rows, np.arange(3000) < 60)
    assert model.gamma_ == pytest.approx(plain_gamma(rows))
