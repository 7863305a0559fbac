"""Numba's cache on disk, made optional: if it cannot be read or written, the code is compiled."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from numba.core.caching import FunctionCache


class OptionalCache(FunctionCache):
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
