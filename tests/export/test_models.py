"""Both exports of a model of numbers equal its predictions to rounding."""

import json
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfalkon import (
    AutoFalkonRegressor,
    FalkonClassifier,
    FalkonRegressor,
    GradientKernelSearchCV,
    TableEncoder,
    to_onnx,
    to_torch,
)
from skfalkon._export import torch_module
from skfalkon._export.onnx import graph
from skfalkon._export.onnx import model as onnx_model
from skfalkon._kernels.stages import LowRankMix
from tests.export.checks import EXACT, assert_exports_predict, predictions
from tests.reference import KERNELS, assert_close, curve, kernel_matrix

X, y = curve(120)
# Rows that are centres, rows between them, and rows beyond every warp's knots.
NEW = np.r_[X[:40], curve(40, seed=1)[0], 4 * X[:5]]
ROOT = np.array([[0.5, 0.1], [0.2, -0.4], [0.1, 0.3]])
GAMMAS = {"number": 0.3, "vector": [0.4, 0.0, 0.1], "matrix": ROOT @ ROOT.T}
KNOTS = np.linspace(-2, 2, 11)
WARP = [(KNOTS, KNOTS**3 / 4), None, ([-1, 0, 0.5, 1], [-2, 0, 0, 0.3])]
TARGETS = {
    "binary": np.where(y > 0, "yes", "no"),
    "multiclass": np.digitize(y, [-0.5, 0.5]),
    "multilabel": np.c_[y > 0, X[:, 1] > 0.5, y > 1].astype(int),
}
both_exports = pytest.mark.parametrize("export", [to_torch, to_onnx])


def regressor(**params):
    return FalkonRegressor(**EXACT | {"centers": X[:40]} | params)


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [(k, shape) for k in KERNELS for shape in GAMMAS if (k, shape) != ("laplacian", "matrix")],
)
def test_every_kernel_and_gamma(server, kernel, shape):
    model = regressor(gamma=GAMMAS[shape], **KERNELS[kernel]).fit(X, y)
    assert_exports_predict(server, model, NEW, tol=1e-10)


@pytest.mark.parametrize("kernel", KERNELS)
def test_warps(server, kernel):
    model = regressor(gamma=0.1, warp=WARP, **KERNELS[kernel]).fit(X, y)
    assert_exports_predict(server, model, np.r_[NEW, np.c_[KNOTS, KNOTS, KNOTS]], tol=1e-10)


def test_a_low_rank_mix(server):
    model = regressor().fit(X, y)
    stages = *model._model.input_map.stages, LowRankMix(ROOT, ROOT[::-1].copy())
    object.__setattr__(model._model, "input_map", type(model._model.input_map)(stages))
    assert_exports_predict(server, model, NEW)


@pytest.mark.parametrize("target", [y[:, None], np.c_[y, 1e3 * X[:, 1] + 1e6]], ids=["1", "2"])
@pytest.mark.parametrize("intercept", [True, False])
def test_columns_of_targets(server, target, intercept):
    assert_exports_predict(server, regressor(fit_intercept=intercept).fit(X, target), NEW)


def test_one_column_and_one_centre(server):
    model = regressor(kernel="poly", gamma=0.3, centers=X[:1, :1]).fit(X[:, :1], y)
    assert_exports_predict(server, model, NEW[:, :1])


def test_a_fit_in_float32(server):
    model = regressor(dtype="float32", centers="uniform").fit(X.astype(np.float32), y)
    assert_exports_predict(server, model, NEW, tol=1e-5)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss"])
@pytest.mark.parametrize("target", TARGETS)
def test_probabilities(server, target, loss):
    model = FalkonClassifier(n_centers=30, loss=loss, **EXACT).fit(X, TARGETS[target])
    assert_exports_predict(server, model, NEW)


def test_small_probabilities_keep_their_digits(server):
    model = FalkonClassifier(kernel="linear", centers=np.eye(3), loss="log_loss", **EXACT)
    model.fit(X, X[:, 0] > 0)
    expected = model.predict_proba(10 * X)
    assert 0 < expected.min() < 1e-30
    np.testing.assert_allclose(server.load(model)(10 * X), expected, rtol=1e-9)
    np.testing.assert_allclose(to_torch(model)(torch.from_numpy(10 * X)), expected, rtol=1e-9)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile", "poisson", "tweedie"])
