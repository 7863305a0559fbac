"""Approximate inverses of a loss's Hessian H = ΦᵀWΦ + alpha·P, where W changes as the fit goes on.

Each decides for itself when it is worth building anew: once the iterations taken with it have
cost about as much as that would.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from .._operators import Curvature, Operator
from .base import ALPHA_REACH, product_noise
from .cholesky import Cholesky
from .costs import Costs
from .direct import NormalSystem

# A centre whose curvature is below this multiple of alpha adds little to the penalty's.
_SLIGHT = 0.5
# The first factorisation may cost as much as this many iterations.
_FIRST_ALLOWANCE = 1.0
# Even the sketch needs this many iterations for a hard step, so fewer are no reason to switch.
_MANY_ITERATIONS = 40


class HessianInverse(ABC):
    """Preconditions the Newton steps. One curvature, the mean, serves all columns."""

    def __init__(self, operator: Operator, costs: Costs) -> None:
        self._operator, self._costs = operator, costs
        #: The cost of the iterations since it was last built.
        self._spent = 0.0

    def record(self, n_iterations: int) -> None:
        """Take note of the iterations that one solve took."""
        self._spent += n_iterations * self._costs.iteration

    @abstractmethod
    def prepare(self, at: Curvature, alpha: float) -> None:
        """Get ready for the Hessian at a new point."""

    @abstractmethod
    def solve(self, residual: Tensor) -> Tensor:
        """About H⁻¹·residual."""

    def penalty_product(self, vectors: Tensor) -> Tensor:
        """P·vectors, as exactly as a Newton direction needs."""
        return self._operator.penalty.matmul(vectors)

    def accurate_penalty_product(self, vectors: Tensor, allowed: float) -> Tensor:
        """P·vectors, with rounding that is worth less than `allowed` of the objective."""
        return self._operator.penalty.matmul(vectors)


class SketchedInverse(HessianInverse):
    """From a sketch of the rows, in float64. It suits any kernel and alpha."""

    def __init__(self, operator: Operator, costs: Costs, seed: int, whiten: bool) -> None:
        super().__init__(operator, costs)
        self._seed, self._whiten = seed, whiten
        self._system: NormalSystem | None = None
        self._alpha = -1.0

    def prepare(self, at: Curvature, alpha: float) -> None:
        n_rows = self._costs.sketch_rows
        if self._system is None or self._spent > self._costs.gram(n_rows):
            self._system, self._alpha, self._spent = None, -1.0, 0.0
            self._system = NormalSystem.sketched(
                self._operator, n_rows, self._seed, self._whiten, at
            )
        if alpha != self._alpha:
            self._system.factorise(alpha)
            self._alpha = alpha

    def solve(self, residual: Tensor) -> Tensor:
        assert self._system is not None
        return self._system.solve(residual)


def thin_out(masses: np.ndarray, slight: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of up to `most` masses that stand for them all, and what each then carries.

    Masses above a threshold, which is at least `slight`, stay as they are. Smaller ones are
    pooled, in their order, into lots of that size.
    """
    threshold = min(slight, masses.sum())
    while (shares := np.minimum(masses / threshold, 1)).sum() > most:
        threshold *= max(1.05, shares.sum() / most)
    kept = np.flatnonzero(np.diff(np.floor(shares.cumsum() + 0.5), prepend=0))
    return kept, np.maximum(masses[kept], threshold)


