"""Brings rows to a device a block at a time, and keeps as many as the budget allows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from .._data import LocalRows
from .._kernels import InputMap, Matrix
from .._runtime import row_slices
from .._runtime.transfer import Uploader
from .backends import Block, Stored, TorchBackend
from .compute import Compute

# The most bytes kept of a memory map, which is on disk because it is too large for memory.
_KEPT_OF_A_FILE = 2**28
_KEPT_FOR_A_SMALL_GAIN = 2**30
_ALWAYS_STORED = 2**25


@dataclass(frozen=True)
class RowBlock:
    """The rows `part` on the device: their `points`, mapped or as kernel entries, and more.

    Targets and weights (a column) are float64. `features` is in the caller's units.
    """

    part: slice
    points: Block
    features: Matrix
    targets: Tensor
    weights: Tensor


class RowBlocks:
    """What is kept is in core; the rest streams in on every pass.

    Kept blocks are kernel entries where reading beats computing, and mapped rows otherwise.
    """

    def __init__(
        self, rows: LocalRows, input_map: InputMap, backend: TorchBackend, compute: Compute
    ) -> None:
        self._rows, self._map, self._backend = rows, input_map, backend
        self._device, self._dtype = compute.device, compute.dtype
        on_cpu, n_centers = self._device.type == "cpu", len(backend.centers)
        dense, n_targets = not input_map.keep_sparse, rows.n_targets
        width = rows.width(dense)
        # Labels are cheap to read again, unless they have to cross to a GPU.
        self._label_bytes = 0 if on_cpu or not n_targets else 8 * (n_targets + 1)
        self._mapped_bytes = width * (self._dtype.itemsize if dense else 16) + self._label_bytes
        self._stored_bytes = n_centers * self._dtype.itemsize + self._label_bytes
        all_stored = rows.n_rows * self._stored_bytes

        room = compute.budget.kept if compute.reuse else 0
        room = min(room, _KEPT_OF_A_FILE) if rows.on_disk and on_cpu else room
        gain = backend.gain_from_storing(rows.cost_of_entry(dense))
        self._store = gain > 1.5 or all_stored <= _ALWAYS_STORED
        # On a CPU, keeping a small part of K does not pay: it needs short blocks, which are
        # slower, and touching new pages takes about as long as computing their entries. Nor is a
        # small gain worth much of a tight budget.
        if on_cpu and self._store and gain < 4:
            most = min(room // 2, 2 * _KEPT_FOR_A_SMALL_GAIN)
            self._store = all_stored <= max(most, _ALWAYS_STORED)
            room = min(room, _KEPT_FOR_A_SMALL_GAIN)
        if on_cpu and not self._store and rows.n_rows * self._mapped_bytes > 2 * room:
            room = 0
        # What is stored of K must leave room for the other rows to stay on a GPU.
        self._reserve = 0 if on_cpu else self._mapped_bytes
        self._room = room
        self._kept: dict[int, RowBlock] = {}

        # A block is short enough for Ctrl-C to be prompt.
        n_entries = 2**28 if on_cpu else 2**34
        block_bytes = min(compute.budget.block, n_entries // 4 if on_cpu else 2**30)
        row_bytes = 24 * width + 48 * n_targets + 16
        # The upload buffers overlap a GPU's copies with its work. On a CPU they only bound
        # the memory, which matters when the budget is what limits a block.
        tight = rows.n_rows * row_bytes > block_bytes == compute.budget.block
        self._streams = tight or not on_cpu
        if self._streams:
            row_bytes += 24 * (width + n_targets + 1)
        height = min(n_entries // n_centers, int(block_bytes / row_bytes))
        if self._store and 0 < self._room < all_stored:
            # Small blocks let a part of the matrix be kept when all of it cannot.
            height = min(height, max(256, self._room // (8 * self._stored_bytes)))
        self.height = max(1, min(height, rows.n_rows))
        self._first_room = self._room

    def halve(self) -> None:
        """Let go of what is kept, and from now on make do with half the memory."""
        self._kept.clear()
        # Half of what was really kept, since the budget has just proved to be wrong. If nothing
        # was, the failure says little about that, and keeping is tried again with less.
        used = self._first_room - self._room
        self._room = self._first_room = used // 2 if used else self._first_room // 4
        self.height = max(1, self.height // 2)

    def walk(self, *wanted: str) -> Iterator[RowBlock]:
        """The blocks in order. Features, targets and weights that are not `wanted` may be None."""
        upload = None
        for part in row_slices(self._rows.n_rows, self.height):
            kept = self._kept.get(part.start)
            names = set(wanted) if kept else {"features", *wanted}
            if kept is None and self._label_bytes and self._room:
                names |= {"targets", "weights"}
            fields: dict[str, Matrix] = {
                name: getattr(kept, name, None) for name in ("features", "targets", "weights")
            }
            fresh = {name: self._read(name, part) for name in names if fields[name] is None}
            arrays = [name for name, value in fresh.items() if self._must_travel(name, value)]
            if arrays and self._streams:
                upload = upload or Uploader(self._device)
                fresh.update(zip(arrays, upload([fresh[name] for name in arrays]), strict=True))
            else:
                fresh.update((n, torch.from_numpy(fresh[n])) for n in arrays if n != "features")
            fields |= fresh
            yield RowBlock(part, kept.points, **fields) if kept else self._new(part, fields)

    def _must_travel(self, name: str, value: Matrix) -> bool:
        # A model that was fitted on sparse rows makes dense ones sparse on the host.
        return isinstance(value, np.ndarray) and not (name == "features" and self._map.keep_sparse)

    def _read(self, name: str, part: slice) -> Matrix:
        if name == "features":
            read = self._rows.features if self._map.keep_sparse else self._rows.features_in_place
            return read(part)
        return self._rows.targets(part) if name == "targets" else self._rows.weights(part)[:, None]

    def _new(self, part: slice, fields: dict[str, Matrix]) -> RowBlock:
        points: Block = self._map(fields["features"], self._dtype)
        size, stored = len(points) * self._mapped_bytes, len(points) * self._stored_bytes
        if self._store and stored + (self._rows.n_rows - part.stop) * self._reserve <= self._room:
            points, size = Stored(self._backend.matrix(points)), stored
        block = RowBlock(part, points, **fields)
        if size <= self._room:
            self._room -= int(size)
            dropped = ["features"] if self._label_bytes else list(fields)
            self._kept[part.start] = replace(block, **dict.fromkeys(dropped))  # type: ignore[arg-type]
        return block
