"""The search as a replacement for GridSearchCV, and its five invariants."""

import multiprocessing
import threading

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection
from sklearn.svm import SVC

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV, TableEncoder
from skfalkon._data.structure import Structure
from skfalkon._tuning.descent.batches import Minibatches
from skfalkon._tuning.descent.descender import Descender
from skfalkon._tuning.descent.rows import TuningRows
from skfalkon._validation.splits import default_splits
from tests.reference import assert_close, curve

X, y = curve(120)


def quick(estimator=None, param_grid=None, **params):
    defaults = {
        "max_iter": 8,
        "cv": 2,
        "gamma_shape": "diagonal",
        "random_state": 0,
        "error_score": "raise",
    }
    estimator = FalkonRegressor() if estimator is None else estimator
    return GradientKernelSearchCV(estimator, param_grid, **defaults | params)


def winner(search):
    return search.cv_results_["gamma_shape"][search.best_index_]


@pytest.fixture
def batches(monkeypatch):
    """Every minibatch that is drawn."""
    drawn, original = [], Minibatches._batch
    monkeypatch.setattr(
        Minibatches, "_batch", lambda *args: drawn.append(original(*args)) or drawn[-1]
    )
    return drawn


def halves(batch):
    return [rows.features(slice(None))[:, 0] for rows in (batch.fit, batch.validation)]


def test_test_rows_reach_neither_the_tuning_nor_the_preprocessing():
    split = [(np.arange(80), np.arange(80, 120))]
    search = quick(
        make_pipeline(StandardScaler(), FalkonRegressor()),
        cv=split,
        keep_cv_estimators=True,
        scoring="r2",
    )
    search.set_params(refit=lambda results: 1)
    spoiled_X, spoiled_y = X.copy(), y.copy()
    spoiled_X[80:], spoiled_y[80:] = 5 * X[80:] + 3, -y[80:]
    first, second = (clone(search).fit(*data) for data in ((X, y), (spoiled_X, spoiled_y)))
    assert winner(first) == "diagonal"
    assert_array_equal(first.cv_estimators_[0].predict(X), second.cv_estimators_[0].predict(X))
    assert first.cv_results_["mean_test_score"][1] == first.cv_estimators_[0].score(X[80:], y[80:])


@pytest.mark.usefixtures("brief")
def test_minibatches_keep_groups_apart(batches):
    groups = np.arange(120) % 20
    for cv in (GroupKFold(2), None):
        quick(cv=cv, max_iter=2).fit(np.c_[groups, X], y, groups=groups)
    assert len(batches) > 10
    assert not any(np.intersect1d(*halves(batch)).size for batch in batches)


@pytest.mark.usefixtures("brief")
def test_minibatches_validate_on_later_rows(batches):
    quick(cv=TimeSeriesSplit(2)).fit(np.c_[np.arange(120), X], y)
    assert len(batches) > 10
    assert all(fit.max() < validation.min() for fit, validation in map(halves, batches))


def test_rare_classes_are_in_both_halves_of_every_minibatch(monkeypatch):
    batches, draw = [], Minibatches.draw
    monkeypatch.setattr(Minibatches, "draw", lambda self: batches.append(draw(self)) or batches[-1])
    X, _ = curve(1500)
    labels = (
        np.r_[np.ones(12), X[12:, 1] > 0 + np.zeros(1488)] * np.r_[np.full(12, 2), np.ones(1488)]
    )
    quick(FalkonClassifier(n_centers=30), batch_size=60, max_time=30).fit(X, labels.astype(int))
    assert len(batches) > 10
    for batch in batches:
        for rows in (batch.fit, batch.validation):
            assert (rows.targets(slice(None)) > 0).any(axis=0).all()


