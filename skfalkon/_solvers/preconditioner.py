"""An approximate inverse of H = ΦᵀWΦ + alpha·P that looks at the centres alone."""

import torch
from torch import Tensor

from .._operators import Operator
from .base import ALPHA_REACH, product_noise
from .cholesky import Cholesky
from .costs import Costs

# The shift lies between these multiples of μ, and at this share of K's small pivots if it can.
_LEAST_SHIFT, _MOST_SHIFT, _SHARE_OF_PIVOTS = 0.4, 3.0, 0.25
# With fewer centres, their pivots are too few to extrapolate from.
_ENOUGH_PIVOTS = 600
# A centre's weight grows as this power of its entry on the diagonal of K⁻¹.
_EMPHASIS = 0.125


class CenterPreconditioner:
    """Falkon's preconditioner, in one factorisation.

    Falkon lets the centres stand for all rows: H ≈ ρ·K(K + μ·I), where ρ is the weight
    per centre and μ = alpha/ρ. That takes two factorisations and a product. The square
    ρ·(K + 0.4·μ·I)² takes one, and in measurements as many iterations: it is far off
    only where K's eigenvalues are well below μ, and the penalty has settled those.

    Between the centres, K's weakest directions swing more than ρ·K² says, most of all for a
    smooth kernel. So the shift is raised if few pivots are that small, and centres that the
    others explain well count for more.
    """

    def __init__(self, operator: Operator, costs: Costs, total_weight: float) -> None:
        self._operator, self._costs = operator, costs
        self._n_centers = operator.basis.n_centers
        self._density = total_weight / self._n_centers
        self._factor = Cholesky.of_penalty(
            operator.penalty, operator.compute.dtype, self._n_centers
        )
        self._least = (
            product_noise(operator) * self._n_centers**0.5 * float(self._factor.diagonal.mean())
        )
        self._small_pivot = self._forecast_small_pivot()
        self._shift: float | None = None

    def _forecast_small_pivot(self) -> float:
        """The lowest decile of K's last pivots, by a power law through its first third's."""
        compute, size = self._operator.compute, self._n_centers // 3
        if self._n_centers < _ENOUGH_PIVOTS or compute.budget.spilled:
            return 0.0
        first = self._factor.restricted(torch.arange(size, device=compute.device), 0.0, compute)
        pivots = first.factorise(self._least).lower.diagonal().square()
        early, late = pivots[size // 4 : size // 2], pivots[size // 2 :]
        # Two more doublings lead from the middle of the late pivots to the end.
        return float(late.quantile(0.1) * (late.median() / early.median()).clamp(max=1) ** 2)

    def factorise(self, alpha: float) -> None:
        """Get ready for another alpha; the factor stays if its shift is close enough."""
        mu = alpha / self._density
        wanted = min(max(_SHARE_OF_PIVOTS * self._small_pivot, _LEAST_SHIFT * mu), _MOST_SHIFT * mu)
        shift, known = max(wanted, self._least), self._shift
        # Too small a shift only costs iterations, which may be cheaper than a factorisation.
        costly = self._costs.factorisation(self._n_centers) > 8 * self._costs.iteration
        reach = ALPHA_REACH**2 if costly else ALPHA_REACH
        if known is None or not shift / reach <= known <= max(shift, _MOST_SHIFT * mu):
            self._factor.factorise(shift)
            self._shift, self._precisions = shift, self._factor.inverse_diagonal()[:, None]
            emphasis = self._precisions**_EMPHASIS
            self._weights = self._density * emphasis / emphasis.log().mean().exp()
            known = shift
        used = known + float(self._factor.jitter.mean())
        self._excess = self._density * used**2 if used > 1.1 * _MOST_SHIFT * mu else 0.0
        if self._operator.basis.intercept:
            self._level = self._level_for(alpha, used)

    def _level_for(self, alpha: float, shift: float) -> Tensor:
        """The intercept less the centres' interpolant of it, scaled to a curvature of 1.

        The centres alone cannot tell the two apart. At another row the interpolant misses by
        about as much as at a centre that is left out, which takes no pass to find.
        """
        ones = torch.ones_like(self._precisions)
        interpolant = self._factor.solve(ones)
        level = torch.cat([-interpolant, ones[:1]])
        at_centers = (shift * interpolant).square().sum()
        elsewhere = (interpolant / self._precisions).square().sum()
        misses = at_centers.lerp(elsewhere, max(0.0, 1 - self._n_centers / self._operator.n_rows))
        penalty = (interpolant * (1 - shift * interpolant)).sum().clamp(min=0)
        noise = torch.finfo(self._operator.compute.dtype).eps ** 2 * level.square().sum()
        curvature = self._density * misses.clamp(min=noise * self._n_centers) + alpha * penalty
        return level / curvature.sqrt()

    def solve(self, residual: Tensor) -> Tensor:
        result = torch.zeros_like(residual)
        once = self._factor.solve(residual[: self._n_centers])
        result[: self._n_centers] = self._factor.solve(once / self._weights)
        if self._operator.basis.intercept:
            result += self._level * (self._level * residual).sum(0)
        return result

    def penalty_product(self, vectors: Tensor) -> Tensor:
        """P·vectors, as exactly as the operator's own products."""
        return self._factor.penalty_product(self._operator.penalty, vectors)

    def hidden(self, coef: Tensor) -> Tensor:
        """How much of the objective at `coef` lies in directions that jitter dominates."""
        if not self._excess:
            return torch.zeros_like(coef[0])
        return (
            self._factor.solve(self._excess * coef[: self._n_centers]).square().sum(0)
            / self._density
        )
