"""How many threads to use, and how to share work among them."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import joblib
import torch

from .blas import serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _usable_cores() -> int:
    return int(joblib.cpu_count())


def thread_count() -> int:
    """The tightest limit set by OpenMP, BLAS, a joblib worker or the container."""
    limits = torch.get_num_threads(), *serial_blas.callers_limits(), _usable_cores()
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
