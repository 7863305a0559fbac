"""The NVRTC backend: its source compiles for a T4 and an L4, and gives the reference's numbers.

Without a GPU the same source runs on the CPU, under the fake tensors and the same launches.
"""

import ctypes
import shutil
from importlib import metadata

import pytest
import torch
from sklearn.base import clone

from skfalkon import AutoFalkonClassifier, FalkonRegressor
from skfalkon._operators.backends import TorchBackend, choice, fused
from skfalkon._operators.backends.nvrtc import backend as launches
from skfalkon._operators.backends.nvrtc import compiler, driver
from tests.gpu.emulated import Emulator
from tests.gpu.pretend import STREAM_HANDLE
from tests.gpu.test_search_step import CASES, search, waits_by_step
from tests.gpu.test_triton_paths import DOUBLE, SHAPES, SINGLE, draw, from_differences, kernel_of
from tests.operators.test_products import Case, check_gradients
from tests.reference import KERNELS, assert_close, curve, kernel_matrix

GPU = torch.device("cuda:0")
emulated_only = pytest.mark.parametrize("device", ["emulated"], indirect=True)


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    return Emulator(tmp_path_factory.mktemp("emulated"))


@pytest.fixture(params=["emulated", "real"])
def device(request, monkeypatch):
    if request.param == "real":
        if not torch.cuda.is_available() or choice._missing("nvrtc"):
            pytest.skip("needs an NVIDIA GPU")
        yield GPU
        return
    emulator = request.getfixturevalue("emulator")
    request.getfixturevalue("pretend")
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    monkeypatch.setattr(compiler, "machine_code", emulator.machine_code)
    monkeypatch.setattr(driver, "_library", lambda: emulator.driver)
    monkeypatch.setattr(fused, "_passed", set())
    monkeypatch.setattr(fused, "_failed", set())
    # A distance is taken in only one way here, so one trial will do.
    monkeypatch.setattr(fused, "_TRIAL_LENGTHS", fused._TRIAL_LENGTHS[-1:])
    forget_the_driver()
    yield GPU
    forget_the_driver()


def forget_the_driver():
    driver.load.cache_clear()
    driver._context_of.cache_clear()


def untried(name, centers, workspace=2**30):
    """A backend without the trials, for a test that compares with a reference itself."""
    backend = launches.NvrtcBackend(kernel_of(name), centers, centers.dtype, workspace)
    backend._on_trial = True
    return backend


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [(name, dtype) for name in KERNELS for dtype in (SINGLE, DOUBLE)],
    ids=str,
)
def test_every_kernel(kernel, dtype, device):
    case = Case(kernel, n_targets=1)
    operator = case.operator(devices=(device,), backend="nvrtc", dtype=dtype)
    assert operator.backend_name == "nvrtc"
    case.check(operator)
    if dtype == DOUBLE:
        check_gradients(case, devices=(device,), backend="nvrtc")


@pytest.mark.parametrize(
    ("name", "n_rows", "n_centers", "width", "n_vectors"),
    [
        ("laplacian", 1, 1, 1, 1),
        ("laplacian", 257, 129, 3, 9),
        ("laplacian", 131, 33, 256, 32),
        ("matern3", 128, 31, 255, 1),
        ("matern3", 300, 17, 51, 33),
        ("matern1", 127, 15, 2, 8),
    ],
)
def test_ragged_sizes_equal_the_dense_formula(name, n_rows, n_centers, width, n_vectors, device):
    rows, factors = draw(n_rows, width), draw(n_rows, n_vectors)
    rows = rows / width**0.5 if name == "laplacian" else rows
    K = kernel_matrix(rows.numpy(), rows[:n_centers].numpy(), 1.0, **KERNELS[name])
    V, rows, factors = factors.double().numpy(), rows.to(device), factors.to(device)
    backend = untried(name, rows[:n_centers])
    assert_close(backend.matmul(rows, factors[:n_centers]), K @ V[:n_centers], 3e-6)
    assert_close(backend.rmatmul(rows, factors), K.T @ V, 3e-6)
    assert_close(backend.matrix(rows), K, 3e-6)


