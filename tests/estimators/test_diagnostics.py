"""Data that defeats the defaults is warned of, and ordinary data is not."""

import pickle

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


SPOILT = {
    "a row": spoilt(5),
    "standardised": StandardScaler().fit_transform(spoilt(5)),
    "a value": spoilt((5, 2)),
    "a code for missing": spoilt((slice(20), 2), -9999),
    "few rows": spoilt(5)[:15],
    "a common code": spoilt((slice(150), 2)),
    "indicators": np.where(spoilt(5) > 9, 999_999.0, X > 0)[:, :3],
    "sparse, far from zero": sp.csr_array(spoilt(5, 1e4) + 100),
    "sparse": sp.csr_array(spoilt(5) * (np.abs(X) > 0.5)),
}


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("kernel", ["matern", "laplacian"])
@pytest.mark.parametrize("name", SPOILT)
def test_outliers_that_decide_gamma(name, kernel, method):
    rows = SPOILT[name]
    model = FalkonRegressor(kernel=kernel, n_centers=9, random_state=0)
    with pytest.warns(UserWarning, match="outlying rows decide gamma='scale'.*clip") as caught:
        getattr(model, method)(rows, y[: rows.shape[0]])
    assert caught[0].filename == __file__
    deviations = (rows.toarray() if sp.issparse(rows) else rows).std(axis=0)
    assert model.gamma_ == pytest.approx(1 / np.sum(deviations ** (2 if kernel == "matern" else 1)))


@pytest.mark.parametrize(
    "rows",
    [X * [1e6, 1, 1, 1], np.exp(X), X > 2.7, X + 1e9, sp.csr_array(X * (X > 2))],
    ids=["unscaled", "skewed", "rare indicators", "far from zero", "sparse"],
)
def test_ordinary_rows_are_not_outliers(rows):
    assert FalkonClassifier(n_centers=20).fit(rows, y > 0).gamma_ > 0


def test_an_outlier_without_a_say_in_gamma():
    assert FalkonRegressor(gamma=0.25, n_centers=200).fit(spoilt(5), y).score(X, y) > 0.8
    assert FalkonRegressor(n_centers=200).fit(spoilt(5), y, np.arange(3000) != 5).score(X, y) > 0.8


def stream(rows, size, **params):
    model = FalkonRegressor(n_centers=100, random_state=0, **params).partial_fit(
        rows[:300], y[:300]
    )
    for start in range(300, len(rows), size):
        model = pickle.loads(pickle.dumps(model))
        model.partial_fit(rows[start : start + size], y[start : min(start + size, len(rows))])
    return model


@pytest.mark.parametrize("kernel", ["matern", "rbf", "laplacian"])
@pytest.mark.parametrize("size", [9, 300])
def test_a_stream_that_drifts_from_its_centres_warns_once(size, kernel):
    with pytest.warns(UserWarning, match="far from every centre.*Shuffle") as caught:
        stream(np.c_[np.linspace(0, 6, 1200), X[:1200, 1:]], size, kernel=kernel)
    assert caught[0].filename == __file__ and len(caught) == 1


@pytest.mark.parametrize(
    "rows", [X, np.exp(X), curve(3000, 60)[0], X > 0, spoilt(slice(400, 403))], ids=range(5)
)
def test_a_steady_stream_does_not_warn(rows):
    centers = {"centers": np.unique(rows, axis=0)} if rows.dtype == bool else {}
    assert stream(rows[:600], 3, **centers).n_iter_ == 1


@pytest.mark.parametrize("centers", [np.r_[X[:99], X[:99]], 0.3 * X[:200]], ids=["twice", "narrow"])
def test_a_steady_stream_does_not_warn_of_the_callers_centres(centers):
    assert stream(X[:900], 100, centers=centers).n_iter_ == 1
