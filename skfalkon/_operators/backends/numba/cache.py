"""Numba's cache on disk, made optional, and read even where it cannot be written."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, NullCache


class _OptionalCache(FunctionCache):
    """Numba loads and saves inside this guard, and takes a load that it ends for a miss."""

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # A full disk is an OSError, but a damaged file can raise anything.
            # The index may be the damaged file. It is also written before the code, so after
            # a failed save it could point a later run to the stale code of another signature.
            with suppress(OSError):
                os.remove(self._cache_file._index_path)


def _cache_at(place: Any, function: Callable[..., Any]) -> _OptionalCache:
    """The cache in one of Numba's places, without the test that it can be written."""

    class Unchecked(place):
        def ensure_cache_path(self) -> None:
            pass

    class Files(CompileResultCacheImpl):
        _locator_classes = (Unchecked,)

    class Cache(_OptionalCache):
        _impl_class = Files

    return Cache(function)


class Caches(NullCache):
    """Saves to the first folder that can be written, and loads from the first that has the code.

    Numba by itself passes over a read-only folder, such as one filled when an image was built.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._writable, self._readable = NullCache(), []
        # Numba raises this if a place does not apply, or if none can be written.
        with suppress(RuntimeError):
            self._writable = _OptionalCache(function)
        for place in CompileResultCacheImpl._locator_classes:
            with suppress(RuntimeError):
                cache = _cache_at(place, function)
                if cache.cache_path == self.cache_path:
                    break
                self._readable.append(cache)

    @property
    def cache_path(self) -> Any:
        return self._writable.cache_path

    def load_overload(self, signature: Any, context: Any) -> Any:
        for cache in (*self._readable, self._writable):
            if (code := cache.load_overload(signature, context)) is not None:
                return code
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        self._writable.save_overload(signature, code)
