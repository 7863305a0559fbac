import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.datasets import make_classification, make_multilabel_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from skfalkon import FalkonClassifier
from skfalkon._data import LocalRows
from skfalkon._losses import LogLoss
from skfalkon._operators import Compute, Curvature, make_operator
from skfalkon._runtime import CPU, Budget
from skfalkon._solvers import Problem, Settings
from skfalkon._solvers.costs import Costs
from skfalkon._solvers.newton.curvature import (
    CenteredInverse,
    HessianInverse,
    SketchedInverse,
    thin_out,
)
from tests.gpu.conftest import gpu, pretend  # noqa: F401
from tests.reference import assert_close, kernel_matrix, make_basis, with_ones


def classes(n_classes):
    return make_classification(400, 6, n_informative=4, n_classes=n_classes, random_state=0)


@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [1e-3, 1.0])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_equals_nystroem_and_logistic_regression(n_classes, alpha, fit_intercept, backend):
    X, y = classes(n_classes)
    X[300:] = X[:100]  # Equal rows with different labels.
    weights = np.random.default_rng(0).uniform(0.5, 2, 400)
    shared = {"fit_intercept": fit_intercept, "class_weight": {0: 3.0}, "tol": 1e-12}
    nystroem = Nystroem(gamma=0.1, n_components=40, random_state=0).fit(X)
    reference = LogisticRegression(C=1 / alpha, solver="newton-cg", **shared)
    reference.fit(nystroem.transform(X), y, weights)
    model = FalkonClassifier(alpha, kernel="rbf", gamma=0.1, centers=nystroem.components_, **shared)
    model.set_params(loss="log_loss", backend=backend, random_state=0).fit(X, y, weights)
    assert_close(model.predict_proba(X), reference.predict_proba(nystroem.transform(X)), 1e-5)


def test_multilabel_is_one_logistic_regression_for_each_label():
    X, Y = make_multilabel_classification(200, 8, n_classes=3, random_state=0)
    nystroem = Nystroem(gamma=0.01, n_components=30, random_state=0).fit(X)
    reference = OneVsRestClassifier(LogisticRegression(C=10, solver="newton-cg", tol=1e-12))
    model = FalkonClassifier(
        kernel="rbf", gamma=0.01, centers=nystroem.components_, loss="log_loss", tol=1e-12
    )
    expected = reference.fit(nystroem.transform(X), Y).predict_proba(nystroem.transform(X))
    assert_close(model.fit(X, Y).predict_proba(X), expected, 1e-5)


def test_running_out_of_newton_steps_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        FalkonClassifier(1e-4, loss="log_loss", max_iter=1).fit(*classes(2))


@pytest.fixture
def inverses(monkeypatch):
    """Starts every fit with the centres' preconditioner, and lists the kinds that were used."""
    monkeypatch.setattr(Costs, "newton_prefers_sketch", property(lambda self: self.tol < 1e-5))
    monkeypatch.setattr("skfalkon._solvers.problem.is_small", lambda *_: False)
    used, record = [], HessianInverse.record

    def spy(self, n_iterations):
        used.append(type(self))
        record(self, n_iterations)

    monkeypatch.setattr(HessianInverse, "record", spy)
    return used


def log_loss_objective(model, X, y):
    shares = model.predict_proba(X)
    loss = -np.log(shares[np.arange(len(y)), y] if y.ndim == 1 else np.abs(1 - y - shares)).sum()
    K = kernel_matrix(model.centers_, model.centers_, model.gamma_, kernel=model.kernel)
    coef = model.dual_coef_.reshape(len(K), -1)
    return loss + model.alpha / 2 * np.sum(coef * (K @ coef))


def excess(model, X, y, inverses):
    """How far the model's objective is above the least, as a fraction."""
    exact = clone(model).set_params(tol=1e-9, dtype="float64").fit(X, y)
    inverses.clear()
    return log_loss_objective(model.fit(X, y), X, y) / log_loss_objective(exact, X, y) - 1


@pytest.mark.parametrize(("dtype", "fit_intercept"), [("float32", True), ("float64", False)])
@pytest.mark.parametrize(("kernel", "alpha"), [("laplacian", 1e-3), ("matern", 0.1), ("rbf", 100)])
@pytest.mark.parametrize("n_classes", [2, 5, "multilabel"])
def test_tol_bounds_the_objective(n_classes, kernel, alpha, dtype, fit_intercept, inverses):
    X, y = make_multilabel_classification(400, 8, n_classes=3, random_state=0)
    if n_classes != "multilabel":
        X, y = classes(n_classes)
    model = FalkonClassifier(alpha, kernel=kernel, n_centers=100, loss="log_loss", random_state=0)
    model.set_params(dtype=dtype, fit_intercept=fit_intercept)
    assert excess(model, X, y, inverses) <= 2e-3
    assert set(inverses) == {CenteredInverse}


