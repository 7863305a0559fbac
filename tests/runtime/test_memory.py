"""The budget sees the system's limits, and a fit does without what it cannot allocate."""

import threading

import numpy as np
import psutil
import pytest
import torch
from threadpoolctl import threadpool_limits

from skfalkon import FalkonRegressor
from skfalkon._estimators.fitting import centers
from skfalkon._operators.backends import TorchBackend
from skfalkon._runtime import CPU, Budget, memory
from skfalkon._runtime.memory import container_headroom
from skfalkon._runtime.threads import thread_map
from tests.reference import assert_close, curve

X, y = curve(3000)
OPTIONS = {"n_centers": 100, "backend": "torch", "device": "cpu", "random_state": 0}


def write_group(folder, version, limit, used=100, statistics=""):
    folder.mkdir(parents=True, exist_ok=True)
    names = ("limit_in_bytes", "usage_in_bytes") if version == 1 else ("max", "current")
    unlimited = 2**63 - 4096 if version == 1 else "max"
    (folder / f"memory.{names[0]}").write_text(f"{limit or unlimited}\n")
    (folder / f"memory.{names[1]}").write_text(f"{used}\n")
    if statistics:
        (folder / "memory.stat").write_text(statistics)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("path", "groups", "expected"),
    [
        ("/job/step", {"": (None,), "job": (None,), "job/step": (None,)}, None),
        ("/job/step", {"job": (None,), "job/step": (500,), "other": (101,)}, 400),
        ("/job/step", {"job": (500,), "job/step": (None,)}, 400),
        # The ancestor's limit is higher, but its other children have used most of it.
        ("/job/step", {"job": (900, 850), "job/step": (500,)}, 50),
        ("/job/step", {"job/step": (500, 600)}, 0),
        ("/a:b c", {"a:b c": (500,)}, 400),
        # A container whose own group is mounted as the root.
        ("/docker/id", {"": (500,)}, 400),
        ("/docker/id/unit", {"": (500,), "unit": (300,)}, 200),
    ],
)
def test_the_tightest_of_a_group_and_its_ancestors(version, path, groups, expected, tmp_path):
    for name, numbers in groups.items():
        write_group(tmp_path / ("memory" if version == 1 else "") / name, version, *numbers)
    lines = f"5:cpu:/other\n4:memory:{path}\n0::/\n" if version == 1 else f"0::{path}\n"
    (tmp_path / "membership").write_text(lines)
    assert container_headroom(tmp_path, tmp_path / "membership") == expected


def test_version_1_tells_of_hidden_ancestors_and_cached_files(tmp_path):
    statistics = "hierarchical_memory_limit 500\ntotal_active_file 30\nactive_file 7\n"
    write_group(tmp_path / "memory", 1, None, statistics=statistics)
    assert container_headroom(tmp_path, tmp_path / "missing") == 430


def test_the_budget_obeys_the_container(monkeypatch):
    monkeypatch.setattr(memory, "container_headroom", lambda: 1000)
    assert Budget.of(None, (CPU,)).total == 900


@pytest.mark.skipif(not psutil.LINUX, reason="needs Linux's resource limits")
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_fit_within_ulimit(kind, used, in_child):
    rows, targets = curve(60_000)
    # Without a limit it keeps its kernel matrix, of 240 MB.
    model = FalkonRegressor(**OPTIONS | {"n_centers": 500}, solver="cg", dtype="float64", tol=0.5)

    def job():
        torch.set_num_threads(1)
        with threadpool_limits(1):
            model.fit(X, y)  # Maps the libraries' buffers.
            process = psutil.Process()
            limit = getattr(process.memory_info(), used) + 200 * 10**6
            process.rlimit(getattr(psutil, kind), (limit, limit))
            return Budget.of(None, (CPU,)).total, model.fit(rows, targets).score(X, y)

    total, score = in_child(job)
    assert 50e6 < total < 200e6 and score > 0.9


REFUSALS = {
    "numpy": lambda: np.empty(2**60, np.uint8),
    "torch": lambda: torch.empty(2**60, dtype=torch.uint8),
}
with_each_refusal = pytest.mark.parametrize("refuse", REFUSALS.values(), ids=REFUSALS)


@with_each_refusal
@pytest.mark.parametrize("kept", ["rows", "centres"])
def test_a_kernel_matrix_that_cannot_be_kept_is_computed_again(refuse, kept, monkeypatch):
    model = FalkonRegressor(**OPTIONS, solver="cg", tol=1e-8)
    expected, matrix, refused = model.fit(X, y).predict(X), TorchBackend.matrix, []

    def refusing(self, rows):
        if isinstance(rows, torch.Tensor) and (
            rows is self.centers if kept == "centres" else len(rows) > len(self.centers)
        ):
            refused.append(len(rows))
            refuse()
        return matrix(self, rows)

    monkeypatch.setattr(TorchBackend, "matrix", refusing)
    assert_close(model.fit(X, y).predict(X), expected, 1e-4)
    assert refused


@with_each_refusal
@pytest.mark.parametrize(
    ("method", "function"), [("rpcholesky", "_random_pivots"), ("kmeans", "_k_means")]
)
def test_centres_come_from_a_smaller_pool_if_need_be(refuse, method, function, monkeypatch):
    choose, sizes = getattr(centers, function), []

    def refusing(pool, *arguments):
        sizes.append(len(pool))
        return refuse() if len(sizes) == 1 else choose(pool, *arguments)

    monkeypatch.setattr(centers, function, refusing)
    model = FalkonRegressor(**OPTIONS, centers=method).fit(X, y)
    assert len(model.centers_) == 100 and sizes == [sizes[0], sizes[0] // 2]


@with_each_refusal
def test_no_memory_at_all_names_a_remedy(refuse, monkeypatch):
    model = FalkonRegressor(**OPTIONS).fit(X, y)
    monkeypatch.setattr(TorchBackend, "matmul", lambda *arguments: refuse())
    with pytest.raises(MemoryError, match="lower n_centers"):
        model.predict(X)


def test_other_errors_are_not_taken_for_a_lack_of_memory(monkeypatch):
    model = FalkonRegressor(**OPTIONS).fit(X, y)
    monkeypatch.setattr(TorchBackend, "matmul", lambda *arguments: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError, match="size"):
        model.predict(X)


def test_work_goes_on_without_room_for_a_thread(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert thread_map(lambda i: 2 * i, range(5), 3) == [0, 2, 4, 6, 8]
