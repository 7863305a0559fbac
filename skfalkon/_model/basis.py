"""The functions that a model combines: k(·, centre) for each centre, and a constant."""

from dataclasses import dataclass

import torch

from .._kernels import InputMap, Kernel, Matrix, Points


@dataclass(frozen=True)
class Basis:
    """Φ(x) = [k(x, z₁), …, k(x, z_M), 1]; the 1 is there only with an intercept.

    Coefficients are float64 tensors of shape (size, n_targets), the intercept last.
    The kernel's and the map's tensors, and the centres, may require gradients.
    """

    kernel: Kernel
    input_map: InputMap
    centers: Matrix
    intercept: bool

    @property
    def n_centers(self) -> int:
        return int(self.centers.shape[0])

    @property
    def size(self) -> int:
        return self.n_centers + self.intercept

    def mapped_centers(self, device: torch.device, dtype: torch.dtype) -> Points:
        return self.input_map.to(device)(self.centers, dtype)
