"""One suite for every operator and backend, against the dense reference."""

import os
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from skfalkon._data import LocalRows
from skfalkon._losses import LogLoss
from skfalkon._operators import Compute, Curvature, Without, make_operator
from skfalkon._runtime.budget import Budget
from skfalkon._runtime.devices import CPU
from tests.conftest import interpret_quickly, require_on_cpu
from tests.reference import KERNELS, absolute, assert_close, kernel_matrix, make_basis, with_ones

BACKENDS = ["torch", "numba", "triton", "keops"]
LAYOUTS = {
    "plain": {},
    "kept": {"reuse": True},
    "tiny budget": {"budget": Budget(40_000), "reuse": True},
    "two shards": {"devices": (CPU, CPU)},
}
TOL = {torch.float32: 2e-5, torch.float64: 1e-11}


class Case:
    """Rows with duplicates and zero weights, some of which are centres."""

    def __init__(self, kernel="matern3", shape="vector", sparse=False, n_targets=2, n_features=5):
        random = np.random.default_rng(0)
        X = random.standard_normal((131, n_features))
        X[100:110] = X[:10]
        if sparse:
            X = sp.csr_array(X * (np.abs(X) > 0.7))
        root = random.standard_normal((n_features, n_features)) / n_features
        gammas = {"number": 1.5, "vector": random.uniform(0.5, 2, n_features)}
        self.gamma = root @ root.T if shape == "matrix" else gammas[shape] / n_features
        self.X, self.Z, self.params = X, X[:23], KERNELS[kernel]
        self.Y = random.uniform(-1, 1, (131, n_targets))
        self.w = random.integers(0, 3, 131) * 0.7
        self.coef = random.standard_normal((24, n_targets))
        self.design = with_ones(kernel_matrix(X, self.Z, self.gamma, **self.params))
        self.rows = LocalRows(X, self.Y, self.w)
        self.basis = make_basis(self.Z, self.gamma, **self.params)

    def operator(self, **settings):
        return make_operator(self.rows, self.basis, Compute(**settings))

    def check(self, operator):
        tol, A, w = TOL[operator.compute.dtype], self.design, self.w[:, None]
        coef = torch.tensor(self.coef, device=operator.compute.device)
        residuals = A @ self.coef - self.Y
        assert_close(operator.predict(coef), A @ self.coef, tol)
        assert_close(operator.normal_product(coef), A.T @ (w * (A @ self.coef)), tol)
        product, squares = operator.residual_product(coef)
        assert_close(product, A.T @ (w * residuals), tol)
        assert_close(squares, (w * residuals**2).sum(axis=0), tol)
        gram, rhs, squares = operator.normal_equations()
        assert_close(gram.triu(), np.triu(A.T @ (w * A)), tol)
        assert_close(rhs, A.T @ (w * self.Y), tol)
        assert_close(squares, (w * self.Y**2).sum(axis=0), tol)
        assert_close(operator.sketched_gram(1.0, 0, None, None).triu(), gram.triu(), tol)
        penalty = absolute(A[:23, :23]) @ self.coef[:23]
        assert_close(operator.penalty.matmul(coef)[:23], penalty, 1e-11)


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    settings = request.node.callspec.params
    if request.param in ("triton", "keops") and settings.get("sparse"):
        pytest.skip("sparse rows go to the torch tiles")
    if (
        request.param == "triton"
        and "sketch" in request.node.name
        and settings["layout"] != "plain"
    ):
        pytest.skip("takes thousands of launches in the interpreter")
    if request.param == "keops" and settings.keys() & {"n_targets", "n_features", "multinomial"}:
        pytest.skip("compiles the same formulas for more sizes")
    if request.param == "keops" and not os.environ.get("SKFALKON_EVERY_FORMULA"):
        radial = settings.get("kernel", "rbf").startswith(("rbf", "matern"))
        if not radial or settings.get("dtype") == torch.float32 or "narrow" in request.node.name:
            pytest.skip("each formula compiles for seconds; set SKFALKON_EVERY_FORMULA=1")
    require_on_cpu(request.param)
    if request.param == "triton":
        interpret_quickly(monkeypatch)
    return request.param


@pytest.mark.parametrize("dtype", TOL, ids=str)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel, sparse, dtype, backend):
    case = Case(kernel, sparse=sparse)
    case.check(case.operator(backend=backend, dtype=dtype))


@pytest.mark.parametrize("n_targets", [1, 7])
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(layout, sparse, n_targets, backend):
    case = Case(sparse=sparse, n_targets=n_targets)
    case.check(case.operator(backend=backend, **LAYOUTS[layout]))


@pytest.mark.parametrize("n_features", [1, 70])
@pytest.mark.parametrize("shape", ["number", "matrix"])
@pytest.mark.parametrize("kernel", ["matern1", "poly"])
def test_every_shape_of_gamma(kernel, shape, n_features, backend):
    case = Case(kernel, shape, n_features=n_features)
    case.check(case.operator(backend=backend))


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("layout", ["plain", "kept"])
def test_more_targets_than_the_compiled_products_take(layout, sparse):
    case = Case(sparse=sparse, n_targets=170)
    case.check(case.operator(backend="numba", **LAYOUTS[layout]))


def test_threads_share_the_rows(monkeypatch):
    from skfalkon._operators.backends.numba import backend

    monkeypatch.setattr(backend, "_TASK_ENTRIES", 50)
    monkeypatch.setattr(backend, "thread_count", lambda: 3)
    case = Case()
    case.check(case.operator(backend="numba"))


