"""The reference backend: kernel products from torch tiles, on any device.

A backend multiplies by K = k(rows, centres) for one block of mapped rows. The others
derive from this one and override the products that they fuse.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..._compat import cached_property
from ..._kernels import (
    FormulaKernel,
    Kernel,
    Points,
    ProfileKernel,
    Pullback,
    SparsePoints,
    formula_of,
    values_of,
    with_values,
)
from ..._kernels.formulas import Exponential, Power, Radial, Tanh
from ..._kernels.pairings import matches
from ..._losses import Hessian
from ..._runtime.devices import exact_dtype
from ..._runtime.linalg import add_gram, zeros
from ..._runtime.records import map_arrays
from ..._runtime.threads import row_slices

# The compiled loops raise to a power of at most six bits.
LARGEST_DEGREE = 63
# Pairing sparse rows holds about this much for each two values that share a column.
_BYTES_OF_A_MATCH = 96


@dataclass(frozen=True)
class Stored:
    """A block whose kernel matrix was kept, in place of its rows."""

    matrix: Tensor

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: slice) -> "Stored":
        return Stored(self.matrix[rows])


Block: TypeAlias = Points | Stored
#: From two factors of weights G = left·rightᵀ, the gradients of Σ G ∘ K.
PullWeights: TypeAlias = Callable[[Tensor, Tensor], Pullback]


class TorchBackend:
    """Products with the kernel matrix, a tile of rows at a time.

    Arguments and row-sized results have `dtype`; sums over rows are float64.
    `workspace` bounds the bytes of temporaries.
    """

    name: ClassVar[str] = "torch"

    def __init__(self, kernel: Kernel, centers: Points, dtype: torch.dtype, workspace: int) -> None:
        self.device = values_of(centers).device
        self.kernel = kernel.to(self.device, dtype)
        self.centers = centers
        self.dtype = dtype
        self.workspace = workspace
        # Tiles are multiplied in float64 while the caller lets torch round float32 products.
        self._exact = exact_dtype(dtype, self.device)

    @classmethod
    def supports(cls, kernel: Kernel) -> bool:
        """Whether it computes this very kernel. Torch runs the kernel's own code."""
        return True

    @cached_property
    def careful(self) -> bool:
        """Whether distances may lose their digits. Asking once spares every tile a wait."""
        return self.kernel.needs_care(self.centers)

    @cached_property
    def _exact_kernel(self) -> Kernel:
        same = self._exact == self.dtype
        return self.kernel if same else self.kernel.to(self.device, self._exact)

    def _widened(self, points: Points) -> Points:
        return points.to(self._exact) if isinstance(points, Tensor) else points

    def gain_from_storing(self, entry_cost: float) -> float:
        """How many times as fast it is to read an entry as to compute it.

        `entry_cost` is the multiply-adds in an entry's pairing.
        """
        return 5 + entry_cost / 16

    def _tiles(self, rows: Block, n_copies: int = 1) -> list[slice]:
        """Rows for which the workspace holds `n_copies` times a kernel's temporaries."""
        if self.device.type == "cpu":
            # Within the cache, unless that starves the matrix product.
            deep = isinstance(self.centers, Tensor) and self.centers.shape[1] > 64
            n_entries = 2**21 if deep else 2**19
        else:
            # Careful distances are taken in float64.
            n_entries = min(2**26, self.workspace // 48)
        # A kernel holds a few temporaries the size of the tile.
        n_entries = min(n_entries, self.workspace // (6 * self._exact.itemsize))
        height = n_entries // (len(self.centers) * n_copies)
        if not (isinstance(rows, SparsePoints) and isinstance(self.centers, SparsePoints)):
            return row_slices(len(rows), height)
        # Rows with common columns can have many more matches than entries.
        n_matches = rows.row_sums(matches(rows, self.centers)[1]).cpu().numpy()
        shares = n_matches * (_BYTES_OF_A_MATCH / max(1, self.workspace)) + 1 / max(1, height)
        return _slices_of_one(shares)

    def _blocks(self, rows: Block) -> Iterator[tuple[slice, Tensor]]:
        centers = self._widened(self.centers)
        for tile in self._tiles(rows):
            part = rows[tile]
            if isinstance(part, Stored):
                block = part.matrix
            else:
                block = self._exact_kernel.block(self._widened(part), centers, self._wary)
            yield tile, block.to(self._exact)

    @property
    def _wary(self) -> bool:
        # On a CPU a tile's own check costs no wait, and is finer.
        return self.device.type == "cpu" or self.careful

    def _zeros(self, *shape: int) -> Tensor:
        return zeros(shape, self.device)

    def matrix(self, rows: Block) -> Tensor:
        """K, which the caller must not change."""
        if isinstance(rows, Stored):
            return rows.matrix
        shape = len(rows), len(self.centers)
        matrix = torch.empty(shape, dtype=self.dtype, device=self.device)
        for tile, block in self._blocks(rows):
            matrix[tile] = block
        return matrix

    def add_rows(self, rows: Block, scale: Tensor, out: Tensor) -> None:
        """Add scale[i]·[K[i], 1] to out[i mod len(out)], as far as `out` is wide."""
        width = len(self.centers)
        for lap in row_slices(len(rows), len(out)):
            factors = scale[lap, None]
            for tile, block in self._blocks(rows[lap]):
                out[tile, :width].addcmul_(block.to(out.dtype), factors[tile])
                out[tile, width:] += factors[tile]

    def add_gram(self, rows: Block, scale: Tensor, targets: Tensor, out: Tensor) -> Tensor:
        """With T the rows of `add_rows`, add TᵀT to out's upper triangle; return Tᵀ·targets."""
        features = self._zeros(len(rows), len(out))
        self.add_rows(rows, scale, features)
        add_gram(out, features)
        return features.T @ targets

    def matmul(self, rows: Block, coef: Tensor) -> Tensor:
        """K·coef."""
        scores = coef.new_empty((len(rows), coef.shape[1]))
        coef = coef.to(self._exact)
        for tile, block in self._blocks(rows):
            scores[tile] = block @ coef
        return scores

    def rmatmul(self, rows: Block, residuals: Tensor) -> Tensor:
        """Kᵀ·residuals."""
        total = self._zeros(len(self.centers), residuals.shape[1])
        residuals = residuals.to(self._exact)
        for tile, block in self._blocks(rows):
            total += (residuals[tile].T @ block).T
        return total

    def both_products(self, rows: Block, right: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        """K·right and Kᵀ·left, with K computed once."""
        scores, total = torch.empty_like(left), self._zeros(*right.shape)
        right, left = right.to(self._exact), left.to(self._exact)
        for tile, block in self._blocks(rows):
            scores[tile] = block @ right
            total += (left[tile].T @ block).T
        return scores, total

    def normal(
        self, rows: Block, coef: Tensor, offset: Tensor, hessian: Hessian
    ) -> tuple[Tensor, Tensor]:
        """Kᵀ·R and R = hessian·(K·coef + offset), with K computed once. `offset` has R's shape."""
        total = self._zeros(*coef.shape)
        coef, offset = coef.to(self._exact), offset.to(self._exact)
        residuals = torch.empty_like(offset)
        for tile, block in self._blocks(rows):
            scores = torch.addmm(offset[tile], block, coef)
            residuals[tile] = map_arrays(itemgetter(tile), hessian).times(scores)
            total += (residuals[tile].T @ block).T
        return total, residuals.to(self.dtype)

    def pullback(self, rows: Points, left: Tensor, right: Tensor) -> Pullback:
        """Gradients of Σ (left·rightᵀ) ∘ K for the rows, centres and kernel's tensors."""
        left, right = left.to(self._exact), right.to(self._exact)
        centers = _leaf(self._widened(self.centers))
        precision = values_of(centers).dtype
        n_parts = 1
        if isinstance(self.kernel, ProfileKernel) and self.kernel.pairing == "manhattan":
            # Off the CPU, the backward pass holds every difference.
            dense = isinstance(centers, Tensor) and self.device.type != "cpu"
            n_parts = values_of(centers).shape[-1] if dense else 1
        of_rows: list[Tensor] = []
        sums = None
        for tile in self._tiles(rows, n_parts):
            weights = (left[tile] @ right.T).to(precision)
            part = _leaf(self._widened(rows[tile]))
            term = self._exact_kernel.pullback(part, centers, weights, self._wary)
            of_rows.append(term.rows.to(values_of(rows).dtype))
            terms = map_arrays(lambda gradient: gradient.double(), (term.centers, term.kernel))
            sums = terms if sums is None else map_arrays(torch.add, sums, terms)
        assert sums is not None
        return Pullback(torch.cat(of_rows), *sums)

    def matrix_with_pullback(self, rows: Points) -> tuple[Tensor, PullWeights]:
        """K, and its `pullback` as a function of the two factors, which may reuse that work.

        The function may be called many times, as long as K, the rows and the centres are unchanged.
        """

        def pull(left: Tensor, right: Tensor) -> Pullback:
            check_factors(left, right, (len(rows), len(self.centers)))
            return TorchBackend.pullback(self, rows, left, right)

        return self.matrix(rows), pull


def check_factors(left: Tensor, right: Tensor, shape: tuple[int, ...]) -> None:
    """Weights of another shape would be cut or broadcast in silence."""
    if (given := (len(left), len(right))) != shape:
        raise ValueError(f"The weights have shape {given}, but K has {shape}.")


def has_compiled_formula(kernel: Kernel) -> bool:
    """Whether the kernel is one of the formulas that all the compilers have code for."""
    formula = formula_of(kernel)
    if formula is None or not isinstance(kernel, FormulaKernel):
        return False
    if kernel.pairing == "dot":
        return type(formula) is Tanh or (
            type(formula) is Power and formula.degree <= LARGEST_DEGREE
        )
    return type(formula) in (Exponential, Radial) and not kernel.tensors


def _slices_of_one(shares: np.ndarray) -> list[slice]:
    """Consecutive rows whose shares add up to 1 at most, or else single rows."""
    ends, slices, start = shares.cumsum(), [], 0
    while start < len(shares):
        stop = max(start + 1, int(ends.searchsorted(ends[start] - shares[start] + 1, "right")))
        slices.append(slice(start, stop))
        start = stop
    return slices


def _leaf(points: Points) -> Points:
    return with_values(points, values_of(points).detach().requires_grad_())
