"""Probabilities stay right where a class is rare, on every way to fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

from skfalkon import FalkonClassifier
from skfalkon._data import ClassSample, LocalRows
from skfalkon._data.class_sample import allocate
from skfalkon._estimators.fitting.calibration import fit_link


def rare(n_rows, offset, seed=0, n_features=4):
    """Rows, their labels, and their true probabilities."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_features))
    truth = expit(offset + 1.5 * X[:, 0])
    return X, (random.random(n_rows) < truth).astype(int), truth


def expected_loss(truth, p):
    return -np.mean(truth * np.log(p) + (1 - truth) * np.log1p(-p))


def assert_calibrated(p, truth):
    assert p.mean() == pytest.approx(truth.mean(), rel=0.2)
    assert expected_loss(truth, p) < 0.98 * expected_loss(truth, truth.mean())


X, y, _ = rare(10_000, -5.7)
NEW, _, TRUTH = rare(10_000, -5.7, seed=9)


def by_stream(model):
    order = np.argsort(y, kind="stable")  # Every positive row comes in the last chunk.
    for chunk in np.array_split(order, 7):
        model.partial_fit(X[chunk], y[chunk], classes=[0, 1])
    return model


def by_dask(model):
    da = pytest.importorskip("dask.array")
    return model.fit(da.from_array(X, (1500, 4)), da.from_array(y, 1500))


WAYS = {
    "cholesky": lambda model: model.set_params(solver="cholesky").fit(X, y),
    "cg": lambda model: model.set_params(solver="cg").fit(X, y),
    "stream": by_stream,
    "dask": by_dask,
    "validation": lambda model: model.fit(X, y, X_val=NEW, y_val=rare(10_000, -5.7, seed=9)[1]),
}


def test_the_default_classifier_makes_every_positive_a_centre_and_is_calibrated():
    model = FalkonClassifier(random_state=0).fit(X, y)
    assert np.isin(X[y == 1, 0], model.centers_[:, 0]).all()
    assert_calibrated(model.predict_proba(NEW)[:, 1], TRUTH)


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_fit(way):
    model = WAYS[way](FalkonClassifier(1.0, n_centers=300, random_state=0))
    assert_calibrated(model.predict_proba(NEW)[:, 1], TRUTH)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_the_riskiest_rows_get_their_risk(solver):
    model = FalkonClassifier(n_centers=500, solver=solver, random_state=0)
    new, _, truth = rare(40_000, -6.4, seed=9)
    p = model.fit(*rare(42_000, -6.4)[:2]).predict_proba(new)[:, 1]
    assert np.sort(p)[-400:].mean() == pytest.approx(np.sort(truth)[-400:].mean(), rel=0.25)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_weights_set_the_shares(solver):
    model = FalkonClassifier(1.0, n_centers=300, solver=solver, random_state=0)
    p = model.set_params(class_weight={1: 5}).fit(X, y).predict_proba(NEW)[:, 1]
    weights = 1 + 4 * TRUTH
    assert np.average(p, weights=weights) == pytest.approx(5 * TRUTH.sum() / weights.sum(), rel=0.2)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize("multilabel", [False, True])
def test_rare_classes_among_several(multilabel, solver):
    more, other, _ = rare(10_000, -5.7, seed=1)
    rows = np.c_[X[:, :2], more[:, :2]]
    labels = np.c_[y, other] if multilabel else np.where(y, 1, 2 * other)
    model = FalkonClassifier(1.0, n_centers=300, solver=solver, random_state=0).fit(rows, labels)
    p = model.predict_proba(np.c_[NEW[:, :2], NEW[:, :2][::-1]])
    assert_calibrated(p[:, -2], TRUTH)
    assert p[:, -1].mean() == pytest.approx(other.mean(), rel=0.2)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_a_class_of_one_row_gets_a_small_probability(solver):
    model = FalkonClassifier(n_centers=100, solver=solver, random_state=0)
    p = model.fit(X, np.arange(len(X)) == 7).predict_proba(NEW)[:, 1]
    assert 1e-5 < p.mean() < 2e-3


