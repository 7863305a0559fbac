"""Divides a device's memory into named shares, within which their users size their arrays."""

import math
from dataclasses import dataclass, replace

import torch

from .memory import free_memory, parse_size

# The share of the whole that the M×M matrices and the solver's vectors may take.
_SYSTEM_SHARE = 0.8
# The most arrays the size of the coefficients that a solver and its operator hold at once.
_DIRECT_VECTORS, _ITERATIVE_VECTORS = 12, 32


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
    #: Beyond the first, each target's vectors count as part of the system.
    n_targets: int = 1
    iterative: bool = False

    @classmethod
    def of(
        cls, memory_limit: float | str | None, devices: tuple[torch.device, ...], n_targets: int = 1
    ) -> "Budget":
        """What is free now, within the caller's limit."""
        free = min(map(free_memory, devices))
        total = free if memory_limit is None else min(free, parse_size(memory_limit))
        return cls(total, n_targets=n_targets)

    def __str__(self) -> str:
        return f"{self.total / 1e6:,.1f} MB"

    @property
    def rest(self) -> int:
        return self.total - self.system

    @property
    def most_system(self) -> int:
        """The most that can be set aside."""
        return int(_SYSTEM_SHARE * self.total)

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
    def batches(self) -> int:
        """The temporaries of many small factorisations, where no penalty is kept."""
        return self.penalty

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

    @property
    def _vector_bytes(self) -> int:
        """For each centre."""
        n_vectors = _ITERATIVE_VECTORS if self.iterative else _DIRECT_VECTORS
        return 8 * n_vectors * max(0, self.n_targets - 1)

    def _system_bytes(self, n_centers: int, n_matrices: int) -> int:
        return (8 * n_matrices * (n_centers + 1) + self._vector_bytes) * (n_centers + 1)

    def _largest_side(self, entry_bytes: int) -> int:
        """The M at which the matrices and the vectors fill their share."""
        half = self._vector_bytes / (2 * entry_bytes)
        return int(math.sqrt(half**2 + _SYSTEM_SHARE * self.total / entry_bytes) - half)

    def most_centers(self, n_matrices: int = 1) -> int:
        """The most centres whose float64 M×M matrices leave room to work."""
        return max(0, self._largest_side(8 * n_matrices) - 1)

    @property
    def most_float32_centers(self) -> int:
        """The same for one float32 matrix."""
        return self._largest_side(4)

    @property
    def most_spilled_centers(self) -> int:
        """The same if the device holds only some rows of the matrix at a time."""
        return self.total // (1024 + 4 * self._vector_bytes)

    def holds_square(self, size: int, itemsize: int) -> bool:
        """Whether an M×M matrix may lie on the device."""
        return not self.spilled or itemsize * size**2 <= self.system

    def with_system(self, n_centers: int, n_matrices: int, itemsize: int) -> "Budget":
        """With a solver's matrices set aside. `itemsize` is that of the kernel entries."""
        if n_centers <= self.most_centers():
            return replace(self, system=self._system_bytes(n_centers, n_matrices))
        # The centres' preconditioner has the entries' type, and may fit where float64 does not.
        fits = itemsize == 4 and n_centers <= self.most_float32_centers
        system = (
            (itemsize * n_centers + self._vector_bytes) * n_centers if fits else self.total // 2
        )
        return replace(self, system=system, spilled=True)

    def with_held_system(self, n_centers: int, n_matrices: int) -> "Budget":
        """The same for matrices that may exist already, and so be missing from the total."""
        return self.setting_aside(self._system_bytes(n_centers, n_matrices))

    def setting_aside(self, n_bytes: float) -> "Budget":
        """With so many bytes for the system, or as many as it may have."""
        return replace(self, system=min(int(n_bytes), self.most_system))

    def shared_by(self, n_tasks: int) -> "Budget":
        """The budget of each of several tasks that work on one device at once."""
        return replace(self, total=self.system + self.rest // n_tasks)

    def keeping(self, n_bytes: int) -> "Budget":
        """A budget at least this large, and whose `kept` share holds `n_bytes`."""
        return replace(self, total=max(self.total, self.system + 2 * n_bytes))

    def halved(self) -> "Budget":
        return replace(self, total=self.total // 2, system=0, spilled=False)
