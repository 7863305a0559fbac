"""A stream's centres keep up with its rows, and a stream goes on from a fit."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.metrics import log_loss

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._estimators.fitting.streams import following
from tests.large.test_partial_fit import stream
from tests.reference import KERNELS, assert_close

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RANDOM = np.random.default_rng(0)
ROWS = RANDOM.uniform(0, 10, (4000, 2))
VALUES = np.sin(ROWS[:, 0]) + np.cos(ROWS[:, 1]) + 0.1 * RANDOM.standard_normal(4000)
ORDER = np.argsort(ROWS[:3000, 0])
X, y, TEST = ROWS[ORDER], VALUES[ORDER], (ROWS[3000:], VALUES[3000:])


@pytest.mark.parametrize("size", [25, 300, 1400])
@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": "rbf"},
        {"kernel": "laplacian"},
        {"dtype": "float32"},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_sorted_rows_score_as_in_one_fit(params, size):
    model = FalkonRegressor(n_centers=150, random_state=0, **params)
    expected = clone(model).fit(X, y).score(*TEST)
    assert stream(model, X, y, range(size, 3000, size)).score(*TEST) > expected - 0.02
    assert len(model.centers_) == 150 and np.histogram(model.centers_[:, 0], 3)[0].min() > 25


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("make", [np.asarray, sp.csr_array])
def test_fewer_rows_than_centres_give_the_model_of_one_fit(kernel, make):
    model, rows = FalkonRegressor(**KERNELS[kernel]), make(X[::30])
    expected = clone(model).fit(rows, y[::30]).predict(rows)
    assert_close(stream(model, rows, y[::30], [1, 2, 3, 50]).predict(rows), expected, 1e-5)


def test_a_sample_stands_in_for_many_more_rows(monkeypatch):
    monkeypatch.setattr(following, "_FEWEST_ROWS", 0)
    model, weights = FalkonRegressor(n_centers=50, random_state=0), RANDOM.lognormal(size=3000)
    stream(model, X, y, range(100, 3000, 100), weights)
    kept, _, kept_weights = model._stream.kept
    assert len(kept) < 900 and kept_weights.sum() == pytest.approx(weights.sum(), rel=0.1)
    same = FalkonRegressor(centers=model.centers_, gamma=model.gamma_).fit(X, y, weights)
    assert model.score(*TEST) > same.score(*TEST) - 0.01


def test_saving_and_predicting_on_the_way_change_nothing():
    model = FalkonRegressor(n_centers=100, random_state=0)
    expected = stream(clone(model), X, y, range(70, 3000, 70)).predict(X)
    for first in range(0, 3000, 70):
        model.partial_fit(X[first : first + 70], y[first : first + 70]).predict(X[:1])
        model = pickle.loads(pickle.dumps(model))
    assert_close(model.predict(X), expected, 1e-7)


def test_given_centres_and_gamma_stay():
    model = stream(FalkonRegressor(centers=X[:40]), X, y, [100, 900])
    assert_array_equal(model.centers_, X[:40])
    assert stream(FalkonRegressor(n_centers=40, gamma=0.3), X, y, [100, 900]).gamma_ == 0.3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_chunk_that_would_wait_is_refused_at_once():
    model = FalkonRegressor(kernel="poly").partial_fit(X[:50], y[:50])
    before = model.predict(X)
    with pytest.raises(ValueError, match="overflow"):
        model.partial_fit(X[:5], 1e200 * y[:5])
    assert_close(model.predict(X), before, 1e-9)


def test_classes_that_come_one_after_another():
    labels, truth = np.digitize(y, [-0.5, 0.5]), np.digitize(TEST[1], [-0.5, 0.5])
    model, order = FalkonClassifier(n_centers=200, random_state=0), np.argsort(labels)
    expected = clone(model).fit(X, labels).score(TEST[0], truth)
    stream(model, X[order], labels[order], range(100, 3000, 100), classes=[0, 1, 2])
    assert model.score(TEST[0], truth) > expected - 0.02


@pytest.mark.parametrize("kernel", [name for name in KERNELS if name != "sigmoid"])
def test_after_a_fit_of_few_rows_it_is_as_if_they_were_streamed(kernel):
    model = FalkonRegressor(gamma=0.2, **{k: v for k, v in KERNELS[kernel].items() if k != "gamma"})
    expected = clone(model).fit(ROWS[:150], VALUES[:150]).predict(TEST[0])
    model.fit(ROWS[:100], VALUES[:100]).partial_fit(ROWS[100:150], VALUES[100:150])
    assert_close(model.predict(TEST[0]), expected, 1e-3)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_chunk_of_hardly_any_weight_leaves_a_fit_as_it_is(kernel):
    model = FalkonRegressor(n_centers=30, random_state=0, **KERNELS[kernel]).fit(X, y)
    before = model.predict(X)
    assert_close(model.partial_fit(X[:2], y[:2], [1e-9, 1e-9]).predict(X), before, 1e-3)


@pytest.mark.parametrize("kernel", ["matern", "rbf"])
def test_after_a_fit_of_many_rows(kernel):
    model = FalkonRegressor(kernel=kernel, n_centers=150, uncertainty=True, random_state=0)
    whole = clone(model).fit(X, y)
    before, noise = model.fit(X[:1500], y[:1500]).predict(X[:1500]), model.noise_variance_
    assert_close(model.partial_fit(X[:1], y[:1]).predict(X[:1500]), before, 0.02)
    assert model.noise_variance_ == pytest.approx(noise, rel=0.02)
    assert stream(model, X[1500:], y[1500:], [9, 700]).score(*TEST) > whole.score(*TEST) - 0.02


def test_a_classifier_keeps_its_probabilities_after_a_fit():
    model = FalkonClassifier(n_centers=150, random_state=0).fit(X, y > 0)
    before = log_loss(TEST[1] > 0, model.predict_proba(TEST[0]))
    model.partial_fit(X[y > 0][:10], [True] * 10)
    assert log_loss(TEST[1] > 0, model.predict_proba(TEST[0])) == pytest.approx(before, rel=0.03)


def test_a_fit_that_a_stream_cannot_go_on_from():
    model = FalkonRegressor(n_centers=20, loss="huber").fit(X, y).set_params(loss="squared_error")
    with pytest.raises(ValueError, match=r"only under the squared loss.*clone"):
        model.partial_fit(X, y)
    with pytest.raises(ValueError, match="as many targets"):
        model.fit(X, y).partial_fit(X, np.c_[y, y])
