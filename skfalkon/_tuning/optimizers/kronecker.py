"""An approximation of one leaf's block of the Gauss-Newton matrix that is easy to invert."""

import torch
from torch import Tensor

# One sample says little of a block, so the moments keep this much of the earlier samples.
_PAST = 0.9
# A longer side keeps only its factor's diagonal, since the samples could not fill it.
_LONGEST_DENSE_SIDE = 256


class DiagonalBlock:
    """The running mean square of gradients whose covariance is the block."""

    def __init__(self) -> None:
        self._moments: list[Tensor] = []
        self._count = 0

    def _moments_of(self, sample: Tensor) -> list[Tensor]:
        return [sample.square()]

    def update(self, sample: Tensor) -> None:
        self._count += 1
        share, new = max(1 - _PAST, 1 / self._count), self._moments_of(sample)
        self._moments = [a.lerp(b, share) for a, b in zip(self._moments or new, new, strict=True)]

    def solve(self, vector: Tensor, damping: float) -> Tensor:
        """(block + damping·I)⁻¹·vector."""
        return vector / (self._moments[0] + damping)


class KroneckerBlock(DiagonalBlock):
    """K-FAC's A ⊗ B for a linear layer (Martens and Grosse 2015).

    A sample is G = Σ a·δᵀ over the layer's inputs a and the random slopes δ at its
    outputs. For independent rows E[G·Gᵀ] is the inputs' second moment and E[Gᵀ·G] the
    slopes', each weighted by the size of the other. Taking the factors from G also covers
    the centres and the fitting rows, which pass through the same layer.
    """

    def _moments_of(self, sample: Tensor) -> list[Tensor]:
        return [
            side @ side.T if len(side) <= _LONGEST_DENSE_SIDE else side.square().sum(1)
            for side in (sample, sample.T)
        ]

    def update(self, sample: Tensor) -> None:
        super().update(sample)
        self._spectra = [
            torch.linalg.eigh(factor) if factor.ndim == 2 else (factor, None)
            for factor in self._moments
        ]

    def solve(self, vector: Tensor, damping: float) -> Tensor:
        (a, U), (b, V) = self._spectra
        eigenvalues = torch.outer(a.clamp(min=0), b.clamp(min=0)) / a.sum().clamp(min=1e-300)
        vector = vector if U is None else U.T @ vector
        vector = (vector if V is None else vector @ V) / (eigenvalues + damping)
        vector = vector if U is None else U @ vector
        return vector if V is None else vector @ V.T