@pytest.mark.parametrize("routine", fused._TRIALS)
@pytest.mark.parametrize("workspace", [1, 2**30], ids=["in pieces", "whole"])
@pytest.mark.parametrize(("name", "width"), [("laplacian", 7), ("matern3", 130)])
def test_pieces_add_up_to_the_whole_and_repeat(name, width, workspace, routine, device):
    rows, factors = draw(270, width + 1), draw(270, 2)

    def results(make, place, dtype):
        # Slices that are not contiguous, and start at no round address.
        X, V = (x.to(place, dtype)[1:, 1:] for x in (rows, factors))
        return fused._TRIALS[routine](make(X[:131]), X, V, V[:131])

    expected = results(lambda Z: TorchBackend(kernel_of(name), Z, DOUBLE, 2**30), "cpu", DOUBLE)
    first, second = (results(lambda Z: untried(name, Z, workspace), device, SINGLE) for _ in "12")
    for ours, again, theirs in zip(first, second, expected, strict=True):
        assert_close(ours, theirs, 5e-6)
        assert torch.equal(ours, again)


@pytest.mark.parametrize("shape", SHAPES)
def test_near_pairs_keep_their_digits_in_float32(shape, device):
    rows = draw(140, 28, shape=shape)
    centers = torch.cat([rows[:20], rows[20:30] * (1 + 1e-4)])
    entries = untried("matern1", centers.to(device)).matrix(rows.to(device))
    assert_close(entries, from_differences("matern1", rows, centers), 1e-6)
    assert (entries.diagonal()[:20] == 1).all()
    assert not ((entries > 0) & (entries < 1e-19)).any()


def test_a_long_sum_keeps_its_digits(device):
    # Added in one float32 sum, these equal terms would be off by 0.1%.
    rows = torch.zeros(140_000, 1, device=device)
    total = untried("laplacian", rows[:1]).rmatmul(rows, torch.full_like(rows, 0.1))
    assert_close(total, [[14_000]], 3e-6)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_an_overflow_shows_in_its_own_row(value, device):
    rows = draw(40, 28).to(device)
    backend = untried("matern3", rows[:9].clone())
    rows[20, 3] = value
    sums = backend.matmul(rows, torch.ones(9, 1, device=device))
    assert sums.isnan()[:, 0].tolist() == [row == 20 for row in range(40)]


@emulated_only
@pytest.mark.parametrize("routine", ["matmul", "rmatmul", "pullback"])
def test_temporaries_stay_within_the_workspace(routine, device, pretend):
    rows, ones = draw(12_000, 8).to(device), torch.ones(12_000, 1, device=device)
    backend, before = untried("laplacian", rows[:5], 2**19), pretend.used[device]
    results = fused._TRIALS[routine](backend, rows, ones, ones[:5])
    # A result is held in float64 too.
    of_results = 3 * sum(each.nbytes for each in results)
    assert pretend.peak[device] - before <= 2**19 + of_results


@emulated_only
def test_a_launch_uses_torchs_stream_and_leaves_no_context_behind(device, emulator, pretend):
    rows = draw(9, 3).to("cuda:1")
    backend, n_waits = untried("laplacian", rows), pretend.n_waits
    backend.matrix(rows)
    assert emulator.variable("last_stream", ctypes.c_void_p).value == STREAM_HANDLE
    assert emulator.variable("last_device").value == 1 and pretend.n_waits == n_waits
    refusal = emulator.variable("refusal")
    try:
        for refusal.value, kind in ((2, torch.cuda.OutOfMemoryError), (700, RuntimeError)):
            with pytest.raises(kind, match=f"cuLaunchKernel.* {refusal.value}: as asked for"):
                backend.matrix(rows)
    finally:
        refusal.value = 0
    assert emulator.variable("n_pushed").value == 0


