"""Approximate inverses of a loss's Hessian H = ΦᵀWΦ + alpha·P, where W changes as the fit goes on.

Each decides for itself when it is worth building anew: once the iterations taken with it have
cost about as much as that would.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._operators import Curvature, Operator
from ..base import ALPHA_REACH, product_noise
from ..cholesky import Cholesky
from ..costs import Costs
from ..direct import NormalSystem

# A centre whose curvature is below this multiple of alpha adds little to the penalty's.
_SLIGHT = 0.5
# Even the sketch needs this many iterations for a hard step, so fewer are no reason to switch.
_MANY_ITERATIONS = 60


class HessianInverse(ABC):
    """Preconditions the Newton steps."""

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
    """From a sketch of the rows, in float64. It suits any kernel and alpha.

    One curvature, the mean, serves all columns.
    """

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


def thin_out(masses: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """The positions of some masses that stand for them all, and what each then carries.

    Masses above the threshold stay as they are. Smaller ones are pooled, in their order, into
    lots of that size.
    """
    threshold = min(threshold, masses.sum())
    shares = np.minimum(masses / threshold, 1)
    kept = np.flatnonzero(np.diff(np.floor(shares.cumsum() + 0.5), prepend=0))
    return kept, np.maximum(masses[kept], threshold)


class _Core(NamedTuple):
    """K + constant + alpha·D⁻¹ on the centres `kept`, factorised for one column."""

    kept: Tensor
    constant: float
    factor: Cholesky


class CenteredInverse(HessianInverse):
    """Moves each row to its nearest centre, which needs no Gram matrix of rows.

    With D the curvature that each centre gathers, H ≈ K·D·K + alpha·K. By Woodbury's identity,
    alpha times its inverse is K⁻¹ − (K + alpha·D⁻¹)⁻¹. The first term is factorised once.
    The second, the core, is each column's own. It takes only the centres where that column has
    much curvature, and more of them as the steps get harder. Both have the precision of the
    kernel entries.

    The intercept counts as a constant added to the kernel, large enough to leave it almost free.
    """

    def __init__(self, operator: Operator, costs: Costs, total_weight: float) -> None:
        super().__init__(operator, costs)
        self._n_centers = operator.basis.n_centers
        self._kernel = Cholesky.of_penalty(
            operator.penalty, operator.compute.dtype, self._n_centers
        )
        self._total_weight, self._jitter = total_weight, 0.0
        self._cores: list[_Core] = []
        self._allowance = costs.iteration
        self._alpha = self._core_alpha = 1.0
        # What the cores cost, and whether only memory kept them from being larger.
        self._build_cost, self._is_whole = 0.0, False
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

    def aim_at(self, alpha: float) -> None:
        """Factorise K, unless its factor already suits a fit that ends at this alpha."""
        # Weaker directions than this would show nothing but the rounding in the gradient.
        least = product_noise(self._operator) ** 2 * self._total_weight / (16 * alpha)
        least = min(max(least, 1e-10), 1e-3)
        if least > ALPHA_REACH * self._jitter:
            self._kernel.factorise(least_jitter=least)
            self._jitter = float((self._kernel.jitter / self._kernel.diagonal).max())
            self._cores = []

    def prepare(self, at: Curvature, alpha: float) -> None:
        self._alpha = alpha
        reached = self._core_alpha / ALPHA_REACH <= alpha <= self._core_alpha * ALPHA_REACH
        if not (self._cores and reached and self._spent < 2 * self._build_cost):
            self._build(at, max(self._build_cost, self._allowance / 2))

    def _build(self, at: Curvature, allowance: float) -> None:
        """Make the largest cores that fit in memory and take no longer than `allowance`."""
        self._cores, self._spent, self._core_alpha = [], 0.0, self._alpha
        masses = self._operator.curvature_by_center(at).cpu().numpy().T + 1e-12 * self._alpha
        if not np.isfinite(masses).all():
            raise FloatingPointError("The loss's curvature is not finite. Raise alpha.")
        self._masses = masses
        threshold, self._is_whole = _SLIGHT * self._alpha, True
        while True:
            sizes = np.minimum(masses / threshold, 1).sum(1)
            self._build_cost = sum(map(self._costs.core, sizes))
            if self._build_cost > allowance:
                self._is_whole = False
            elif np.sum(sizes**2) <= self._costs.core_entries:
                break
            threshold *= 1.2
        self._cores = [self._core(each, threshold) for each in masses]

    def _core(self, masses: np.ndarray, threshold: float) -> _Core:
        kernel, alpha, operator = self._kernel, self._alpha, self._operator
        positions, carried = thin_out(masses, threshold)
        kept = torch.from_numpy(positions).to(kernel.diagonal.device)
        scale = float(kernel.diagonal.mean())
        constant = float(scale + alpha / masses.sum()) * operator.basis.intercept
        # The two inverses must differ by more than their rounding.
        least = product_noise(operator) * self._n_centers**0.5 * scale / 4
        shift = kernel.diagonal.new_tensor(np.maximum(alpha / carried, least))
        factor = kernel.restricted(kept, constant, operator.compute)
        return _Core(kept, constant, factor.factorise(shift + kernel.jitter[kept]))

    def solve(self, residual: Tensor) -> Tensor:
        of_centers, of_intercept = residual[: self._n_centers], residual[self._n_centers :]
        dual, intercept = self._kernel.solve(of_centers), torch.empty_like(of_intercept)
        for k, (kept, constant, factor) in enumerate(self._cores):
            own = of_intercept[:, k]
            fitted = factor.solve((of_centers[kept, k] + constant * own.sum())[:, None])[:, 0]
            dual[kept, k] -= fitted
            intercept[:, k] = constant * (own - fitted.sum())
        # With cores made for another alpha, it is safer to overrate the distance to the minimum.
        return torch.cat([dual, intercept]) / min(self._alpha, self._core_alpha)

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
        """How much of the objective at `coef` may lie in directions that jitter dominates.

        The coefficients show what the steps have found there. Directions a tenth as strong as
        the jitter they do not find at all, and fitting the labels' noise in one gains up to 1/2.
        """
        pull = self._alpha * self._jitter_times(coef)
        found = float((pull * self.solve(pull)).sum())
        jitter = self._kernel.jitter.cpu().numpy()
        shares = self._kernel.jitter_shares().cpu().numpy()
        missed = shares * np.minimum(self._masses * jitter / (10 * self._alpha), 1)
        return (found + float(missed.sum())) / 2
