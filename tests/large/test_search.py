"""The search tunes on a bounded sample of large data, and refits on all of it."""

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._search.sampling import bounded_sample
from tests.large.test_memory_maps import mapped
from tests.reference import assert_close, curve

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

X, y = curve(1500)
NUMBERS = np.arange(1500)
SEARCH = GradientKernelSearchCV(
    FalkonRegressor(centers=X[:30]), gamma_shape="diagonal", max_iter=8, cv=2, random_state=0
)


@pytest.fixture(autouse=True)
def small_bound(monkeypatch):
    monkeypatch.setattr("skfalkon._search.sampling.MOST_ROWS", 300)


@pytest.fixture(params=["memory map", "array", "frame"])
def large(request, tmp_path):
    """Makes large data of a local matrix."""
    if request.param == "memory map":
        return lambda rows: mapped(tmp_path, rows)
    request.getfixturevalue("client")
    if request.param == "array":
        return lambda rows: da.from_array(rows, ((100, 0, 1400), 2))
    return lambda rows: dd.from_pandas(pd.DataFrame(rows), 3)


def test_the_sample_keeps_rows_whole_and_in_order(large):
    validation = da.from_array(X)
    params = {
        "model__sample_weight": da.from_array(2 * NUMBERS, 700),
        "groups": (3 * NUMBERS).tolist(),
        "model__X_val": validation,
        "model__y_val": y,
        "other": "as it is",
    }
    rows, targets, taken = bounded_sample(large(np.c_[NUMBERS, X]), -NUMBERS, params, seed=0)
    drawn = np.asarray(rows)[:, 0].astype(int)
    assert len(drawn) == 300 and (np.diff(drawn) > 0).all()
    assert np.bincount(drawn // 500).min() > 70
    assert_array_equal(np.asarray(rows)[:, 1:], X[drawn])
    assert_array_equal(
        [targets, taken["model__sample_weight"], taken["groups"]], np.outer([-1, 2, 3], drawn)
    )
    assert_array_equal(taken["model__X_val"], X)
    assert_array_equal(taken["model__y_val"], y)
    assert taken["other"] == "as it is" and params["model__X_val"] is validation


def test_data_in_memory_is_not_sampled():
    rows, targets, _ = bounded_sample(X, y, {}, seed=0)
    assert rows is X and targets is y


def test_y_of_another_length_is_refused(large):
    with pytest.raises(ValueError, match="X has 1500 rows and y has 3000"):
        bounded_sample(large(X), np.r_[y, y], {}, seed=0)


@pytest.mark.usefixtures("short_walks")
def test_the_winner_is_refitted_on_all_rows(large):
    search, weights = clone(SEARCH).set_params(cv=GroupKFold(2)), 1 + NUMBERS % 3
    search.fit(large(X), y, sample_weight=weights, groups=NUMBERS // 100)
    assert np.shape(search.best_params_["gamma"]) == (3,)
    whole = clone(search.estimator).set_params(**search.best_params_).fit(X, y, weights)
    predicted = search.predict(large(X))
    assert_close(getattr(predicted, "compute", predicted.copy)(), whole.predict(X), 1e-7)
    assert search.score(large(X), y) == pytest.approx(whole.score(X, y))


def test_a_classifier_on_one_frame():
    table = pd.DataFrame(X, columns=list("abc")).assign(label=np.where(y > 0, "up", "down"))
    frame = dd.from_pandas(table.sort_values("label", ignore_index=True), 4)
    search = clone(SEARCH).set_params(estimator=FalkonClassifier(n_centers=30))
    search.fit(frame[list("abc")], frame["label"])
    assert search.feature_names_in_.tolist() == list("abc")
    assert search.score(table[list("abc")], table["label"]) > 0.85


def tasks_run(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("verbose", [0, 1])
def test_n_jobs_under_the_dask_backend(client, verbose):
    expected, before = clone(SEARCH).fit(X[:400], y[:400]), tasks_run(client)
    with joblib.parallel_config(backend="dask", client=client):
        search = clone(SEARCH).set_params(n_jobs=-1, verbose=verbose).fit(X[:400], y[:400])
    assert tasks_run(client) > before
    assert_close(
        search.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"], 1e-4
    )
    assert_close(search.predict(X), expected.predict(X), 1e-3)


@pytest.mark.parametrize("model", [SEARCH.estimator, SEARCH], ids=["estimator", "search"])
def test_cross_val_score_under_the_dask_backend(client, model):
    expected, before = cross_val_score(model, X[:400], y[:400], cv=2), tasks_run(client)
    with joblib.parallel_config(backend="dask", client=client):
        scores = cross_val_score(model, X[:400], y[:400], cv=2, n_jobs=-1, error_score="raise")
    assert tasks_run(client) > before
    assert_close(scores, expected, 1e-4)
