"""Whole fits on CUDA tensors, fake and real, equal those on the CPU."""

import gc
import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone

from skfalkon import AutoFalkonClassifier, FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._data import LocalRows
from skfalkon._operators import Compute, Penalty, make_operator
from skfalkon._runtime import budget
from skfalkon._runtime.budget import Budget
from skfalkon._runtime.transfer import Uploader
from skfalkon._solvers.costs import Costs
from tests.gpu.pretend import PretendCuda
from tests.operators.test_products import Case, check_gradients
from tests.reference import KERNELS, assert_close, curve, make_basis

X, y = curve(600, n_features=6)
LABELS = np.digitize(y, [-0.5, 0.5])
FIRST, SECOND = torch.device("cuda:0"), torch.device("cuda:1")
COMMON = {"n_centers": 40, "random_state": 0, "device": "cpu", "tol": 1e-9}
BEND = np.array([-1.0, 0.0, 1.0]), np.array([0.0, 0.2, 2.0])
MODELS = {
    "direct": FalkonRegressor(**COMMON),
    "cg": FalkonRegressor(solver="cg", **COMMON),
    "dual": FalkonClassifier(**COMMON | {"n_centers": 600}),
    "rough": FalkonRegressor(nu=0.5, gamma=np.eye(6) + 0.1, **COMMON),
    "warped": FalkonRegressor(kernel="laplacian", warp=[BEND, None] * 3, **COMMON),
    "sigmoid": FalkonRegressor(kernel="sigmoid", **COMMON),
    "callable": FalkonRegressor(kernel=lambda A, B: (1 + A @ B.T) ** 2, **COMMON),
    "calibrated": FalkonClassifier(**COMMON),
    "calibrated cg": FalkonClassifier(solver="cg", **COMMON),
    "log loss": FalkonClassifier(loss="log_loss", alpha=3, **COMMON | {"n_centers": 10}),
    "quantile": FalkonRegressor(3, loss="quantile", quantile=0.8, **COMMON | {"n_centers": 10}),
    "poisson": FalkonRegressor(3, loss="poisson", **COMMON | {"n_centers": 10}),
}


def outputs(model, rows=X, **params):
    model = clone(model).set_params(**params)
    if isinstance(model, FalkonRegressor):
        return model.fit(rows, LABELS if model.loss == "poisson" else y).predict(rows)
    return model.fit(rows, LABELS).predict_proba(rows)


@pytest.mark.parametrize("name", MODELS)
def test_fit_and_predict(name, gpu):
    devices = [gpu, "cuda:1"] if torch.cuda.device_count() > 1 else [gpu, gpu]
    expected = outputs(MODELS[name])
    assert_close(outputs(MODELS[name], device=gpu), expected, 1e-4)
    # Shards sketch differently, which moves the rough fit that probabilities are fitted to.
    tol = 2e-2 if name == "calibrated cg" else 1e-4
    assert_close(outputs(MODELS[name], device=devices), expected, tol)


@pytest.mark.usefixtures("matrix_free")
@pytest.mark.parametrize("kind", [FalkonRegressor, FalkonClassifier])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_row_a_centre(kind, dtype, gpu):
    devices = [gpu, "cuda:1"] if torch.cuda.device_count() > 1 else [gpu, gpu]
    model = kind(dtype=dtype, warp=[BEND, None] * 3, **COMMON | {"n_centers": "all"})
    expected = outputs(model)
    assert_close(outputs(model, device=gpu), expected, 1e-3)
    assert_close(outputs(model, device=devices), expected, 1e-3)


@pytest.mark.usefixtures("matrix_free")
@pytest.mark.parametrize("n_centers", [40, "all"])
def test_spread(n_centers, gpu):
    model = FalkonRegressor(uncertainty=True, **COMMON | {"n_centers": n_centers})
    models = [clone(model).set_params(device=device).fit(X, y) for device in (gpu, "cpu")]
    assert_close(*(each.predict(X[:20] + 1, return_std=True)[1] for each in models), 1e-5)


