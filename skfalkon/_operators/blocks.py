"""Brings rows to a device a block at a time, and keeps as many as the budget allows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .._kernels import InputMap, Matrix
from .._runtime.threads import row_slices
from .._runtime.transfer import Uploader
from .backends import Block, Stored, TorchBackend
from .compute import Compute

if TYPE_CHECKING:
    from .rows import LocalRows

# Rows that are on disk because they are many should not pile up in memory.
_KEPT_OF_A_FILE = 2**28
_KEPT_FOR_A_SMALL_GAIN = 2**30
_ALWAYS_STORED = 2**25


@dataclass(frozen=True)
class Batch:
    """The rows `part` on the device: mapped or as kernel entries, and what else was asked for.

    Targets and weights (a column) are float64. `features` is in the caller's units.
    """

    part: slice
    block: Block
    features: Matrix
    targets: Tensor
    weights: Tensor


class RowBlocks:
    """What is kept is in core; the rest streams in on every pass.

    Kept blocks are kernel entries where reading beats computing, and mapped rows otherwise.
    They take up to half of the budget, and the block in hand takes an eighth.
    """

    def __init__(
        self, rows: "LocalRows", input_map: InputMap, backend: TorchBackend, compute: Compute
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

        room = compute.memory // 2 if compute.reuse else 0
        room = min(room, _KEPT_OF_A_FILE) if rows.on_disk and on_cpu else room
        gain = backend.gain_from_storing(rows.cost_of_entry(dense))
        self._store = gain > 1.5 or all_stored <= _ALWAYS_STORED
        # On a CPU, keeping a small part saves less than its short blocks and fresh pages cost.
        if on_cpu and self._store and gain < 4:
            room = min(room, _KEPT_FOR_A_SMALL_GAIN)
            self._store = all_stored <= max(2 * room, _ALWAYS_STORED)
        if on_cpu and not self._store and rows.n_rows * self._mapped_bytes > 2 * room:
            room = 0
        # What is stored of K must leave room for the other rows to stay on a GPU.
        self._reserve = 0 if on_cpu else self._mapped_bytes
        self._room = room
        self._kept: dict[int, Batch] = {}

        # A block is short enough for Ctrl-C to be prompt.
        n_entries = 2**28 if on_cpu else 2**34
        block_bytes = min(compute.memory // 8, n_entries // 4 if on_cpu else 2**30)
        row_bytes = 24 * width + 48 * n_targets + 16
        # A CPU has nothing to overlap, so it uses the buffers only to bound its memory.
        tight = rows.n_rows * row_bytes > block_bytes == compute.memory // 8
        self._streams = tight or not on_cpu
        if self._streams:
            row_bytes += 24 * (width + n_targets + 1)
        height = min(n_entries // n_centers, int(block_bytes / row_bytes))
        if self._store and 0 < self._room < all_stored:
            # Small blocks let a part of the matrix be kept when all of it cannot.
            height = min(height, max(256, self._room // (8 * self._stored_bytes)))
        self.height = max(1, min(height, rows.n_rows))
        self._budget = self._room

    def halve(self) -> None:
        """Let go of what is kept, and from now on make do with half the memory."""
        self._kept.clear()
        # Half of what was really kept: the budget has just proved to be wrong.
        self._room = self._budget = (self._budget - self._room) // 2
        self.height = max(1, self.height // 2)

    def walk(self, *wanted: str) -> Iterator[Batch]:
        """The blocks in order. Of a batch's last three fields, those not `wanted` may be None."""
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
            yield Batch(part, kept.block, **fields) if kept else self._new(part, fields)

    def _must_travel(self, name: str, value: Matrix) -> bool:
        # A model that was fitted on sparse rows makes dense ones sparse on the host.
        return isinstance(value, np.ndarray) and not (name == "features" and self._map.keep_sparse)

    def _read(self, name: str, part: slice) -> Matrix:
        if name == "features":
            read = self._rows.features if self._map.keep_sparse else self._rows.features_in_place
            return read(part)
        return self._rows.targets(part) if name == "targets" else self._rows.weights(part)[:, None]

    def _new(self, part: slice, fields: dict[str, Matrix]) -> Batch:
        block: Block = self._map(fields["features"], self._dtype)
        size, stored = len(block) * self._mapped_bytes, len(block) * self._stored_bytes
        if self._store and stored + (self._rows.n_rows - part.stop) * self._reserve <= self._room:
            block, size = Stored(self._backend.matrix(block)), stored
        batch = Batch(part, block, **fields)
        if size <= self._room:
            self._room -= int(size)
            dropped = ["features"] if self._label_bytes else list(fields)
            self._kept[part.start] = replace(batch, **dict.fromkeys(dropped))  # type: ignore[arg-type]
        return batch
