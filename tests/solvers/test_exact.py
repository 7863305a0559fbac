"""With ``n_centers="all"`` a fit is the exact kernel machine, and never holds its matrix."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import log_loss

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._estimators.fitting import Training, size, training, training_data
from skfalkon._operators import Compute, SymmetricOperator, symmetric
from skfalkon._runtime import CPU, Budget
from skfalkon._solvers.exact import sizes, solver
from tests.conftest import interpret_quickly, require_on_cpu
from tests.reference import (
    KERNELS,
    assert_close,
    curve,
    exact_fit,
    kernel_matrix,
    make_basis,
    objective,
)

X, y = curve(700)
NEW = curve(50, seed=1)[0]
WEIGHTS = np.random.default_rng(1).uniform(0.1, 3, 700)
STATIONARY = ["rbf", "matern1", "matern3", "matern5", "laplacian"]
matrix_free = pytest.mark.usefixtures("matrix_free")


def exact(alpha=0.05, **params):
    return FalkonRegressor(alpha, **{"gamma": 0.4, "n_centers": "all", "tol": 1e-12} | params)


def expected(rows, targets, weights=1.0, alpha=0.05, new=NEW, intercept=True, name="matern3"):
    K, across = (kernel_matrix(each, rows, 0.4, **KERNELS[name]) for each in (rows, new))
    coef, bias = exact_fit(K, targets, alpha / weights * np.ones(len(K)), intercept)
    return across @ coef + bias


def excess(model, rows, targets):
    """How far the objective is above its minimum, as a share of that."""
    best = clone(model).set_params(n_centers=len(rows), solver="cholesky", dtype="float64")
    return objective(model, rows, targets) / objective(best.fit(rows, targets), rows, targets) - 1


def test_equals_a_dense_solve_on_9000_rows_in_200_mb():
    rows, targets = curve(9000)
    model = exact(0.01, memory_limit="200MB", tol=1e-8, device="cpu")
    model.fit(rows[:6000], targets[:6000])  # It imports and compiles.
    tracemalloc.start()
    model.fit(rows, targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    matern = Matern(1 / np.sqrt(2 * 0.4), nu=1.5)
    coef, bias = exact_fit(matern(rows), targets, np.full(9000, 0.01))
    assert_close(model.predict(NEW), matern(NEW, rows) @ coef + bias, 1e-4)
    assert len(model.centers_) == 9000 and model.n_iter_ <= 20 and peak < 200e6


@pytest.mark.parametrize("backend", ["torch", "numba", "triton", "keops"])
@pytest.mark.parametrize(("n_devices", "reuse", "n_vectors"), [(1, False, 1), (2, True, 5)])
def test_the_symmetric_product(backend, n_devices, reuse, n_vectors, monkeypatch):
    require_on_cpu(backend)
    if backend == "triton":
        interpret_quickly(monkeypatch)
    monkeypatch.setitem(symmetric._STRIP, "cpu", 40)
    rows, vectors = X[:101], np.random.default_rng(0).standard_normal((101, n_vectors))
    compute = Compute((CPU,) * n_devices, backend, reuse=reuse)
    product = SymmetricOperator(make_basis(rows, 0.4, "matern"), compute, n_vectors, 1000)
    for _ in range(1 + reuse):
        result = product(torch.tensor(vectors))
        assert_close(result, kernel_matrix(rows, rows, 0.4, "matern") @ vectors, 1e-11)


@matrix_free
@pytest.mark.parametrize(("backend", "intercept"), [("torch", True), ("numba", False)])
@pytest.mark.parametrize("name", STATIONARY)
def test_every_stationary_kernel_with_weights(name, backend, intercept):
    model = exact(backend=backend, fit_intercept=intercept, **KERNELS[name]).fit(X, y + 5, WEIGHTS)
    assert model.solver_ == "cg" and model.n_iter_ < 60
    assert_close(model.predict(NEW), expected(X, y + 5, WEIGHTS, 0.05, NEW, intercept, name), 1e-5)


@matrix_free
def test_many_targets_with_their_own_alphas_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(sizes, "_MOST_TARGETS", 2)
    Y, alphas = np.c_[y, y**2, 0 * y + 3, X[:, :2]], [0.01, 0.02, 0.03, 5, 0.01]
    predictions = exact(alphas).fit(X, Y).predict(NEW)
    for column, target, alpha in zip(predictions.T, Y.T, alphas, strict=True):
        assert_close(column, expected(X, target, alpha=alpha), 1e-5)


@matrix_free
def test_duplicates_are_merged_however_many_rows_there_are(monkeypatch):
    monkeypatch.setattr(training_data, "MERGED_UP_TO", 10)
    rows, targets = np.r_[X, X[:200]], np.r_[y, -y[:200]]
    model = exact().fit(rows, targets, np.r_[0, np.ones(699), 0, np.ones(199)])
    assert len(model.centers_) == 699
    assert_close(
        model.predict(NEW), expected(*(np.delete(a, [0, 700], 0) for a in (rows, targets))), 1e-5
    )


@matrix_free
@pytest.mark.parametrize("n_rows", [1, 2, 35, 43, 70])
def test_few_rows(n_rows):
    assert_close(
        exact().fit(X[:n_rows], y[:n_rows]).predict(NEW), expected(X[:n_rows], y[:n_rows]), 1e-5
    )


@matrix_free
@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_sparse_rows(backend):
    rows = sp.random_array((500, 1500), density=0.01, random_state=0, format="csr")
    model = exact(backend=backend, kernel="rbf").fit(rows, y[:500])
    dense = clone(model).set_params(n_centers=500).fit(rows, y[:500])
    assert sp.issparse(model.centers_) and (model.solver_, dense.solver_) == ("cg", "cholesky")
    assert_close(model.predict(rows), dense.predict(rows), 1e-5)


@matrix_free
def test_a_memory_map_a_warp_and_two_devices(tmp_path):
    np.save(tmp_path / "X.npy", X)
    warp = [([-1, 0, 1], [0, 2, 3]), None, None]
    model = exact(warp=warp, device=["cpu", "cpu"]).fit(np.load(tmp_path / "X.npy", "r"), y)
    dense = exact(warp=warp, n_centers=700).fit(X, y)
    assert_close(model.predict(NEW), dense.predict(NEW), 1e-5)
    assert type(model.centers_) is np.ndarray


@matrix_free
@pytest.mark.parametrize("tol", [1e-1, 1e-3, 1e-7])
@pytest.mark.parametrize(
    ("alpha", "dtype"), [(1, "auto"), (1e-4, "auto"), (1e-8, "auto"), (1e-2, "float32")]
)
def test_tol_bounds_the_objective(alpha, dtype, tol):
    rows = X.astype(np.float32)
    model = exact(alpha, tol=tol, dtype=dtype).fit(rows, y)
    assert -1e-9 <= excess(model, rows.astype(float), y) <= tol


@matrix_free
def test_float32_passes_are_refined_where_their_rounding_shows():
    rows = X.astype(np.float32)
    rough, fine = (exact(alpha, tol=1e-3, gamma=0.02).fit(rows, y) for alpha in (1, 1e-5))
    assert (rough.dtype_, fine.dtype_) == ("float32", "float64")
    with pytest.warns(ConvergenceWarning, match="Rounding in float32"):
        fine.set_params(dtype="float32", max_iter=2000).fit(rows, y)


@matrix_free
def test_running_out_of_iterations_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert exact(max_iter=2).fit(X, y).n_iter_ == 2


@matrix_free
def test_a_slow_solve_takes_a_stronger_preconditioner(monkeypatch):
    model = exact(1e-6, kernel="rbf", gamma=2, tol=1e-6, max_iter=2000)
    stronger = model.fit(X, y).n_iter_
    monkeypatch.setattr(solver, "_MANY_STEPS", np.inf)
    assert stronger < model.fit(X, y).n_iter_ / 2


@matrix_free
def test_a_warm_start_keeps_every_row_a_centre():
    model = exact(warm_start=True, tol=1e-6)
    cold = model.fit(X, y).n_iter_
    assert model.fit(X[::-1], y[::-1]).n_iter_ == 1 < cold
    model.fit(X[:600], y[:600]).fit(X, y)
    assert len(model.centers_) == 700
    assert_close(model.predict(NEW), expected(X, y), 1e-3)
    assert_close(model.fit(X, -y).predict(NEW), expected(X, -y), 1e-3)


@matrix_free
def test_validation_rows_are_scored_but_stop_no_target():
    model, Y = exact([1e-5, 2e-3], kernel="rbf", tol=1e-3), np.c_[y, y]
    plain = model.fit(X[:600], Y[:600]).predict(NEW)
    model.fit(X[:600], Y[:600], X_val=X[600:], y_val=Y[600:])
    assert_close(model.predict(NEW), plain, 1e-12)
    assert len(model.validation_scores_) == model.n_iter_
    assert model.score(X[600:], Y[600:]) == pytest.approx(model.validation_scores_[-1], abs=1e-4)


@matrix_free
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("alpha", [0.05, 1e13, 1e30])
def test_weights_that_decay_to_nothing(alpha, dtype):
    rows, weights = X.astype(dtype), 0.4 ** np.arange(700)
    reference = (
        expected(rows[:40], y[:40], weights[:40], alpha)
        if alpha < 1
        else y @ weights / weights.sum()
    )
    assert_close(exact(alpha).fit(rows, y, weights).predict(NEW), reference + np.zeros(50), 1e-4)


@matrix_free
def test_probabilities_are_not_timid_where_a_row_depends_on_many_others():
    random = np.random.default_rng(0)
    labels = np.arange(2500) % 8
    rows = random.standard_normal((8, 16))[labels] + random.standard_normal((2500, 16))
    model = FalkonClassifier(1e-3, kernel="laplacian", gamma=0.02, n_centers="all", random_state=0)
    ours, direct = (
        log_loss(labels[1500:], each.fit(rows[:1500], labels[:1500]).predict_proba(rows[1500:]))
        for each in (model, clone(model).set_params(n_centers=1500))
    )
    assert ours == pytest.approx(direct, rel=0.03)


@matrix_free
def test_float64_goes_on_from_where_float32_stalled(monkeypatch):
    starts, original = [], solver.ExactSolver.solve

    def stalling(self, attempt):
        starts.append(attempt.start)
        solution = original(self, attempt)
        solution.converged = len(starts) > 1
        return solution

    rows, model = X.astype(np.float32), exact(tol=1e-3)
    n_iter = model.fit(rows, y).n_iter_
    monkeypatch.setattr(solver.ExactSolver, "solve", stalling)
    assert model.fit(rows, y).n_iter_ == n_iter + 1 and model.dtype_ == "float64"
    assert starts[0] is None and starts[1].any()


def test_one_distinct_row():
    model = FalkonClassifier(n_centers="all", solver="cg").fit(np.ones((4, 2)), [0, 1, 1, 1])
    assert model.predict([[1, 1]]) == 1


@matrix_free
@pytest.mark.parametrize("edges", [[0], [-0.5, 0.5]])
def test_probabilities_are_calibrated_as_by_the_direct_solver(edges):
    labels, (new, truth) = np.digitize(y, edges), curve(2000, seed=2)
    model = FalkonClassifier(0.01, gamma=0.4, n_centers="all", tol=1e-8, random_state=0)
    models = model.fit(X, labels), clone(model).set_params(n_centers=700).fit(X, labels)
    assert_close(*(each.decision_function(new) for each in models), 1e-3)
    ours, direct = (log_loss(np.digitize(truth, edges), m.predict_proba(new)) for m in models)
    assert ours == pytest.approx(direct, rel=0.02)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (FalkonClassifier(loss="log_loss"), "loss='squared_error'"),
        (FalkonClassifier(kernel="poly"), "kernel='matern', 'rbf' or 'laplacian'"),
        (FalkonClassifier(solver="cholesky"), "solver='auto' or 'cg'"),
    ],
)
def test_what_needs_the_matrix_works_while_that_fits(model, remedy):
    model = clone(model).set_params(n_centers="all")
    labels = np.digitize(y, [-0.5, 0.5])
    assert len(model.fit(X[:200], labels[:200]).centers_) == 200
    with pytest.raises(MemoryError, match=f"there are 700.*{remedy}.*n_centers of at most"):
        model.set_params(memory_limit="3MB").fit(X, labels)


def test_what_it_cannot_do_is_refused():
    with pytest.raises(MemoryError, match=r"can take \d+ distinct rows.*raise memory_limit"):
        exact(memory_limit="500KB").fit(X, y)
    with pytest.raises(AttributeError) as refusal:
        exact().partial_fit(X, y)
    assert "warm_start=True" in str(refusal.value.__cause__)
    with pytest.raises(ValueError, match=r"learn='centers'.*n_centers='all'"):
        GradientKernelSearchCV(exact(), learn="centers", cv=2).fit(X[:50], y[:50])
    with pytest.raises(ValueError, match=r"not Dask data. Pass X.compute\(\)"):
        exact().fit(pytest.importorskip("dask.array").from_array(X), y)


def test_centres_that_are_given_override_it():
    assert len(exact(centers=X[:9]).fit(X, y).centers_) == 9


@pytest.mark.parametrize(
    ("n_rows", "n_targets", "strongest", "n_at_once"),
    [(30_000, 1, 4, 1), (220_000, 1, 2, 1), (16_000, 26, 4, 26), (10**5, 100, 2, 11)],
)
def test_sizes_under_a_gigabyte(n_rows, n_targets, strongest, n_at_once):
    room = sizes.Room.of(Budget(10**9, n_targets=n_targets), n_rows, 10, 4)
    assert (room.ladder[-1], room.n_at_once) == (sizes.LADDER[strongest], n_at_once)
    assert n_rows * (room.other_bytes + room.ladder[-1].row_bytes(4)) <= 0.8e9


@matrix_free
@pytest.mark.filterwarnings("error:With n_centers='all'")
@pytest.mark.parametrize("searched", [False, True])
def test_a_job_of_hours_says_so_before_it_starts(searched, monkeypatch):
    monkeypatch.setattr(training, "_FEWEST_TIMED", 0)
    monkeypatch.setattr(size, "_HOUR", 1e-9)
    monkeypatch.setattr(Training, "fit", lambda *_: pytest.fail("It has started."))
    model = GradientKernelSearchCV(exact(), error_score="raise") if searched else exact()
    with pytest.raises(UserWarning, match=r"rows, this job will take about [\d,.]+ hours"):
        model.fit(X, y)


@matrix_free
def test_a_search_finishes_with_every_row_a_centre_in_few_solves(monkeypatch):
    rows, targets = curve(2600, noise=0.01)
    solves, original = [], solver.ExactSolver.solve
    monkeypatch.setattr(solver.ExactSolver, "solve", lambda *a: solves.append(1) or original(*a))
    monkeypatch.setattr(sizes, "LADDER", (sizes.Sizes(128, 64, 128),) * 2)
    split = [(np.arange(2100), np.arange(2100, 2600))]
    search = GradientKernelSearchCV(
        FalkonRegressor(n_centers="all"), max_iter=10, cv=split, random_state=0
    ).fit(rows, targets)
    assert len(search.best_estimator_.centers_) == 2600 and 6 <= len(solves) <= 12
    assert search.best_score_ > search.cv_results_["mean_test_score"][0]
