"""The partitions of a raw table, held for several passes, and lazy arrays that are made of them."""

import math
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from .._compat import cached_property
from .align import header, side_by_side
from .chunks import Chunks, Merge, unique_name

#: A partition's rows of X, and of each of the other columns.
Pieces = tuple[Any, ...]
# A chunk of a lazy array has at most about this many bytes, however large its partition is.
_CHUNK_BYTES = 2**25


def _size(pieces: Pieces) -> tuple[int, int]:
    return pieces[0].shape[0], sizeof(pieces[0])


def _prepared(i: int, encoder: Any, pieces: Pieces) -> tuple[Any, Pieces]:
    # Dask cannot size what is prepared, but that is mostly the pieces, which it can.
    return encoder.prepare(i, pieces), pieces


def _block(block: int, n_blocks: int, encoder: Any, prepared: tuple[Any, Pieces]) -> Any:
    return encoder.block(prepared[0], block, n_blocks)


class Partitions:
    """They stay on a cluster's workers, or on their disks, until `close` is called."""

    def __init__(self, X: Any, others: dict[str, Any]) -> None:
        header(X)  # It refuses an X that is no table.
        lazy = side_by_side(X, others, tuple)
        self._chunks = Chunks.of(lazy, X.nbytes if isinstance(X, da.Array) else math.nan)
        try:
            sizes = self._chunks.gather("sizes", dict.fromkeys(range(len(lazy.keys)), _size))
        except BaseException:
            self.close()
            raise
        #: Each partition's rows, and the bytes of its X.
        self.lengths, self.n_bytes = np.transpose(sizes)

    def close(self) -> None:
        self._chunks.release()

    @cached_property
    def most_centers(self) -> float:
        """It asks every worker, and so only once."""
        return self._chunks.most_centers()

    def gather(self, function: Callable[[int, Pieces], Any]) -> list[Any]:
        """The function's results for the number and the pieces of each partition that has rows."""
        numbers = np.flatnonzero(self.lengths).tolist()
        return self._chunks.gather("gather", {i: partial(function, i) for i in numbers})

    def reduce(self, function: Callable[[int, Pieces], Any], merge: Merge) -> Any:
        """The same, merged where they are made. A result of None is left out."""
        return self._chunks.reduce(partial(_unless_empty, function), partial(_either, merge))

    def arrays(
        self, encoder: Any, row_bytes: float, like: tuple[np.ndarray, ...]
    ) -> list[da.Array]:
        """Lazy arrays `like` these, whose rows take so many bytes together.

        ``encoder.prepare(i, pieces)`` is called for a partition. Of its result,
        ``encoder.block(prepared, block, n_blocks)`` makes a chunk of each array.
        """
        lazy, shared = self._chunks.with_shared(encoder)
        first, second, arrays = unique_name("prepare"), unique_name("encode"), []
        counts = np.ceil(self.lengths * row_bytes / _CHUNK_BYTES).astype(int).tolist()
        layer: dict[Any, Any] = {
            (first, i): (partial(_prepared, i), shared, key) for i, key in enumerate(lazy.keys)
        }
        lazy, layer = lazy.followed_by(first, layer), {}
        for i, count in enumerate(counts):
            for block in range(count):
                layer[second, len(layer)] = partial(_block, block, count), shared, (first, i)
        lazy = lazy.followed_by(second, layer)
        for k, example in enumerate(like):
            own, widths = unique_name("array"), example.shape[1:]
            chunks = {
                (own, i, *[0] * len(widths)): (itemgetter(k), key) for i, key in enumerate(layer)
            }
            shape = (math.nan,) * len(layer), *((width,) for width in widths)
            arrays.append(
                da.Array(lazy.followed_by(own, chunks).graph, own, shape, meta=example[:0])
            )
        return arrays


def _unless_empty(function: Callable[[int, Pieces], Any], i: int, pieces: Pieces) -> Any:
    return function(i, pieces) if pieces[0].shape[0] else None


def _either(merge: Merge, first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)
