"""The kernel matrix of the centres when it is too large to hold: its blocks, and its products."""

import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from .._kernels import Matrix, Points, values_of
from .._model import Basis
from .._runtime import CPU, row_slices
from .._runtime.devices import device_map
from .._runtime.threads import own_threads, thread_count, thread_map
from .backends import Block, Stored, TorchBackend, Work, choose_backend
from .compute import Compute
from .sharded import add_sums

# The columns of a strip. On a CPU its tiles stay in the cache; a GPU needs far more to be busy.
_STRIP = {"cpu": 1024, "cuda": 2**15}
# A strip is kept only if reading it is over this many times as fast as computing it.
_GAIN_WORTH_MEMORY = 4
# So many entries are timed to tell how long a product takes.
_TIMED_ENTRIES = {"cpu": 2**24, "cuda": 2**30}


class KernelBlocks:
    """Computes any block of the kernel matrix on one device, from mapped rows."""

    def __init__(self, basis: Basis, compute: Compute, n_vectors: int = 1) -> None:
        self.kernel, self.compute = basis.kernel, compute
        self._map = basis.input_map.to(compute.device)
        self.centers = self.mapped(basis.centers)
        work = Work.of(self.centers, compute.dtype, n_vectors)
        self._make = choose_backend(
            compute.backend, basis.kernel, compute.device, compute.n_entries, work
        )

    def mapped(self, X: Matrix) -> Points:
        parts, dtype = self.parts(X), self.compute.dtype
        if self._map.keep_sparse or len(parts) == 1:
            return self._map(X, dtype)
        shape = X.shape[0], self._map.width(X.shape[1])
        points = torch.empty(shape, dtype=dtype, device=self.compute.device)
        for part in parts:
            points[part] = self._map(X[part], dtype)  # type: ignore[assignment]
        return points

    def parts(self, X: Matrix) -> list[slice]:
        """Ranges of rows that are small enough to map, which holds a few copies of them."""
        width = X.size / X.shape[0] if self._map.keep_sparse else X.shape[1]
        return row_slices(X.shape[0], int(self.compute.budget.block / (40 * width + 8)))

    def backend(self, columns: Points) -> TorchBackend:
        return self._make(self.kernel, columns, self.compute.dtype, self.compute.budget.tiles)

    def __call__(self, rows: Points, columns: Points) -> Tensor:
        """A new matrix."""
        return self.backend(columns).matrix(rows)

    def stack(self, points: Points, rows: Tensor, columns: Tensor) -> Tensor:
        """A new block for each line of `rows` and of `columns`, which are places among the points.

        The kernel must be a built-in one.
        """
        if self._stacks_at_once:
            assert isinstance(points, Tensor)
            return self.kernel.block(points[rows], points[columns])
        blocks = [self(points[i], points[j]) for i, j in zip(rows, columns, strict=True)]
        return blocks[0][None] if len(blocks) == 1 else torch.stack(blocks)

    @property
    def _stacks_at_once(self) -> bool:
        """A GPU would spend far longer on starting each small block than on computing it."""
        return self.compute.device != CPU and isinstance(self.centers, Tensor)

    def stack_bytes(self, n_rows: int, n_columns: int) -> int:
        """The memory that one block of a `stack` takes, with its temporaries."""
        if not self._stacks_at_once:
            return 2 * self.compute.dtype.itemsize * n_rows * n_columns
        width = values_of(self.centers).shape[1]
        return 32 * n_rows * n_columns + 48 * (n_rows + n_columns) * width

    def diagonal(self, rows: Points) -> Tensor:
        """Each row's kernel value with itself."""
        if self.kernel.stationary:
            return torch.ones(len(rows), dtype=self.compute.dtype, device=self.compute.device)
        tiles = (rows[part] for part in row_slices(len(rows), 128))
        return torch.cat([self(tile, tile).diagonal().clone() for tile in tiles])


