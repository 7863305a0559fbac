"""BLAS gets its limits back, in whatever order the threads leave."""

import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from skfalkon import FalkonRegressor
from skfalkon._estimators.fitting import centers
from skfalkon._operators.backends.numba.backend import NumbaBackend
from skfalkon._runtime import blas
from skfalkon._runtime.threads import serial_blas
from tests.reference import curve


def limits():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    # The main thread must not stay in charge of the limit, as it would inside a `with`.
    original = threadpool_limits(2)
    with threadpool_limits(None):
        pass
    if limits() != {2}:
        pytest.skip("needs a BLAS with threads")
    yield
    with original:
        pass


@pytest.mark.usefixtures("two_threads")
def test_the_first_to_enter_may_leave_first(other_thread_in):
    with ExitStack() as first:
        first.enter_context(other_thread_in(serial_blas()))
        with serial_blas():
            first.close()
            assert limits() == {1}
    assert limits() == {2}


@pytest.mark.usefixtures("two_threads")
def test_the_callers_own_limits_still_work_in_any_thread(other_thread_in):
    with other_thread_in(serial_blas()):
        pass
    with threadpool_limits(1):
        assert limits() == {1}
    assert limits() == {2}


@pytest.mark.usefixtures("two_threads")
def test_k_means_does_not_bring_back_another_fits_limit(other_thread_in, monkeypatch):
    argmin = centers.pairwise_distances_argmin
    with ExitStack() as other_fit:

        def overlapping(*points):
            with threadpool_limits(1, "blas"):  # As scikit-learn does inside.
                other_fit.close()
            return argmin(*points)

        monkeypatch.setattr(centers, "pairwise_distances_argmin", overlapping)
        other_fit.enter_context(other_thread_in(serial_blas()))
        FalkonRegressor(n_centers=10, centers="kmeans", device="cpu").fit(*curve(200))
    assert limits() == {2}


class Library:
    """A BLAS with 8 threads, whose limit is for the process or for each thread."""

    def __init__(self, per_thread):
        self.state = threading.local() if per_thread else SimpleNamespace()

    @property
    def num_threads(self):
        return getattr(self.state, "limit", 8)

    def set_num_threads(self, limit):
        self.state.limit = limit


@pytest.fixture
def pretend(monkeypatch):
    def install(*libraries):
        monkeypatch.setattr(blas, "_libraries", lambda: libraries)
        return libraries

    return install


def test_limits_of_each_thread_beside_one_of_the_process(pretend, other_thread_in):
    own, shared = pretend(Library(per_thread=True), Library(per_thread=False))
    own.set_num_threads(3)
    seen = []
    with ExitStack() as first:
        first.enter_context(other_thread_in(serial_blas(), lambda: seen.append(own.num_threads)))
        assert serial_blas.callers_limits() == [3, 8]
        with serial_blas():
            first.close()
            with serial_blas():
                pass
            assert (own.num_threads, shared.num_threads) == (1, 1)
            assert serial_blas.callers_limits() == [3, 8]
    assert (seen, own.num_threads, shared.num_threads) == ([8], 3, 8)


def test_a_limit_that_the_caller_sets_meanwhile_stays(pretend, other_thread_in):
    (shared,) = pretend(Library(per_thread=False))
    with other_thread_in(serial_blas()):
        shared.set_num_threads(5)
    assert shared.num_threads == 5


def test_numbas_helper_threads_lower_their_own_limits(pretend):
    (own,) = pretend(Library(per_thread=True))
    both = threading.Barrier(2, timeout=60)

    def task(share):
        both.wait()
        return own.num_threads

    backend = SimpleNamespace(_n_threads=2)
    assert NumbaBackend._in_threads(backend, task, [slice(1), slice(2)]) == [1, 1]
    assert own.num_threads == 8
