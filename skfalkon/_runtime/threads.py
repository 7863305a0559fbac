"""How many threads to use, and how to share them with BLAS."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import joblib
import scipy.linalg  # noqa: F401  (loads the BLAS that the controller must find)
import torch
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())


def _blas_threads() -> int:
    limits = (library.num_threads for library in _blas().lib_controllers)
    return min(limits, default=_usable_cores())


class _SerialBlas:
    """Holds BLAS at one thread while any thread of the process asks for that.

    The limit is process-wide, so only the last to leave may lift it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limiter: Any = None
        self._callers_limit = 1

    def callers_limit(self) -> int:
        with self._lock:
            return self._callers_limit if self._holders else _blas_threads()

    @contextmanager
    def __call__(self, enabled: bool = True) -> Iterator[None]:
        if not enabled:
            yield
            return
        with self._lock:
            if not self._holders:
                self._callers_limit = _blas_threads()
                self._limiter = _blas().limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limiter.restore_original_limits()


serial_blas = _SerialBlas()


def thread_count() -> int:
    """The tightest limit set by OpenMP, BLAS, a joblib worker or the container."""
    limits = torch.get_num_threads(), serial_blas.callers_limit(), _usable_cores()
    return max(1, min(limits))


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
        helpers = [pool.submit(work) for _ in range(min(n_threads, len(tasks)) - 1)]
        work()
    for helper in helpers:
        helper.result()
    return [results[position] for position in range(len(tasks))]


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` rows."""
    size = max(1, size)
    return [slice(i, min(i + size, n_rows)) for i in range(0, n_rows, size)]
