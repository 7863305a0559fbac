"""Predictions for Dask data: lazy, and chunked as X is."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from .align import side_by_side, stacked, stated_lengths
from .chunks import Lazy, literal, unique_name

# Gives an output for each of some local rows.
Predict = Callable[[Any], np.ndarray]


def _output(nothing: np.ndarray, pieces: tuple[Any, ...], predict: Predict) -> Any:
    return predict(pieces[0]) if pieces[0].shape[0] else nothing


def _with_truth(nothing: np.ndarray, pieces: tuple[Any, ...], predict: Predict) -> Any:
    return _output(nothing, pieces, predict), *pieces[1:]


def _with_model(predict: Predict, chunks: Lazy, function: Any, tail: tuple[int, ...]) -> Lazy:
    """`function(chunk, predict)` for each chunk, with the model in the graph only once."""
    name, key = unique_name("predict"), unique_name("model")
    layer = {(name, i, *tail): (function, chunk, key) for i, chunk in enumerate(chunks.keys)}
    return chunks.followed_by(key, {key: literal(predict)}).followed_by(name, layer)


def lazy_output(predict: Predict, example: np.ndarray, X: Any) -> da.Array:
    """`example` is some rows' output, which tells the type and the width."""
    nothing = np.array(example[:0])
    function, tail = partial(_output, nothing), (0,) * (nothing.ndim - 1)
    graph, keys = _with_model(predict, side_by_side(X, {}, tuple), function, tail)
    chunks = (stated_lengths(X), *((width,) for width in nothing.shape[1:]))
    return da.Array(graph, keys[0][0], chunks, meta=nothing)


def predictions_and_truth(
    predict: Predict, example: np.ndarray, X: Any, y: Any, weights: Any
) -> list[Any]:
    """The predictions, y and the weights in this process, with their rows in one order."""
    chunks = side_by_side(X, {"y": y, "sample_weight": weights}, tuple)
    function = partial(_with_truth, np.array(example[:0]))
    results = _with_model(predict, chunks, function, ()).compute()
    return [stacked(pieces) for pieces in zip(*results, strict=True)]