@pytest.mark.parametrize(
    ("counts", "most_share", "expected"),
    [
        ([5000, 5000], 1, [500, 500]),
        ([9900, 100], 1, [900, 100]),
        ([9900, 100], 1 / 4, [975, 25]),
        ([9999, 1, 0], 1 / 4, [999, 1, 0]),
        ([30, 20], 1, [30, 20]),
    ],
)
def test_how_a_sample_is_allocated(counts, most_share, expected):
    assert_array_equal(allocate(np.array(counts, float), 1000, most_share), expected)


def test_a_merged_sample_stands_for_all_rows_alike():
    labels = np.where(np.arange(30_000) % 1000, -1.0, 1.0)
    rows = LocalRows(np.arange(30_000.0)[:, None], labels)
    sample = rows.take(slice(100)).class_sample(600, 0)
    for start in range(100, 30_000, 2300):
        sample = sample.merge(
            rows.take(slice(start, start + 2300)).class_sample(600, start), 600, 0
        )
    assert len(sample.X) == 600 and (sample.targets > 0).sum() == 30
    assert_allclose(sample.counts(), [29_970, 30])
    assert np.average(sample.X[:, 0], weights=sample.expansion) == pytest.approx(15_000, rel=0.07)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_bent_link_is_recovered(n_classes):
    scores = np.random.default_rng(0).uniform(-1, 1, (4000, n_classes))
    if n_classes == 2:
        scores = scores[:, :1]
    logits = scores + 4 * scores**3
    truth = expit(logits) if n_classes == 2 else softmax(logits, axis=1)
    sample = ClassSample(scores, 2 * truth - 1, np.ones(4000), np.ones(4000))
    link = fit_link(scores, sample, multinomial=n_classes > 2, n_copies=100)
    assert (np.diff(link.curves[0].images) > 0).all()
    assert_allclose(link.probabilities(scores, n_classes == 2, log=False), truth, atol=0.05)


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
def test_rows_that_recur_are_calibrated_as_rows_that_were_seen(solver):
    """Half of the rows are 30 patterns with arbitrary labels, and the others are all distinct."""
    random = np.random.default_rng(0)
    patterns, labels = 3 * random.standard_normal((30, 6)), np.arange(30) % 2
    which, single = random.integers(30, size=1500), random.standard_normal((1500, 6))
    model = FalkonClassifier(gamma=1.0, solver=solver, random_state=0)
    model.fit(np.r_[patterns[which], single], np.r_[labels[which], random.integers(2, size=1500)])
    assert model.predict_proba(patterns)[np.arange(30), labels].mean() > 0.9


def test_a_rare_label_beside_common_ones():
    model = FalkonClassifier(1.0, n_centers=300, random_state=0).fit(X, np.c_[y, X > 0])
    assert_calibrated(model.predict_proba(NEW)[:, 0], TRUTH)


@pytest.mark.parametrize("weight", [1e4, 1e5])
def test_one_heavy_row_does_not_set_the_link(weight):
    rows, labels, _ = rare(3000, 0)
    new, _, truth = rare(5000, 0, seed=9)
    model = FalkonClassifier(1.0, n_centers=100, random_state=0)
    model.fit(rows, labels, np.where(rows[:, 0] == rows[:, 0].max(), weight, 1))
    scores = model.decision_function(new)
    best_factor = min(expected_loss(truth, expit(k * scores)) for k in np.linspace(1, 4, 13))
    assert expected_loss(truth, model.predict_proba(new)[:, 1]) < 1.01 * best_factor


def test_an_oversampled_class_is_calibrated_as_a_weighted_one():
    counts, model = 1 + 19 * y, FalkonClassifier(n_centers=300, random_state=0)
    weighted = model.fit(X, y, counts).predict_proba(NEW)
    assert_allclose(
        model.fit(X.repeat(counts, axis=0), y.repeat(counts)).predict_proba(NEW),
        weighted,
        atol=1e-3,
    )