@pytest.mark.parametrize("kind", [FalkonRegressor, FalkonClassifier])
def test_every_row_a_centre_within_the_limit(kind, pretend, monkeypatch):
    # A classifier's probes are solved in lots, each of which takes the same memory. A few will do.
    monkeypatch.setattr("skfalkon._solvers.exact.solver._PROBE_SPACING", 16)
    rows, targets = curve(1500)
    model = kind(n_centers="all", memory_limit="6MB", device="cuda", dtype="float32")
    assert model.fit(rows, targets > 0).score(rows, targets > 0) > 0.8
    assert 2e6 < pretend.peak[FIRST] <= 6e6


def test_sparse_rows(gpu):
    rows = sp.random_array((600, 2000), density=0.01, random_state=0, format="csr")
    assert_close(outputs(MODELS["cg"], rows, device=gpu), outputs(MODELS["cg"], rows), 1e-4)


def test_partial_fit(gpu):
    models = [clone(MODELS["direct"]).set_params(device=device) for device in (gpu, "cpu")]
    for model in models:
        model.partial_fit(X[:300], y[:300]).partial_fit(X[300:], y[300:])
    assert_close(*(model.predict(X) for model in models), 1e-7)


@pytest.mark.parametrize("learn", ["auto", ["gamma", "alpha", "warp"]], ids=str)
@pytest.mark.usefixtures("brief")
def test_a_search(gpu, learn):
    def search(device):
        model = FalkonRegressor(n_centers=30, random_state=0, device=device)
        options = {"gamma_shape": "full", "max_iter": 4, "cv": 2, "error_score": "raise"}
        return GradientKernelSearchCV(model, learn=learn, random_state=0, **options).fit(X, y)

    assert_close(search(gpu).history_["objective"], search("cpu").history_["objective"], 1e-3)


def test_the_log_loss_preconditioned_by_the_centres(gpu, monkeypatch):
    monkeypatch.setattr(Costs, "newton_prefers_sketch", False)
    on_gpu, on_cpu = (outputs(MODELS["log loss"], device=each, tol=1e-5) for each in (gpu, "cpu"))
    assert_close(on_gpu, on_cpu, 1e-3)


