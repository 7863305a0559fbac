"""A dense block of kernel entries that is held whole, and can be differentiated once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._kernels import FormulaKernel, Kernel, formula_of
from .._runtime.devices import exact_dtype
from .backends import TorchBackend, Work, choose_backend
from .compute import Compute


class HeldBlock(NamedTuple):
    """K = k(points, centres), which the holder may overwrite.

    Given left and right, `pullback` is the gradient of Σ (left·rightᵀ) ∘ K for the points.
    """

    matrix: Tensor
    pullback: Callable[[Tensor, Tensor], Tensor]


def hold_block(
    kernel: Kernel, points: Tensor, n_centers: int, compute: Compute, differentiate: bool
) -> HeldBlock:
    """The block of mapped rows, of which the last are also the centres."""
    centers, dtype = points[-n_centers:], compute.dtype
    make = choose_backend(
        compute.backend, kernel, compute.device, compute.n_entries, Work.of(centers, dtype)
    )
    backend = make(kernel, centers, dtype, compute.budget.tiles)
    if differentiate and type(backend) is TorchBackend and _shares_work(kernel, points):
        assert isinstance(kernel, FormulaKernel)
        return _with_slopes(kernel, points, centers)

    def pullback(left: Tensor, right: Tensor) -> Tensor:
        found = backend.pullback(points, left.to(dtype), right.to(dtype))
        of_points = found.rows.double()
        of_points[-n_centers:] += found.centers
        return of_points

    return HeldBlock(backend.matrix(points), pullback)


def _shares_work(kernel: Kernel, points: Tensor) -> bool:
    """Whether `_with_slopes` serves. Torch's settings may let it round float32 products."""
    squared = formula_of(kernel) is not None and getattr(kernel, "pairing", "") == "sqeuclidean"
    return squared and exact_dtype(points.dtype, points.device) == points.dtype


def _with_slopes(kernel: FormulaKernel, points: Tensor, centers: Tensor) -> HeldBlock:
    """Take the entries and their slopes from one pairing; the backend would take three."""
    matrix, slopes = kernel.block_and_slopes(points, centers)

    def pullback(left: Tensor, right: Tensor) -> Tensor:
        weights = (left.to(points) @ right.to(points).T).mul_(slopes)
        of_points = torch.addmm(weights.sum(1, keepdim=True) * points, weights, centers, alpha=-1)
        of_centers = weights.sum(0)[:, None] * centers - (points.T @ weights).T
        of_points[-len(centers) :] += of_centers
        return 2 * of_points.double()

    return HeldBlock(matrix, pullback)
