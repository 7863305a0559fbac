"""`learn="warp"`."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from skfalkon._search import winner
from skfalkon._tuning.descent.warps import place_knots
from tests.reference import assert_close, curve

pytestmark = pytest.mark.usefixtures("short_walks")

EVERYTHING = ["gamma", "alpha", "warp"]


def step(n_rows, seed=0):
    X = curve(n_rows, seed=seed)[0]
    X[:, 2] = X[:, 2] > 0
    return X, 2.0 * (X[:, 0] > 0.3) + 0.3 * X[:, 1] + X[:, 2]


def search(estimator=None, **params):
    settings = {"gamma_shape": "diagonal", "cv": ShuffleSplit(1, random_state=0), "max_iter": 40}
    settings |= {"learn": EVERYTHING, "random_state": 0, "error_score": "raise"}
    return GradientKernelSearchCV(estimator or FalkonRegressor(), **settings | params)


def test_a_warp_finds_a_threshold_and_is_a_plain_parameter():
    X, y = step(800)
    warped, plain = search().fit(X, y), search(learn="auto").fit(X, y)
    assert 1 - warped.score(*step(2000, 1)) < 0.5 * (1 - plain.score(*step(2000, 1)))
    assert "warp" not in plain.best_params_ and plain.best_estimator_.warp_ is None
    (knots, images), _, two_valued = warped.best_params_["warp"]
    assert (
        knots[np.argmax(np.diff(images) / np.diff(knots))] == pytest.approx(0.3, abs=0.05)
        and two_valued is None
    )
    assert np.interp(X[:, 0], knots, images).std() == pytest.approx(X[:, 0].std(), rel=0.1)
    again = clone(warped.estimator).set_params(**warped.best_params_).fit(X, y)
    assert_close(again.predict(X), warped.predict(X), 1e-9)


@pytest.mark.parametrize(
    "params",
    [
        *({"optimizer": name} for name in ("lbfgs", "autosgd", "natural", "natural_cg")),
        *({"objective": name} for name in ("loo", "gcv", "evidence", "complexity")),
        {"gamma_shape": "full"},
        {"gamma_shape": "isotropic"},
        {"learn": "warp"},
        {"learn": ["warp", "centers"]},
    ],
    ids=str,
)
def test_with_each_optimizer_and_objective(params):
    fitted = search(FalkonRegressor(n_centers=40), max_iter=8, **params).fit(*step(200))
    knots, images = fitted.best_params_["warp"][0]
    slopes = np.diff(images) / np.diff(knots)
    assert fitted.n_iter_ > 1 and slopes[np.abs(knots[1:] - 0.3) < 0.3].max() > 1.5 * np.median(
        slopes
    )


def test_the_estimators_own_warp_is_kept_unless_it_is_learned():
    X, y = step(300)
    warp = [([-3, 0.25, 0.35, 3], [0, 1, 1000, 1001]), None, None]
    fitted = search(FalkonRegressor(warp=warp), learn="auto").fit(X, y)
    assert "warp" not in fitted.best_params_ and fitted.score(*step(500, 1)) > 0.98
    assert_array_equal(fitted.best_estimator_.warp_[0], warp[0])
    learned = search(FalkonRegressor(warp=warp), max_iter=8).fit(X, y).best_params_["warp"]
    assert_array_equal(learned[0][0], warp[0][0])
    assert learned[1] is not None


def test_a_splits_warps_are_carried_to_all_rows(monkeypatch):
    monkeypatch.setattr(winner, "_FEWEST_TO_CONTINUE", 0)
    fitted = search(keep_cv_estimators=True).fit(*step(400))
    assert_array_equal(fitted.best_estimator_.warp_[0][0], fitted.cv_estimators_[0].warp_[0][0])


def test_columns_of_two_values_leave_nothing_to_learn():
    X, y = step(100)
    assert search(learn="warp").fit(X > 0, y).best_estimator_.warp_ is None


def test_sparse_rows_are_refused():
    X, y = step(100)
    with pytest.raises(ValueError, match="learn='warp' needs dense rows"):
        search(error_score=np.nan).fit(sp.csr_array(X), y)


def test_knots_surround_a_threshold_and_resolve_the_rest_of_a_mostly_zero_column():
    column = np.r_[np.zeros(5000), np.arange(1.0, 201)]
    knots = place_knots(column, 1.0 * (column[:, None] > 77), np.ones(len(column)))
    assert {0, 77, 78, 200} <= set(knots) and np.diff(knots).max() < 20


def test_values_that_differ_only_by_rounding_get_one_knot():
    column = np.sin(np.arange(240) * 2 * np.pi / 24)
    assert len(np.unique(column)) > 100
    assert len(place_knots(column, column[:, None], np.ones(240))) == 13
