"""Pairs each chunk of a Dask X with the same rows of y and of other arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp
from dask.highlevelgraph import HighLevelGraph

from .._compat import count_rows, take_rows
from . import computed, is_dask
from .chunks import Lazy, literal, unique_name
from .rows import draw_from_chunks

NO_ROWS = "X has 0 rows: every chunk is empty. Give at least one row."


def header(X: Any) -> Any:
    """A local X without rows, for its width and column names."""
    if X.ndim != 2:
        raise ValueError(
            f"Expected a 2D Dask array or a DataFrame for X, got {X.ndim} dimension(s). "
            "For a single feature, use X[:, None] or X.to_frame()."
        )
    if not isinstance(X, da.Array):
        return X._meta
    if np.isnan(X.shape[1]):
        raise ValueError("The number of X's columns is unknown. Call X.compute_chunk_sizes().")
    return np.empty((0, X.shape[1]))


def _row_keys(data: Any) -> list[list[Any]]:
    """For each chunk of rows, the keys of its blocks from left to right."""
    return [keys if isinstance(keys, list) else [keys] for keys in data.__dask_keys__()]


def stated_lengths(data: Any) -> tuple[float, ...]:
    """The rows in each chunk, or NaN where that is not known."""
    return data.chunks[0] if isinstance(data, da.Array) else (np.nan,) * len(_row_keys(data))


def _count(blocks: tuple[Any, ...]) -> int:
    return int(blocks[0].shape[0])


def chunk_lengths(data: Any) -> tuple[int, ...]:
    """The rows in each chunk, for the price of reading the chunks if they are not known."""
    lengths = stated_lengths(data)
    if np.isnan(lengths).any():
        return tuple(side_by_side(data, {}, _count).compute())
    return tuple(map(int, lengths))


def _joined(blocks: Sequence[Any]) -> Any:
    if len(blocks) == 1:
        return blocks[0]
    return sp.hstack(blocks, format="csr") if sp.issparse(blocks[0]) else np.hstack(blocks)


def _pair(function: Callable[[Any], Any], names: Sequence[str], *columns: Any) -> Any:
    X, *others = map(_joined, columns)
    for name, other in zip(names, others, strict=True):
        if other is not None and count_rows(other) != X.shape[0]:
            raise ValueError(
                f"A chunk of X has {X.shape[0]} rows, but the same chunk of {name} has "
                f"{count_rows(other)}. Take both from one DataFrame, or make the sizes known "
                "with compute_chunk_sizes() or to_dask_array(lengths=True)."
            )
    return function((X, *others))


def _matches(X: Any, other: Any) -> bool:
    """Whether they are chunked alike. Sizes that neither knows are checked as they are read."""
    return np.array_equal(stated_lengths(X), stated_lengths(other), equal_nan=True)


def _plain(pieces: tuple[Any, ...]) -> Any:
    return np.asarray(pieces[0]) if hasattr(pieces[0], "iloc") else pieces[0]


def _cut(other: Any, lengths: tuple[int, ...], name: str) -> Any:
    """A Dask array in chunks of these lengths, or a list of local pieces."""
    if is_dask(other):
        own = chunk_lengths(other)
        nothing = _plain((other._meta,))
        lazy, key = side_by_side(other, {}, _plain), unique_name("array")
        widths = [(int(width),) for width in other.shape[1:]]
        layer = {(key, i, *[0] * len(widths)): chunk for i, chunk in enumerate(lazy.keys)}
        other = da.Array(lazy.followed_by(key, layer).graph, key, (own, *widths), meta=nothing)
    else:
        other = other.tocsr() if sp.issparse(other) else other
    if count_rows(other) != sum(lengths):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {sum(lengths)} "
            f"rows and {name} has {count_rows(other)}. Give one for each row of X."
        )
    if is_dask(other):
        return other.rechunk({0: lengths})
    stops = np.cumsum(lengths).tolist()
    return [take_rows(other, slice(stop - n, stop)) for stop, n in zip(stops, lengths, strict=True)]


def side_by_side(
    X: Any, others: dict[str, Any], function: Callable[[Any], Any], lengths: tuple[int, ...] = ()
) -> Lazy:
    """`function((X, *others))` for each chunk of rows. The others may be Dask, local or None.

    The graphs are joined as they are. Optimised one by one, X and y could each get a
    shuffle of their own, and then no longer have their rows in the same order.
    """
    keys, name = _row_keys(X), unique_name("read")
    columns: list[Sequence[Any]] = [keys]
    collections = [X]
    for label, other in others.items():
        if other is not None and not (is_dask(other) and _matches(X, other)):
            lengths = lengths or chunk_lengths(X)
            other = _cut(other, lengths, label)
        if other is None:
            columns.append([[None]] * len(keys))
        elif is_dask(other):
            columns.append(_row_keys(other))
            collections.append(other)
        else:
            columns.append([[literal(piece)] for piece in other])
    pair = partial(_pair, function, list(others))
    layer: dict[Any, Any] = {
        (name, i): (pair, *blocks) for i, blocks in enumerate(zip(*columns, strict=True))
    }
    return Lazy(HighLevelGraph.from_collections(name, layer, collections), list(layer))


def _concatenated(pieces: Sequence[Any]) -> Any:
    """Frames or series as one. A column that any has as categories is that, of whatever types."""
    whole = pd.concat(pieces)
    if whole.ndim == 1:
        return whole
    names = {name for piece in pieces for name in piece.select_dtypes("category")}
    return whole.astype(dict.fromkeys(names, "category")) if names else whole


def stacked(pieces: Sequence[Any]) -> Any:
    """Local chunks of rows as one, of the kind that they are."""
    if pieces[0] is None:
        return None
    if hasattr(pieces[0], "iloc"):
        return _concatenated([piece for piece in pieces if len(piece)] or pieces[:1])
    return sp.vstack(pieces, format="csr") if sp.issparse(pieces[0]) else np.concatenate(pieces)


def _taken(rows: np.ndarray, pieces: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        take_rows(piece.tocsr() if sp.issparse(piece) else piece, rows) for piece in pieces
    )


def sample_rows(
    X: Any, others: dict[str, Any], lengths: tuple[int, ...], size: int, seed: int
) -> list[Any]:
    """A uniform sample of the rows of X and the others, unconverted and in their order."""
    if not sum(lengths):
        raise ValueError(NO_ROWS)
    chunks = side_by_side(X, others, tuple, lengths)
    taken = chunks.map("sample", draw_from_chunks(lengths, size, seed, _taken)).compute()
    return [stacked(pieces) for pieces in zip(*taken, strict=True)]


def fetch_rows(X: Any, y: Any) -> tuple[Any, Any]:
    """All of X and y in this process, with their rows in one order."""
    X, y = map(stacked, zip(*side_by_side(X, {"y_val": y}, tuple).compute(), strict=True))
    return X, y


def sample_with_params(
    X: Any, y: Any, params: dict[str, Any], by_row: dict[str, Any], size: int, seed: int
) -> tuple[Any, Any, dict[str, Any]]:
    """A sample, and local fit parameters for it. Those `by_row` may have a value for each row."""
    lengths = chunk_lengths(X)
    by_row = {
        name: value
        for name, value in by_row.items()
        if is_dask(value) or count_rows(value) == sum(lengths)
    }
    X, y, *values = sample_rows(X, {"y": y, **by_row}, lengths, size, seed)
    params = params | dict(zip(by_row, values, strict=True))
    for name in [name for name in params if name.endswith("X_val") and is_dask(params[name])]:
        partner = name.removesuffix("X_val") + "y_val"
        params[name], params[partner] = fetch_rows(params[name], params.get(partner))
    return X, y, {name: computed(value) for name, value in params.items()}
