"""A forked child can do all that its parent could, whatever the parent was doing."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._operators import Penalty
from skfalkon._operators.backends import fused
from skfalkon._runtime import forks
from skfalkon._runtime.threads import serial_blas
from tests.reference import assert_close, curve

X, y = curve(2000)
OPTIONS = {"n_centers": 200, "device": "cpu", "random_state": 0}


def model(**parameters):
    return FalkonRegressor(**OPTIONS | parameters)


def blas_limits():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    with threadpool_limits(2):
        yield
    torch.set_num_threads(before)


JOBS = {
    "torch": lambda: model(backend="torch", solver="cg").fit(X, y).predict(X),
    "numba": lambda: model(backend="numba", solver="cg").fit(X, y).predict(X),
    "kmeans": lambda: model(centers="kmeans").fit(X, y).predict(X),
    "partial_fit": lambda: model().partial_fit(X, y).partial_fit(X, y).predict(X),
    "few rows": lambda: model(n_centers=1000).fit(X, y).predict(X[:8]),
    "log loss": lambda: FalkonClassifier(loss="log_loss", **OPTIONS).fit(X, y > 0).predict_proba(X),
    "search": lambda: (
        GradientKernelSearchCV(
            model(n_centers=50), gamma_shape="diagonal", max_iter=2, random_state=0
        )
        .fit(X[:300], y[:300])
        .predict(X)
    ),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_a_child_repeats_what_its_parent_did_on_two_threads(job, in_child):
    expected = job()
    assert_close(in_child(job), expected, 1e-3)
    assert_close(job(), expected, 1e-3)


def test_a_fork_changes_no_thread_count(in_child):
    if not all(map(forks._can_pause, forks._gnu_openmp())):
        pytest.skip("this OpenMP is too old to end its threads")
    JOBS["torch"]()

    def counts():
        return torch.get_num_threads(), [each["num_threads"] for each in threadpool_info()]

    before = counts()
    assert in_child(lambda: (JOBS["torch"](), counts())[1]) == before == counts()


@pytest.mark.parametrize("job", ["torch", "kmeans"])
def test_with_an_old_openmp_the_child_takes_one_thread(job, in_child, monkeypatch):
    if not forks._gnu_openmp():
        pytest.skip("needs GNU OpenMP")
    monkeypatch.setattr(forks, "_can_pause", lambda library: False)
    expected = JOBS[job]()
    found, n_threads = in_child(lambda: (JOBS[job](), torch.get_num_threads()))
    assert_close(found, expected, 1e-3)
    assert (n_threads, torch.get_num_threads()) == (1, 2)


def test_a_child_inherits_no_lock_or_limit_from_another_thread(in_child, other_thread_in):
    expected, limits = JOBS["torch"](), blas_limits()

    def job():
        with fused._lock():
            return JOBS["torch"](), blas_limits()

    locks = [serial_blas(), serial_blas._lock, fused._lock()]
    # Before Python 3.12, the standard library's cached_property would take this one.
    locks += [Penalty._rows.lock] if sys.version_info < (3, 12) else []
    with ExitStack() as stack:
        for lock in locks:
            stack.enter_context(other_thread_in(lock))
        found, childs_limits = in_child(job)
    assert_close(found, expected, 1e-3)
    assert childs_limits == limits == blas_limits()


def test_a_fork_waits_for_the_compiler(in_child, other_thread_in, monkeypatch):
    import numba
    from numba.core.compiler_lock import global_compiler_lock

    import skfalkon._operators.backends.numba.sparse  # noqa: F401

    acquire = global_compiler_lock.acquire
    with other_thread_in(global_compiler_lock) as leave:
        # The other thread goes on compiling until somebody waits for it.
        monkeypatch.setattr(global_compiler_lock, "acquire", lambda: (leave.set(), acquire()))
        assert in_child(lambda: numba.njit(lambda x: 2 * x)(21)) == 42
    assert not global_compiler_lock.is_locked()


def test_a_system_without_fork_or_resource_limits_can_fit():
    code = """
import os, sys, numba, numpy, psutil, sklearn.metrics, torch
vars(os).pop("register_at_fork", None), vars(psutil).pop("RLIMIT_AS", None)
sys.modules["resource"] = None
import skfalkon, skfalkon._operators.backends.numba.backend
skfalkon.FalkonRegressor(device="cpu").fit(numpy.eye(5), numpy.arange(5))
"""
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code], cwd=root, check=True, timeout=300)
