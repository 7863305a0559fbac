"""A memory-mapped X is used as it lies, a block at a time."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from tests.reference import assert_close, curve


def mapped(path, array):
    np.save(path / "X.npy", array)
    return np.load(path / "X.npy", mmap_mode="r")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float32", "float64", ">f8", "int8", "uint16", "int64"])
@pytest.mark.filterwarnings("error")
def test_a_read_only_map_gives_the_model_of_its_values(tmp_path, dtype, order):
    X, y = curve(500)
    # Differences of these would wrap around in their own type.
    X = (40 * X).clip(-128, 127) + 128 * dtype.startswith("u")
    X = mapped(tmp_path, X.astype(dtype, order=order))
    model = FalkonRegressor(n_centers=40, dtype="float64", random_state=0)
    values = np.array(X, dtype=np.float64, order="C")
    assert_close(clone(model).fit(X, y).predict(X), model.fit(values, y).predict(values), 1e-9)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    X = np.random.default_rng(0).integers(-100, 100, (120_000, 128), dtype=np.int8)
    return mapped(tmp_path_factory.mktemp("large"), X.astype(np.float64)), X[:, 0] / 100


@pytest.mark.parametrize(
    "use",
    [
        lambda X, y, model: FalkonRegressor(**model).fit(X, y, np.arange(len(y)) % 3).predict(X),
        lambda X, y, model: FalkonClassifier(solver="cg", **model).fit(X, y > 0).predict_proba(X),
        lambda X, y, model: FalkonClassifier(**model).partial_fit(X, y > 0, [0, 1]).predict(X),
        lambda X, y, model: (
            GradientKernelSearchCV(FalkonRegressor(**model), max_iter=2, learn=["alpha"], cv=2)
            .fit(X, y)
            .predict(X)
        ),
    ],
    ids=["weights", "classifier", "partial_fit", "search"],
)
@pytest.mark.usefixtures("short_walks")
def test_no_copy_of_the_whole_is_allocated(large, use, monkeypatch):
    monkeypatch.setattr("skfalkon._search.sampling.MOST_ROWS", 3000)
    X, y = large
    model = {"n_centers": 20, "memory_limit": "40MB", "backend": "torch", "random_state": 0}
    use(X[:200], y[:200], model)  # Imports are slow when traced, and would count.
    tracemalloc.start()
    try:
        assert len(use(X, y, model)) == len(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # Even a copy in float32 would be a half.
    assert peak < X.nbytes / 3


def test_nan_in_the_last_block_is_found(tmp_path):
    X = np.zeros((300_000, 8), dtype=np.float32)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="Input X contains NaN"):
        FalkonRegressor().fit(mapped(tmp_path, X), np.zeros(len(X)))