@pytest.mark.usefixtures("brief")
def test_a_table_estimator(gpu):
    models = (AutoFalkonClassifier(cv=2, device=each, random_state=0) for each in (gpu, "cpu"))
    assert_close(*(model.fit(X[:100], y[:100] > 0).predict_proba(X) for model in models), 2e-2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_torch_tiles(kernel, dtype, gpu):
    case = Case(kernel)
    case.check(case.operator(devices=(FIRST,), dtype=dtype, backend="torch"))


@pytest.mark.parametrize("kernel", ["matern1", "poly"])
def test_gradients_add_up_over_devices(kernel, pretend):
    check_gradients(Case(kernel, "matrix"), devices=(FIRST, SECOND))
    assert pretend.peak[SECOND] > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_near_pairs_keep_their_digits(dtype, gpu):
    points = torch.tensor(30 + np.random.default_rng(0).random((50, 7)), dtype=dtype)
    near = torch.cat([points, points + 1e-4, points + 0.1])
    kernel = make_basis(X, 1.0, "matern", nu=0.5).kernel
    expected = (-(2**0.5) * (near.double()[:, None] - points.double()).norm(dim=2)).exp()
    tol = 1e-5 if dtype == torch.float32 else 1e-12
    assert_close(kernel.block(near.to(gpu), points.to(gpu)), expected, tol)


@pytest.mark.parametrize("warp", [None, [BEND] * 20], ids=["plain", "warped"])
def test_a_cuda_tensor_is_used_where_it_lies(warp, pretend):
    rows, target = curve(120_000, n_features=20)
    model = clone(MODELS["direct"]).set_params(n_centers=10, warp=warp)
    expected = clone(model).fit(rows, target).predict(rows[:50])
    tensor = torch.tensor(rows, device=SECOND)
    model.set_params(device="auto").fit(tensor, target)
    assert model.device_ == "cuda:1"
    assert (
        pretend.downloaded[SECOND] < rows.nbytes / 20 and pretend.uploaded[SECOND] < rows.nbytes / 2
    )
    assert_close(model.predict(tensor[:50]), expected, 1e-8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
def test_cuda_tensors_of_any_type(dtype, gpu):
    tensor, model = torch.tensor(5 * X).to(dtype), MODELS["calibrated"]
    assert_close(outputs(model, tensor.to(gpu), device=gpu), outputs(model, tensor), 1e-4)
    with pytest.raises(ValueError, match="contains NaN"):
        outputs(model, (tensor * torch.nan).to(gpu), device=gpu)


@pytest.mark.parametrize("kernel", ["matern1", "rbf"])
@pytest.mark.parametrize("memory", [2**26, 2**16], ids=["in core", "streaming"])
def test_a_pass_never_waits_and_rows_that_fit_travel_once(memory, kernel, pretend):
    rows, target = curve(600)
    compute = Compute((FIRST,), budget=Budget(memory // 2), reuse=True)
    operator = make_operator(
        LocalRows(rows, target), make_basis(X[:4, :3], 1, **KERNELS[kernel]), compute
    )
    coef = torch.ones((5, 1), dtype=torch.float64, device=FIRST)
    operator.residual_product(coef)
    n_waits, uploaded = pretend.n_waits, pretend.uploaded[FIRST]
    operator.residual_product(coef)
    assert pretend.n_waits == n_waits
    assert (pretend.uploaded[FIRST] > uploaded) == (memory == 2**16)


def test_buffers_take_turns_and_are_not_overwritten_while_in_use(pretend):
    upload = Uploader(FIRST)
    blocks = [upload([X[i : i + 9].astype(np.float32), LABELS[i : i + 9]]) for i in range(4)]
    assert_close(blocks[1][0], X[1:10].astype(np.float32), 0)
    assert_close(blocks[1][1], LABELS[1:10], 0)
    third, fourth = pretend.log[-10:-5], pretend.log[-5:]
    copied, consumed = third[0][2], third[1][2]
    assert third == [
        ("host", "waits", copied),
        ("copy", "waits", consumed),
        ("copy", "records", copied),
        ("compute", "waits", copied),
        ("compute", "records", consumed),
    ]
    assert third == pretend.log[1:6] and fourth[0][2] is not copied


@pytest.mark.parametrize(
    ("n_centers", "solver", "device"),
    [(100, "cg", "cuda:0"), (280, "cholesky", "cuda:0"), (280, "cholesky", ["cuda:0", "cuda:1"])],
    ids=["streaming", "out of core", "out of core on two"],
)
def test_the_memory_limit_holds(n_centers, solver, device, pretend):
    model = clone(MODELS["direct"]).set_params(n_centers=n_centers, solver=solver, tol=1e-6)
    assert_close(outputs(model, device=device, memory_limit=600_000), outputs(model), 1e-3)
    assert 0 < max(pretend.peak.values()) <= 600_000


def test_out_of_memory_halves_the_block(pretend):
    case = Case()
    pretend.capacity = 30_000
    case.check(case.operator(devices=(FIRST,), reuse=True))
    assert pretend.n_refusals > 0


def test_out_of_memory_for_good_names_a_remedy(pretend):
    case = Case()
    operator, coef = case.operator(devices=(FIRST,)), torch.tensor(case.coef, device=FIRST)
    pretend.capacity = pretend.used[FIRST]
    with pytest.raises(MemoryError, match="lower n_centers"):
        operator.normal_product(coef)


@pytest.mark.parametrize("name", ["direct", "cg", "log loss"])
def test_a_loop_of_fits_holds_no_memory(name, gpu):
    outputs(MODELS[name], device=gpu)
    gc.collect()
    gc.disable()
    try:
        before = torch.cuda.memory_allocated(FIRST)
        model = clone(MODELS[name]).set_params(device=gpu).fit(X, LABELS)
        assert torch.cuda.memory_allocated(FIRST) == before and model.device_ == gpu
    finally:
        gc.enable()


@pytest.fixture
def tf32():
    """Not by `monkeypatch`, which would try to delete the switch afterwards."""
    matmul = torch.backends.cuda.matmul
    before, matmul.allow_tf32 = matmul.allow_tf32, True
    yield
    matmul.allow_tf32 = before


def test_the_callers_tf32_is_neither_used_nor_changed(pretend, tf32, monkeypatch):
    pretend.capability = (9, 0)
    products, place = [], PretendCuda.__torch_function__

    def spy(mode, function, types, args=(), kwargs=None):
        if function.__name__ in ("matmul", "addmm", "addmm_", "linalg_solve_triangular"):
            products.append(args[0].dtype)
        return place(mode, function, types, args, kwargs)

    monkeypatch.setattr(PretendCuda, "__torch_function__", spy)
    outputs(MODELS["cg"], device="cuda", dtype="float32", tol=1e-2)
    case = Case()
    case.basis = replace(case.basis, centers=torch.tensor(case.Z, requires_grad=True))
    operator = case.operator(devices=(FIRST,), dtype=torch.float32)
    operator.row_sum(lambda f, y, w: f.sum(), torch.tensor(case.coef, device=FIRST))
    assert set(products) == {torch.float64} and torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("device", ["auto", "cuda:0"])
def test_a_model_from_a_gpu_predicts_without_one(device, monkeypatch):
    with monkeypatch.context() as patch, PretendCuda(patch):
        model = clone(MODELS["direct"]).set_params(device=device).fit(X, y)
        expected, saved = model.predict(X), pickle.dumps(model.set_params(backend="triton"))
    assert model.device_ == "cuda:0" and b"torch" not in saved.replace(b"torch\x94", b"")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.warns(UserWarning, match="Predicting on the CPU"):
        assert_close(pickle.loads(saved).predict(X), expected, 1e-10)
    with pytest.raises(ValueError, match=r"not available.*Use device='auto' or 'cpu'"):
        FalkonRegressor(device="cuda").fit(X, y)


def test_out_of_memory_between_the_passes_halves_the_budget(pretend, monkeypatch):
    budgets, matmul = [], Penalty.matmul

    def refusing(self, vectors):
        budgets.append(self.compute.budget.rest)
        if len(budgets) == 1:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return matmul(self, vectors)

    expected = outputs(MODELS["cg"], device="cuda")
    monkeypatch.setattr(Penalty, "matmul", refusing)
    assert_close(outputs(MODELS["cg"], device="cuda"), expected, 1e-6)
    assert budgets[-1] <= budgets[0] / 2


def test_a_float32_preconditioner_on_the_device_needs_no_host_memory(pretend, monkeypatch):
    monkeypatch.setattr(budget, "free_memory", lambda d: 10**5 if d.type == "cpu" else 10**6)
    rows, target = curve(900)
    model = FalkonRegressor(centers=rows[:400], solver="cg", dtype="float32", device="cuda")
    assert model.fit(rows, target).score(rows, target) > 0.9
    with pytest.raises(MemoryError, match="largest n_centers"):
        model.set_params(solver="cholesky").fit(rows, target)


def test_a_finished_fit_hands_its_memory_back(pretend, monkeypatch):
    in_use = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: in_use.append(pretend.used[FIRST]))
    clone(MODELS["cg"]).set_params(device="cuda").fit(X, y)
    assert in_use == [0]


def test_rows_are_kept_again_after_a_failure_before_any_were(pretend):
    case = Case()
    operator = case.operator(devices=(FIRST,), reuse=True)
    operator._halve()
    case.check(operator)
    assert sum(len(block.points) for block in operator._blocks._kept.values()) == operator.n_rows
