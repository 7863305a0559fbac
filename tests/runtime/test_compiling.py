"""Nothing is compiled against the caller's wish, and no fit depends on Numba's cache."""

import errno

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from skfalkon import FalkonRegressor
from skfalkon._operators.backends import choice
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
