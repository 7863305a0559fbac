"""A symmetric matrix and a Cholesky factor that share one buffer."""

import numpy as np
import torch
from torch import Tensor

from .._operators import Compute, Penalty
from .._runtime import row_slices
from .._runtime.linalg import cholesky_lower, solve_lower, symmetric_product


class Cholesky:
    """Factorises G + alpha·P + diag(shift), for as many alphas and shifts as needed.

    G stays in the upper triangle while the factor takes the lower one, so that neither
    another alpha nor a retry with more jitter needs a second matrix. Given `compute`, that
    buffer may be out of core; vectors are on `compute.device` all the same.
    """

    def __init__(
        self, upper: Tensor, symmetric: bool = False, compute: Compute | None = None
    ) -> None:
        self.lower = upper
        self._tiling = None if compute is None else compute.tiling(upper)
        device = upper.device if compute is None else compute.device
        self.diagonal = upper.diagonal().clone().to(device)
        self._mirrored = symmetric
        #: What was added to the diagonal to make the factorisation succeed.
        self.jitter = torch.zeros_like(self.diagonal)

    @classmethod
    def of_penalty(cls, penalty: Penalty, dtype: torch.dtype, size: int) -> "Cholesky":
        """G = K_mm, continued by the identity up to `size`."""
        matrix = penalty.compute.square_zeros(size, dtype)
        matrix.diagonal().fill_(1)
        for rows, block in penalty.row_blocks():
            matrix[rows, : block.shape[1]].copy_(block)
        return cls(matrix, symmetric=True, compute=penalty.compute)

    def restricted(self, kept: Tensor, constant: float, compute: Compute) -> "Cholesky":
        """G's rows and columns `kept`, which are in order, plus a constant; not yet factorised."""
        upper = compute.square_zeros(len(kept), self.lower.dtype)
        for rows in row_slices(len(kept), 128):
            strip = self.lower.index_select(0, kept[rows])
            columns = kept[rows.start :].expand(len(strip), -1)
            torch.add(strip.gather(1, columns), constant, out=upper[rows, rows.start :])
        upper.diagonal().copy_(self.diagonal[kept] + constant)
        return Cholesky(upper, compute=compute)

    def penalty_product(self, penalty: Penalty, vectors: Tensor) -> Tensor:
        """P·vectors, for a matrix made by `of_penalty`, and perhaps only in its precision.

        On a CPU, one triangle in float32 is a quarter of the bytes that `penalty` would read.
        """
        if self._tiling is not None:
            return penalty.matmul(vectors)
        size, product = len(self.lower), torch.zeros_like(vectors)
        # The factor's diagonal has taken the place of G's.
        missing = self.diagonal.double() - self.lower.diagonal()
        product[:size] = symmetric_product(self.lower, vectors[:size].to(self.lower.dtype))
        product[:size].addcmul_(missing[:, None], vectors[:size])
        return product

    def _mirror(self) -> None:
        matrix = self.lower
        for rows in row_slices(len(matrix), 256):
            matrix[rows, : rows.start] = matrix[: rows.start, rows].T
            corner = matrix[rows, rows].triu(1)
            matrix[rows, rows] = corner + corner.T
        matrix.diagonal().copy_(self.diagonal)

    def _add_below(self, alpha: float, penalty: Penalty) -> None:
        for rows, block in penalty.row_blocks():
            strip = block[:, : rows.stop].to(self.lower.device)
            self.lower[rows, : rows.start].add_(strip[:, : rows.start], alpha=alpha)
            self.lower[rows, rows].add_(strip[:, rows].tril(), alpha=alpha)

    def _mean_squares(self, variances: Tensor, n_draws: int, transpose: bool) -> Tensor:
        """Those of the rows of `half_solve`, for noise with these variances."""
        draws = np.random.default_rng(0).standard_normal((len(variances), n_draws))
        noise = variances.sqrt()[:, None] * variances.new_tensor(draws)
        return self.half_solve(noise, transpose).square().mean(1)

    def jitter_shares(self) -> Tensor:
        """How much of each pivot is owed to jitter: the diagonal of L⁻¹·J·L⁻ᵀ, roughly.

        A row inherits jitter from the rows that explain it, so its own is no guide.
        """
        return self._mean_squares(self.jitter, 16, transpose=False)

    def inverse_diagonal(self) -> Tensor:
        """The diagonal of (L·Lᵀ)⁻¹, each entry to within about a quarter."""
        return self._mean_squares(torch.ones_like(self.jitter), 32, transpose=True)

    def factorise(
        self,
        shift: Tensor | float = 0.0,
        alpha: float = 0.0,
        penalty: Penalty | None = None,
        least_jitter: float = 0.0,
    ) -> "Cholesky":
        """Factorise, with a jitter that starts at rounding level and grows on failure."""
        size = len(self.lower)
        relative = max(least_jitter, torch.finfo(self.lower.dtype).eps * max(8.0, size**0.5))
        while relative < 1e-2:
            if not self._mirrored:
                self._mirror()
            self._mirrored = False
            if penalty is not None:
                self._add_below(alpha, penalty)
            diagonal = self.lower.diagonal().to(self.diagonal.device).add_(shift)
            if not diagonal.isfinite().all():
                raise np.linalg.LinAlgError(
                    "The kernel's values overflowed or are not numbers. Scale the features, "
                    "lower gamma or degree, or check the kernel if it is your own."
                )
            # Relative to each entry, since a polynomial kernel's can differ vastly.
            self.jitter = relative * diagonal.where(diagonal > 0, diagonal.max().clamp(min=1e-20))
            self.lower.diagonal().copy_(diagonal + self.jitter)
            if cholesky_lower(self.lower, self._tiling):
                return self
            relative *= 30
        raise np.linalg.LinAlgError(
            "The kernel matrix of the centres is not positive semi-definite. A kernel of "
            "your own must be symmetric and positive semi-definite, with finite values."
        )

    def half_solve(self, rhs: Tensor, transpose: bool = False) -> Tensor:
        """L⁻¹·rhs, or L⁻ᵀ·rhs."""
        return solve_lower(self.lower, rhs.to(self.lower.dtype), transpose, self._tiling).double()

    def solve(self, rhs: Tensor) -> Tensor:
        """(L·Lᵀ)⁻¹·rhs."""
        return self.half_solve(self.half_solve(rhs), transpose=True)
