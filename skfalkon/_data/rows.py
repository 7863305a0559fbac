"""Training rows before there is a basis: their statistics and samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch

from .._kernels import Matrix
from .._runtime import row_slices
from .._runtime.threads import thread_count, thread_map
from .class_sample import ClassSample
from .gpu_array import GpuArray, view_rows
from .moments import Moments
from .reservoir import Reservoir, rarest_class

# Turns a block of y, as the caller gave it, into a new (rows, n_targets) float64 array.
Encoder = Callable[[np.ndarray], np.ndarray]
MOST_SAMPLED_TARGETS = 2**18
# Each thread holds a float64 copy of a block, and those are to stay small beside X.
_BLOCKS_FOR_A_THREAD = 8


def as_columns(y: np.ndarray) -> np.ndarray:
    return np.array(y, dtype=np.float64, order="C").reshape(len(y), -1)


class Rows(ABC):
    """Features, targets and weights, wherever they lie."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of rows and of features."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype:
        """The type that the features are stored in."""

    @property
    @abstractmethod
    def n_targets(self) -> int: ...

    @abstractmethod
    def width(self, dense: bool) -> float:
        """The mean number of values that a row takes, made dense or as stored."""

    @abstractmethod
    def cost_of_entry(self, dense: bool) -> float:
        """The work for one kernel entry's pairing, in dense multiply-adds."""

    @abstractmethod
    def moments(self) -> tuple[Moments, Moments]:
        """The weighted moments of the features, and of the targets."""

    @abstractmethod
    def reencoded(self, function: Encoder) -> "Rows":
        """The same rows with `function` applied to their targets."""

    @abstractmethod
    def distinct_sample(
        self, size: int, seed: int, class_weights: np.ndarray | None = None
    ) -> Matrix:
        """Up to `size` distinct feature rows, drawn by weight, in the order drawn.

        Given each class's total weight, a few rows of every class come first.
        """

    @abstractmethod
    def sample(self, size: int, seed: int) -> "LocalRows":
        """About `size` rows, each as likely as any other, with their weights."""

    @abstractmethod
    def target_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The targets and weights of all rows, or of a sample if they are very many."""

    @abstractmethod
    def class_sample(self, size: int, seed: int) -> ClassSample:
        """Up to `size` rows with ±1 targets, among them some of every class."""

    def weighted(self) -> "Rows":
        """Without the rows of weight zero, whose entries may overflow; unless all are."""
        return self

    def close(self) -> None:  # noqa: B027  (most rows hold nothing)
        """Let go of whatever the rows hold on other machines."""

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    @property
    def is_sparse(self) -> bool:
        return bool(sp.issparse(self.sample(1, 0).X))

    @property
    def device(self) -> torch.device | None:
        """The GPU that the features lie on, if any."""
        return None


@dataclass(frozen=True)
class LocalRows(Rows):
    """Rows on this machine. X is only read, a block at a time.

    `index` picks and orders the rows of X; `y` and `sample_weight` follow that order.
    """

    X: Matrix
    y: np.ndarray | None = None
    sample_weight: np.ndarray | None = None
    encoders: tuple[Encoder, ...] = (as_columns,)
    index: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0] if self.index is None else len(self.index), self.X.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.X.dtype)

    @property
    def n_targets(self) -> int:
        return 0 if self.y is None else self.targets(slice(0, 1)).shape[1]

    @property
    def on_disk(self) -> bool:
        base: Any = self.X
        while isinstance(base, np.ndarray) and not isinstance(base, np.memmap):
            base = base.base
        return isinstance(base, np.memmap)

    @property
    def device(self) -> torch.device | None:
        return self.X.tensor.device if isinstance(self.X, GpuArray) else None

    def features(self, part: slice | np.ndarray = slice(None)) -> Matrix:
        return self.X[part if self.index is None else self.index[part]]

    def features_in_place(self, part: slice) -> Matrix:
        """Like `features`, but rows on a GPU stay there, as a tensor."""
        if not isinstance(self.X, GpuArray):
            return self.features(part)
        return self.X.on_device(part if self.index is None else self.index[part])

    def targets(self, part: slice | np.ndarray = slice(None)) -> np.ndarray:
        assert self.y is not None
        return reduce(lambda block, encode: encode(block), self.encoders, self.y[part])

    def weights(self, part: slice | np.ndarray = slice(None)) -> np.ndarray:
        if self.sample_weight is not None:
            return np.array(self.sample_weight[part], dtype=np.float64)
        return np.ones(len(range(self.n_rows)[part]) if isinstance(part, slice) else len(part))

    def blocks(self) -> list[slice]:
        """Slices that are small enough to convert and to take statistics of."""
        width = self.width(dense=False) + self.n_targets + 1
        # A sparse block's statistics cost the full width, however few its rows.
        n_values = max(2**20, 4 * self.shape[1])
        return row_slices(self.n_rows, int(n_values / width))

    def width(self, dense: bool) -> float:
        if dense or not sp.issparse(self.X):
            return float(self.shape[1])
        return float(self.X.nnz / self.X.shape[0])

    def cost_of_entry(self, dense: bool) -> float:
        if dense or not sp.issparse(self.X):
            return float(self.shape[1])
        some = self.features(slice(0, self.n_rows, -(-self.n_rows // 1000)))
        counts = np.unique(some.indices, return_counts=True)[1]
        shared = float(np.sum(counts * (counts - 1.0))) / some.shape[0] ** 2
        # A scattered multiply-add costs as much as dozens in a matrix product.
        return 8 + 50 * shared

    def moments(self) -> tuple[Moments, Moments]:
        blocks = self.blocks()
        # On one thread, the statistics of many rows would take longer than a GPU's passes.
        threaded = isinstance(self.X, np.ndarray) and not self.on_disk and self.shape[1] < 1000
        n_threads = min(thread_count(), len(blocks) // _BLOCKS_FOR_A_THREAD) if threaded else 1

        def of(read: Callable[[slice], Matrix]) -> Moments:
            def term(part: slice) -> Moments:
                return Moments.of(read(part), self.weights(part))

            terms = thread_map(term, blocks, n_threads) if n_threads > 1 else map(term, blocks)
            return reduce(Moments.merge, terms)

        return of(self.features_in_place), of(self.targets)

    def reencoded(self, function: Encoder) -> "LocalRows":
        return replace(self, encoders=(*self.encoders, function))

    def take(self, rows: slice | np.ndarray) -> "LocalRows":
        """Some of the rows; dense X is not copied."""
        y, weights = (None if a is None else a[rows] for a in (self.y, self.sample_weight))
        if self.index is None and isinstance(rows, slice):
            return replace(self, X=view_rows(self.X, rows), y=y, sample_weight=weights)
        index = np.asarray(rows) if self.index is None else self.index[rows]
        return replace(self, y=y, sample_weight=weights, index=index)

    def weighted(self) -> "LocalRows":
        weights = self.sample_weight
        if weights is None or weights.all() or not weights.any():
            return self
        return self.take(np.flatnonzero(weights))

    def classes(self, class_weights: np.ndarray) -> np.ndarray:
        """The number of each row's class, or of its rarest if it has several."""
        parts = row_slices(self.n_rows, self.blocks()[0].stop)
        return np.concatenate([rarest_class(self.targets(part), class_weights) for part in parts])

    def reservoir(self, size: int, seed: int, class_weights: np.ndarray | None) -> Reservoir:
        """The state behind `distinct_sample`, which can be merged with other rows'."""
        random, reservoir = np.random.default_rng(seed), Reservoir(size, class_weights)
        # Every offer rebuilds the reservoir, so each must bring many times its rows.
        for part in row_slices(self.n_rows, max(self.blocks()[0].stop, 16 * size)):
            weights = self.weights(part)
            with np.errstate(divide="ignore"):
                keys = random.standard_exponential(len(weights)) / weights
            rows = self.take(part)
            labels = (
                np.zeros(len(keys), np.intp)
                if class_weights is None
                else rows.classes(class_weights)
            )
            reservoir.offer(keys, labels, rows.features)
        return reservoir

    def distinct_sample(
        self, size: int, seed: int, class_weights: np.ndarray | None = None
    ) -> Matrix:
        return self.reservoir(size, seed, class_weights).X

    def sample(self, size: int, seed: int) -> "LocalRows":
        random = np.random.default_rng(seed)
        rows = np.sort(random.choice(self.n_rows, min(size, self.n_rows), replace=False))
        return self.take(rows)

    def target_sample(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self.sample(MOST_SAMPLED_TARGETS, 0)
        return sample.targets(), sample.weights()

    def class_sample(self, size: int, seed: int) -> ClassSample:
        parts = enumerate(row_slices(self.n_rows, 2**20))
        samples = (ClassSample.of(self.take(part), size, seed + (i << 48)) for i, part in parts)
        return reduce(partial(ClassSample.merge, size=size, seed=seed), samples)
