"""Scores, probabilities and intervals hold for new rows, despite copies, groups and later folds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import config_context
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from skfalkon import (
    AutoFalkonClassifier,
    AutoFalkonRegressor,
    FalkonClassifier,
    FalkonRegressor,
    GradientKernelSearchCV,
    TableEncoder,
)
from skfalkon._auto.predicting import Recall
from skfalkon._tables import first_equal_cells
from skfalkon._validation import Dataset, given_splits

pytestmark = pytest.mark.usefixtures("short_walks")


def noisy(n_rows, seed):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, 4))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + 0.7 * random.standard_normal(n_rows)


(X, Y), (NEW, NEW_Y) = noisy(150, 0), noisy(2000, 1)
THRICE = np.tile(np.arange(150), 3)


def jittered(rows, jitter):
    return rows + jitter * np.random.default_rng(2).standard_normal(rows.shape)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_the_score_and_the_intervals_of_a_repeated_table(jitter):
    model = AutoFalkonRegressor(cv=3, random_state=0).fit(jittered(X[THRICE], jitter), Y[THRICE])
    low, high = model.predict_interval(NEW).T
    assert model.best_score_ == pytest.approx(model.score(NEW, NEW_Y), abs=0.12)
    assert 0.85 < np.mean((low <= NEW_Y) & (high >= NEW_Y)) < 0.96


@pytest.mark.parametrize("cv", [None, 4])
def test_the_score_of_a_search_on_a_repeated_table(cv):
    search = GradientKernelSearchCV(
        FalkonRegressor(), gamma_shape="isotropic", cv=cv, random_state=0
    )
    search.fit(X[THRICE], Y[THRICE])
    assert search.best_score_ == pytest.approx(search.score(NEW, NEW_Y), abs=0.12)


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.usefixtures("brief")
def test_a_number_of_folds_keeps_the_groups_of_a_search_whole(routed):
    random = np.random.default_rng(0)
    groups = random.permutation(320) % 40
    rows = np.c_[random.standard_normal((40, 4))[groups], random.standard_normal(320)]
    search = GradientKernelSearchCV(FalkonRegressor(), cv=3, max_iter=3, random_state=0)
    with config_context(enable_metadata_routing=routed):
        search.fit(rows, random.standard_normal(40)[groups], groups=groups)
    assert search.n_splits_ == 3 and search.best_score_ < 0.2


def test_a_target_encoding_does_not_learn_a_row_from_its_copy():
    table = pd.DataFrame({"name": [f"n{i // 2}" for i in range(150)], "size": X[:, 2]})
    encoder = TableEncoder().set_output(transform="pandas")
    encoded = encoder.fit_transform(table.iloc[THRICE], Y[THRICE])
    assert abs(np.corrcoef(encoded["name_target"], Y[THRICE])[0, 1]) < 0.2


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize(("n_times", "jitter"), [(3, 0.01), (12, 0)])
def test_a_classifier_is_not_calibrated_on_copies(solver, n_times, jitter):
    rows = np.tile(np.arange(150), n_times)
    model = FalkonClassifier(0.01, gamma=2.0, solver=solver, random_state=0)
    model.fit(jittered(X[rows], jitter), Y[rows] > 0)
    assert log_loss(NEW_Y > 0, model.predict_proba(NEW)) < 0.6


def test_nor_on_rows_that_its_start_has_seen():
    model = FalkonClassifier(0.005, gamma=2.0, solver="cg", warm_start=True, random_state=0)
    for _ in range(2):
        assert log_loss(NEW_Y > 0, model.fit(X, Y > 0).predict_proba(NEW)) < 0.6


def test_nor_on_the_copies_of_an_oversampled_class():
    random = np.random.default_rng(0)
    rows = random.standard_normal((4000, 6))
    labels = random.random(4000) < expit(1.5 * rows[:, 0] - 3.5)
    more = random.choice(np.flatnonzero(labels[:1000]), 900)
    model = FalkonClassifier(0.1, gamma=1.0, random_state=0)
    model.fit(np.r_[rows[:1000], jittered(rows[more], 0.02)], np.r_[labels[:1000], labels[more]])
    balance = np.where(labels[1000:], 1 / labels.mean(), 1 / (1 - labels.mean()))
    assert log_loss(labels[1000:], model.predict_proba(rows[1000:]), sample_weight=balance) < 0.75


@pytest.mark.usefixtures("brief")
def test_a_row_that_comes_again_gets_its_target_if_copies_have_agreed():
    rows = np.r_[0:150, 0:40]
    model = AutoFalkonRegressor(cv=2, random_state=0).fit(X[rows], Y[rows])
    assert_allclose(model.predict(X), Y, atol=0.1)
    assert_allclose(model.predict(X.astype(np.float32)), Y, atol=0.1)
    assert np.std(model.predict(X + 1e-3) - Y) > 0.2
    classifier = AutoFalkonClassifier(cv=2, random_state=0).fit(X[rows], Y[rows] > 0)
    probabilities = classifier.predict_proba(X)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.min() > 0 and (probabilities.argmax(axis=1) == (Y > 0)).all()


@pytest.mark.usefixtures("brief")
def test_but_not_if_equal_rows_have_differed():
    rows = np.r_[0:150, 0:60]
    targets = np.r_[Y, Y[:10], Y[10:60] + 1]
    model = AutoFalkonRegressor(cv=2, random_state=0).fit(X[rows], targets)
    assert_allclose(model.predict(X), model.predict(X + 1e-3), atol=0.05)


FORWARD = list(TimeSeriesSplit(3).split(X))


@pytest.mark.parametrize(
    ("cv", "ordered"),
    [
        (TimeSeriesSplit(3), True),
        (FORWARD, True),
        (FORWARD[:1], True),
        (3, False),
        ([FORWARD[0][::-1]], False),
    ],
)
def test_splits_that_run_forward_say_that_rows_are_in_time_order(cv, ordered):
    assert given_splits(Dataset(150, X=X, y=Y), cv, False, {}, 0)[0].ordered == ordered


def test_later_folds_do_not_change_the_score_of_a_forward_split():
    def scores(y):
        results = AutoFalkonRegressor(cv=FORWARD, random_state=0).fit(X, y).cv_results_
        return np.array([results[f"split{k}_test_score"] for k in range(3)])

    before, after = scores(Y), scores(np.r_[Y[: FORWARD[2][1][0]], -5 * Y[FORWARD[2][1]]])
    assert_allclose(after[:2], before[:2], rtol=1e-3)
    assert (after[2] < before[2] - 0.3).all()


def test_rows_that_only_their_target_encodings_make_equal_earn_no_trust():
    encoded, targets = (
        np.repeat([[0.0], [1.0], [2.0]], 20, axis=0),
        np.repeat([[0], [1], [0]], 20, 0),
    )
    table = pd.DataFrame({"ticket": [f"t{i}" for i in range(60)], "age": np.nan})
    assert Recall.of([encoded], targets, first_equal_cells(table)) is None
    copies = table.assign(ticket=encoded[:, 0].astype(str))
    assert Recall.of([encoded], targets, first_equal_cells(copies)).trust == 0.75
