"""Keeps the package working in a forked child, which inherits no thread but the one that forked."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import sklearn  # noqa: F401  (loads its own OpenMP, which the controller must find)
import torch
from threadpoolctl import LibController, ThreadpoolController

from .blas import serial_blas

_PACKAGE = __name__.partition(".")[0]
_OMP_PAUSE_SOFT = 1
_LOCK_MAKERS: dict[type, Callable[[], object]] = {
    type(make()): make for make in (threading.Lock, threading.RLock)
}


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


def _renew_locks() -> None:
    """Replace the package's global locks, which a thread that is now gone may have held.

    Before Python 3.12 each `cached_property` has one too, shared by all instances.
    """
    modules = [m for name, m in list(sys.modules.items()) if name.startswith(f"{_PACKAGE}.")]
    for module in modules:
        for name, value in list(vars(module).items()):
            if make := _LOCK_MAKERS.get(type(value)):
                setattr(module, name, make())
            elif isinstance(value, type) and value.__module__ == module.__name__:
                for member in vars(value).values():
                    if isinstance(member, cached_property) and hasattr(member, "lock"):
                        member.lock = threading.RLock()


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
        os.register_at_fork(after_in_child=_renew_locks)
        os.register_at_fork(after_in_child=serial_blas.forget_other_threads)
