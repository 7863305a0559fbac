"""The settings with which Numba compiles."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from ...._runtime.forks import awaited_locks
from .cache import Caches

# A child forked while another thread compiles would find the compiler locked for good.
awaited_locks.append(global_compiler_lock)


def compiled() -> Callable[[Callable[..., Any]], Any]:
    """Compile at first use, without the GIL, and cache on disk where possible."""
    fastmath = {"contract", "nsz"}
    options: dict[str, Any] = {"nogil": True, "fastmath": fastmath, "error_model": "numpy"}

    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        dispatcher._cache = Caches(function)
        return dispatcher

    return decorate
