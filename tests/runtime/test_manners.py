"""The package leaves the process as it found it, and stays within the limits it is given."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from skfalkon import FalkonRegressor, GradientKernelSearchCV
from skfalkon._runtime.blas import serial_blas
from skfalkon._runtime.cgroups import container_headroom
from skfalkon._runtime.memory import parse_size
from skfalkon._runtime.threads import thread_count, thread_map
from tests.reference import assert_close, curve

X, y = curve(3000)


def run_python(code, **environment):
    root = Path(__file__).parents[2]
    result = subprocess.run(
        [sys.executable, "-c", code],
        cwd=root,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_small_work_loads_no_compiler_and_no_dask_and_obeys_the_process():
    """All of this needs a new process, which takes seconds to start."""
    code = """
import sys, numpy, torch, skfalkon
heavy = {"numba", "pykeops", "triton", "dask", "torch._dynamo", "sympy"}
assert not torch.cuda.is_initialized()
X, state = numpy.random.default_rng(0).random((1000, 5)), torch.get_rng_state()
skfalkon.FalkonRegressor(device="cpu").fit(X, X[:, 0]).score(X, X[:, 0])
for optimizer in "adam", "autosgd", "natural":
    skfalkon.GradientKernelSearchCV(
        skfalkon.FalkonRegressor(device="cpu"), optimizer=optimizer, gamma_shape="diagonal",
        max_iter=1, cv=2, error_score="raise",
    ).fit(X[:40, :2], X[:40, 0])
print(*heavy & set(sys.modules), state.equal(torch.get_rng_state()))
print(skfalkon._runtime.threads.thread_count())
"""
    assert run_python(code, OMP_NUM_THREADS="1") == ["True", "1"]


def test_thread_limits_are_honoured():
    with threadpool_limits(1):
        assert thread_count() == 1
    unlimited = thread_count()
    with serial_blas():
        assert thread_count() == unlimited
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(thread_count)()]) == [1]


def process_state():
    return (
        [library["num_threads"] for library in threadpool_info()],
        torch.get_num_threads(),
        torch.random.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        np.random.get_state()[2],  # noqa: NPY002
        torch.is_grad_enabled(),
        threading.active_count(),
    )


def test_overlapping_fits_leave_no_trace():
    def fit(_):
        return FalkonRegressor(n_centers=300, backend="numba", solver="cg").fit(X, y).score(X, y)

    fit(0)
    before = process_state()
    with ThreadPoolExecutor(3) as pool:
        assert min(pool.map(fit, range(6))) > 0.95
    assert process_state() == before


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_torch_modes_do_not_matter(mode):
    from skfalkon import FalkonClassifier

    model = FalkonClassifier(n_centers=30, loss="log_loss", dtype="float32", random_state=0)
    expected = model.fit(X, y > 0).decision_function(X)
    with mode():
        assert_close(model.fit(X, y > 0).decision_function(X), expected, 1e-12)


def test_a_failing_task_stops_the_others_and_leaves_no_thread():
    before = threading.active_count()
    assert thread_map(lambda i: 2 * i, range(50), 3) == list(range(0, 100, 2))
    with pytest.raises(ZeroDivisionError):
        thread_map(lambda i: 1 / (i - 7), range(50), 3)
    assert threading.active_count() == before


def test_sizes():
    assert [parse_size(s) for s in ("4GB", "1.5 mb", "2KiB", "10", 7.0)] == [
        4e9,
        1.5e6,
        2048,
        10,
        7,
    ]


def test_container_limits(tmp_path):
    files = {
        "memory.max": "max\n",
        "memory.current": "700\n",
        "memory.stat": "anon 1\ninactive_file 50\nactive_file 150\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert container_headroom(tmp_path) is None
    (tmp_path / "memory.max").write_text("1000\n")
    assert container_headroom(tmp_path) == 500


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_the_callers_bfloat16_products_are_neither_used_nor_changed(backend):
    """Most CPUs ignore the switch, so this looks at the types of torch's products."""
    dtypes = set()

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("matmul", "mm", "addmm", "addmm_"):
                dtypes.add(args[0].dtype)
            return function(*args, **kwargs or {})

    model = FalkonRegressor(n_centers=50, solver="cg", dtype="float32", backend=backend)
    torch.set_float32_matmul_precision("medium")
    try:
        with Spy():
            GradientKernelSearchCV(model, max_iter=1, cv=2).fit(X[:200], y[:200]).predict(X)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert dtypes == {torch.float64}
