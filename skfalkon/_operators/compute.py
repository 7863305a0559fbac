"""Where and how kernel entries are computed, and where the M×M matrices lie."""

from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from .._runtime.blocked import Tiling
from .._runtime.devices import CPU
from .._runtime.linalg import zeros
from .._runtime.memory import free_memory


@dataclass(frozen=True)
class Compute:
    """The settings of an operator.

    `memory` is the bytes it may use on each device. `n_entries` is the size of the whole
    job that it is part of, which tells ``backend="auto"`` whether compiling pays.
    `reuse` says that many passes will follow, so that it pays to keep blocks.

    `system_memory` is set when a float64 M×M matrix does not fit on a device. It is the
    bytes, beyond `memory`, for a matrix that does, or else for tiles of one in host memory.
    """

    devices: tuple[torch.device, ...] = (CPU,)
    backend: str = "auto"
    dtype: torch.dtype = torch.float64
    memory: int = 2**30
    n_entries: float = 0.0
    reuse: bool = False
    system_memory: int | None = None

    @property
    def device(self) -> torch.device:
        """The device that holds results the size of the centres."""
        return self.devices[0]

    def _fits(self, size: int, dtype: torch.dtype) -> bool:
        return self.system_memory is None or dtype.itemsize * size**2 <= self.system_memory

    def square_zeros(self, size: int, dtype: torch.dtype = torch.float64) -> Tensor:
        """An M×M matrix: on the device if there is room, or else in host memory."""
        if self._fits(size, dtype):
            with suppress(torch.cuda.OutOfMemoryError):
                return zeros((size, size), self.device, dtype)
        if self.device != CPU and (n_bytes := dtype.itemsize * size**2) > free_memory(CPU):
            raise MemoryError(
                f"This fit needs a matrix of {n_bytes / 1e9:.3g} GB, for which neither "
                f"{self.device} nor the host has room. Lower n_centers, or raise alpha so that "
                "float32 is enough."
            )
        return zeros((size, size), CPU, dtype)

    def tiling(self, matrix: Tensor) -> Tiling | None:
        """How to work on an M×M matrix; None if LAPACK can have it whole."""
        if matrix.device == self.device and self._fits(len(matrix), matrix.dtype):
            whole = self.device.type == "cpu"
            return None if whole else Tiling((self.device,), self.memory // 4, out_of_core=False)
        # The other half is for the rows that go into a Gram matrix.
        memory = (self.system_memory or self.memory // 2) // 2
        return Tiling(self.devices, memory, out_of_core=True)