@emulated_only
def test_a_t4_chooses_it_and_does_without_it_if_it_fails(device, monkeypatch):
    monkeypatch.setitem(choice._WORTH_COMPILING, "cuda", 0)
    X, y = curve(200)
    model = FalkonRegressor(kernel="laplacian", n_centers=30, solver="cg", tol=1e-9, random_state=0)
    expected = model.set_params(device="cpu").fit(X, y).predict(X)
    assert_close(model.set_params(device="cuda").fit(X, y).predict(X), expected, 1e-6)
    assert model.backend_ == "nvrtc"

    forget_the_driver()
    fused._passed.clear()
    monkeypatch.setattr(compiler, "machine_code", lambda *arguments: b"no such code")
    with pytest.warns(UserWarning, match="'nvrtc' does not work.*cuModuleLoadData") as caught:
        assert_close(model.fit(X, y).predict(X), expected, 1e-6)
    assert model.backend_ == "torch" and len(caught) == 1


@emulated_only
@pytest.mark.usefixtures("brief")
def test_a_table_estimator_on_a_t4_fits_with_it(device, monkeypatch):
    monkeypatch.setitem(choice._WORTH_COMPILING, "cuda", 0)
    X, y = curve(100, n_features=6)
    models = [AutoFalkonClassifier(cv=2, device=each, random_state=0) for each in ("auto", "cpu")]
    assert_close(*(model.fit(X, y > 0).predict_proba(X) for model in models), 2e-2)
    assert {model.backend_ for model in models[0].estimators_} == {"nvrtc"}


def test_it_is_refused_on_a_cpu(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    with pytest.raises(RuntimeError, match="needs a CUDA device"):
        FalkonRegressor(backend="nvrtc", device="cpu").fit(*curve(20))


@emulated_only
@pytest.mark.parametrize("name", ["float32", "laplacian"])
def test_a_descent_on_a_t4_neither_waits_nor_needs_the_torch_tiles(
    name, device, pretend, monkeypatch
):
    model, learn = CASES[name]
    monkeypatch.setitem(CASES, name, (clone(model).set_params(backend="nvrtc"), learn))
    pullback, places = TorchBackend.pullback, set()

    def spy(backend, *arguments):
        places.add(backend.device)
        return pullback(backend, *arguments)

    monkeypatch.setattr(TorchBackend, "pullback", spy)
    within, _ = waits_by_step(name, lambda: pretend.n_waits, monkeypatch)
    # Only the trial's reference, on the CPU, has used them.
    assert set(within) == {0} and places == {torch.device("cpu")}


@pytest.mark.usefixtures("brief")
def test_a_search_learns_what_it_does_on_a_cpu(device, monkeypatch):
    expected, (model, learn) = search("matern", "cpu").history_, CASES["matern"]
    monkeypatch.setitem(CASES, "matern", (clone(model).set_params(backend="nvrtc"), learn))
    assert_close(search("matern", device).history_["objective"], expected["objective"], 1e-3)


@pytest.fixture
def code_of(monkeypatch):
    """Compiles with NVRTC itself, and reads the result with the disassembler that Triton has."""
    pytest.importorskip("triton", "3.6")
    from benchmarks import gpu_code

    try:
        version = torch.version.cuda or metadata.version("nvidia-cuda-nvrtc")
    except metadata.PackageNotFoundError:
        pytest.skip("needs nvidia-cuda-nvrtc")
    monkeypatch.setattr(torch.version, "cuda", version)
    return gpu_code.nvrtc_reports


@pytest.mark.parametrize("capability", [75, 89], ids=["T4", "L4"])
@pytest.mark.parametrize(
    ("case", "most_spilled"),
    [
        ("laplacian:float32:256:1:matmul,pullback", 0),
        ("matern1:float64:8:1:matrix,pullback", 0),
        # 32 vectors take every register, so a few counters of the outer loop lie in memory.
        ("matern3:float32:256:32:matmul", 16),
    ],
)
def test_the_code_is_lean(case, most_spilled, capability, code_of):
    reports = code_of(case, capability)
    assert len(reports) == case.count(",") + 1
    for report in reports:
        assert report["spilled"] <= most_spilled
        if report["program"] == "product":
            # A subtraction and an addition are the least that a column can take.
            assert 2 < max(report["column"]) <= 2.3


def test_the_compilers_complaint_reaches_the_caller(code_of):
    with pytest.raises(RuntimeError, match=r"(?i)architecture"):
        code_of("rbf:float32:1:1:matmul", 11)