def test_the_untuned_estimator_is_a_candidate_and_wins_ties():
    search = quick(FalkonRegressor(random_state=0), gamma_shape="auto").fit(X, y)
    assert list(search.cv_results_["gamma_shape"]) == ["untuned", "isotropic", "diagonal", "full"]
    untuned = cross_val_score(FalkonRegressor(random_state=0), X, y, cv=2).mean()
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(untuned)
    assert search.best_score_ > untuned

    search.set_params(scoring=lambda *args: 0.5).fit(X, y)
    assert (winner(search), search.best_params_, search.n_iter_) == ("untuned", {}, 1)
    assert search.history_["step"].tolist() == [0]
    assert_allclose(search.feature_importances_, X.var(axis=0) / X.var(axis=0).sum())


WRAPPERS = {
    "": lambda m: m,
    "m__": lambda m: Pipeline([("scale", StandardScaler()), ("m", m)]),
    "regressor__": lambda m: TransformedTargetRegressor(m, transformer=StandardScaler()),
    "regressor__m__": lambda m: TransformedTargetRegressor(
        WRAPPERS["m__"](m), func=np.arcsinh, inverse_func=np.sinh
    ),
    "m__regressor__": lambda m: WRAPPERS["m__"](WRAPPERS["regressor__"](m)),
}


@pytest.mark.parametrize("prefix", WRAPPERS)
@pytest.mark.usefixtures("brief")
def test_best_params_rebuild_the_best_estimator(prefix):
    estimator = WRAPPERS[prefix](FalkonRegressor(n_centers=40))
    search = quick(estimator, gamma_shape="full").fit(X, y)
    assert set(search.best_params_) == {
        prefix + name for name in ("alpha", "gamma", "random_state")
    }
    assert search.best_params_[prefix + "gamma"].shape == (3, 3)
    rebuilt = clone(estimator).set_params(**search.best_params_).fit(X, y)
    assert_array_equal(rebuilt.predict(X), search.predict(X))
    assert_array_equal(clone(search.best_estimator_).fit(X, y).predict(X), search.predict(X))
    assert estimator.get_params()[prefix + "gamma"] == "scale"


def test_the_best_estimator_keeps_the_preprocessing_that_gamma_was_learned_on(monkeypatch):
    seen, original = [], TuningRows.of
    monkeypatch.setattr(TuningRows, "of", lambda *a: seen.append(a[1].X) or original(*a))
    search = quick(make_pipeline(GaussianRandomProjection(3), FalkonRegressor())).fit(X, y)
    assert_array_equal(search.best_estimator_[0].transform(X), seen[-1])


def test_the_last_descent_continues_only_on_the_same_columns(monkeypatch):
    monkeypatch.setattr("skfalkon._search.winner._FEWEST_TO_CONTINUE", 0)
    polished, original = [], Descender.polish
    monkeypatch.setattr(Descender, "polish", lambda *args: polished.append(1) or original(*args))
    X, y = curve(600)
    for step, expected in ((StandardScaler(), 1), (PCA(), 0), (GaussianRandomProjection(3), 0)):
        polished.clear()
        search = quick(
            make_pipeline(step, FalkonRegressor(n_centers=30)),
            cv=[(np.arange(500), np.arange(500, 600))],
        )
        search.set_params(refit=lambda results: 1, max_iter=2).fit(X, y)
        assert len(polished) == expected


@pytest.mark.usefixtures("brief")
def test_results_have_the_form_of_grid_search():
    grid = [{"nu": [0.5, 2.5]}, {"kernel": ["rbf"], "alpha": [0.3]}]
    options = {
        "scoring": ["r2", "neg_mean_absolute_error"],
        "refit": "r2",
        "return_train_score": True,
    }
    search = quick(FalkonRegressor(random_state=0), grid, max_iter=2, **options).fit(X, y)
    reference = GridSearchCV(FalkonRegressor(random_state=0), grid, cv=2, **options).fit(X, y)
    table = pd.DataFrame(search.cv_results_)
    assert set(table) == set(reference.cv_results_) | {"gamma_shape", "cut_short"}
    assert list(table.params) == 2 * reference.cv_results_["params"]
    for column in ("split1_test_r2", "mean_train_neg_mean_absolute_error"):
        assert_allclose(table[column][:3], reference.cv_results_[column])
    assert search.best_score_ == table.mean_test_r2.max()
    assert search.best_params_.items() >= table.params[search.best_index_].items()
    assert (search.n_splits_, set(search.scorer_)) == (2, set(reference.scorer_))
    assert search.score(X, y) == r2_score(y, search.predict(X))
    assert search.refit_time_ > 0


