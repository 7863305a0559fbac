"""How many threads to use, and how to share work among them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import joblib
import torch
from threadpoolctl import LibController, ThreadpoolController

from .blas import serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")
# Work of fewer multiply-adds than this loses more by waking threads than it gains.
_SMALL_WORK = 5e8
# What `thread_count` is while `own_threads` holds the libraries at one thread.
_allowed: ContextVar[int | None] = ContextVar("allowed", default=None)


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())


def thread_count() -> int:
    """The tightest limit set by OpenMP, BLAS, a joblib worker or the container."""
    if (allowed := _allowed.get()) is not None:
        return allowed
    limits = torch.get_num_threads(), *serial_blas.callers_limits(), _usable_cores()
    return max(1, min(limits))


@cache
def _openmp() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@contextmanager
def own_threads(most: int | None = None) -> Iterator[None]:
    """Let only the package's own threads run, and at `most` so many.

    The idle threads of OpenMP and BLAS spin after each call. In a run of short calls they take
    the cores from each other, and on a busy machine every call waits for one that has no core.
    """
    token = _allowed.set(min(thread_count(), most or thread_count()))
    torch.get_num_threads()  # A thread's first call into torch sets its limit for OpenMP.
    # That limit belongs to this thread, whereas torch.set_num_threads would reach others.
    limits = {library: library.num_threads for library in _openmp()}
    try:
        for library in limits:
            library.set_num_threads(1)
        with serial_blas():
            yield
    finally:
        for library, limit in limits.items():
            library.set_num_threads(limit)
        _allowed.reset(token)


def threads_for(work: float) -> AbstractContextManager[None]:
    """One thread for small `work`, which is counted in multiply-adds."""
    return own_threads(1) if work < _SMALL_WORK else nullcontext()


def thread_map(
    function: Callable[[Item], Result], tasks: Sequence[Item], n_threads: int
) -> list[Result]:
    """Map in order on threads that are gone when this returns or raises."""
    if min(n_threads, len(tasks)) <= 1:
        return [function(task) for task in tasks]
    waiting, results = deque(enumerate(tasks)), {}

    def work() -> None:
        try:
            while True:
                try:
                    position, task = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(task)
        finally:
            waiting.clear()  # After a failure or an interrupt, the others stop too.

    # The calling thread works as well: it is awake, and already has a core.
    with ThreadPoolExecutor(n_threads - 1, thread_name_prefix="skfalkon") as pool:
        helpers = []
        with suppress(RuntimeError):  # With no room for another thread, fewer do the work.
            for _ in range(min(n_threads, len(tasks)) - 1):
                helpers.append(pool.submit(work))
        work()
    for helper in helpers:
        helper.result()
    return [results[position] for position in range(len(tasks))]


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` rows."""
    size = max(1, size)
    return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]
