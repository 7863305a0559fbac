"""No array of rows × classes is ever held, unless it is the result."""

import tracemalloc

import numpy as np
import pytest

from skfalkon import FalkonClassifier
from skfalkon._estimators import prediction
from skfalkon._solvers.costs import Costs
from tests.reference import assert_close

N_ROWS, N_CLASSES = 30_000, 500
RANDOM = np.random.default_rng(0)
LABELS = RANDOM.integers(N_CLASSES, size=N_ROWS)
X = RANDOM.standard_normal((N_CLASSES, 8))[LABELS] + RANDOM.standard_normal((N_ROWS, 8)) / 10


@pytest.mark.parametrize("validation", [{}, {"X_val": X, "y_val": LABELS}], ids=["plain", "X_val"])
def test_fit_and_predict_hold_the_limit(validation):
    limit = 60e6
    assert 2 * limit <= 8 * N_ROWS * N_CLASSES
    model = FalkonClassifier(n_centers=100, memory_limit=limit, backend="torch", random_state=0)
    tracemalloc.start()
    try:
        score = model.fit(X, LABELS, **validation).score(X, LABELS)
        assert tracemalloc.get_traced_memory()[1] < limit and score > 100 / N_CLASSES
    finally:
        tracemalloc.stop()


def test_the_classes_count_towards_the_limit():
    with pytest.raises(MemoryError, match=r"for 500 classes.*largest n_centers that fits is 61"):
        FalkonClassifier(n_centers=400, solver="cg", memory_limit="10MB").fit(X, LABELS)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_outputs_in_blocks_equal_the_whole(method, monkeypatch):
    model = FalkonClassifier(n_centers=30, random_state=0).fit(X[:300], LABELS[:300] % 7)
    expected = getattr(model, method)(X[:300])
    monkeypatch.setattr(prediction, "_FEW_SCORES", 0)
    monkeypatch.setattr(prediction, "_MOST_SCORES", 7 * 41)
    assert_close(getattr(model, method)(X[:300]), expected, 1e-12)


def test_many_targets_go_to_the_direct_solver_if_only_its_vectors_fit(monkeypatch):
    monkeypatch.setattr(Costs, "prefers_direct", False)
    model = FalkonClassifier(n_centers=150, memory_limit="10MB").fit(X[:3000], LABELS[:3000])
    assert model.solver_ == "cholesky"