@pytest.mark.parametrize("shape", ["diagonal", "full"])
def test_units_do_not_matter(shape):
    search = quick(FalkonRegressor(n_centers=30), gamma_shape=shape, refit=lambda results: 1)
    plain, other = clone(search).fit(X, y), X * [1e4, 1, 1e-3] + [0, 500, 0]
    search.fit(other, 1e6 * y + 3e7)
    assert_close((search.predict(other) - 3e7) / 1e6, plain.predict(X), 1e-4)
    assert_allclose(search.feature_importances_, plain.feature_importances_, atol=1e-4)


@pytest.mark.usefixtures("brief")
def test_what_the_grid_fixes_is_not_learned():
    search = quick(param_grid={"alpha": [0.05]}, refit=lambda results: 1).fit(X, y)
    assert search.best_params_["alpha"] == 0.05 and "gamma" in search.best_params_
    search.set_params(param_grid={"gamma": [0.2]}).fit(X, y)
    assert search.best_params_["gamma"] == 0.2 and winner(search) == "fixed"


def test_without_refit():
    search = quick().fit(X, y).set_params(refit=False).fit(X, y)
    assert "gamma" in search.best_params_
    assert not hasattr(search, "best_estimator_") and not hasattr(search, "predict")
    search.set_params(scoring={"a": "r2", "b": "r2"}).fit(X, y)
    assert "mean_test_b" in search.cv_results_ and not hasattr(search, "best_params_")


def test_scoring_chooses_the_final_alpha():
    def near_seven(estimator, X, y):
        return -abs(np.log(estimator.alpha / 7))

    assert 3 < quick(scoring=near_seven).fit(X, y).best_params_["alpha"] < 15


def test_failing_candidates_get_the_error_score():
    search = quick(param_grid={"gamma": [[1.0], 0.3]}, error_score=-9)
    with pytest.warns(FitFailedWarning, match="gamma must be"):
        search.fit(X, y)
    assert [score == -9 for score in search.cv_results_["mean_test_score"]] == [True, False] * 2
    with pytest.raises(ValueError, match="gamma must be"):
        search.set_params(error_score="raise").fit(X, y)


