"""Validates and codes Dask data chunk by chunk, where the chunks lie."""

from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from sklearn.utils.validation import validate_data

from .._operators.dask_chunks import Chunks
from .._operators.dask_operator import Chunk, Wishes
from .._operators.dask_rows import DaskRows, Outline
from .._runtime.memory import parse_size
from .dask_align import NO_ROWS, header, side_by_side
from .targets import Coding, Tally
from .validation import check_weights, to_matrix

if TYPE_CHECKING:
    from .base import BaseFalkon


class _Survey(NamedTuple):
    tally: Tally
    n_bytes: int
    weighted: bool


def _validated(
    check_y: Callable[[Any, str], np.ndarray], weight: float | None, pieces: tuple[Any, ...]
) -> Chunk | None:
    """One chunk of X, y and weights as arrays, or None if it is empty."""
    X, y, weights = pieces
    if not X.shape[0]:
        return None
    X, weights = to_matrix(X), weight if weights is None else weights
    # Weights may all be zero in a chunk, as long as they are not in every chunk.
    if weights is not None and not np.asarray(weights, dtype=np.float64).any():
        return Chunk(X, check_y(y, "y"), np.zeros(X.shape[0]))
    return Chunk(X, check_y(y, "y"), check_weights(weights, X))


def _survey(tally: Callable[..., Tally], chunk: Chunk | None) -> _Survey | None:
    if chunk is None:
        return None
    weights = chunk.sample_weight
    return _Survey(tally(chunk.y, weights), sizeof(chunk), weights is None or bool(weights.any()))


def _coded(coding: Coding, chunk: Chunk) -> Chunk:
    assert chunk.y is not None
    return Chunk(**vars(coding(chunk.X, chunk.y, chunk.sample_weight).weighted()))


def read_chunks(
    estimator: "BaseFalkon",
    X: Any,
    y: Any,
    sample_weight: Any,
    coding_for: Callable[[Tally], Coding],
    reset: bool,
) -> DaskRows:
    """Rows that the caller must release. Any error leaves nothing on the workers."""
    validate_data(estimator, header(X), reset=reset, skip_check_array=True)
    limit = estimator.memory_limit
    wishes = Wishes(estimator.device, None if limit is None else parse_size(limit))
    weight = float(sample_weight) if isinstance(sample_weight, Real) else None
    others = {"y": y, "sample_weight": sample_weight if weight is None else None}
    lazy = side_by_side(X, others, partial(_validated, estimator._check_y, weight))

    raw = Chunks.of(lazy, X.nbytes if hasattr(X, "chunks") else np.nan)
    try:
        survey = dict.fromkeys(range(len(lazy.keys)), partial(_survey, estimator._tally))
        surveys = {i: found for i, found in enumerate(raw.gather("survey", survey)) if found}
        if not surveys:
            raise ValueError(NO_ROWS)
        if not (useful := [i for i, found in surveys.items() if found.weighted]):
            raise ValueError(
                "sample_weight is zero for every row. Give some row a positive weight."
            )
        coding = coding_for(reduce(Tally.merge, (found.tally for found in surveys.values())))
        n_bytes = sum(surveys[i].n_bytes for i in useful)
        chunks = raw.map(dict.fromkeys(useful, partial(_coded, coding)), n_bytes)
    finally:
        raw.release()
    try:
        outlines = chunks.gather("outline", dict.fromkeys(range(len(useful)), Outline.of))
        if (widths := {outline.n_features for outline in outlines}) != {estimator.n_features_in_}:
            raise ValueError(
                f"X claims {estimator.n_features_in_} columns, but its chunks have "
                f"{sorted(widths)}. Correct the chunks or meta that X was built with."
            )
    except BaseException:
        chunks.release()
        raise
    return DaskRows(chunks, outlines, wishes)
