"""Compiling, choosing and trying the fused backends."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from skfalkon import FalkonRegressor
from skfalkon._kernels import make_kernel
from skfalkon._operators.backends import TorchBackend, Work, choice, choose_backend, fused
from tests.conftest import interpret_quickly, require_on_cpu
from tests.operators.test_products import Case, check_gradients
from tests.reference import KERNELS, assert_close, curve

GPU = torch.device("cuda:0")
RBF = make_kernel("rbf", 1.5, 3, 1.0)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def start_python(*arguments, environment=os.environ):
    options = {"cwd": Path(__file__).parents[2], "env": environment, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, *arguments], text=True, **options)


def last_lines(processes):
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return [output.splitlines()[-1] for output in outputs]


def test_workers_can_start_keops_together(tmp_path):
    require_on_cpu("keops")
    code = """
import torch
from skfalkon._operators.backends.keops.build import reduce
print(float(reduce("a*b", ["a=Vi(1)", "b=Vj(1)"], "CPU", [torch.ones(1, 1), torch.ones(7, 1)])))
"""
    # The cache must be empty. If that of the other tests still is, they are spared this build.
    shared = Path(os.environ.get("KEOPS_CACHE_FOLDER", tmp_path))
    folder = tmp_path if any(path.is_dir() for path in shared.iterdir()) else shared
    environment = os.environ | {"KEOPS_CACHE_FOLDER": str(folder)}
    workers = [start_python("-c", code, environment=environment) for _ in range(2)]
    assert last_lines(workers) == ["7.0", "7.0"]


@pytest.mark.parametrize(
    ("capability", "work", "expected"),
    [
        ((9, 0), Work(torch.float32, 28), ["triton", "nvrtc"]),
        ((7, 5), Work(torch.float32, 256, 32), ["nvrtc"]),
        ((7, 5), Work(torch.float32, 257), []),
        ((7, 5), Work(torch.float32, 28, 33), []),
        ((7, 5), Work(torch.float64, 32), ["nvrtc"]),
        ((7, 5), Work(torch.float64, 33), []),
        ((9, 0), Work(torch.float32, 300), ["triton"]),
        ((9, 0), Work(torch.float64, 100), []),
        ((9, 0), Work(torch.float32, 28, 1000), []),
        ((9, 0), Work(torch.float32, None), []),
    ],
)
def test_the_automatic_choice(capability, work, expected, pretend):
    pretend.capability = capability
    assert choice._preferences("auto", RBF, GPU, 1e12, work) == expected
    assert choice._preferences("auto", RBF, GPU, 1e6, work) == []


@pytest.mark.parametrize("fault", ["compiler", "rounding"])
def test_a_faulty_backend_warns_once_or_raises_if_named(fault, pretend, monkeypatch):
    class Faulty(fused.FusedBackend):
        name = "nvrtc"
        check_device = fused_gradient = lambda *arguments: None

        def fused_product(self, A, B, vectors):
            if fault == "compiler":
                raise OSError("no compiler")
            return 1.001 * self.kernel.block(A, B) @ vectors

    monkeypatch.setattr(choice, "_load", lambda name: Faulty)
    monkeypatch.setattr(choice, "_missing", lambda name: None)
    monkeypatch.setitem(choice._WORTH_COMPILING, "cuda", 0)
    monkeypatch.setattr(fused, "_failed", set())
    monkeypatch.setattr(fused, "_passed", set())
    X, y = curve(200)
    model = FalkonRegressor(n_centers=30, random_state=0, device="cuda").set_params(backend="auto")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        predictions = model.fit(X, y).fit(X, y).predict(X)
    assert len(caught) == 1 and "slower one takes over" in str(caught[0].message)
    assert model.backend_ == "torch"
    assert_close(predictions, model.set_params(device="cpu", backend="torch").predict(X), 1e-9)
    with pytest.raises(RuntimeError, match=r"no compiler|off by 1.0e-03"):
        model.set_params(device="cuda", backend="nvrtc").predict(X)


def test_a_missing_backend_says_what_to_install(monkeypatch):
    monkeypatch.setattr(choice, "_missing", lambda name: "pykeops")
    with pytest.raises(RuntimeError, match="install pykeops"):
        FalkonRegressor(backend="keops", device="cpu").fit(*curve(20))


def triton_and_reference(centers, kernel=RBF):
    arguments = kernel, centers, centers.dtype, 2**30
    make = choose_backend("triton", kernel, centers.device, 0, Work.of(centers, centers.dtype))
    return make(*arguments), TorchBackend(*arguments)


def test_triton_passes_its_own_trials_and_splits_long_sums(monkeypatch):
    require_on_cpu("triton")
    interpret_quickly(monkeypatch, with_trials=True)
    rows = torch.tensor(curve(600, n_features=6)[0], dtype=torch.float32) / 3
    backends = triton_and_reference(rows[:9].clone())
    for routine in ("rmatmul", "pullback", "add_rows"):
        results = (fused._TRIALS[routine](b, rows, rows[:, :1], rows[:9, :1]) for b in backends)
        for actual, expected in zip(*results, strict=True):
            assert_close(actual, expected, 2e-5)


@pytest.mark.parametrize(("hip", "limited"), [(None, True), ("6.4", False)])
def test_only_nvidias_triton_is_given_a_limit_on_registers(hip, limited, monkeypatch):
    require_on_cpu("triton")
    from skfalkon._operators.backends.triton.backend import Tile, TritonBackend

    monkeypatch.setattr(torch.version, "hip", hip)
    options, backend = {}, TritonBackend(RBF, torch.ones(3, 2), torch.float32, 2**20)
    backend._launch({(1,): options.update}, (1,), Tile(64, 64, registers=168))
    assert options["num_warps"] == 4 and ("maxnreg" in options) == limited


def test_triton_writes_past_two_billion_entries(tmp_path):
    require_on_cpu("triton")
    rows = torch.tensor(curve(3)[0], dtype=torch.float32)
    backend, reference = triton_and_reference(rows)
    # A sparse file, of which three pages are touched.
    out = torch.from_numpy(np.memmap(tmp_path / "out", np.float32, "w+", shape=(3, 2**30 + 8)))
    backend.fused_entries(rows, None, out)
    assert_close(out[:, :3], reference.matrix(rows), 1e-6)


@needs_gpu
@pytest.mark.parametrize(
    ("backend", "kernel", "dtype", "n_features", "n_targets"),
    [
        *(("triton", kernel, torch.float32, 28, 1) for kernel in KERNELS),
        ("triton", "matern1", torch.float32, 70, 7),
        ("triton", "rbf", torch.float64, 3, 2),
        ("keops", "matern3", torch.float32, 28, 1),
    ],
    ids=str,
)
def test_products_on_a_real_gpu(backend, kernel, dtype, n_features, n_targets):
    if choice._missing(backend) or (
        backend == "triton" and torch.cuda.get_device_capability()[0] < 8
    ):
        pytest.skip(f"needs {backend}, and a GPU that it serves")
    case = Case(kernel, n_features=n_features, n_targets=n_targets)
    case.check(case.operator(devices=(GPU,), backend=backend, dtype=dtype))
    if dtype == torch.float64:
        check_gradients(case, devices=(GPU,), backend=backend)


@needs_gpu
def test_streaming_and_out_of_core_on_a_real_gpu():
    X, y = curve(30_000, n_features=28)
    model = FalkonRegressor(n_centers=2500, solver="cholesky", random_state=0, device="cuda")
    expected = model.fit(X, y).predict(X[:5000])
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    assert_close(model.set_params(memory_limit="50MB").fit(X, y).predict(X[:5000]), expected, 1e-3)
    assert torch.cuda.max_memory_allocated() - before <= 50e6
