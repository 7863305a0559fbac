"""A warp gives the model of the warped columns, on every path."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from scipy.interpolate import make_interp_spline

from skfalkon import FalkonClassifier, FalkonRegressor
from tests.conftest import interpret_quickly, require_on_cpu
from tests.reference import assert_close, curve

WARP = [([-1.0, 0.0, 0.1, 1.0], [5.0, 5.2, 7.0, 7.0]), None, ([0.0, 2.0], [0.0, 0.5])]
X, y = curve(200)
NEW = 2 * curve(400, seed=1)[0]


def warped(rows):
    columns = zip(WARP, rows.T, strict=True)
    return np.transpose([make_interp_spline(*p, k=1)(x) if p else x for p, x in columns])


def assert_same_model(model, plain, tol=1e-8):
    for rows in (NEW, NEW[:1], NEW[:5]):
        assert_close(model.predict(rows), plain.predict(warped(rows)), tol)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": "laplacian", "gamma": [1.0, 0.1, 2.0]},
        {"gamma": np.eye(3) / 4 + 0.1},
        {"kernel": "poly", "gamma": 0.05},
        {"kernel": lambda A, B: (1 + A @ B.T / 30) ** 2},
    ],
    ids=["scale", "vector", "matrix", "poly", "function"],
)
def test_it_equals_warping_the_columns_first(params):
    weights = np.linspace(0.5, 2, len(y))
    model = FalkonRegressor(warp=WARP, **params).fit(X, y, weights)
    plain = FalkonRegressor(**params).fit(warped(X), y, weights)
    assert_same_model(model, plain, 1e-6)
    assert_close(model.gamma_, plain.gamma_, 1e-12)
    assert_array_equal(np.unique(model.centers_, axis=0), np.unique(X, axis=0))
    assert model.warp_[1] is None and plain.warp_ is None
    assert_array_equal(model.warp_[0], WARP[0])


@pytest.mark.parametrize("backend", ["torch", "numba", "triton"])
def test_on_each_backend(backend, monkeypatch):
    require_on_cpu(backend)
    if backend == "triton":
        interpret_quickly(monkeypatch)
    model = FalkonRegressor(warp=WARP, centers=X[:20], backend=backend).fit(X, y)
    assert_same_model(model, FalkonRegressor(centers=warped(X[:20])).fit(warped(X), y), 1e-6)


def test_from_a_memory_map_dask_and_a_stream(tmp_path):
    params = {"warp": WARP, "centers": X[:20], "gamma": 0.3}
    plain = FalkonRegressor(centers=warped(X[:20]), gamma=0.3).fit(warped(X), y)
    np.save(tmp_path / "X.npy", X)
    assert_same_model(
        FalkonRegressor(**params).fit(np.load(tmp_path / "X.npy", "r"), y), plain, 1e-6
    )

    stream = FalkonRegressor(**params).partial_fit(X[:80], y[:80])
    stream = pickle.loads(pickle.dumps(stream)).partial_fit(X[80:], y[80:])
    assert_same_model(stream, plain, 1e-6)
    with pytest.raises(ValueError, match="warp changed"):
        stream.set_params(warp=None).partial_fit(X, y)

    da = pytest.importorskip("dask.array")
    model = FalkonRegressor(**params).fit(da.from_array(X, (70, 3)), y)
    assert_close(model.predict(da.from_array(NEW)).compute(), plain.predict(warped(NEW)), 1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
def test_in_a_classifier(loss):
    model = FalkonClassifier(warp=WARP, centers=X[:20], loss=loss, tol=1e-9).fit(X, y > 0)
    plain = FalkonClassifier(centers=warped(X[:20]), loss=loss, tol=1e-9).fit(warped(X), y > 0)
    assert_close(model.decision_function(NEW), plain.decision_function(warped(NEW)), 1e-4)


@pytest.mark.parametrize(
    ("warp", "message"),
    [
        (WARP[:2], "each of the 3 columns"),
        ([([0, 1], [0, 1, 2]), None, None], r"warp\[0\] must be None or a pair"),
        ([None, ([0], [0]), None], r"warp\[1\] must be None or a pair"),
        ([None, None, 3], r"warp\[2\] must be None or a pair"),
        ([([0, np.inf], [0, 1]), None, None], "NaN or infinity"),
        ([([0, 0, 1], [0, 1, 2]), None, None], "knots .* do not increase"),
        ([([0, 1], [1, 0]), None, None], "images .* fall"),
    ],
)
def test_a_bad_warp_is_refused(warp, message):
    with pytest.raises(ValueError, match=message):
        FalkonRegressor(warp=warp).fit(X, y)


def test_sparse_rows_are_refused():
    with pytest.raises(ValueError, match=r"dense rows.*X.toarray\(\)"):
        FalkonRegressor(warp=WARP).fit(sp.csr_array(X), y)
