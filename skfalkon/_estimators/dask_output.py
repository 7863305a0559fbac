"""Predictions for Dask data: lazy, and chunked as X is."""

import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from sklearn.utils.validation import validate_data

from .._operators.dask_chunks import Lazy, literal, unique_name
from .dask_align import header, side_by_side, stacked, stated_lengths
from .validation import to_matrix

if TYPE_CHECKING:
    from .base import BaseFalkon


def _travelling_copy(estimator: "BaseFalkon", X: Any) -> "BaseFalkon":
    """The model as it is now, whatever happens to the estimator before the result is computed."""
    estimator._settle()
    validate_data(estimator, header(X), reset=False, skip_check_array=True)
    model = copy.copy(estimator)
    # The names have been checked once for all chunks, and the sums are of no use there.
    for name in ("feature_names_in_", "_stream"):
        model.__dict__.pop(name, None)
    if isinstance(model.device, str) and model.device == "auto":
        model.device_ = "auto"
    return model


def _output(method: str, nothing: np.ndarray, pieces: tuple[Any, ...], model: "BaseFalkon") -> Any:
    X = pieces[0]
    if not X.shape[0]:
        return nothing
    return getattr(model, method)(to_matrix(X))


def _with_truth(nothing: np.ndarray, pieces: tuple[Any, ...], model: "BaseFalkon") -> Any:
    return _output("predict", nothing, pieces, model), *pieces[1:]


def _with_model(model: "BaseFalkon", chunks: Lazy, function: Any, tail: tuple[int, ...]) -> Lazy:
    """`function(chunk, model)` for each chunk, with the model in the graph only once."""
    name, key = unique_name("predict"), unique_name("model")
    layer = {(name, i, *tail): (function, chunk, key) for i, chunk in enumerate(chunks.keys)}
    return chunks.followed_by(key, {key: literal(model)}).followed_by(name, layer)


def _no_rows(model: "BaseFalkon", method: str) -> np.ndarray:
    """An output's type and width, from one of the centres."""
    return np.array(getattr(model, method)(model.centers_[:1])[:0])


def lazy_output(estimator: "BaseFalkon", method: str, X: Any) -> da.Array:
    model = _travelling_copy(estimator, X)
    nothing = _no_rows(model, method)
    function, tail = partial(_output, method, nothing), (0,) * (nothing.ndim - 1)
    graph, keys = _with_model(model, side_by_side(X, {}, tuple), function, tail)
    chunks = (stated_lengths(X), *((width,) for width in nothing.shape[1:]))
    return da.Array(graph, keys[0][0], chunks, meta=nothing)


def predictions_and_truth(estimator: "BaseFalkon", X: Any, y: Any, weights: Any) -> list[Any]:
    """The predictions, y and the weights in this process, with their rows in one order."""
    model = _travelling_copy(estimator, X)
    chunks = side_by_side(X, {"y": y, "sample_weight": weights}, tuple)
    function = partial(_with_truth, _no_rows(model, "predict"))
    results = _with_model(model, chunks, function, ()).compute()
    return [stacked(pieces) for pieces in zip(*results, strict=True)]
