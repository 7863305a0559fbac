"""Keeps the package working in a forked child, which inherits no thread but the one that forked."""

import os
import threading
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import sklearn  # noqa: F401  (loads its own OpenMP, which the controller must find)
import torch
from threadpoolctl import LibController, ThreadpoolController

from .blas import serial_blas

# This is OpenMP's omp_pause_soft, which ends the threads but keeps their settings.
_OMP_PAUSE_SOFT = 1


@cache
def _gnu_openmp() -> list[LibController]:
    # LLVM's and Intel's OpenMP look after a fork themselves.
    return list(ThreadpoolController().select(prefix="libgomp").lib_controllers)


def _can_pause(library: LibController) -> bool:
    return hasattr(library.dynlib, "omp_pause_resource_all")


def _end_idle_threads() -> None:
    """GNU OpenMP keeps its threads between calls, and a child would wait for them for ever.

    Once they are ended, parent and child each start new ones when they need them.
    """
    for library in filter(_can_pause, _gnu_openmp()):
        library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _avoid_lost_threads() -> None:
    """Before GCC 9 those threads cannot be ended, so the child must never call on them."""
    for library in _gnu_openmp():
        if not _can_pause(library):
            library.set_num_threads(1)
            # If that was torch's copy, its MKL has a count of its own to lower as well.
            if torch.get_num_threads() == 1:
                torch.set_num_threads(1)


class RenewedLock:
    """A module's lock. A forked child gets a new one, as the thread that held it may be gone."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    def __call__(self) -> AbstractContextManager[bool]:
        return self._lock


#: A fork waits for these locks, in this order, because a child could not finish the work that
#: they guard. The first is for imports that are put off until a fit needs them.
awaited_locks: list[Any] = [threading.RLock()]
_acquired: list[Any] = []


def _acquire_awaited() -> None:
    for lock in awaited_locks:
        lock.acquire()
        _acquired.append(lock)


def _release_awaited() -> None:
    locks = _acquired[::-1]
    _acquired.clear()
    for lock in locks:
        lock.release()


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_end_idle_threads, after_in_child=_avoid_lost_threads)
        os.register_at_fork(
            before=_acquire_awaited,
            after_in_parent=_release_awaited,
            after_in_child=_release_awaited,
        )
        os.register_at_fork(after_in_child=serial_blas.forget_other_threads)
