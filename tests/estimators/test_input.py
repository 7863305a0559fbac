"""Input as it comes: the right result, or an error that names the cause and the remedy."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._estimators.fitting import training_data
from skfalkon._solvers import Problem
from tests.reference import KERNELS, assert_close, curve

X, y = curve(200)
X[:, 1], X[:, 2] = np.round(3 * X[:, 1]), X[:, 2] > 0
MODEL = FalkonRegressor(n_centers=50, random_state=0)
EXPECTED = clone(MODEL).fit(X, y).predict(X)


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(array):
    array = array.copy()
    array.setflags(write=False)
    return array


def frame(array):
    return pd.DataFrame(array, columns=["a", "b", "c"])


CONTAINERS = {
    "pandas": lambda a: frame(a).astype({"b": int, "c": bool}),
    "nullable": lambda a: frame(a).astype({"a": "Float64", "b": "Int64", "c": "boolean"}),
    "polars": lambda a: pl.DataFrame(a, ["a", "b", "c"]).cast({"b": pl.Int32, "c": pl.Boolean}),
    "list": np.ndarray.tolist,
    "tensor": lambda a: torch.tensor(a, requires_grad=True),
    "dlpack": DLPackOnly,
    "column-major": np.asfortranarray,
    "sliced": lambda a: np.repeat(a[::-1], 2, axis=1)[::-1, ::2],
    "read-only": read_only,
    "big-endian": lambda a: a.astype(">f8"),
    "objects": lambda a: a.astype(object),
    "coo": sp.coo_matrix,
    "sparse tensor": lambda a: torch.tensor(a).to_sparse(),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers_give_the_plain_result(name):
    original = X.copy()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        predictions = clone(MODEL).fit(CONTAINERS[name](X), y).predict(CONTAINERS[name](X))
    assert type(predictions) is np.ndarray
    assert_close(predictions, EXPECTED, 1e-9)
    assert_array_equal(X, original)


@pytest.mark.parametrize(
    "container", [list, torch.tensor, pd.Series, pl.Series, read_only, DLPackOnly]
)
def test_containers_of_targets_and_weights(container):
    model = clone(MODEL).fit(X, container(y), container(np.ones(200)))
    assert_close(model.predict(X), EXPECTED, 1e-9)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, bool, np.float16])
def test_narrow_types_do_not_wrap_around(dtype):
    narrow = (np.abs(X) * 25).astype(dtype)
    model = clone(MODEL).set_params(dtype="float64")
    expected = clone(model).fit(narrow.astype(float), y).predict(narrow.astype(float))
    assert_close(model.fit(narrow, y).predict(narrow), expected, 1e-9)


@pytest.mark.parametrize(
    "labels",
    [
        np.where(y > 0, "yes", "no"),
        y > 0,
        pd.Series(y > 0, dtype="boolean"),
        pd.Series(y > 0).astype("Int64"),
        pd.Series(np.where(y > 0, "yes", "no"), dtype="category"),
        pd.Series(y > 0, dtype="category"),
        pd.Series(np.where(y > 0, "yes", "no"), dtype="string"),
        pl.Series(np.where(y > 0, "yes", "no"), dtype=pl.Categorical),
        pl.Series(y > 0),
    ],
    ids=lambda labels: f"{type(labels).__module__}-{labels.dtype}",
)
def test_labels_come_back_as_they_were_given(labels):
    chosen = FalkonClassifier().fit(X, 1 * (y > 0)).predict(X)
    names = sorted(set(labels.to_list() if hasattr(labels, "to_list") else labels.tolist()))
    predicted = FalkonClassifier().fit(X, labels).predict(X).tolist()
    assert [repr(label) for label in predicted] == [repr(names[i]) for i in chosen]


@pytest.mark.parametrize("name", ["pandas", "polars"])
def test_column_names_are_checked_at_predict(name):
    table = CONTAINERS[name](X)
    with pytest.raises(ValueError, match="same order"):
        clone(MODEL).fit(table, y).predict(table[["b", "a", "c"]])


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("kernel", ["rbf", "matern1", "matern3", "laplacian"])
def test_float32_far_from_the_origin(kernel, backend):
    far = np.random.default_rng(0).uniform(500, 501, X.shape).astype(np.float32)
    near, target = far - np.float32(500), np.sin(5 * far[:, 0].astype(float))
    model = clone(MODEL).set_params(backend=backend, **KERNELS[kernel])
    assert_close(
        clone(model).fit(far, target).predict(far), model.fit(near, target).predict(near), 1e-4
    )
    assert model.dtype_ == "float32"


@pytest.mark.parametrize("solver", ["cholesky", "cg"])
@pytest.mark.parametrize(("shift", "scale"), [(1e6, 1), (0, 1e40), (0, 1e-40)])
def test_targets_far_from_one(shift, scale, solver):
    model = clone(MODEL).set_params(dtype="float32", solver=solver)
    expected = clone(model).fit(X, y).predict(X)
    assert_close((model.fit(X, scale * y + shift).predict(X) - shift) / scale, expected, 1e-4)


@pytest.mark.parametrize("merged_up_to", [100_000, 0])
def test_few_distinct_rows_and_a_constant_column(merged_up_to, monkeypatch):
    monkeypatch.setattr(training_data, "MERGED_UP_TO", merged_up_to)
    few = np.c_[np.tile(X[:7], (40, 1)), np.full(280, 0.1)]
    model = FalkonRegressor(1e-6, n_centers=100).fit(few, np.tile(y[:7], 40))
    assert len(model.centers_) == 7
    assert_allclose(model.predict(few[:7]), y[:7], atol=1e-5)


def test_constant_rows_and_constant_targets():
    model = FalkonRegressor().fit(np.full((20, 2), 0.3), y[:20])
    assert model.gamma_ == 1
    assert_allclose(model.predict([[0.3, 0.3], [5, 1]]), y[:20].mean())
    for solver in ("cholesky", "cg"):
        assert_allclose(
            clone(MODEL).set_params(solver=solver).fit(X, np.full(200, 7.0)).predict(X), 7
        )


def test_outliers_of_weight_zero_are_as_if_dropped():
    wild = np.r_[X, np.full((5, 3), 1e12)]
    model = clone(MODEL).fit(wild, np.r_[y, [1e15] * 5], np.r_[np.ones(200), np.zeros(5)])
    assert_close(model.predict(X), EXPECTED, 1e-9)


def test_outliers_of_weight_zero_in_data_too_large_to_merge(monkeypatch):
    monkeypatch.setattr(training_data, "MERGED_UP_TO", 0)
    model = clone(MODEL).set_params(dtype="float32")
    expected = clone(model).fit(X, y).predict(X)
    wild = np.r_[X, np.full((5, 3), 1e30)]
    model.fit(wild, np.r_[y, [1e300] * 5], np.r_[np.ones(200), np.zeros(5)])
    assert_close(model.predict(X), expected, 1e-4)


def test_parameters_take_effect_at_the_next_fit():
    model = clone(MODEL).set_params(gamma=[0.1, 0.2, 0.3]).fit(X, y)
    before = model.predict(X)
    model.set_params(n_centers=20, kernel="rbf", nu=0.5, gamma=3.0)
    assert_array_equal(model.predict(X), before)
    assert len(model.fit(X, y).centers_) == 20
    assert clone(FalkonRegressor(gamma=[1, 2, 3])).fit(X, y).gamma_.tolist() == [1, 2, 3]


def with_value(value):
    array = X.copy()
    array[3, 1] = value
    return array


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"X": with_value(np.nan)}, "NaN.*TableEncoder"),
        ({"X": sp.csr_array(with_value(np.nan))}, "NaN"),
        ({"X": frame(with_value(np.nan)).astype("Float64")}, "NaN.*TableEncoder"),
        ({"X": np.ma.masked_invalid(with_value(np.nan))}, "NaN"),
        ({"X": with_value(np.inf)}, "infinity"),
        ({"X": frame(X).assign(b="red")}, r"text in the columns \['b'\].*TableEncoder"),
        ({"X": pl.DataFrame({"a": y, "b": ["red"] * 200})}, r"text in the columns \['b'\]"),
        ({"y": with_value(np.nan)[:, 1]}, "y contains NaN"),
        ({"y": ["red"] * 200}, "FalkonClassifier"),
        ({"y": y[1:]}, "inconsistent numbers of samples"),
        ({"sample_weight": -np.ones(200)}, "Negative.*weight 0"),
        ({"sample_weight": np.zeros(200)}, "weight.*zero"),
        ({"X_val": X}, "together"),
        ({"X_val": X[:, :2], "y_val": y}, "2 features"),
        ({"X_val": X, "y_val": X}, "as many columns"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises(ValueError, match=message):
        clone(MODEL).fit(**{"X": X, "y": y, **data})


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gamma": [1, 2]}, r"shape \(3,\)"),
        ({"gamma": [1, -2, 3]}, "negative"),
        ({"gamma": [1, np.nan, 3]}, "NaN"),
        ({"gamma": np.diag([1e9, -1e-9, 1])}, "semi-definite.*A @ A.T"),
        ({"gamma": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, "semi-definite"),
        ({"gamma": np.triu(np.ones((3, 3)))}, "not symmetric"),
        ({"gamma": np.eye(3), "kernel": "laplacian"}, "no matrix"),
        ({"alpha": -1}, "'alpha' parameter"),
        ({"alpha": [1, 2]}, "each of the 1 targets"),
        ({"nu": 2}, "'nu' parameter"),
        ({"centers": X[:5, :2]}, "2 columns"),
        ({"centers": with_value(np.nan)}, "centers contains NaN"),
        ({"memory_limit": "lots"}, "4GB"),
        ({"device": "mps"}, "float64"),
        ({"device": "gpu"}, "'device' parameter"),
        ({"device": "cuda:99"}, "not available"),
        ({"kernel": lambda A, B: A}, "shape"),
        ({"kernel": lambda A, B: -A @ B.T}, "semi-definite"),
        ({"kernel": lambda A, B: A @ B.T, "backend": "numba"}, "built-in"),
        ({"kernel": "sigmoid", "centers": "rpcholesky"}, "uniform"),
        ({"kernel": "poly", "degree": 60, "gamma": 1e9}, "overflowed"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        clone(MODEL).set_params(**params).fit(X, y)


def test_bad_labels():
    with pytest.raises(ValueError, match=r"1 class.*at least 2"):
        FalkonClassifier().fit(X, ["a"] * 200)
    with pytest.raises(ValueError, match="1 class with a positive weight"):
        FalkonClassifier().fit(X, y > 0, 1.0 * (y > 0))
    with pytest.raises(ValueError, match="missing value, in 50 rows"):
        FalkonClassifier().fit(X, ["a", "b", "a", None] * 50)
    with pytest.raises(ValueError, match="MultiOutputClassifier"):
        FalkonClassifier().fit(X, np.arange(400).reshape(200, 2) % 3)


def test_too_many_centres_for_the_memory():
    X, y = curve(1000)
    model = FalkonRegressor(n_centers=900, memory_limit="1MB")
    with pytest.raises(MemoryError, match="largest n_centers that fits is 315"):
        model.fit(X, y)
    assert model.set_params(n_centers=315).fit(X, y).score(X, y) > 0.9
    with pytest.warns(UserWarning, match="uses 315"):
        model.set_params(n_centers="auto").fit(X, y)
    X, y = curve(400_000)
    with pytest.raises(MemoryError, match="largest n_centers"):
        FalkonRegressor(n_centers=400_000, device="cpu").fit(X, y)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failed_fit_leaves_the_estimator_as_it_was(error, monkeypatch):
    fresh, fitted = clone(MODEL), clone(MODEL).fit(X, y)

    def fail(*args, **kwargs):
        raise error

    monkeypatch.setattr(Problem, "solve", fail)
    for model in (fresh, fitted):
        with pytest.raises(error):
            model.fit(X[:, :2], y)
    assert vars(fresh) == vars(MODEL)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    assert_array_equal(fitted.predict(X), EXPECTED)
