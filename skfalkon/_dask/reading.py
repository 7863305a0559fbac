"""Validates and codes Dask data chunk by chunk, where the chunks lie."""

from collections.abc import Callable
from functools import partial, reduce
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof

from .._data import LocalRows
from .align import NO_ROWS, header, side_by_side
from .chunks import Chunks
from .operator import Chunk, WorkerRequest
from .rows import ChunkSummary, DaskRows

# Checks the X, y and weights of one chunk, and gives its rows and a tally of its targets.
Validator = Callable[[Any, Any, Any], tuple[LocalRows, Any]]
# Makes rows that can be fitted of one chunk's valid X, y and weights.
Coding = Callable[[Any, np.ndarray, np.ndarray | None], LocalRows]


class _ChunkSurvey(NamedTuple):
    tally: Any
    n_bytes: int
    weighted: bool


def _validated(
    validate: Validator, weight: float | None, pieces: tuple[Any, ...]
) -> tuple[Chunk, _ChunkSurvey] | tuple[None, None]:
    X, y, weights = pieces
    if not X.shape[0]:
        return None, None
    rows, tally = validate(X, y, weight if weights is None else weights)
    chunk, weights = Chunk(**vars(rows)), rows.sample_weight
    return chunk, _ChunkSurvey(tally, sizeof(chunk), weights is None or bool(weights.any()))


def _coded(coding: Coding, validated: tuple[Chunk, _ChunkSurvey]) -> Chunk:
    chunk = validated[0]
    assert chunk.y is not None
    return Chunk(**vars(coding(chunk.X, chunk.y, chunk.sample_weight).weighted()))


def read_chunks(
    X: Any,
    y: Any,
    sample_weight: Any,
    validate: Validator,
    coding_for: Callable[[Any], Coding],
    request: WorkerRequest,
) -> tuple[DaskRows, Any]:
    """Rows that the caller must close, and the coding that the chunks' merged tallies gave.

    Any error leaves nothing on the workers.
    """
    weight = float(sample_weight) if isinstance(sample_weight, Real) else None
    others = {"y": y, "sample_weight": sample_weight if weight is None else None}
    lazy = side_by_side(X, others, partial(_validated, validate, weight))

    raw = Chunks.of(lazy, X.nbytes if hasattr(X, "chunks") else np.nan)
    try:
        found = raw.gather("survey", dict.fromkeys(range(len(lazy.keys)), itemgetter(1)))
        if not (surveys := {i: survey for i, survey in enumerate(found) if survey}):
            raise ValueError(NO_ROWS)
        if not (useful := [i for i, survey in surveys.items() if survey.weighted]):
            raise ValueError(
                "sample_weight is zero for every row. Give some row a positive weight."
            )
        coding = coding_for(reduce(lambda a, b: a.merge(b), (s.tally for s in surveys.values())))
        n_bytes = sum(surveys[i].n_bytes for i in useful)
        chunks = raw.map(dict.fromkeys(useful, partial(_coded, coding)), n_bytes)
    finally:
        raw.release()
    try:
        summaries = chunks.gather("summary", dict.fromkeys(range(len(useful)), ChunkSummary.of))
        claimed = header(X).shape[1]
        if (widths := {summary.n_features for summary in summaries}) != {claimed}:
            raise ValueError(
                f"X claims {claimed} columns, but its chunks have "
                f"{sorted(widths)}. Correct the chunks or meta that X was built with."
            )
    except BaseException:
        chunks.release()
        raise
    return DaskRows(chunks, summaries, request), coding
