"""The search descends on, and chooses by, a regressor's own loss."""

import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from tests.reference import curve

X, CLEAN = curve(500, n_features=5, noise=0)
NEW, TRUTH = curve(500, n_features=5, noise=0, seed=1)
RANDOM = np.random.default_rng(2)
NOISY = CLEAN + 0.1 * RANDOM.standard_normal(500)
SPOILED = np.where(RANDOM.random(500) < 0.04, 1000 * NOISY, NOISY)


def search(model, y, **params):
    once = ShuffleSplit(1, test_size=0.2, random_state=0)
    usual = {"cv": once, "gamma_shape": "diagonal", "max_iter": 30, "random_state": 0}
    return GradientKernelSearchCV(model, **usual | params).fit(X, y)


def gain(found, model, y, truth):
    """The tuned model's mean distance from the truth, over the untuned one's."""
    return abs(found.predict(NEW) - truth).mean() / abs(model.fit(X, y).predict(NEW) - truth).mean()


@pytest.mark.parametrize(
    ("loss", "optimizer"), [("absolute_error", "adam"), ("huber", "adam"), ("huber", "lbfgs")]
)
@pytest.mark.usefixtures("short_walks")
def test_outliers_do_not_hide_the_columns_that_matter(loss, optimizer):
    model = FalkonRegressor(loss=loss, n_centers=60, random_state=0)
    found = search(model, SPOILED, optimizer=optimizer, max_iter=30 if optimizer == "adam" else 8)
    gamma = found.best_estimator_.gamma_
    assert gamma[0] > 10 * gamma[1:4].max()
    assert abs(found.predict(NEW) - TRUTH).mean() < 0.08


def test_a_quantile_finds_a_column_that_only_moves_the_spread():
    noise = np.random.default_rng(3).uniform(-1, 1, (2, 500))
    y, y_new = (1.1 + np.sin(2 * np.array([X[:, 2], NEW[:, 2]]))) * noise
    found = search(FalkonRegressor(loss="quantile", quantile=0.9, n_centers=60), y)
    assert found.best_estimator_.gamma_.argmax() == 2
    assert 0.84 < np.mean(y_new < found.predict(NEW)) < 0.95


@pytest.mark.parametrize("loss", ["tweedie", "gamma"])
@pytest.mark.usefixtures("short_walks")
def test_amounts(loss):
    amounts = np.random.default_rng(3).gamma(4, 250 * np.exp(CLEAN))
    model = FalkonRegressor(loss=loss, n_centers=60, random_state=0)
    found = search(model, amounts, max_iter=15)
    assert found.best_estimator_.gamma_.argmax() == 0
    assert gain(found, model, amounts, 1000 * np.exp(TRUTH)) < 0.6


@pytest.mark.parametrize("n_targets", [1, 2])
@pytest.mark.usefixtures("short_walks")
def test_counts(n_targets):
    counts = np.random.default_rng(3).poisson(np.exp(1 + CLEAN), (n_targets, 500)).T
    model = FalkonRegressor(loss="poisson", n_centers=60, random_state=0)
    found = search(model, counts, max_iter=15)
    assert found.best_estimator_.gamma_.argmax() == 0
    assert gain(found, model, counts, np.exp(1 + TRUTH)[:, None]) < 0.6
