"""A stream of chunks gives the model of one fit."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._estimators.fitting.streams.running_sums import RunningSums
from tests.reference import KERNELS, assert_close, curve

X, y = curve(600)
LABELS = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
WEIGHTS = np.random.default_rng(0).integers(0, 4, 600) + (np.arange(600) < 2)
FIXED = {"centers": X[::15], "gamma": 0.3}


def stream(model, X, y, cuts, weights=None, **params):
    for rows in np.split(np.arange(len(y)), cuts):
        model.partial_fit(
            X[rows], y[rows], sample_weight=None if weights is None else weights[rows], **params
        )
    return model


@pytest.mark.parametrize("cuts", [[], [1, 2, 590], range(50, 600, 50)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_any_chunking_equals_one_fit(cuts, fit_intercept):
    targets = np.c_[y + 1e4, 1e-3 * X[:, 1] ** 2]
    model = FalkonRegressor([0.1, 1e-3], fit_intercept=fit_intercept, **FIXED)
    expected = clone(model).fit(X, targets, WEIGHTS).predict(X)
    actual = stream(model, X, targets, cuts, WEIGHTS).predict(X)
    assert_close(actual / expected.std(axis=0), expected / expected.std(axis=0), 1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_steady_stream_keeps_the_centres_and_gamma_of_its_first_chunk(kernel):
    model = FalkonRegressor(n_centers=30, random_state=0, **KERNELS[kernel])
    first = clone(model).fit(X[:200], y[:200])
    stream(model, X, y, [200, 450])
    assert_array_equal(model.centers_, first.centers_)
    assert model.gamma_ == first.gamma_
    whole = clone(model).set_params(centers=first.centers_, gamma=first.gamma_).fit(X, y)
    assert_close(model.predict(X), whole.predict(X), 1e-6)


def test_a_wide_kernel_with_a_tiny_alpha_keeps_its_digits():
    model = FalkonRegressor(1e-9, kernel="rbf", gamma=0.02, centers=X[:80])
    assert_close(stream(clone(model), X, y, [99]).predict(X), model.fit(X, y).predict(X), 1e-3)
    with pytest.warns(ConvergenceWarning, match="float32.*dtype='auto'"):
        stream(clone(model).set_params(dtype="float32"), X, y, [99]).predict(X)


def test_sparse_chunks():
    counts = sp.random_array((300, 2000), density=0.01, random_state=0, format="csr")
    model = FalkonClassifier(centers=counts[:30], gamma=0.1)
    expected = clone(model).fit(counts, LABELS[:300]).decision_function(counts)
    stream(model, counts, LABELS[:300], [100], classes=np.unique(LABELS))
    assert_close(model.decision_function(counts), expected, 1e-9)


def test_it_solves_once_when_asked(monkeypatch):
    solved, solve = [], RunningSums.solve
    monkeypatch.setattr(RunningSums, "solve", lambda *a: solved.append(a[0].n_rows) or solve(*a))
    model = stream(FalkonRegressor(**FIXED), X, y, [100, 200])
    pickle.dumps(model)
    assert solved == []
    before = model.predict(X)
    assert model.dual_coef_.shape == (40,) and model.score(X, y) > 0.5
    assert solved == [600]
    assert isinstance(model.partial_fit(X, -y).intercept_, float)
    assert solved == [600, 1200]
    assert np.abs(model.predict(X)).max() < 1e-6 * np.abs(before).max()


def test_an_unfitted_model_has_no_coefficients():
    assert not hasattr(FalkonRegressor(), "intercept_")
    with pytest.raises(NotFittedError):
        _ = FalkonRegressor().dual_coef_


def test_alpha_is_that_of_the_last_chunk():
    model = FalkonRegressor(**FIXED).partial_fit(X[:300], y[:300])
    model.set_params(alpha=30.0).partial_fit(X[300:], y[300:]).set_params(alpha=1e-3)
    assert_close(model.predict(X), FalkonRegressor(30.0, **FIXED).fit(X, y).predict(X), 1e-9)


def test_a_copy_does_not_share_later_chunks():
    model = FalkonRegressor(**FIXED).partial_fit(X[:300], y[:300])
    copy.copy(model).partial_fit(X[300:], -y[300:]).predict(X)
    assert_close(model.predict(X), clone(model).fit(X[:300], y[:300]).predict(X), 1e-9)


def test_the_matrices_must_fit_in_memory():
    with pytest.raises(MemoryError, match="at most 181 centres"):
        FalkonRegressor(n_centers=250, memory_limit="1MB").partial_fit(X, y)
    with pytest.warns(UserWarning, match="n_centers='auto' uses"):
        assert len(FalkonRegressor(memory_limit="1MB").partial_fit(X, y).centers_) == 181


@pytest.mark.parametrize("warm_start", [False, True])
def test_fit_ends_a_stream(warm_start):
    model = FalkonRegressor(warm_start=warm_start, **FIXED).partial_fit(X, np.c_[y, y]).fit(X, y)
    assert_close(model.predict(X), clone(model).fit(X, y).predict(X), 1e-9)
    assert len(pickle.dumps(model)) < 8 * 40**2


@pytest.mark.parametrize(
    ("params", "chunk", "message"),
    [
        ({}, (np.full((5, 3), np.nan), y[:5]), "contains NaN"),
        ({}, (X[:, :2], y), "2 features"),
        ({}, (X, np.c_[y, y]), "2 columns, but the earlier chunks had 1"),
        ({}, (1e200 * X, y), "overflowed on this chunk"),
        ({"gamma": 1.0}, (X, y), "gamma changed since the first call"),
        ({"centers": X[1::15]}, (X, y), "centers changed since the first call"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_refused_chunk_loses_nothing(params, chunk, message):
    model = FalkonRegressor(kernel="poly", **FIXED).partial_fit(X[:300], y[:300])
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).partial_fit(*chunk)
    model.set_params(**FIXED).partial_fit(X[300:], y[300:])
    assert_close(model.predict(X), clone(model).fit(X, y).predict(X), 1e-7)


@pytest.mark.parametrize("labels", [LABELS, y > 0], ids=["three", "two"])
def test_chunks_sorted_by_class(labels):
    classes, order = np.unique(labels), np.argsort(labels, kind="stable")
    model = FalkonClassifier(class_weight={classes[1].item(): 3.0}, **FIXED)
    expected = clone(model).fit(X, labels)
    stream(model, X[order], labels[order], range(50, 600, 50), classes=classes[::-1])
    assert_close(model.decision_function(X), expected.decision_function(X), 1e-9)
    assert_array_equal(model.predict(X), expected.predict(X))
    assert_close(model.predict_proba(X), expected.predict_proba(X), 0.05)


def test_multilabel_chunks_need_no_classes():
    labels, model = (X > 0).astype(np.int8), FalkonClassifier(**FIXED)
    expected = clone(model).fit(X, labels).predict(X)
    assert_array_equal(stream(model, X, labels, [7]).predict(X), expected, strict=True)
    with pytest.raises(ValueError, match="3 columns"):
        model.partial_fit(X, labels[:, 0])


def test_the_calibration_sample_is_bounded_and_spans_the_stream():
    rows, values = curve(24_000, noise=0.5)
    order = np.argsort(values[:20_000] > 0, kind="stable")
    model = FalkonClassifier(random_state=0, **FIXED)
    stream(model, rows[order], values[order] > 0, range(1000, 20_000, 1000), classes=[False, True])
    targets = model._stream.sample.targets
    assert len(targets) == 4000
    assert np.mean(targets > 0) == pytest.approx(np.mean(values > 0), abs=0.03)
    streamed, whole = (
        log_loss(values[20_000:] > 0, fitted.predict_proba(rows[20_000:]))
        for fitted in (model, clone(model).fit(rows[order], values[order] > 0))
    )
    assert streamed == pytest.approx(whole, rel=0.01)


def test_what_the_classifier_refuses():
    assert not hasattr(FalkonClassifier(loss="log_loss"), "partial_fit")
    with pytest.raises(ValueError, match=r"'balanced' is not supported.*Pass a dict"):
        FalkonClassifier(class_weight="balanced").partial_fit(X, y > 0, classes=[0, 1])
    model = FalkonClassifier(**FIXED)
    with pytest.raises(ValueError, match="classes must be passed on the first call"):
        model.partial_fit(X, LABELS)
    with pytest.raises(ValueError, match=r"labels \['top'\], which are not among"):
        model.partial_fit(X, LABELS, classes=["low", "mid"])
    assert not hasattr(model, "classes_")
    with pytest.raises(ValueError, match="not the same as the classes so far"):
        model.partial_fit(X, y > 0, classes=[0, 1]).partial_fit(X, y > 0, classes=[0, 1, 2])
