"""The one place that decides how a device's memory is divided."""

import math
from dataclasses import dataclass, replace

import torch

from .memory import free_memory, parse_size

# The share of the whole that the M×M matrices may take.
_SYSTEM_SHARE = 0.8


def system_bytes(n_centers: int, n_matrices: int = 1) -> int:
    return 8 * n_matrices * (n_centers + 1) ** 2


@dataclass(frozen=True)
class Budget:
    """The bytes that a job may hold on each of its devices, in named shares.

    `system` is set aside first, for the M×M matrices. If a float64 one does not fit, it is
    `spilled` to the host, and `system` is for its tiles or for a float32 one. An operator
    divides the `rest` among `tiles`, `block`, `penalty` and `kept`.
    """

    total: int = 2**30
    system: int = 0
    spilled: bool = False

    @classmethod
    def of(cls, memory_limit: float | str | None, devices: tuple[torch.device, ...]) -> "Budget":
        """What is free now, within the caller's limit."""
        free = min(map(free_memory, devices))
        return cls(free if memory_limit is None else min(free, parse_size(memory_limit)))

    def __str__(self) -> str:
        return f"{self.total / 1e6:,.1f} MB"

    @property
    def rest(self) -> int:
        return self.total - self.system

    @property
    def tiles(self) -> int:
        """A backend's temporaries."""
        return self.rest // 8

    @property
    def block(self) -> int:
        """The block of rows in hand."""
        return self.rest // 8

    @property
    def penalty(self) -> int:
        """The kernel matrix of the centres, kept between products."""
        return self.rest // 4

    @property
    def kept(self) -> int:
        """Blocks of rows or of kernel entries, kept between passes."""
        return self.rest // 2

    @property
    def sample(self) -> int:
        """Rows that are held between the passes: centres, or rows to validate or calibrate on."""
        return self.rest // 4

    @property
    def system_tiles(self) -> int:
        """The tiles of an M×M matrix that lies on the device."""
        return self.rest // 4

    @property
    def spilled_tiles(self) -> int:
        """The tiles of an M×M matrix that lies on the host."""
        return (self.system if self.spilled else self.kept) // 2

    @property
    def spilled_rows(self) -> int:
        """Each of three copies of the rows that go into a spilled Gram matrix."""
        return self.system // 6

    def most_centers(self, n_matrices: int = 1) -> int:
        """The most centres whose float64 M×M matrices leave room to work."""
        return max(0, math.isqrt(int(_SYSTEM_SHARE * self.total / (8 * n_matrices))) - 1)

    @property
    def most_float32_centers(self) -> int:
        """The same for one float32 matrix."""
        return math.isqrt(int(_SYSTEM_SHARE * self.total / 4))

    @property
    def most_spilled_centers(self) -> int:
        """The same if the device holds only some rows of the matrix at a time."""
        return self.total // 1024

    def holds_square(self, size: int, itemsize: int) -> bool:
        """Whether an M×M matrix may lie on the device."""
        return not self.spilled or itemsize * size**2 <= self.system

    def with_system(self, n_centers: int, n_matrices: int, itemsize: int) -> "Budget":
        """With a solver's matrices set aside. `itemsize` is that of the kernel entries."""
        if n_centers <= self.most_centers():
            return Budget(self.total, system_bytes(n_centers, n_matrices))
        # The centres' preconditioner has the entries' type, and may fit where float64 does not.
        fits = itemsize == 4 and n_centers <= self.most_float32_centers
        return Budget(self.total, itemsize * n_centers**2 if fits else self.total // 2, True)

    def with_held_system(self, n_centers: int, n_matrices: int) -> "Budget":
        """The same for matrices that may exist already, and so be missing from the total."""
        most = self.total - self.total // 5
        return Budget(self.total, min(system_bytes(n_centers, n_matrices), most))

    def shared_by(self, n_tasks: int) -> "Budget":
        """The budget of each of several tasks that work on one device at once."""
        return replace(self, total=self.system + self.rest // n_tasks)

    def keeping(self, n_bytes: int) -> "Budget":
        """A budget at least this large, and whose `kept` share holds `n_bytes`."""
        return replace(self, total=max(self.total, self.system + 2 * n_bytes))

    def halved(self) -> "Budget":
        return Budget(self.total // 2)
