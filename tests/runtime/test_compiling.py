"""Nothing is compiled against the caller's wish, and no fit depends on Numba's cache."""

import errno
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from numba.core.caching import IndexDataCacheFile

from skfalkon import FalkonRegressor
from skfalkon._kernels import make_kernel
from skfalkon._kernels.formulas import Exponential
from skfalkon._operators.backends import choice
from skfalkon._operators.backends.numba import compiler
from skfalkon._operators.backends.numba.jit import compiled
from tests.reference import curve


def double(x):
    return 2 * x


def new_run():
    """The function as a new process has it, with nothing but the files to go by."""
    return compiled()(double)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def fill_disk(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def assert_cached():
    function = new_run()
    assert function(21) == 42 and function.stats.cache_hits


@pytest.mark.parametrize("step", ["_save_index", "_save_data"])
def test_a_full_disk_only_costs_the_cache(step, folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, step, fill_disk)
        assert new_run()(21) == 42
    assert new_run()(21) == 42
    assert_cached()


def test_a_failed_save_does_not_revive_stale_code(folder, monkeypatch):
    new_run()(1)
    # As after an upgrade: the index is void, but the code for integers is still there.
    next(folder.rglob("*.nbi")).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, "_save_data", fill_disk)
        new_run()(1.25)
    assert new_run()(1.25) == 2.5


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("share", [0, 0.5])
def test_a_truncated_file_is_replaced(pattern, share, folder):
    new_run()(21)
    (file,) = folder.rglob(pattern)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert new_run()(21) == 42
    assert_cached()


def forbid_writing(monkeypatch, folder):
    """Permissions would not stop root, so this fails the test that Numba makes of a folder."""
    make = tempfile.TemporaryFile

    def refuse(dir):
        if Path(dir).is_relative_to(folder):
            raise OSError(errno.EROFS, "Read-only file system")
        return make(dir=dir)

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)


@pytest.mark.parametrize("all_are_read_only", [False, True])
def test_a_read_only_cache_is_used(all_are_read_only, folder, monkeypatch):
    new_run()(21)
    files = {file: file.read_bytes() for file in folder.rglob("*.nb?")}
    forbid_writing(monkeypatch, folder.anchor if all_are_read_only else folder)
    assert (new_run().stats.cache_path is None) == all_are_read_only
    assert_cached()
    # What it lacks is compiled, and saved elsewhere if at all.
    assert new_run()(1.25) == 2.5
    assert {file: file.read_bytes() for file in folder.rglob("*.nb?")} == files


def test_a_dense_fit_compiles_only_what_it_uses_and_repeats_bit_for_bit(folder, monkeypatch):
    monkeypatch.setattr(compiler, "_routines", {})
    monkeypatch.setitem(choice._WORTH_COMPILING, "cpu", 0)
    X, y = curve(500)
    model = FalkonRegressor(kernel="laplacian", n_centers=50, solver="cg", device="cpu")
    first = model.set_params(random_state=0).fit(X, y).dual_coef_
    used = dict(compiler._routines)
    assert {key[2] for key in used if key[0].__name__ == "fill_tile"} == {
        ("manhattan", Exponential())
    }
    np.testing.assert_array_equal(model.fit(X, y).dual_coef_, first)
    assert compiler._routines == used and not any(folder.iterdir())


@pytest.mark.parametrize(
    ("kernel", "width", "n_entries", "expected"),
    [
        ("rbf", 4, 1e7, []),
        ("rbf", 4, 3e7, ["numba"]),
        ("rbf", 200, 1e7, []),
        ("laplacian", 4, 5e6, []),
        ("laplacian", 200, 5e5, []),
        ("laplacian", 200, 5e6, ["numba"]),
        ("laplacian", None, 5e6, []),
    ],
)
def test_only_a_job_that_repays_it_compiles(kernel, width, n_entries, expected):
    kernel, work = make_kernel(kernel, 1.5, 3, 0), choice.Work(torch.float32, width)
    assert choice._preferences("auto", kernel, torch.device("cpu"), n_entries, work) == expected


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("centers", ["uniform", "rpcholesky", "kmeans"])
def test_the_torch_backend_compiles_nothing(centers, method, monkeypatch):
    monkeypatch.setitem(choice._WORTH_COMPILING, "cpu", 0)
    monkeypatch.setattr(choice, "_load_numba", lambda: pytest.fail("Numba was loaded"))
    X, y = curve(500)
    model = FalkonRegressor(n_centers=50, centers=centers, backend="torch", device="cpu")
    getattr(model, method)(X, y).predict(X)
    with pytest.warns(UserWarning, match="Predicting on the CPU"):
        model.set_params(device="cuda:99").predict(X)