def test_every_loss_of_a_regressor(server, loss):
    model = regressor(loss=loss, quantile=0.8).fit(X, np.exp(np.c_[y, -y]))
    assert_exports_predict(server, model, NEW)


@pytest.mark.parametrize("kind", [FalkonRegressor, FalkonClassifier])
def test_a_stream_is_solved_first(server, kind):
    model, labels = kind(n_centers=30, **EXACT), TARGETS["multiclass"]
    first = {"classes": [0, 1, 2]} if kind is FalkonClassifier else {}
    model.partial_fit(X[:60], labels[:60], **first).partial_fit(X[60:], labels[60:])
    module, run = to_torch(pickle.loads(pickle.dumps(model))), server.load(model)
    assert_close(run(NEW), predictions(model, NEW), 1e-11)
    assert_close(module(torch.from_numpy(NEW)), predictions(model, NEW), 1e-11)


def test_assigned_coefficients_are_exported(server):
    model = regressor().fit(X, y)
    model.dual_coef_, model.intercept_ = np.linspace(-1, 1, 40), 3.0
    assert_exports_predict(server, model, NEW)


@pytest.mark.parametrize("kernel", KERNELS)
def test_sparse_centres_stay_sparse(server, kernel):
    random = np.random.default_rng(0)
    # Rows with no value, with a few, and with many.
    rows = random.random((60, 3000)) * (
        random.random((60, 3000)) < np.linspace(0, 0.1, 60)[:, None] ** 2
    )
    rows, gamma = sp.csr_array(rows), random.random(3000) / 5
    model = FalkonRegressor(gamma=gamma, **KERNELS[kernel], **EXACT).fit(rows[:50], y[:50])
    assert model._model.input_map.keep_sparse
    assert_exports_predict(server, model, rows, tol=1e-10)
    assert to_onnx(model).ByteSize() < 8 * 50 * 3000 / 10
    as_tensor = torch.from_numpy(rows.toarray()).to_sparse()
    assert_close(to_torch(model)(as_tensor), model.predict(rows), 1e-10)


def test_sparse_rows_that_the_fit_made_dense(server):
    model = FalkonRegressor(gamma=GAMMAS["matrix"], **EXACT).fit(sp.csr_array(X * (X > 0)), y)
    assert_exports_predict(server, model, NEW)


@pytest.mark.parametrize("kernel", ["rbf", "matern1", "matern3", "laplacian"])
@pytest.mark.parametrize("offsets", [1e9, np.resize([1e4, -1e4], (120, 1))], ids=["far", "apart"])
def test_digits_are_kept_far_from_the_origin(server, kernel, offsets):
    """Against plain differences. No shift brings two clusters that lie apart near the origin."""
    rows = X + offsets
    model = regressor(gamma=0.3, centers=rows[:40], **KERNELS[kernel]).fit(rows, y)
    entries = kernel_matrix(rows, rows[:40], 0.3, **KERNELS[kernel])
    expected = entries @ model.dual_coef_ + model.intercept_
    tol = 1e-11 if np.ndim(offsets) == 0 else 1e-7 if kernel == "matern1" else 1e-10
    assert_close(server.load(model)(rows), expected, tol)
    assert_close(to_torch(model).float()(torch.from_numpy(rows)), expected, tol)


@pytest.mark.parametrize("kernel", ["matern1", "matern3", "laplacian", "poly"])
def test_ragged_tiles_and_any_number_of_rows(server, monkeypatch, kernel):
    monkeypatch.setattr(torch_module, "_TILE_VALUES", 64 * 7)
    monkeypatch.setattr(onnx_model, "_TILE_VALUES", 64 * 7)
    model = regressor(**KERNELS[kernel]).fit(X, np.c_[y, -y])
    run, module, rows = server.load(model), to_torch(model), curve(131, seed=2)[0]
    for n_rows in (1, 64, 65, 131):
        expected = model.predict(rows[:n_rows])
        assert_close(run(rows[:n_rows]), expected, 1e-10)
        assert_close(module(torch.from_numpy(rows[:n_rows])), expected, 1e-10)
    assert run(rows[:0]).shape == module(torch.zeros(0, 3)).shape == (0, 2)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_onnx_holds_neither_rows_times_centres_nor_times_columns(server, kernel):
    """The kernel matrix would be 480 MB."""
    model, rows = regressor(kernel=kernel).fit(X, y), curve(300, seed=3)[0]
    model.centers_, model.dual_coef_ = curve(200_000)
    run = server.load(model)
    run(rows[:1])
    before = server.megabytes
    assert_close(run(rows)[-3:], model.predict(rows[-3:]), 1e-10)
    assert server.megabytes - before < 20


