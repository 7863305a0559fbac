"""Holds BLAS at one thread for a while, and gives it back its limits whatever overlaps."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import scipy.linalg  # noqa: F401  (loads the BLAS that the controller must find)
from threadpoolctl import LibController, ThreadpoolController


@cache
def _libraries() -> list[LibController]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _set_limit(library: LibController, n_threads: int) -> None:
    # From threadpoolctl 3.8, OpenBLAS's public setter obeys only the first thread that used
    # it. That would ignore the last of our threads to leave, and later the caller's threads.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(n_threads)


def _lowers_from_afar(library: LibController) -> bool:
    """Lower the limit from another thread, and tell whether that reached this one."""
    if getattr(library, "threading_layer", None) == "openmp":
        return False  # Each thread has its own, even where the library reports a single one.
    other = threading.Thread(target=_set_limit, args=(library, 1))
    with suppress(RuntimeError):  # The system has no room for a thread.
        other.start()
        other.join()
    return bool(library.num_threads == 1)


class _SerialBlas:
    """A context in which BLAS uses one thread.

    Some builds have one limit for the whole process, which the last thread to leave lifts.
    Others have one for each thread, which only that thread can lift.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A thread is listed once for each context that it is in.
        self._holders: list[int] = []
        # The limits to give back, by library and by the thread that lowered them.
        self._lowered: dict[tuple[LibController, int], int] = {}
        self._is_shared: dict[LibController, bool] = {}

    def callers_limits(self) -> list[int]:
        """Each library's limit for this thread, as it would be without us."""
        me = threading.get_ident()
        with self._lock:
            limits = {library: library.num_threads or 1 for library in _libraries()}
            for (library, thread), limit in self._lowered.items():
                if thread == me or self._is_shared.get(library):
                    limits[library] = limit
        return list(limits.values())

    def _lower(self, me: int) -> None:
        for library in _libraries():
            if (limit := library.num_threads or 1) > 1:
                self._lowered[library, me] = limit
                if library not in self._is_shared:
                    self._is_shared[library] = _lowers_from_afar(library)
                _set_limit(library, 1)

    def _lift(self, me: int) -> None:
        for library, thread in reversed(list(self._lowered)):
            shared = self._is_shared.get(library, True)
            if not self._holders if shared else thread == me and me not in self._holders:
                # Any other value was set by the caller in the meantime, and stays.
                if library.num_threads == 1:
                    _set_limit(library, self._lowered[library, thread])
                del self._lowered[library, thread]

    @contextmanager
    def __call__(self, enabled: bool = True) -> Iterator[None]:
        if not enabled:
            yield
            return
        me = threading.get_ident()
        self._holders.append(me)
        try:
            with self._lock:
                self._lower(me)
            yield
        finally:
            self._holders.remove(me)
            with self._lock:
                self._lift(me)

    def forget_other_threads(self) -> None:
        """For a forked child, where the other threads do not exist and so will never leave."""
        me = threading.get_ident()
        self._lock = threading.Lock()
        self._holders = [thread for thread in self._holders if thread == me]
        self._lowered = {
            (library, thread): limit
            for (library, thread), limit in self._lowered.items()
            if thread == me or self._is_shared.get(library, True)
        }
        self._lift(me)


serial_blas = _SerialBlas()
