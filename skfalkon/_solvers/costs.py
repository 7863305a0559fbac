"""The cost model: what each way of solving takes, in time and memory.

Time is counted as in `Rates`: in float64 operations of a large matrix product.
"""

import math
from dataclasses import dataclass, field

from .._operators.rates import Rates
from .._runtime import Budget

# Up to this many kernel entries, exactness comes before speed.
SMALL_PROBLEM = 1e7
# A tolerance above this one asks for speed, so then the limit is this share of that.
_USUAL_TOL, _SHARE_IF_LOOSE = 1e-3, 1 / 250
_TIGHT_TOL = 1e-5
# Newton's method sketches the rows if that costs no more than this many iterations.
_CHEAP_SKETCH = 8


def is_small(n_entries: float, tol: float) -> bool:
    """Whether a problem is to be solved exactly, although another way may be faster."""
    return n_entries <= SMALL_PROBLEM * (_SHARE_IF_LOOSE if tol > _USUAL_TOL else 1)


@dataclass(frozen=True)
class Costs:
    """Times for one problem. `entry` is the multiply-adds of one entry's pairing."""

    n_rows: int
    n_centers: int
    n_targets: int
    entry: float
    itemsize: int
    storable: bool
    tol: float
    rates: Rates
    budget: Budget = field(default_factory=Budget)
    #: How many M×M matrices of float64 the budget has set aside.
    n_matrices: int = 1

    def _from_host(self, itemsize: int) -> float:
        """Reading an M×M matrix once, if it is out of core."""
        in_core = self.budget.holds_square(self.n_centers, itemsize)
        return 0.0 if in_core else itemsize * self.n_centers**2 * self.rates.host_byte

    def _arithmetic(self, operations: float) -> float:
        return self.rates.arithmetic(operations, self.itemsize)

    @property
    def first_pass(self) -> float:
        return self.n_rows * self.n_centers * self._arithmetic(self.rates.profile + 2 * self.entry)

    @property
    def iteration(self) -> float:
        """A pass over the rows, and a few over M×M matrices."""
        n_entries = self.n_rows * self.n_centers
        read = n_entries * self.itemsize * self.rates.byte
        computed = self.rates.sweeps * self.first_pass
        entries = min(read, computed) if self.storable else computed
        products = self._arithmetic(4 * self.n_targets * (n_entries + 2 * self.n_centers**2))
        return entries + products + 16 * self.rates.byte * self.n_centers**2

    def factorisation(self, size: float) -> float:
        """A Cholesky factorisation in the precision of the entries."""
        return self._arithmetic(size**3 / 3)

    def core(self, size: float) -> float:
        """Taking some rows and columns out of the centres' matrix, and factorising them."""
        return self.factorisation(size) + size * self.n_centers * self.itemsize * self.rates.byte

    @property
    def core_entries(self) -> int:
        """The entries that there is room for beside the centres' matrix."""
        return (8 * self.n_matrices // self.itemsize - 1) * self.n_centers**2

    def gram(self, n_rows: int) -> float:
        """Forming a Gram matrix of this many rows, and factorising it."""
        arithmetic = (n_rows + self.n_centers / 3) * self.n_centers**2
        # Out of core, every batch of rows sends a triangle to the host.
        n_batches = n_rows * 8 * self.n_centers / (self.budget.spilled_rows or math.inf)
        return self.first_pass + arithmetic + (8 + n_batches / 2) * self._from_host(8)

    def with_sketch(self, n_rows: int) -> float:
        # Each iteration cuts the gap by about the ratio of centres to sketched rows.
        ratio = self.n_centers / n_rows if n_rows < self.n_rows else self.tol
        n_iterations = 2 + math.log(self.tol / 4) / math.log(ratio)
        return self.gram(n_rows) + n_iterations * (self.iteration + self._from_host(8))

    @property
    def sketch_rows(self) -> int:
        sizes = (min(self.n_rows, factor * self.n_centers) for factor in (3, 4, 6, 8, 16, 32, 64))
        return min(sizes, key=self.with_sketch)

    @property
    def with_centers(self) -> float:
        """CG with Falkon's preconditioner, which took 7 to 35 iterations for tol=1e-3.

        It leaves the directions that matter least for last, so a tight tol rules it out.
        """
        if self.tol < _TIGHT_TOL:
            return math.inf
        n_iterations = 3 - 2 * math.log(self.tol)
        return (
            self.first_pass
            + self.factorisation(self.n_centers)
            + n_iterations * (self.iteration + 2 * self._from_host(self.itemsize))
        )

    @property
    def prefers_sketch(self) -> bool:
        return self.with_sketch(self.sketch_rows) < self.with_centers

    @property
    def newton_prefers_sketch(self) -> bool:
        """The centres precondition about as well, but need more than one matrix on the device.

        Several columns are better off with them, since a sketch has one curvature for all.
        """
        if self.budget.spilled or not self.core_entries or self.tol < _TIGHT_TOL:
            return True
        small = is_small(10 * self.n_rows * self.n_centers, self.tol)
        cheap = self.gram(self.sketch_rows) <= _CHEAP_SKETCH * self.iteration
        cheap &= self.n_rows > self.n_centers  # Otherwise the centres stand for the rows exactly.
        return small or (cheap and self.n_targets == 1)

    @property
    def prefers_direct(self) -> bool:
        iterative = min(self.with_centers, self.with_sketch(self.sketch_rows))
        small = is_small(self.n_rows * self.n_centers, self.tol)
        return small or self.gram(self.n_rows) <= iterative
