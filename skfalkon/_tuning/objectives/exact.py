"""The smoother's terms from a Gram matrix, with no estimate in them."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..._compat import cached_property
from ..._losses import SquaredLoss
from ..._operators import Compute, Penalty
from ..._runtime import row_slices
from ..._solvers.cholesky import Cholesky
from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import with_gradient_of
from .smoother import Smoother
from .strips import Strips

# Gradients pass through K_mm's inverse, which keeps four digits with this on its diagonal.
JITTER = 1e-12
# A kernel's diagonal is taken from square blocks, which waste little if they have this few rows.
_DIAGONAL_ROWS = 128


@dataclass(frozen=True)
class _GramSurrogate:
    """Has the gradient of ⟨of_gram, FᵀWF⟩ + ⟨of_rhs, FᵀWY⟩ for the features F."""

    of_gram: Tensor
    of_rhs: Tensor

    def __call__(self, features: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        slopes = features.detach() @ (self.of_gram + self.of_gram.T).to(features.device)
        slopes.addmm_(targets, self.of_rhs.to(features.device).T).mul_(weights)
        return features.ravel() @ slopes.ravel()


class ExactSmoother(Smoother):
    """Works in the features F = Φ·L⁻ᵀ, where K_mm = L·Lᵀ, and always in float64.

    No term depends on the choice of features, so L counts as a constant. The sums FᵀWF
    and FᵀWY and the penalty's matrix are leaves of autograd: formulas are differentiated
    for those, at a cost that is free of the rows, and one pass carries that to the kernel.
    """

    def __init__(self, values: Hyperparameters, batch: Minibatch, compute: Compute) -> None:
        super().__init__(values, batch.fit)
        self._values, self._rows, self._basis = values, batch.fit, values.basis(batch.centers)
        self.operator = Strips(batch.fit, self._basis, replace(compute, dtype=torch.float64))
        penalty, size = self.operator.penalty, self._basis.size
        self._identity = torch.eye(size, dtype=torch.float64, device=compute.device)
        with torch.no_grad():
            root = Cholesky.of_penalty(penalty, torch.float64, size).factorise(least_jitter=JITTER)
            upper, rhs, self._squares = self.operator.normal_equations(root.lower)
            self._whitener = root.half_solve(self._identity, transpose=True).contiguous()
            # The whitened penalty is the identity plus this zero, which stands for its changes.
            leaves = upper.triu() + upper.triu(1).T, rhs, torch.zeros_like(upper)
        self._gram, self._rhs, self._drift = (
            leaf.requires_grad_(torch.is_grad_enabled()) for leaf in leaves
        )
        self._penalised = slice(self._basis.n_centers)

    @cached_property
    def _factor(self) -> Tensor:
        """The Cholesky factor of A."""
        penalty = self._identity + self._drift
        penalty[self._basis.n_centers :] = 0
        factor, info = torch.linalg.cholesky_ex(self._gram + self.alpha * penalty)
        if info:
            raise np.linalg.LinAlgError(
                "Alpha is lost in the rounding of the kernel's values. Raise it, or scale X."
            )
        return factor

    def _half_solve(self, rhs: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self._factor, rhs, upper=False)

    def coef(self) -> Tensor:
        """The coefficients of Φ."""
        return self._whitener @ torch.cholesky_solve(self._rhs, self._factor)

    def inverse_root(self) -> Tensor:
        """R with R·Rᵀ = A⁻¹, so that Hᵢᵢ = wᵢ·‖Φᵢ·R‖²."""
        return self._half_solve(self._whitener.T).T

    def data_fit(self) -> Tensor:
        return self._squares - self._half_solve(self._rhs).square().sum(0)

    def squared_error(self) -> Tensor:
        # From the rows: D less the penalty would cancel when the fit is close.
        return 2 * self.operator.row_sum(SquaredLoss(), self.coef())

    def degrees_of_freedom(self) -> Tensor:
        return (torch.cholesky_inverse(self._factor) * self._gram).sum()

    def log_determinant(self) -> Tensor:
        """log det A − log det(alpha·K_mm)."""
        of_penalty = self._basis.n_centers * self.alpha.log()
        of_penalty = of_penalty + self._drift.diagonal()[self._penalised].sum()
        return 2 * self._factor.diagonal().log().sum() - of_penalty

    def lost_variance(self) -> Tensor:
        inverse, own = self._identity - self._drift, self._penalised
        return self._kernel_trace() - (inverse * self._gram)[own, own].sum()

    def _kernel_trace(self) -> Tensor | float:
        """Σ w·k(x, x)."""
        if self._basis.kernel.stationary:
            return self.weight
        rows = self._rows
        total: Tensor | float = 0.0
        for part in row_slices(rows.n_rows, _DIAGONAL_ROWS):
            among = replace(self._basis, centers=rows.features(part), intercept=False)
            roots = self._identity.new_tensor(rows.weights(part)).sqrt().diag()
            total = total + Penalty(among, self.operator.compute).form(roots, roots)
        return total

    def differentiable(self, value: Tensor) -> Tensor:
        if not value.requires_grad:
            return value
        leaves = self._values.flat_leaves()
        of_gram, of_rhs, of_penalty, *direct = torch.autograd.grad(
            value,
            [self._gram, self._rhs, self._drift, *leaves],
            retain_graph=True,
            materialize_grads=True,
        )
        # The leaves' direct gradients are already known. Passing them on as constants spares
        # a second backward pass through the M×M matrices.
        surrogate = torch.stack([(g * t).sum() for g, t in zip(direct, leaves, strict=True)]).sum()
        if any(part is not self._values.penalty for part in self._values.learned):
            whitener = self._whitener
            surrogate = surrogate + self.operator.row_sum(_GramSurrogate(of_gram, of_rhs), whitener)
            surrogate = surrogate + self.operator.penalty.form(whitener @ of_penalty, whitener)
        return with_gradient_of(surrogate, value.detach())
