"""An approximate inverse of H = ΦᵀWΦ + alpha·P that looks at the centres alone."""

import torch
from torch import Tensor

from .._operators import Operator
from .base import product_noise
from .cholesky import Cholesky


class CenterPreconditioner:
    """Falkon's preconditioner, in one factorisation.

    Falkon lets the centres stand for all rows: H ≈ ρ·K(K + μ·I), where ρ is the weight
    per centre and μ = alpha/ρ. That takes two factorisations and a product. The square
    ρ·(K + 0.4·μ·I)² takes one, and in measurements as many iterations: it is far off
    only where K's eigenvalues are well below μ, and the penalty has settled those.
    """

    def __init__(self, operator: Operator, total_weight: float) -> None:
        self._operator = operator
        self._n_centers = operator.basis.n_centers
        self._density = total_weight / self._n_centers
        self._factor = Cholesky.of_penalty(
            operator.penalty, operator.compute.dtype, self._n_centers
        )

    def factorise(self, alpha: float) -> None:
        shift = 0.4 * alpha / self._density
        least = (
            product_noise(self._operator)
            * self._n_centers**0.5
            * float(self._factor.diagonal.mean())
        )
        self._factor.factorise(max(shift, least))
        used = max(shift, least) + float(self._factor.jitter.mean())
        self._excess = self._density * used**2 if used > 3 * shift else 0.0
        if self._operator.basis.intercept:
            # The centres alone cannot tell the intercept from their own interpolant of
            # a constant, so one product measures H along the difference of the two.
            ones = torch.ones_like(self._factor.diagonal[:, None]).double()
            level = torch.cat([-self._factor.solve(ones), ones[:1]])
            image = self._operator.normal_product(level) + alpha * self._operator.penalty.matmul(
                level
            )
            noise = torch.finfo(self._operator.compute.dtype).eps ** 2 * level.square().sum()
            curvature = (level * image).sum().clamp(min=noise * self._density * self._n_centers)
            self._level = level / curvature.sqrt()

    def solve(self, residual: Tensor) -> Tensor:
        result = torch.zeros_like(residual)
        once = self._factor.solve(residual[: self._n_centers])
        result[: self._n_centers] = self._factor.solve(once) / self._density
        if self._operator.basis.intercept:
            result += self._level * (self._level * residual).sum(0)
        return result

    def hidden(self, coef: Tensor) -> Tensor:
        """How much of the objective at `coef` lies in directions that jitter dominates."""
        if not self._excess:
            return torch.zeros_like(coef[0])
        return (
            self._factor.solve(self._excess * coef[: self._n_centers]).square().sum(0)
            / self._density
        )
