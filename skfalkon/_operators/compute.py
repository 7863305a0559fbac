"""Where and how kernel entries are computed, and where the M×M matrices lie."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from .._runtime import CPU, Budget
from .._runtime.blocked import Tiling
from .._runtime.linalg import zeros
from .._runtime.memory import NoRoomError, free_memory
from .._runtime.threads import Result, own_threads, row_slices, thread_count, thread_map


@dataclass(frozen=True)
class Compute:
    """The settings of an operator.

    `n_entries` is the size of the whole job that it is part of, which tells
    ``backend="auto"`` whether compiling pays. `reuse` says that many passes will follow,
    so that it pays to keep blocks.
    """

    devices: tuple[torch.device, ...] = (CPU,)
    backend: str = "auto"
    dtype: torch.dtype = torch.float64
    budget: Budget = field(default_factory=Budget)
    n_entries: float = 0.0
    reuse: bool = False

    @property
    def device(self) -> torch.device:
        """The device that holds results the size of the centres."""
        return self.devices[0]

    def tensor(self, array: np.ndarray) -> Tensor:
        """Saved state on the device. joblib may load it read-only, which torch cannot wrap."""
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    def square_zeros(self, size: int, dtype: torch.dtype = torch.float64) -> Tensor:
        """An M×M matrix: on the device if there is room, or else in host memory."""
        if self.budget.holds_square(size, dtype.itemsize):
            with suppress(torch.cuda.OutOfMemoryError):
                return zeros((size, size), self.device, dtype)
        if self.device != CPU and (n_bytes := dtype.itemsize * size**2) > free_memory(CPU):
            raise NoRoomError(
                f"This fit needs a matrix of {n_bytes / 1e9:.3g} GB, for which neither "
                f"{self.device} nor the host has room. Lower n_centers, or raise alpha so that "
                "float32 is enough."
            )
        return zeros((size, size), CPU, dtype)

    def tiling(self, matrix: Tensor) -> Tiling | None:
        """How to work on an M×M matrix; None if LAPACK can have it whole."""
        fits = self.budget.holds_square(len(matrix), matrix.dtype.itemsize)
        if matrix.device != self.device or not fits:
            return Tiling(self.devices, self.budget.spilled_tiles, out_of_core=True)
        if self.device.type == "cpu":
            return None
        return Tiling((self.device,), self.budget.system_tiles, out_of_core=False)

    def map_batches(
        self, function: Callable[[slice], Result], n_items: int, item_bytes: int
    ) -> list[Result]:
        """Work on ranges of items that each take many small calls, and so many temporary bytes.

        A GPU takes large batches in turn. A CPU takes small ones, each on one of its threads.
        """
        on_cpu, room = self.device.type == "cpu", self.budget.batches
        size = max(1, min(2**22 if on_cpu else 2**30, room) // item_bytes)
        batches = row_slices(n_items, size)
        if not on_cpu:
            return list(map(function, batches))
        n_threads = min(thread_count(), room // (size * item_bytes))
        return thread_map(own_threads(1)(function), batches, n_threads)