@pytest.mark.parametrize("dtype", TOL)
@pytest.mark.parametrize("kernel", ["rbf", "matern1", "matern3", "matern5", "laplacian"])
def test_compiled_profiles_reach_every_centre_whatever_their_number(kernel, dtype):
    X = np.random.default_rng(0).standard_normal((80, 3))
    for n_centers in range(1, 80):
        basis = make_basis(X[:n_centers], 0.3, intercept=False, **KERNELS[kernel])
        operator = make_operator(LocalRows(X[-3:]), basis, Compute(backend="numba", dtype=dtype))
        expected = kernel_matrix(X[-3:], X[:n_centers], 0.3, **KERNELS[kernel])
        assert_close(operator.design_matrix(), expected, TOL[dtype])


@pytest.mark.parametrize(("memory", "n_kept"), [(10**6, 0), (10**7, 20_000)])
def test_a_cpu_keeps_no_small_part_of_the_rows(memory, n_kept, monkeypatch):
    # What storing gains depends on the number of threads.
    monkeypatch.setattr("skfalkon._operators.backends.numba.backend.thread_count", lambda: 2)
    X = np.random.default_rng(0).standard_normal((20_000, 16))
    compute = Compute(backend="numba", dtype=torch.float64, budget=Budget(memory), reuse=True)
    operator = make_operator(LocalRows(X), make_basis(X[:300], 0.1, "rbf"), compute)
    operator.predict(torch.ones(301, 1, dtype=torch.float64))
    kept = [block.points for block in operator._blocks._kept.values()]
    assert sum(map(len, kept)) == n_kept
    assert all(block.shape[1] == 16 for block in kept)


def test_a_narrow_kernel_keeps_its_digits_in_float32(backend):
    X = np.linspace(0, 1, 400)[:, None]
    basis = make_basis(X[::3], 4e4, "rbf", intercept=False)
    operator = make_operator(LocalRows(X), basis, Compute(backend=backend, dtype=torch.float32))
    entries = operator.predict(torch.eye(134, dtype=torch.float64))
    assert_close(entries, kernel_matrix(X, X[::3], 4e4, "rbf"), 2e-5)
    assert not ((entries > 0) & (entries < 1e-19)).any()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("multinomial", [False, True])
def test_hessian_of_the_log_loss(multinomial, layout, backend):
    case, loss = Case(n_targets=4), LogLoss(multinomial)
    A, Y, w, coef = map(torch.tensor, (case.design, case.Y, case.w[:, None], case.coef))
    Y = 2 * Y.softmax(1) - 1
    operator = case.operator(backend=backend, **LAYOUTS[layout])
    for at in (coef / 3, -coef / 2):
        expected = torch.autograd.functional.hvp(lambda c: loss(A @ c, Y, w), at, coef)[1]
        assert_close(operator.normal_product(coef, Curvature(loss, at)), expected, 1e-11)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sketch_is_unbiased(layout, backend):
    operator = Case().operator(backend=backend, **LAYOUTS[layout])
    sketches = [operator.sketched_gram(0.4, 10 * seed, None, None).triu() for seed in range(40)]
    exact = operator.normal_equations().gram.triu()
    assert (sketches[0] - exact).abs().max() > 0.01 * exact.max()
    assert_close(sum(sketches) / 40, exact, 0.07)


def test_held_out_rows_leave_the_sums():
    case = Case()
    held, rest = (case.rows.take(part) for part in (slice(0, 30), slice(30, None)))
    without = Without(case.operator(), make_operator(held, case.basis, Compute()))
    coef = torch.tensor(case.coef)
    expected = make_operator(rest, case.basis, Compute()).residual_product(coef)
    for actual, wanted in zip(without.residual_product(coef), expected, strict=True):
        assert_close(actual, wanted, 1e-12)


def check_gradients(case, **settings):
    """Autograd's directional derivatives equal central differences."""
    random = np.random.default_rng(1)
    basis, coef = case.basis, torch.tensor(case.coef)
    learned = {"coef": coef, **dict(enumerate(basis.input_map.tensors))}
    if basis.kernel.tensors:
        learned["coef0"] = basis.kernel.coef0
    # Moving a centre off its row would cross the kink of a rough kernel.
    if not sp.issparse(case.Z):
        learned["centers"] = torch.tensor(case.Z + 0.1 * random.standard_normal(case.Z.shape))

    def value(point):
        tensors = tuple(point[i] for i in range(len(basis.input_map.tensors)))
        moved = replace(basis, input_map=basis.input_map.with_tensors(tensors))
        moved = replace(moved, centers=point.get("centers", case.Z))
        if "coef0" in point:
            moved = replace(moved, kernel=replace(basis.kernel, coef0=point["coef0"]))
        operator = make_operator(case.rows, moved, Compute(**settings))
        device = operator.compute.device
        loss = operator.row_sum(
            lambda f, y, w: (w * (f - y).square()).sum(), point["coef"].to(device)
        )
        return loss + 30 * operator.penalty.form(coef.to(device), coef.flip(0).to(device))

    for point in (learned, {name: x for name, x in learned.items() if name != "centers"}):
        leaves = {name: x.clone().requires_grad_() for name, x in point.items()}
        value(leaves).backward()
        for name, x in point.items():
            step = 1e-6 * torch.tensor(random.standard_normal(x.shape))
            change = (value({**point, name: x + step}) - value({**point, name: x - step})) / 2
            assert_close((leaves[name].grad * step).sum(), change, 1e-5)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_gradients_of_every_kernel(kernel, sparse, backend):
    check_gradients(Case(kernel, sparse=sparse), backend=backend)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients_of_every_layout(layout, backend):
    check_gradients(Case(shape="matrix"), backend=backend, **LAYOUTS[layout])
