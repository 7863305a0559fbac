"""Training rows in Dask chunks. Only their statistics and small samples come here."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._data import ClassSample, Encoder, LocalRows, Moments, Rows, stack_rows
from .._data.rows import MOST_SAMPLED_TARGETS
from .._kernels import Matrix
from .._model import Basis
from .._operators import Compute, Operator, make_operator
from .chunks import Chunks
from .operator import DaskOperator, WorkerCache, WorkerRequest, encoded


class ChunkSummary(NamedTuple):
    """What planning needs to know of a chunk. `width` and `cost` are for its stored form."""

    n_rows: int
    n_features: int
    n_targets: int
    dtype: np.dtype
    width: float
    cost: float

    @classmethod
    def of(cls, rows: LocalRows) -> "ChunkSummary":
        cost = rows.cost_of_entry(dense=False) if rows.n_rows else 0.0
        return cls(*rows.shape, rows.n_targets, rows.dtype, rows.width(dense=False), cost)


def draw_from_chunks(
    lengths: Sequence[int] | np.ndarray, size: int, seed: int, take: Callable[..., Any]
) -> dict[int, Callable[[Any], Any]]:
    """For each chunk that a uniform sample of the rows reaches, `take` with its positions."""
    starts = np.cumsum([0, *lengths])
    drawn = np.random.default_rng(seed).choice(starts[-1], min(size, starts[-1]), replace=False)
    drawn.sort()
    by_chunk = np.split(drawn, np.searchsorted(drawn, starts[1:-1]))
    return {i: partial(take, rows - starts[i]) for i, rows in enumerate(by_chunk) if rows.size}


def _moments(encoders: tuple[Encoder, ...], i: int, chunk: LocalRows) -> tuple[Moments, Moments]:
    return encoded(chunk, encoders).moments()


def _draw(
    encoders: tuple[Encoder, ...], method: Callable[..., Any], seed: int, i: int, chunk: LocalRows
) -> Any:
    # Chunks that shared a seed would give their rows the same keys.
    return method(encoded(chunk, encoders), seed=seed + (i << 32))


def _take_targets(
    encoders: tuple[Encoder, ...], rows: np.ndarray, chunk: LocalRows
) -> tuple[np.ndarray, np.ndarray]:
    return encoded(chunk, encoders).targets(rows), chunk.weights(rows)


def _take(
    encoders: tuple[Encoder, ...], rows: np.ndarray, chunk: LocalRows
) -> tuple[Matrix, np.ndarray, np.ndarray]:
    return chunk.features(rows), *_take_targets(encoders, rows, chunk)


@dataclass(frozen=True)
class DaskRows(Rows):
    """Chunks of `LocalRows`, none of them empty, with the summary of each."""

    chunks: Chunks
    summaries: Sequence[ChunkSummary]
    request: WorkerRequest
    encoders: tuple[Encoder, ...] = ()

    @property
    def lengths(self) -> np.ndarray:
        return np.array([summary.n_rows for summary in self.summaries])

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.lengths.sum()), self.summaries[0].n_features

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{summary.dtype for summary in self.summaries})

    @property
    def n_targets(self) -> int:
        return self.summaries[0].n_targets

    def _mean(self, dense: bool, field: str) -> float:
        values = [getattr(summary, "n_features" if dense else field) for summary in self.summaries]
        return float(np.dot(values, self.lengths) / self.n_rows)

    def width(self, dense: bool) -> float:
        return self._mean(dense, "width")

    def cost_of_entry(self, dense: bool) -> float:
        return self._mean(dense, "cost")

    def moments(self) -> tuple[Moments, Moments]:
        def merge(a: tuple[Moments, ...], b: tuple[Moments, ...]) -> tuple[Moments, ...]:
            return tuple(map(Moments.merge, a, b))

        return self.chunks.reduce(partial(_moments, self.encoders), merge)

    def reencoded(self, function: Encoder) -> "DaskRows":
        return replace(self, encoders=(*self.encoders, function))

    def distinct_sample(
        self, size: int, seed: int, class_weights: np.ndarray | None = None
    ) -> Matrix:
        method = partial(LocalRows.reservoir, size=size, class_weights=class_weights)
        draw = partial(_draw, self.encoders, method, seed)
        return self.chunks.reduce(draw, lambda a, b: copy.copy(a).merge(b)).X

    def sample(self, size: int, seed: int) -> LocalRows:
        takes = draw_from_chunks(self.lengths, size, seed, partial(_take, self.encoders))
        X, targets, weights = zip(*self.chunks.gather("sample", takes), strict=True)
        return LocalRows(stack_rows(list(X)), np.concatenate(targets), np.concatenate(weights))

    def target_sample(self) -> tuple[np.ndarray, np.ndarray]:
        take = partial(_take_targets, self.encoders)
        takes = draw_from_chunks(self.lengths, MOST_SAMPLED_TARGETS, 0, take)
        targets, weights = zip(*self.chunks.gather("targets", takes), strict=True)
        return np.concatenate(targets), np.concatenate(weights)

    def class_sample(self, size: int, seed: int) -> ClassSample:
        draw = partial(_draw, self.encoders, partial(LocalRows.class_sample, size=size), seed)
        return self.chunks.reduce(draw, partial(ClassSample.merge, size=size, seed=seed))

    def close(self) -> None:
        self.chunks.release()


@make_operator.register
def _dask_operator(rows: DaskRows, basis: Basis, compute: Compute) -> Operator:
    cache = partial(WorkerCache, basis, replace(compute, devices=()), rows.request, rows.encoders)
    return DaskOperator(basis, compute, rows.chunks, rows.n_rows, cache, compute.backend)