class _Strips:
    """One worker's share of the strips of columns, each from the diagonal down.

    `n_sharing` workers share the device's memory. With `keeps`, entries are kept while they fit.
    """

    def __init__(
        self, blocks: KernelBlocks, strips: list[slice], n_sharing: int, keeps: bool
    ) -> None:
        budget = blocks.compute.budget.shared_by(n_sharing)
        self.blocks, self._room = blocks, keeps * budget.kept
        self._backends = [(strip, blocks.backend(blocks.centers[strip])) for strip in strips]
        for _, backend in self._backends:
            backend.workspace = budget.tiles
        self._kept: dict[int, Stored] = {}

    def _rows(self, strip: slice, backend: TorchBackend) -> Block:
        if strip.start in self._kept:
            return self._kept[strip.start]
        rows = self.blocks.centers[strip.start :]
        if (n_bytes := len(rows) * len(backend.centers) * backend.dtype.itemsize) > self._room:
            return rows
        self._room -= n_bytes
        return self._kept.setdefault(strip.start, Stored(backend.matrix(rows)))

    def times(self, vectors: Tensor) -> Tensor:
        """The part of K·vectors that these strips and their mirror images make."""
        vectors = vectors.to(self.blocks.compute.device, self.blocks.compute.dtype).contiguous()
        total = torch.zeros_like(vectors, dtype=torch.float64)
        for strip, backend in self._backends:
            rows, width = self._rows(strip, backend), strip.stop - strip.start
            total[strip] += backend.matmul(rows[:width], vectors[strip])
            if strip.stop < len(vectors):
                below = slice(strip.stop, None)
                of_rows, mirrored = backend.both_products(
                    rows[width:], vectors[strip], vectors[below]
                )
                total[below] += of_rows
                total[strip] += mirrored
        return total


class SymmetricOperator:
    """Multiplies by the kernel matrix of the centres, and computes only its lower half to do so.

    The workers are the GPUs, which each have all the centres, or the threads of a CPU: one strip is
    too little to share among those. `entry_cost` is the multiply-adds in an entry's pairing.
    """

    def __init__(self, basis: Basis, compute: Compute, n_vectors: int, entry_cost: float) -> None:
        self.compute, workers = compute, compute.devices
        # The GPUs' compilers, where they stand in on a CPU, cannot run side by side.
        self._on_threads = set(workers) == {CPU} and compute.backend not in ("triton", "keops")
        if self._on_threads:
            # Each has a sum of its own, and copies of the vectors.
            most = compute.budget.batches // (24 * basis.n_centers * n_vectors)
            workers = (CPU,) * max(1, min(thread_count(), most))
        on_device = {
            device: KernelBlocks(basis, replace(compute, devices=(device,)), n_vectors)
            for device in dict.fromkeys(workers)
        }
        #: Those of the first device.
        self.blocks = on_device[compute.device]
        gain = self.blocks.backend(self.blocks.centers[:1]).gain_from_storing(entry_cost)
        keeps = compute.reuse and gain > _GAIN_WORTH_MEMORY
        # Strips get shorter towards the right, so they are dealt out forth and back.
        lap, self._workers = 2 * len(workers), workers
        fair = basis.n_centers // (2 * lap) if len(workers) > 1 else basis.n_centers
        strips = row_slices(basis.n_centers, min(_STRIP[compute.device.type], fair))
        self._shares = []
        for number, device in enumerate(workers):
            own = strips[number::lap] + strips[lap - 1 - number :: lap]
            with self._as_a_worker():
                self._shares.append(_Strips(on_device[device], own, workers.count(device), keeps))

    def _as_a_worker(self) -> AbstractContextManager[None]:
        one_of_several = self._on_threads and len(self._workers) > 1
        return own_threads(1) if one_of_several else nullcontext()

    def __call__(self, vectors: Tensor) -> Tensor:
        """K·vectors in float64, on the first device."""

        def times(share: _Strips) -> Tensor:
            with self._as_a_worker():
                return share.times(vectors)

        if self._on_threads:
            return reduce(add_sums, thread_map(times, self._shares, thread_count()))
        return reduce(add_sums, device_map(times, self._shares, self._workers))

    def estimated_seconds(self, n_vectors: int) -> float:
        """For one product, from the time that a small part of it takes."""
        centers, device = self.blocks.centers, self.compute.device
        with self._as_a_worker():
            backend = self.blocks.backend(centers[: _STRIP["cpu"]])
            rows = centers[: _TIMED_ENTRIES[device.type] // len(backend.centers)]
            right, left = (
                torch.ones((len(side), n_vectors), dtype=backend.dtype, device=device)
                for side in (backend.centers, rows)
            )
            for _ in range(2):  # The first time may compile.
                began = time.perf_counter()
                backend.both_products(rows, right, left)[1].cpu()
                each = (time.perf_counter() - began) / (len(rows) * len(right))
        n_at_once = len(self._workers if self._on_threads else set(self._workers))
        return each * len(centers) ** 2 / (2 * n_at_once)