class CenteredInverse(HessianInverse):
    """Moves each row to its nearest centre, which needs no Gram matrix of rows.

    With D the curvature that each centre gathers, H ≈ K·D·K + alpha·K. By Woodbury's identity,
    alpha times its inverse is K⁻¹ − (K + alpha·D⁻¹)⁻¹. The first term is factorised once.
    The second takes only the centres with much curvature, and more of them as the steps get
    harder. Both have the precision of the kernel entries.

    The intercept counts as a constant added to the kernel, large enough to leave it almost free.
    """

    def __init__(self, operator: Operator, costs: Costs, total_weight: float, alpha: float) -> None:
        super().__init__(operator, costs)
        self._n_centers = operator.basis.n_centers
        self._kernel = Cholesky.of_penalty(
            operator.penalty, operator.compute.dtype, self._n_centers
        )
        # Weaker directions than this would show nothing but the rounding in the gradient.
        least = product_noise(operator) ** 2 * total_weight / (16 * alpha)
        self._kernel.factorise(least_jitter=min(least, 1e-3))
        self._core: Cholesky | None = None
        self._allowance = _FIRST_ALLOWANCE * costs.iteration
        self._alpha = self._core_alpha = alpha
        self._size, self._is_whole = 0, False
        #: Whether the last solve was too slow even with the best that this can be.
        self.is_outdone = False

    def record(self, n_iterations: int) -> None:
        costs, fresh = self._costs, self._spent == 0
        super().record(n_iterations)
        self._allowance = n_iterations * costs.iteration
        too_slow = self._allowance > max(
            costs.gram(costs.sketch_rows), _MANY_ITERATIONS * costs.iteration
        )
        self.is_outdone = fresh and self._is_whole and too_slow

    def prepare(self, at: Curvature, alpha: float) -> None:
        self._alpha = alpha
        reached = self._core_alpha / ALPHA_REACH <= alpha <= self._core_alpha * ALPHA_REACH
        paid_for = self._spent >= 2 * self._costs.factorisation(self._size)
        if self._core is None or not reached or paid_for:
            self._build(at, max(self._size, self._costs.largest_factorisation(self._allowance / 2)))

    def _build(self, at: Curvature, most: int) -> None:
        self._core, self._spent, self._core_alpha = None, 0.0, self._alpha
        kernel, alpha = self._kernel, self._alpha
        masses = self._operator.curvature_by_center(at).cpu().numpy() + 1e-12 * alpha
        kept, carried = thin_out(masses, _SLIGHT * alpha, most)
        self._size = len(kept)
        self._is_whole = np.minimum(masses / (_SLIGHT * alpha), 1).sum() <= most
        self._kept = torch.from_numpy(kept).to(kernel.diagonal.device)
        scale = float(kernel.diagonal.mean())
        self._constant = (scale + alpha / masses.sum()) * self._operator.basis.intercept
        # The two inverses must differ by more than their rounding.
        least = product_noise(self._operator) * self._n_centers**0.5 * scale / 4
        shift = kernel.diagonal.new_tensor(np.maximum(alpha / carried, least))
        core = kernel.restricted(self._kept, self._constant, self._operator.compute)
        self._core = core.factorise(shift + kernel.jitter[self._kept])

    def solve(self, residual: Tensor) -> Tensor:
        assert self._core is not None
        of_centers, of_intercept = residual[: self._n_centers], residual[self._n_centers :]
        fitted = self._core.solve(of_centers[self._kept] + self._constant * of_intercept.sum(0))
        dual = self._kernel.solve(of_centers)
        dual[self._kept] -= fitted
        return torch.cat([dual, self._constant * (of_intercept - fitted.sum(0))]) / self._alpha

    def _jitter_times(self, vectors: Tensor) -> Tensor:
        product = torch.zeros_like(vectors)
        product[: self._n_centers] = self._kernel.jitter[:, None] * vectors[: self._n_centers]
        return product

    def penalty_product(self, vectors: Tensor) -> Tensor:
        # The jitter keeps the rounded matrix positive definite.
        product = self._kernel.penalty_product(self._operator.penalty, vectors)
        return product + self._jitter_times(vectors)

    def accurate_penalty_product(self, vectors: Tensor, allowed: float) -> Tensor:
        # The jitter is at least as large as the rounding in the kernel matrix.
        if self._alpha * (vectors * self._jitter_times(vectors)).sum() < allowed:
            return self._kernel.penalty_product(self._operator.penalty, vectors)
        return super().accurate_penalty_product(vectors, allowed)

    def hidden(self, coef: Tensor) -> float:
        """How much of the objective at `coef` lies in directions that jitter dominates."""
        pull = self._alpha * self._jitter_times(coef)
        return float((pull * self.solve(pull)).sum()) / 2
