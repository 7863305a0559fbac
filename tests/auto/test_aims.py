"""A `scoring` chooses the loss of a regressor, and the threshold of a classifier."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.metrics import check_scoring, make_scorer

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor
from skfalkon._auto.aims import Aim, best_threshold
from skfalkon._auto.blend import blend_weights
from skfalkon._validation import Dataset, Scorer
from tests.auto.test_estimators import ONCE
from tests.reference import curve

pytestmark = pytest.mark.usefixtures("brief")
RANDOM = np.random.default_rng(0)
X, LEVEL = curve(2400)
NEW, X = X[400:], X[:400]
PRICES = np.exp(3 + LEVEL + RANDOM.normal(0, 0.7, 2400))
COSTS = PRICES * (RANDOM.random(2400) < expit(2 * LEVEL))
LABELS = np.where(RANDOM.random(2400) < expit(1.5 * LEVEL - 2), "yes", "no")
RMSLE = "neg_root_mean_squared_log_error"
F1 = make_scorer(metrics.f1_score, pos_label="yes")


@pytest.mark.parametrize(
    ("scoring", "aim"),
    [
        (None, Aim()),
        ("neg_root_mean_squared_error", Aim()),
        (lambda model, X, y: 0.0, Aim()),
        ("neg_mean_absolute_error", Aim("absolute_error")),
        ("neg_mean_squared_log_error", Aim("squared_log_error")),
        (make_scorer(metrics.root_mean_squared_log_error), Aim("squared_log_error")),
        ("neg_mean_poisson_deviance", Aim("poisson")),
        ("neg_mean_gamma_deviance", Aim("gamma")),
        (make_scorer(metrics.d2_tweedie_score, power=1.2), Aim("tweedie", power=1.2)),
        (make_scorer(metrics.d2_tweedie_score), Aim()),
        (make_scorer(metrics.d2_pinball_score, alpha=0.9), Aim("quantile", 0.9)),
    ],
)
def test_a_metric_names_its_loss(scoring, aim):
    assert Aim.for_scoring(scoring) == aim


def test_a_loss_that_is_given_is_kept():
    model = AutoFalkonRegressor(scoring="neg_mean_absolute_error", **ONCE)
    assert model.fit(X[:40], PRICES[:40]).estimators_[0].loss == "absolute_error"
    model.set_params(loss="squared_error")
    assert model.fit(X[:40], PRICES[:40]).estimators_[0].loss == "squared_error"


def test_the_log_error_is_the_logarithm_taken_by_hand():
    model = AutoFalkonRegressor("squared_log_error", **ONCE).fit(X, COSTS[:400])
    by_hand = AutoFalkonRegressor(**ONCE).fit(X, np.log1p(COSTS[:400]))
    assert (by_hand.predict(NEW) < 0).any()
    assert_allclose(model.predict(NEW), np.expm1(by_hand.predict(NEW)).clip(0))
    assert_allclose(model.oof_predictions_, np.expm1(by_hand.oof_predictions_).clip(0))
    lower, upper = model.predict_interval(NEW).T
    assert lower.min() == 0 and np.mean((lower <= COSTS[400:]) & (upper >= COSTS[400:])) > 0.85
    assert_allclose(upper, np.expm1(by_hand.predict_interval(NEW)[:, 1]).clip(0))
    with pytest.raises(ValueError, match=r"above -1, but y goes down to -2\. Correct"):
        model.fit(X, COSTS[:400] - 2)


@pytest.mark.parametrize(
    ("scoring", "y", "other"),
    [
        (RMSLE, COSTS, "squared_error"),
        ("neg_mean_absolute_percentage_error", PRICES, "absolute_error"),
    ],
)
def test_aiming_at_a_metric_gains_and_reports_that_metric(scoring, y, other):
    model = AutoFalkonRegressor(scoring=scoring, **ONCE).fit(X, y[:400])
    metric = check_scoring(model, scoring)._score_func
    rival = AutoFalkonRegressor(other, **ONCE).fit(X, y[:400]).predict(NEW).clip(0)
    assert metric(y[400:], model.predict(NEW)) < 0.95 * metric(y[400:], rival)
    tested = ~np.isnan(held_out := model.oof_predictions_)
    assert -model.best_score_ == pytest.approx(metric(y[:400][tested], held_out[tested]))
    lower, upper = model.predict_interval(NEW).T
    assert np.mean((lower <= y[400:]) & (upper >= y[400:])) > 0.85


def test_a_bound_on_a_common_target_stays_on_it():
    values = np.arange(1.0, 200)
    bounds = Aim("squared_log_error").outer_bounds(np.log1p(np.c_[values, values]))
    assert (bounds[:, 0] <= values).all() and (bounds[:, 1] >= values).all()


def test_a_score_that_fails_for_a_recipe_leaves_the_weights_to_the_loss_and_says_so():
    y, rows = COSTS[:400], np.arange(400)
    own = make_scorer(lambda a, b: -metrics.mean_squared_log_error(a, b))
    scorer = Scorer(Dataset(400, X=X, y=y), scoring=own)
    near, constant = y - 2, np.full(400, y.mean())
    assert blend_weights(scorer, np.array([near, constant])[..., None], rows)[0] > 0.8
    with pytest.warns(UserWarning, match=r"scoring failed on 1 of 1 .*'squared_log_error'"):
        AutoFalkonRegressor(scoring=own, **ONCE).fit(X, 100 * (X[:, 0] + X[:, 1]).clip(0))


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_threshold_moves_the_labels_and_not_the_probabilities(class_weight):
    plain, model = (
        AutoFalkonClassifier(class_weight=class_weight, scoring=each, cv=2, random_state=0)
        for each in (None, F1)
    )
    plain.fit(X, LABELS[:400]), model.fit(X, LABELS[:400])
    assert plain.threshold_ is None
    assert_array_equal(probabilities := model.predict_proba(NEW), plain.predict_proba(NEW))
    assert_array_equal(model.predict(NEW) == "yes", probabilities[:, 1] >= model.threshold_)
    cuts = np.linspace(0.05, 0.95, 19)
    best = max(metrics.f1_score(LABELS[400:] == "yes", probabilities[:, 1] > c) for c in cuts)
    assert F1(model, NEW, LABELS[400:]) > 0.95 * best
    assert model.best_score_ == pytest.approx(best, abs=0.15)


def profit(model, X, y):
    """A hit earns 9, and a false alarm costs 1."""
    return np.where(y == 1, 9, -1) @ model.predict(X)


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", profit])
def test_the_threshold_is_that_of_decision_theory(scoring, shift):
    """The probabilities are too high by `shift`, in logits."""
    logits = np.random.default_rng(1).normal(-2, 2, 20_000)
    y = (np.random.default_rng(2).random(20_000) < expit(logits)).astype(int)
    rows = Dataset(len(y), X=logits[:, None], y=y)
    scorer = Scorer(rows, np.arange(2), metrics.get_scorer(scoring), cuts=True)
    found = best_threshold(scorer, expit(np.c_[-logits - shift, logits + shift]), np.arange(len(y)))
    expected = {"accuracy": 0.5, "balanced_accuracy": y.mean(), profit: 0.1}[scoring]
    assert logit(found) - shift == pytest.approx(logit(expected), abs=0.2)


def test_only_a_score_that_weighs_both_errors_of_two_classes_gets_a_threshold():
    rows, labels = X[:80], LEVEL[:80] > 0
    assert AutoFalkonClassifier(scoring="roc_auc", **ONCE).fit(rows, labels).threshold_ is None
    three = np.digitize(LEVEL[:80], [-0.5, 0.5])
    assert AutoFalkonClassifier(scoring="f1_macro", **ONCE).fit(rows, three).threshold_ is None
    for scoring in "recall", "precision":
        with pytest.warns(UserWarning, match="only one kind of error"):
            model = AutoFalkonClassifier(scoring=scoring, **ONCE).fit(rows, labels)
        assert model.threshold_ is None


def test_one_target_near_zero_does_not_take_over_the_percentage_error():
    model = AutoFalkonRegressor(scoring="neg_mean_absolute_percentage_error", **ONCE)
    model.fit(X[:100], np.r_[1e-9, np.exp(LEVEL[1:100])])
    assert metrics.mean_absolute_percentage_error(np.exp(LEVEL[400:]), model.predict(NEW)) < 0.5