@pytest.mark.parametrize(("gamma", "alpha"), [(0.5, 1e-5), (0.5, 0.0), (1.0, 1e-4)])
def test_directions_too_weak_for_float32_are_not_missed(gamma, alpha, inverses):
    random = np.random.default_rng(0)
    X = random.uniform(-2, 2, (1500, 2))
    y = (np.sin(3 * X[:, 0]) * np.cos(2 * X[:, 1]) + 0.3 * random.standard_normal(1500) > 0) * 1
    model = FalkonClassifier(alpha, kernel="rbf", gamma=gamma, loss="log_loss", random_state=0)
    model.set_params(n_centers=80 if alpha else 30)
    assert excess(model, X.astype(np.float32), y, inverses) <= 5e-3


def test_centres_that_stand_badly_for_the_rows_give_way_to_a_sketch(inverses):
    X, y = make_classification(2000, 6, n_informative=4, flip_y=0.2, random_state=0)
    corner = X[np.argsort(X[:, 0])[:200]]
    model = FalkonClassifier(1e-4, centers=corner, loss="log_loss", random_state=0)
    assert excess(model, X, y, inverses) <= 2e-3
    assert (inverses[0], inverses[-1]) == (CenteredInverse, SketchedInverse)


def test_thinning_keeps_large_masses_and_pools_small_ones():
    masses = np.array([5.0, 0.25, 0.25, 0.25, 0.25, 2.0, 0.0, 0.0])
    kept, carried = thin_out(masses, 1.0)
    assert (kept.tolist(), carried.tolist()) == ([0, 2, 5], [5, 1, 2])
    kept, carried = thin_out(masses, 100.0)
    assert (kept.tolist(), carried.tolist()) == ([0], [8])


@pytest.mark.parametrize("memory", [2**30, 40_000], ids=["remembered", "recomputed"])
@pytest.mark.parametrize("n_shards", [1, 2])
def test_the_sums_of_a_newton_step_equal_the_dense_ones(n_shards, memory):
    X, y = classes(3)
    random, loss, lengths = np.random.default_rng(0), LogLoss(True), (0.5, 1.3)
    targets, weights = 2 * np.eye(3)[y] - 1, random.uniform(0, 2, 400)
    compute = Compute((CPU,) * n_shards, budget=Budget(memory), reuse=True)
    rows, basis = LocalRows(X, targets, weights), make_basis(X[:20], 0.1, "matern")
    operator = make_operator(rows, basis, compute)
    design = torch.tensor(with_ones(kernel_matrix(X, X[:20], 0.1, kernel="matern")))
    labels = torch.tensor(targets), torch.tensor(weights[:, None])
    coef, direction = torch.tensor(random.standard_normal((2, 21, 3)))

    expected = [loss(design @ (coef + length * direction), *labels) for length in lengths]
    assert_close(operator.losses_along(loss, coef, direction, lengths), expected, 1e-10)
    for point in (coef + 1.3 * direction, coef, 0 * coef):
        value, gradient = operator.loss_gradient(loss, point)
        scores = design @ point
        assert_close(value, loss(scores, *labels), 1e-10)
        assert_close(gradient, design.T @ (labels[1] * loss.gradient(scores, labels[0])), 1e-10)
        nearest = torch.eye(20, dtype=torch.float64)[design[:, :20].argmax(1)]
        gathered = nearest.T @ loss.curvature(scores, *labels).diagonal()
        assert_close(operator.curvature_by_center(Curvature(loss, point)), gathered, 1e-10)


def probabilities(X, y, **params):
    model = FalkonClassifier(1.0, loss="log_loss", tol=2e-5, dtype="float32", device="cpu")
    model.set_params(**params).fit(X, y)
    return model.predict_proba(params["centers"])


def test_the_centres_precondition_on_gpus(gpu, inverses):  # noqa: F811
    X, y = classes(3)
    found = probabilities(X, y, centers=X[:12], device=[gpu, gpu])
    assert_close(found, probabilities(X, y, centers=X[:12]), 5e-3)
    assert set(inverses) == {CenteredInverse}


def test_the_centres_precondition_dask_and_sparse_rows(inverses):
    da = pytest.importorskip("dask.array")
    X, y = classes(3)
    expected = probabilities(X, y, centers=X[:12])
    chunks = da.from_array(X, (200, -1)), da.from_array(y, 200)
    assert_close(probabilities(*chunks, centers=X[:12]), expected, 5e-3)
    wide = sp.hstack([sp.csr_array(X), sp.csr_array((400, 2000))], format="csr")
    assert_close(probabilities(wide, y, centers=wide[:12]), expected, 5e-3)
    assert set(inverses) == {CenteredInverse}


def test_a_warm_start_for_a_far_smaller_alpha_reaches_its_minimum(inverses):
    X, y = classes(2)
    rows, basis = LocalRows(X, 2.0 * y - 1), make_basis(X[:100], 0.05, "matern")

    def problem(tol, dtype):
        return Problem(rows, basis, Compute(dtype=dtype), Settings(tol=tol, loss=LogLoss()), 400)

    large, small = torch.tensor([[1.0], [1e-3]], dtype=torch.float64)
    reused = problem(1e-3, torch.float32)
    found = reused.solve(small, reused.solve(large).coef).objective
    assert set(inverses) == {CenteredInverse}
    assert found <= 1.002 * problem(1e-9, torch.float64).solve(small).objective
