"""The kernel matrix of the centres when it is too large to hold: its blocks, and its products."""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor

from .._kernels import Matrix, Points
from .._model import Basis
from .._runtime import row_slices
from .._runtime.devices import device_map
from .backends import Block, Stored, TorchBackend, Work, choose_backend
from .compute import Compute
from .sharded import add_sums

# The columns of a strip. On a CPU its tiles stay in the cache; a GPU needs far more to be busy.
_STRIP = {"cpu": 1024, "cuda": 2**15}
# A strip is kept only if reading it is over this many times as fast as computing it.
_GAIN_WORTH_MEMORY = 4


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

    def diagonal(self, rows: Points) -> Tensor:
        """Each row's kernel value with itself."""
        if self.kernel.stationary:
            return torch.ones(len(rows), dtype=self.compute.dtype, device=self.compute.device)
        tiles = (rows[part] for part in row_slices(len(rows), 128))
        return torch.cat([self(tile, tile).diagonal().clone() for tile in tiles])


class _Strips:
    """One device's share of the strips of columns, each from the diagonal down."""

    def __init__(self, blocks: KernelBlocks, strips: list[slice], entry_cost: float) -> None:
        self.blocks, self._entry_cost = blocks, entry_cost
        self._backends = [(strip, blocks.backend(blocks.centers[strip])) for strip in strips]
        self._room = blocks.compute.budget.kept if blocks.compute.reuse else 0
        self._kept: dict[int, Stored] = {}

    def _rows(self, strip: slice, backend: TorchBackend) -> Block:
        if strip.start in self._kept:
            return self._kept[strip.start]
        rows = self.blocks.centers[strip.start :]
        n_bytes = len(rows) * len(backend.centers) * backend.dtype.itemsize
        if (
            n_bytes > self._room
            or backend.gain_from_storing(self._entry_cost) <= _GAIN_WORTH_MEMORY
        ):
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

    Every device has all the centres. `entry_cost` is the multiply-adds in an entry's pairing.
    """

    def __init__(self, basis: Basis, compute: Compute, n_vectors: int, entry_cost: float) -> None:
        self.compute, devices = compute, compute.devices
        # Strips get shorter towards the right, so each device takes several, in turn.
        fair = basis.n_centers // (8 * len(devices)) if len(devices) > 1 else basis.n_centers
        strips = row_slices(basis.n_centers, min(_STRIP[compute.device.type], fair))
        self._shares = []
        for number, device in enumerate(devices):
            budget = compute.budget.shared_by(devices.count(device))
            own = replace(compute, devices=(device,), budget=budget)
            blocks = KernelBlocks(basis, own, n_vectors)
            self._shares.append(_Strips(blocks, strips[number :: len(devices)], entry_cost))
        #: Those of the first device.
        self.blocks = self._shares[0].blocks

    def __call__(self, vectors: Tensor) -> Tensor:
        """K·vectors in float64, on the first device."""
        terms = device_map(lambda share: share.times(vectors), self._shares, self.compute.devices)
        return reduce(add_sums, terms)