@pytest.mark.parametrize("kernel", ["rbf", "matern1", "laplacian", "sigmoid"])
def test_a_row_that_predict_refuses_gives_nan(server, kernel):
    model, rows = regressor(warp=WARP, **KERNELS[kernel]).fit(X, y), NEW[:4].copy()
    rows[[0, 1, 2], [0, 1, 2]] = np.nan, np.inf, -np.inf
    for output in (server.load(model)(rows), to_torch(model)(torch.from_numpy(rows)).numpy()):
        assert np.isnan(output[:3]).all()
        assert_close(output[3:], model.predict(rows[3:]), 1e-10)


@pytest.mark.parametrize("options", [{}, {"with_mean": False}, {"with_std": False}], ids=str)
def test_a_standard_scaler(server, options):
    inner = make_pipeline("passthrough", FalkonRegressor(**EXACT))
    model = make_pipeline(StandardScaler(**options), inner).fit(X * [1, 50, 0] + 7, y)
    assert_exports_predict(server, model, NEW * [1, 50, 1] + 7)


def test_searches_and_pipelines_inside_each_other(server):
    falkon, labels = FalkonClassifier(n_centers=20, **EXACT), TARGETS["multiclass"]
    learn = {"learn": ["gamma", "alpha", "warp"], "gamma_shape": "full", "max_iter": 2, "cv": 2}
    for model in (
        GradientKernelSearchCV(make_pipeline(StandardScaler(), falkon), **learn, random_state=0),
        make_pipeline(StandardScaler(), GridSearchCV(falkon, {"alpha": [0.1, 1]}, cv=2)),
    ):
        assert_exports_predict(server, model.fit(X, labels), NEW)


def test_the_graph_names_its_columns_and_classes():
    model = FalkonClassifier(**EXACT).fit(pd.DataFrame(X, columns=[*"abc"]), TARGETS["binary"])
    exported = to_onnx(model)
    notes = {entry.key: json.loads(entry.value) for entry in exported.metadata_props}
    assert notes == {"classes": ["no", "yes"], "feature_names": ["a", "b", "c"]}
    names = [each.name for each in (*exported.graph.input, *exported.graph.output)]
    assert names == ["X", "probabilities"]


class Clipped(FalkonRegressor):
    def predict(self, X):
        return super().predict(X).clip(0)


@both_exports
@pytest.mark.parametrize(
    ("model", "name"),
    [
        (Ridge(), "Ridge"),
        (Clipped(**EXACT), "Clipped"),
        (TransformedTargetRegressor(regressor()), "TransformedTargetRegressor"),
        (make_pipeline(PCA(), regressor()), "step PCA"),
        (make_pipeline(StandardScaler(), TableEncoder(), regressor()), "step StandardScaler"),
    ],
)
def test_other_estimators_are_refused_by_name(export, model, name):
    with pytest.raises(TypeError, match=f"{name} cannot be exported"):
        export(model.fit(X, y))


@both_exports
def test_what_is_not_fitted_is_refused(export):
    search = GridSearchCV(regressor(), {"alpha": [1]}, cv=2, refit=False)
    scaled = make_pipeline(StandardScaler(), regressor().fit(X, y))
    for model in (regressor(), AutoFalkonRegressor(), search, scaled):
        with pytest.raises(NotFittedError):
            export(model)
    with pytest.raises(ValueError, match="refit=True"):
        export(search.fit(X, y))
    scaled[0].fit(X[:, :1])
    with pytest.raises(ValueError, match="gives 1 columns, but the next step was fitted on 3"):
        export(scaled)


def test_onnx_refuses_a_custom_kernel():
    def cauchy(A, B):
        return 1 / (1 + torch.cdist(A, B) ** 2)

    with pytest.raises(ValueError, match="custom kernel cauchy cannot be exported"):
        to_onnx(regressor(kernel=cauchy).fit(X, y))


def test_onnx_refuses_more_than_a_file_holds(monkeypatch):
    monkeypatch.setattr(graph, "_MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="fewer centres"):
        to_onnx(regressor().fit(X, y))


def test_without_onnx_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install skfalkon\[onnx\]"):
        to_onnx(regressor().fit(X, y))
