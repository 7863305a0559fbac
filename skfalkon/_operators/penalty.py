"""The penalty's matrix: the kernel between the centres, always in float64."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .._compat import cached_property
from .._kernels import values_of, with_values
from .._model import Basis
from .._runtime import row_slices
from .._runtime.memory import is_out_of_memory
from .backends import Block, Stored, TorchBackend, Work, choose_backend
from .compute import Compute
from .gradients import BasisGradients, Gradients, differentiable

# Touching new memory takes about as long as computing its entries. So a matrix of more than
# these bytes is kept only once it has been computed this many times.
_ALWAYS_STORED, _SWEEPS_BEFORE_STORING = 2**25, 2


class Penalty:
    """P = K_mm, padded with zeros for the intercept.

    An indefinite kernel takes the absolute values of K_mm's eigenvalues, as
    scikit-learn's Nystroem does.
    """

    def __init__(self, basis: Basis, compute: Compute) -> None:
        self.basis = basis
        self.compute = compute
        mapped = basis.mapped_centers(compute.device, torch.float64)
        #: The values of the mapped centres, with their graph.
        self.mapped_centers = values_of(mapped)
        self._centers = with_values(mapped, self.mapped_centers.detach())
        self._n_sweeps = 0

    def _backend_in(self, dtype: torch.dtype) -> TorchBackend:
        compute, kernel, centers = self.compute, self.basis.kernel, self._centers
        work = Work.of(centers, dtype)
        backend = choose_backend(compute.backend, kernel, compute.device, compute.n_entries, work)
        centers = centers.to(dtype) if isinstance(centers, Tensor) else centers
        return backend(kernel, centers, dtype, compute.budget.tiles)

    @cached_property
    def _backend(self) -> TorchBackend:
        return self._backend_in(torch.float64)

    @cached_property
    def _spectrum(self) -> tuple[Tensor, Tensor]:
        return tuple(torch.linalg.eigh(self._backend.matrix(self._centers)))

    def _sweep(self) -> Block:
        """The rows for one more sweep over the matrix."""
        self._n_sweeps += 1
        large = self.basis.kernel.definite and 8 * self.basis.n_centers**2 > _ALWAYS_STORED
        return self._centers if large and self._n_sweeps <= _SWEEPS_BEFORE_STORING else self._rows

    @cached_property
    def _rows(self) -> Block:
        if not self.basis.kernel.definite:
            eigenvalues, vectors = self._spectrum
            return Stored((vectors * eigenvalues.abs()) @ vectors.T)
        if self.compute.reuse and 8 * self.basis.n_centers**2 <= self.compute.budget.penalty:
            try:
                return Stored(self._backend.matrix(self._centers))
            except (MemoryError, RuntimeError) as error:  # Keeping it only saves time.
                if not is_out_of_memory(error):
                    raise
        return self._centers

    def row_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """K_mm, a few rows at a time; the caller must not change them."""
        n_centers = self.basis.n_centers
        n_entries = 2**21 if self.compute.device.type == "cpu" else 2**26
        n_entries = min(n_entries, self.compute.budget.tiles // 8)
        source = self._sweep()
        for rows in row_slices(n_centers, n_entries // n_centers):
            yield rows, self._backend.matrix(source[rows])

    def matmul(self, vectors: Tensor) -> Tensor:
        """P·vectors."""
        n_centers = self.basis.n_centers
        product = torch.zeros_like(vectors)
        product[:n_centers] = self._backend.matmul(self._sweep(), vectors[:n_centers])
        return product

    def rounding_error(self, coef: Tensor, dtype: torch.dtype) -> Tensor:
        """Each target's RMS error in K·coef when that is computed in `dtype`.

        It is measured at some centres in float32. In float64 there is nothing better
        to compare with, so it is estimated from the size of the terms.
        """
        n_centers = self.basis.n_centers
        n_measured = max(1, min(128, self.compute.budget.tiles // (8 * n_centers)))
        dual, some = coef[:n_centers], slice(0, n_measured)
        if dtype == torch.float64:
            entries = self._backend.matrix(self._centers[some])
            return torch.finfo(dtype).eps * (entries.square().mean(0) @ dual.square()).sqrt()
        rough = self._backend_in(dtype)
        exact = self._backend.matmul(self._centers[some], dual)
        errors = rough.matmul(rough.centers[some], dual.to(dtype)) - exact
        return errors.square().mean(0).sqrt()

    def form(self, left: Tensor, right: Tensor) -> Tensor:
        """Σ leftᵀ·P·right over the columns, differentiable for the basis alone."""
        left, right = left.detach(), right.detach()

        def gradients(of_coef: bool, of_basis: bool) -> Gradients:
            value = (left * self.matmul(right)).sum()
            if not of_basis:
                return Gradients(value)
            factors = left[: self.basis.n_centers], right[: self.basis.n_centers]
            if not self.basis.kernel.definite:
                factors = self._through_absolute(*factors)
            found = self._backend.pullback(self._centers, *factors)
            of_map = tuple(map(torch.zeros_like, self.basis.input_map.tensors))
            return Gradients(
                value, basis=BasisGradients(found.rows + found.centers, found.kernel, of_map)
            )

        return differentiable(gradients, left, self.basis, self.mapped_centers)

    def _through_absolute(self, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """Pull the weights left·rightᵀ on |K_mm| back to K_mm (Daleckii and Krein)."""
        eigenvalues, vectors = self._spectrum
        sizes = eigenvalues.abs()
        # (|a| − |b|) / (a − b), in a form that holds at a = b.
        slopes = (eigenvalues + eigenvalues[:, None]) / (sizes + sizes[:, None]).clamp(min=1e-300)
        return vectors @ (slopes * ((vectors.T @ left) @ (right.T @ vectors))), vectors
