"""A saved model predicts as it did, and a saved stream goes on."""

import pickle

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon import _state as state
from tests.reference import assert_close, curve, kernel_matrix

X, y = curve(300)
LABELS = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
SPARSE = sp.random_array((300, 2000), density=0.01, random_state=0, format="csr")


def by_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def by_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def by_skops(model, path):
    skops = pytest.importorskip("skops.io")
    skops.dump(model, path)
    # A user should have to trust only our estimators, and the scorer that any search keeps.
    trusted = [type(model), sp.csr_array]
    if hasattr(model, "scorer_"):
        of_grid_search = skops.dumps(GridSearchCV(Ridge(), {}).fit(X, y).scorer_)
        trusted += [type(model.estimator), *skops.get_untrusted_types(data=of_grid_search)]
    return skops.load(path, trusted=trusted)


@pytest.fixture(params=[by_pickle, by_joblib, by_skops])
def reloaded(request, tmp_path):
    return lambda model: request.param(model, tmp_path / "model")


def outputs(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows)


@pytest.mark.parametrize(
    ("model", "rows", "target"),
    [
        (FalkonRegressor(), X, y),
        (FalkonRegressor(gamma=np.eye(3) / 4 + 0.1, kernel="rbf"), X, np.c_[y, y**2]),
        (FalkonRegressor(kernel="poly", dtype="float32"), SPARSE, y),
        (FalkonClassifier(), X, LABELS),
        (FalkonClassifier(loss="log_loss"), X, X > 0),
    ],
    ids=["plain", "matrix gamma", "sparse centres", "labels", "multilabel"],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_fitted_model(model, rows, target, reloaded):
    model = clone(model).set_params(n_centers=30, random_state=0).fit(rows, target)
    loaded = reloaded(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert sp.issparse(loaded.centers_) == sp.issparse(rows)
    assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    assert_array_equal(outputs(loaded, rows), outputs(model, rows))


@pytest.mark.usefixtures("brief")
def test_a_fitted_search(reloaded):
    model = FalkonClassifier(n_centers=30)
    search = GradientKernelSearchCV(model, {"nu": [1.5]}, max_iter=3, cv=2, random_state=0)
    loaded = reloaded(search.fit(X, LABELS))
    assert vars(loaded).keys() == vars(search).keys()
    assert_array_equal(loaded.predict_proba(X), search.predict_proba(X))
    assert loaded.score(X, LABELS) == search.score(X, LABELS)
    for name in ("best_params_", "cv_results_", "history_", "feature_importances_"):
        np.testing.assert_equal(getattr(loaded, name), getattr(search, name))


@pytest.mark.parametrize("solved", [False, True])
@pytest.mark.parametrize(
    ("model", "rows", "target", "params"),
    [
        (FalkonRegressor(gamma=np.eye(3) / 4 + 0.1), X, y, {}),
        (FalkonClassifier(), SPARSE, LABELS, {"classes": np.unique(LABELS)}),
    ],
    ids=["regressor", "sparse classifier"],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stream_resumes(model, rows, target, params, solved, reloaded):
    model = clone(model).set_params(n_centers=30, random_state=0)
    model.partial_fit(rows[:100], target[:100], **params)
    if solved:
        model.predict(rows)
    loaded = reloaded(model)
    assert_close(outputs(loaded, rows), outputs(model, rows), 1e-12)
    for stream in (model, loaded):
        stream.partial_fit(rows[100:], target[100:])
    assert_close(outputs(loaded, rows), outputs(model, rows), 1e-12)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(state, "FORMAT_VERSION", state.FORMAT_VERSION + 1)
        saved = pickle.dumps(FalkonRegressor(n_centers=5).fit(X, y))
    with pytest.raises(ValueError, match=r"FalkonRegressor was saved in format.*Upgrade skfalkon"):
        pickle.loads(saved)


@pytest.mark.parametrize("n_rows", [1, 300])
def test_assigned_coefficients_are_used_and_saved(n_rows, reloaded):
    model = FalkonRegressor(n_centers=300, random_state=0).fit(X, y)
    expected = 2 * (model.predict(X[:n_rows]) - model.intercept_) + 7
    model.dual_coef_, model.intercept_ = 2 * model.dual_coef_, 7.0
    assert_close(model.predict(X[:n_rows]), expected, 1e-10)
    assert_close(reloaded(model).predict(X[:n_rows]), expected, 1e-10)


def test_an_assigned_kernel_is_used_and_saved(reloaded):
    model = FalkonRegressor(kernel="rbf", n_centers=30).fit(X, y)
    model.kernel_ = "matern"
    expected = kernel_matrix(X, model.centers_, model.gamma_, "matern") @ model.dual_coef_
    assert_close(reloaded(model).predict(X), expected + model.intercept_, 1e-10)
