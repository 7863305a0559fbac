"""Data on which a plausible shortcut gives a wrong answer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._estimators.fitting.progress import PATIENCE, Caller, Progress
from tests.reference import assert_close, curve

X, y = curve(300)
LINEAR = FalkonRegressor(kernel="linear", n_centers=50, random_state=0)


def test_a_linear_kernel_keeps_a_small_column_or_warns():
    rows = (X[:, :2] * [3e3, 1]).astype(np.float32)
    assert clone(LINEAR).fit(rows, X[:, 1]).score(rows, X[:, 1]) > 0.9999
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        clone(LINEAR).fit(X[:, :2] * [1e7, 1], X[:, 1])


@pytest.mark.parametrize("flipped", [0.0, 0.2])
def test_probabilities_on_few_patterns_match_their_frequencies(flipped):
    random = np.random.default_rng(0)
    bits = random.integers(0, 2, (4000, 2))
    labels = bits[:, 0] ^ bits[:, 1] ^ (random.random(4000) < flipped)
    confidence = FalkonClassifier().fit(bits, labels).predict_proba(bits).max(axis=1)
    assert np.abs(confidence - (1 - flipped)).max() < 0.03


def test_balanced_multilabel_weights_equal_repeats():
    labels = (X[:, :2] > 0.5).astype(int)
    model, weights = FalkonClassifier(class_weight="balanced"), 1 + 4 * labels[:, 0]
    repeated = clone(model).fit(X.repeat(weights, 0), labels.repeat(weights, 0))
    expected = repeated.decision_function(X)
    assert_close(model.fit(X, labels, weights).decision_function(X), expected, 1e-8)


def test_a_plateau_stops_early_and_keeps_the_last_coefficients():
    progress = Progress(Caller(), lambda coef: 1.0)
    assert [progress(step) for step in range(PATIENCE + 1)] == [False] * PATIENCE + [True]
    assert progress.best == PATIENCE


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_early_stopping_starts_afresh_in_float64():
    rows = np.random.default_rng(0).uniform(-1, 1, (3000, 2)).astype(np.float32)
    target = np.sin(3 * rows).prod(axis=1)
    model = FalkonRegressor(
        1e-9, kernel="rbf", gamma=0.1, n_centers=100, solver="cg", random_state=0
    )
    widened, wide = (
        clone(model).set_params(dtype=dtype).fit(rows, target, X_val=rows[:200], y_val=target[:200])
        for dtype in ("auto", "float64")
    )
    assert widened.dtype_ == "float64"
    assert_close(widened.validation_scores_, wide.validation_scores_, 1e-6)


def test_rows_of_weight_zero_in_a_stream_and_in_dask():
    rows, weights = np.r_[X, np.full((5, 3), 1e30)].astype(np.float32), np.arange(305) < 300
    target = np.r_[y, np.zeros(5)]
    model = FalkonRegressor(kernel="poly", gamma=0.3, centers=X[:10], dtype="float32", alpha=1.0)
    expected = clone(model).fit(rows[:300], y).predict(X)
    stream = clone(model)
    for part in (slice(200), slice(200, 302), slice(302, None)):
        stream.partial_fit(rows[part], target[part], weights[part])
    assert_close(stream.predict(X), expected, 1e-3)
    chunked = pytest.importorskip("dask.array").from_array(rows, chunks=(160, 3))
    assert_close(model.fit(chunked, target, weights).predict(X), expected, 1e-3)


@pytest.mark.parametrize("model", [FalkonRegressor(), FalkonClassifier()])
def test_masked_targets_and_weights_are_refused(model):
    masked = np.ma.masked_array(y > 0, np.arange(300) < 3)
    with pytest.raises(ValueError, match="y has masked values"):
        model.fit(X, masked)
    with pytest.raises(ValueError, match="sample_weight has masked values"):
        model.fit(X, y > 0, masked)


def test_a_column_of_dates_is_named():
    table = pd.DataFrame({"day": pd.date_range("2020", periods=300), "x": X[:, 0]})
    with pytest.raises(ValueError, match=r"\['day'\].*TableEncoder"):
        FalkonRegressor().fit(table, y)