def test_weights_reach_the_tuning_the_fit_and_the_scorer():
    weights = 1.0 * (np.arange(120) % 3 > 0)
    spoiled, pipeline = np.where(weights > 0, y, 100), WRAPPERS["m__"](FalkonRegressor())
    plain = quick(pipeline, refit=lambda results: 1).fit(X, y, m__sample_weight=weights)
    assert_array_equal(
        clone(plain).fit(X, spoiled, m__sample_weight=weights).predict(X), plain.predict(X)
    )
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline[0].set_fit_request(sample_weight=False)
        pipeline[1].set_fit_request(sample_weight=True)
        scoring = make_scorer(r2_score).set_score_request(sample_weight=True)
        routed = quick(pipeline, scoring=scoring, cv=GroupKFold(2))
        routed.fit(X, spoiled, sample_weight=weights, groups=np.arange(120) // 6)
    assert routed.best_score_ > 0.7
    assert r2_score(y, routed.predict(X)) > 0.9


@pytest.mark.usefixtures("brief")
def test_out_of_fold_predictions():
    search = quick(cv=KFold(3), keep_cv_estimators=True).fit(X, y)
    assert_array_equal(search.oof_predictions_[40:80], search.cv_estimators_[1].predict(X[40:80]))
    scores = [r2_score(y[i : i + 40], search.oof_predictions_[i : i + 40]) for i in (0, 40, 80)]
    assert np.mean(scores) == pytest.approx(search.best_score_)
    search.set_params(estimator=FalkonClassifier(), cv=TimeSeriesSplit(2)).fit(X, y > 0)
    assert np.isnan(search.oof_predictions_[:40]).all()
    assert_allclose(search.oof_predictions_[40:].sum(axis=1), 1)


def test_a_raw_table_inside_and_around_a_pipeline():
    table = pd.DataFrame(
        {"a": np.where(X[:, 1] > 1, np.nan, X[:, 0]), "b": np.where(X[:, 2] > 0, "up", "down")}
    )
    labels = np.where(y > 0, "high", "low")
    around = quick(make_pipeline(TableEncoder(), FalkonClassifier()), max_iter=2)
    inside = make_pipeline(TableEncoder(), quick(FalkonClassifier(), max_iter=2))
    assert (
        min(cross_val_score(model, table, labels, cv=2).mean() for model in (around, inside)) > 0.7
    )
    around.fit(table, labels)
    assert (list(around.feature_names_in_), list(around.classes_)) == (["a", "b"], ["high", "low"])
    assert_array_equal(around.predict_proba(table), around.best_estimator_.predict_proba(table))


def test_workers_give_the_same_result(capsys):
    serial, parallel = (quick(n_jobs=n_jobs, verbose=1).fit(X, y) for n_jobs in (1, 2))
    assert_allclose(
        parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"], rtol=1e-6
    )
    assert capsys.readouterr().err.count("loss=") >= 2


def test_max_time_cuts_the_descent_short():
    search = quick(max_iter=10**6, max_time=1e-6, refit=lambda results: 1).fit(X, y)
    assert search.n_iter_ == 1
    assert search.score(X, y) > 0.8


def test_an_interrupt_leaves_nothing_running_and_the_old_result(monkeypatch):
    search = quick(FalkonRegressor(backend="numba"), verbose=1).fit(X, y)
    expected, running = (
        search.predict(X),
        (threading.active_count(), multiprocessing.active_children()),
    )

    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Minibatches, "draw", interrupt)
    with pytest.raises(KeyboardInterrupt):
        search.fit(X[:, :2], y)
    assert (threading.active_count(), multiprocessing.active_children()) == running
    assert_array_equal(search.predict(X), expected)


def test_default_splits():
    classes = np.arange(4000) % 40 // 39
    ((train, test),) = default_splits(Structure(4000, classes), False, 0)
    assert len(train) + len(test) == 4000 and abs(classes[test].sum() - 25) <= 1
    folds = default_splits(Structure(1000, classes[:1000]), False, 0)
    assert [classes[test].sum() for _, test in folds] == [5] * 5
    assert_array_equal(np.sort(np.concatenate([test for _, test in folds])), np.arange(1000))


@pytest.mark.parametrize(
    ("search", "error", "message"),
    [
        (quick(SVC()), TypeError, "FalkonClassifier in place of SVC"),
        (quick(make_pipeline(StandardScaler(), SVC())), TypeError, "GridSearchCV"),
        (quick(param_grid={"C": [1, 10]}), ValueError, "alpha, which is about 1 / C"),
        (quick(WRAPPERS["m__"](FalkonRegressor()), {"m__C": [1]}), ValueError, "delete"),
        (quick(learn=["coef0"]), ValueError, r"can learn \['alpha', 'centers', 'gamma', 'warp'\]"),
        (quick(learn="width"), ValueError, "any of"),
        (quick(FalkonRegressor(kernel="laplacian"), gamma_shape="full"), ValueError, "'diagonal'"),
        (quick(FalkonRegressor(alpha=-1)), ValueError, "'alpha' parameter"),
    ],
)
def test_mistakes_are_explained(search, error, message):
    with pytest.raises(error, match=message):
        search.fit(X, y)
