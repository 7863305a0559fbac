"""What KeOps's failures turn into. KeOps itself is replaced, since they need a GPU."""

from types import SimpleNamespace

import pytest
import torch

from skfalkon._kernels import make_kernel

build = pytest.importorskip("skfalkon._operators.backends.keops.build")


def test_a_missing_toolkit_names_both_variables(pretend, monkeypatch):
    from skfalkon._operators.backends.keops.backend import KeOpsBackend

    pykeops = SimpleNamespace(config=SimpleNamespace(gpu_available=False))
    monkeypatch.setattr(build, "load", lambda: pykeops)
    kernel, centers = make_kernel("rbf", 1.5, 3, 1.0), torch.ones(3, 2, device="cuda")
    with pytest.raises(RuntimeError, match=r"LD_LIBRARY_PATH.*CUDA_PATH"):
        KeOpsBackend(kernel, centers, centers.dtype, 2**20).check_device()


def replace_keops(routine, monkeypatch, folder):
    module = SimpleNamespace(Genred=lambda *arguments, **options: routine)
    pykeops = SimpleNamespace(torch=module, verbose=False, set_verbose=lambda verbose: None)
    monkeypatch.setattr(build, "load", lambda: pykeops)
    monkeypatch.setattr(build, "_compiled", {})
    monkeypatch.setenv("KEOPS_CACHE_FOLDER", str(folder))


def test_the_callers_device_stays_the_current_one(pretend, monkeypatch, tmp_path):
    def routine(*tensors, device_id, **options):
        pretend.current = torch.device("cuda", device_id)  # KeOps does this, and never undoes it.

    replace_keops(routine, monkeypatch, tmp_path)
    for _ in ("compiles", "runs again"):
        build.reduce("a", ["a=Vj(1)"], "GPU_1D", [torch.ones(1, 1, device="cuda:1")])
        assert pretend.current == torch.device("cuda:0")


def test_a_cuda_error_is_a_lack_of_memory_once_the_formula_has_worked(monkeypatch, tmp_path):
    messages = ["[KeOps] Cuda error.", None, "[KeOps] Cuda error.", "another fault"]

    def routine(*tensors, **options):
        if message := messages.pop(0):
            raise RuntimeError(message)

    replace_keops(routine, monkeypatch, tmp_path)

    def raised():
        try:
            build.reduce("a", ["a=Vj(1)"], "CPU", [torch.ones(1, 1)])
        except RuntimeError as error:
            return type(error)

    expected = [RuntimeError, None, torch.cuda.OutOfMemoryError, RuntimeError]
    assert [raised() for _ in expected] == expected
