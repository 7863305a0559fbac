"""The partitions of a raw table, held for several passes, and lazy arrays that are made of them."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from .align import header, side_by_side
from .chunks import Chunks, Merge, literal, unique_name

#: A partition's rows of X, and of each of the other columns.
Pieces = tuple[Any, ...]


def _size(pieces: Pieces) -> tuple[int, int]:
    return pieces[0].shape[0], sizeof(pieces[0])


def _call(arguments: tuple[int, ...], function: Callable[..., Any], pieces: Pieces) -> Any:
    return function(*arguments, pieces)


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

    @property
    def most_centers(self) -> float:
        return self._chunks.most_centers()

    def gather(self, function: Callable[[int, Pieces], Any]) -> list[Any]:
        """The function's results for the number and the pieces of each partition that has rows."""
        numbers = np.flatnonzero(self.lengths).tolist()
        return self._chunks.gather("gather", {i: partial(function, i) for i in numbers})

    def reduce(self, function: Callable[[int, Pieces], Any], merge: Merge) -> Any:
        """The same, merged where they are made. A result of None is left out."""
        return self._chunks.reduce(partial(_unless_empty, function), partial(_either, merge))

    def arrays(
        self,
        function: Callable[[int, int, Pieces], tuple[Any, ...]],
        n_blocks: Mapping[int, int],
        like: tuple[np.ndarray, ...],
    ) -> list[da.Array]:
        """Lazy arrays `like` these. The function gives a chunk of each, for a partition's block."""
        lazy, shared, name = self._chunks.lazy, unique_name("encoder"), unique_name("encode")
        blocks = [(i, block) for i, count in n_blocks.items() for block in range(count)]
        layer = {
            (name, place): (partial(_call, (i, block)), shared, lazy.keys[i])
            for place, (i, block) in enumerate(blocks)
        }
        lazy, arrays = (
            lazy.followed_by(shared, {shared: literal(function)}).followed_by(name, layer),
            [],
        )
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
