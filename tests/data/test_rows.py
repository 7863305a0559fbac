import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from skfalkon._data import LocalRows, Moments, merge_equal_rows
from tests.reference import dense


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_moments_merge_over_blocks(container):
    random = np.random.default_rng(0)
    X = random.standard_normal((90, 4)) * (random.random((90, 4)) > 0.5)
    X[:, 2], X[:, 3] = 0.1, X[:, 3] + 1e7
    weights = random.integers(0, 3, 90).astype(float)
    first, second = (Moments.of(container(X[s]), weights[s]) for s in (slice(30), slice(30, None)))
    merged, repeated = first.merge(second), np.repeat(X, weights.astype(int), axis=0)
    assert_allclose(merged.mean, repeated.mean(axis=0))
    assert_allclose(merged.variance, repeated.var(axis=0), atol=1e-20)
    assert merged.variance[2] == 0


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("most_stored", [1, 100])
def test_equal_rows_merge(container, most_stored, monkeypatch):
    monkeypatch.setattr("skfalkon._data.merging._MOST_STORED", most_stored)
    X = container(np.array([[1.0, 0], [2, 3], [1, 0], [7, 7], [1, 1e-30]]))
    rows, copies = merge_equal_rows(
        LocalRows(X, np.array([1.0, 2, 5, 9, 4]), np.array([1.0, 1, 3, 0, 2]))
    )
    assert sorted(copies) == [1, 1, 2]
    everything = slice(None)
    table = np.c_[
        dense(rows.features(everything)), rows.targets(everything), rows.weights(everything)
    ]
    assert sorted(map(tuple, table)) == [(1, 0, 4, 4), (1, 1e-30, 4, 2), (2, 3, 2, 1)]


def test_samples_are_distinct_and_drawn_by_weight():
    # Three copies of weight 1 count as much as one row of weight 3.
    X = np.array([0.0, 0, 0, 1, 2, 3])[:, None]
    rows = LocalRows(X, np.zeros(6), np.array([1.0, 1, 1, 3, 2, 0]))
    assert_array_equal(np.sort(rows.distinct_sample(10, 0), axis=0), [[0], [1], [2]])
    firsts = [int(rows.distinct_sample(1, seed)[0, 0]) for seed in range(800)]
    assert_allclose(np.bincount(firsts) / 800, [3 / 8, 3 / 8, 2 / 8], atol=0.05)


def test_a_sample_does_not_depend_on_the_blocks(monkeypatch):
    X = np.random.default_rng(0).integers(0, 60, (6000, 2)).astype(float)
    labels = np.where(np.arange(6000) < 5997, -1.0, 1.0)
    X[5997:] += 100
    rows, class_weights = LocalRows(X, labels), np.array([5997.0, 3.0])
    whole = rows.distinct_sample(50, 0, class_weights)
    assert (whole[:, 0] >= 100).sum() >= 2
    monkeypatch.setattr(
        LocalRows, "blocks", lambda self: [slice(i, i + 500) for i in range(0, 6000, 500)]
    )
    assert_array_equal(rows.distinct_sample(50, 0, class_weights), whole)
