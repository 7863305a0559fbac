import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.base import clone
from sklearn.metrics import log_loss

from skfalkon import FalkonClassifier
from skfalkon._estimators.fitting import held_out
from skfalkon._model import Link
from tests.reference import assert_close


def noisy_classes(n_rows, n_classes, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, 4))
    truth = softmax(2 * np.sin(X[:, :n_classes]), axis=1)
    return X, (random.random((n_rows, 1)) > truth.cumsum(axis=1)).sum(axis=1), truth


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_agree_with_predict(n_classes, loss):
    X, y, _ = noisy_classes(200, n_classes)
    model = FalkonClassifier(kernel="rbf", loss=loss, fit_intercept=False).fit(X, y)
    # Far away, the scores are too small to move a probability.
    rows = np.concatenate([X * factor for factor in (1, 5, 8, 12, 100)])
    probabilities = model.predict_proba(rows)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(rows))
    assert_array_equal(model.predict_log_proba(rows).argmax(axis=1), model.predict(rows))
    assert_allclose(np.exp(model.predict_log_proba(rows)), probabilities)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "params", [{}, {"n_centers": 600}, {"n_centers": 600, "solver": "cg"}], ids=str
)
def test_an_overfitted_model_is_not_overconfident(params, n_classes):
    X, y, _ = noisy_classes(1000, n_classes)
    X_test, y_test, _ = noisy_classes(4000, n_classes, seed=1)
    model = FalkonClassifier(1e-3, gamma=2.0, random_state=0, **params).fit(X, y)
    assert model.score(X, y) > model.score(X_test, y_test) + 0.15
    reached, losses = log_loss(y_test, model.predict_proba(X_test)), []
    for slope in np.geomspace(0.1, 10, 15):
        model._link = Link.linear(slope).state()
        losses.append(log_loss(y_test, model.predict_proba(X_test)))
    assert reached < 1.04 * min(losses)


@pytest.mark.parametrize("n_centers", [10, 100])
def test_held_out_scores_equal_refits_without_the_row_and_its_centre(n_centers, monkeypatch):
    X, y, _ = noisy_classes(25, 3)
    weights, seen = np.linspace(0.5, 3, 25), []
    monkeypatch.setattr(held_out, "fit_link", lambda *arguments: seen.append(arguments))
    model = FalkonClassifier(gamma=0.3, n_centers=n_centers, random_state=0).fit(X, y, weights)
    expected = []
    for i in range(25):
        centers = model.centers_[(model.centers_ != X[i]).any(axis=1)]
        refit = clone(model).set_params(centers=centers).fit(X, y, weights * (np.arange(25) != i))
        expected.append(refit.decision_function(X[[i]])[0])
    scores, sample, _ = seen[0]
    rows = np.searchsorted(weights, sample.weights)
    assert len(set(rows)) == 25
    assert_close(scores, np.array(expected)[rows], 1e-7)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_class_weight_multiplies_the_sample_weight(loss):
    X, y, _ = noisy_classes(120, 3)
    weights = np.linspace(0.5, 3, 120)
    balanced = weights.sum() / 3 / np.bincount(y, weights)
    for class_weight, factors in (({0: 4.0}, np.array([4, 1, 1])), ("balanced", balanced)):
        model = FalkonClassifier(loss=loss, random_state=0)
        expected = clone(model).fit(X, y, weights * factors[y]).predict_proba(X)
        model.set_params(class_weight=class_weight).fit(X, y, weights)
        assert_close(model.predict_proba(X), expected, 1e-8)


def test_multilabel_is_one_problem_for_each_label():
    X, _, _ = noisy_classes(150, 2)
    model = FalkonClassifier().fit(X, X[:, :3] > 0.5)
    single = FalkonClassifier().fit(X, X[:, 1] > 0.5)
    assert_close(model.decision_function(X)[:, 1], single.decision_function(X), 1e-9)
    assert_array_equal(model.predict_proba(X) > 0.5, model.predict(X))
