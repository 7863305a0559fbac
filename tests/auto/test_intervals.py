"""Conformal intervals: the band of one target, and `predict_interval` around it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from skfalkon import AutoFalkonRegressor, FalkonRegressor
from skfalkon._auto.intervals import Band, Errors
from skfalkon._tuning.clock import Clock
from tests.auto.tables import flats
from tests.auto.test_estimators import ONCE
from tests.reference import curve

pytestmark = pytest.mark.usefixtures("brief")


def band_of(residuals, X=None, weights=None):
    n_rows = len(residuals)
    X = curve(n_rows)[0] if X is None else X
    weights = np.ones(n_rows) if weights is None else weights
    errors = Errors(X, np.zeros(n_rows), residuals, weights, np.arange(n_rows) % 5)
    return Band.of(errors, FalkonRegressor(random_state=0), Clock())


def covered(y, bounds):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.mark.parametrize("spoiled", [False, True])
def test_the_width_follows_one_column_of_many(spoiled):
    """The coverage of one draw of 1000 rows has a standard error of 0.01, so there are four."""
    random = np.random.default_rng(0)
    X = random.standard_normal((9000, 20))
    errors = (0.1 + abs(X[:, 7])) * random.standard_normal(9000)
    errors[::100] *= 1e6 if spoiled else 1
    bands = [band_of(errors[rows], X[rows]) for rows in np.arange(4000).reshape(4, -1)]
    bounds = np.array([band(X[4000:], np.zeros(5000), 0.9) for band in bands])
    calm, widths = abs(X[4000:, 7]) < 0.5, np.ptp(bounds, axis=2).mean(axis=0)
    hits = covered(errors[4000:], bounds).mean(axis=0)
    assert hits.mean() == pytest.approx(0.9, abs=0.015)
    assert 0.85 < hits[~calm].mean() < 0.95 and widths[calm].mean() < widths[~calm].mean() / 2


def test_a_size_that_cannot_be_learned_does_not_lower_the_coverage():
    random, hits = np.random.default_rng(0), []
    for _ in range(8):
        X, errors = random.standard_normal((560, 30)), random.standard_normal(560)
        hits += [covered(errors[60:], band_of(errors[:60], X[:60])(X[60:], np.zeros(500), 0.8))]
    assert 0.78 < np.mean(hits) < 0.86


@pytest.mark.parametrize(("coverage", "ranks"), [(0.95, [1, 39]), (0.9, [2, 38]), (0.88, [2, 38])])
def test_the_bounds_are_the_order_statistics_that_count_the_new_row(coverage, ranks):
    band = band_of(np.arange(39.0, 0, -1))
    assert band.most_coverage == pytest.approx(0.95)
    assert_allclose(band(np.zeros((1, 3)), np.array([100.0]), coverage)[0] - 100, ranks)


def test_heavier_rows_count_for_more():
    errors = np.random.default_rng(0).standard_normal(2000) * np.tile([1, 10], 1000)
    bounds = band_of(errors, weights=np.tile([1000.0, 1], 1000))(curve(99)[0], np.zeros(99), 0.9)
    assert_allclose(bounds.mean(axis=0), [-1.645, 1.645], atol=0.2)


def test_a_model_without_errors_has_no_width():
    X, y = curve(80)
    band = Band.of(Errors(X, y, y, np.ones(80), np.arange(80) % 5), FalkonRegressor(), Clock())
    assert_array_equal(band(X[:1], np.array([2.0]), 0.9), [[2, 2]])


@pytest.mark.parametrize("events", [0, 1, -1])
def test_a_common_target_stays_within_when_the_predictions_shift_a_little(events):
    X, y = curve(200)[0], events * (np.arange(200.0) % 40 == 0)
    predictions = np.linspace(0.01, 0.011, 200)
    errors = Errors(X, predictions, y, np.ones(200), np.arange(200) % 5)
    band = Band.of(errors, FalkonRegressor(random_state=0), Clock())
    for shift in (-0.01, 0.01):
        assert_array_equal(covered(y, band(X, predictions + shift, 0.9)), y == 0)


def test_a_raw_table_with_two_targets():
    def dearer_is_noisier(n_rows, seed):
        table, rent = flats(n_rows, seed)
        noise = np.random.default_rng(seed).standard_normal(n_rows)
        return table, np.c_[rent * (1 + 0.3 * noise), -rent / 1000]

    model = AutoFalkonRegressor(cv=2, random_state=0).fit(*dearer_is_noisier(400, 0))
    table, y = dearer_is_noisier(2000, 1)
    narrow, wide = (model.predict_interval(table, coverage) for coverage in (0.5, 0.9))
    assert wide.shape == (2000, 2, 2)
    assert_allclose(covered(y, wide).mean(axis=0), 0.92, atol=0.05)
    assert (wide[..., 0] < narrow[..., 0]).all() and (narrow[..., 1] < wide[..., 1]).all()
    assert np.corrcoef(np.ptp(wide[:, 0], axis=1), model.predict(table)[:, 0])[0, 1] > 0.7
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_interval(table[:1]), wide[:1], 1e-6)


def test_what_cannot_be_given_is_said():
    X, y = curve(30)
    with pytest.raises(NotFittedError):
        AutoFalkonRegressor().predict_interval(X)
    model = AutoFalkonRegressor(**ONCE).fit(X, y)
    for coverage in (90, 1, 0, "0.9", np.nan):
        with pytest.raises(ValueError, match="between 0 and 1, such as"):
            model.predict_interval(X, coverage)
    with pytest.warns(UserWarning, match=r"9 held-out rows .* of 0\.8 at most.*more rows"):
        assert_array_equal(model.predict_interval(X), model.predict_interval(X, 0.8))
