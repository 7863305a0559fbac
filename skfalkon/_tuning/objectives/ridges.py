"""The fits of a direct step: weighted ridge regressions on a kernel block, and their gradients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._losses import Loss, RobustLoss
from ..._runtime.gram import gram_of

# Added to the diagonal of the centres' matrix, which rounding can leave slightly indefinite.
_NUGGET = {torch.float32: 2e-5, torch.float64: 1e-12}
# The same for the normal equations, as a share of their diagonal.
_JITTER = 1e-14
# A robust loss's damping in each of the fits of one step. More fits learn no better kernel.
_DAMPINGS = 1.0, 0.5, 0.5


class Scratch:
    """Arrays that each step uses again, since fresh memory is slow to touch."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._arrays: dict[tuple[str, torch.dtype], Tensor] = {}

    def __call__(
        self, name: str, shape: Sequence[int], dtype: torch.dtype = torch.float64
    ) -> Tensor:
        size, array = math.prod(shape), self._arrays.get((name, dtype))
        if array is None or len(array) < size:
            array = self._arrays[name, dtype] = torch.empty(size, dtype=dtype, device=self._device)
        return array[:size].view(*shape)


class Slopes(NamedTuple):
    """A loss's gradient for the kernel block, as left·rightᵀ, and for alpha."""

    left: Tensor
    right: Tensor
    alpha: Tensor


@dataclass(eq=False)
class Ridge(ABC):
    """A weighted ridge fit. Coefficients have a last row for the intercept, which may be zero."""

    block: Tensor
    targets: Tensor
    weights: Tensor
    alpha: Tensor
    intercept: bool
    scratch: Scratch
    coef: Tensor = field(init=False)

    @abstractmethod
    def __post_init__(self) -> None:
        """Solve for `coef`."""

    def _factorise(self, matrix: Tensor) -> None:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        self._factor = factor
        self._factor.diagonal().masked_fill_(failed != 0, torch.nan)

    def _solve(self, rhs: Tensor) -> Tensor:
        # torch.cholesky_solve would copy the factor.
        half = torch.linalg.solve_triangular(self._factor, rhs, upper=False)
        return torch.linalg.solve_triangular(self._factor.T, half, upper=True)  # type: ignore[no-any-return]

    @abstractmethod
    def scores(self) -> Tensor:
        """The scores of the rows that it was fitted on."""

    @abstractmethod
    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> Slopes:
        """Given the loss's gradient for the coefficients, and for the validation scores.

        The rows of `left` are those of the validation rows, followed by the block's own.
        """


class OnAllRows(Ridge):
    """Every row is a centre, so (K + alpha·W⁻¹)·c + b = y, with Σc = 0 if there is a b."""

    def __post_init__(self) -> None:
        self._shift = self.alpha / self.weights + _NUGGET[self.block.dtype]
        matrix = self.scratch("centers", self.block.shape).copy_(self.block)
        matrix.diagonal().add_(self._shift[:, 0])
        self._factorise(matrix)
        solved = self._solve(torch.cat([self.targets, torch.ones_like(self.weights)], dim=1))
        self._of_ones = solved[:, -1:]
        self.coef = self._constrained(solved[:, :-1], 0.0)

    def _constrained(self, solved: Tensor, total: Tensor | float) -> Tensor:
        """The solution whose coefficients add up to `total`, from that without an intercept."""
        bias = (solved.sum(0, keepdim=True) - total) / self._of_ones.sum() * self.intercept
        return torch.cat([solved - self._of_ones * bias, bias])

    def scores(self) -> Tensor:
        return self.targets - self._shift * self.coef[:-1]

    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> Slopes:
        adjoint = self._constrained(self._solve(of_coef[:-1]), of_coef[-1])[:-1]
        dual = self.coef[:-1]
        of_alpha = -(adjoint * dual / self.weights).sum()
        return Slopes(torch.cat([of_scores, -adjoint]), dual, of_alpha)


class OnCenters(Ridge):
    """The normal equations (ΦᵀWΦ + alpha·P)·c = ΦᵀWy. The block's last rows are the centres'."""

    def __post_init__(self) -> None:
        block, scratch, self._roots = self.block, self.scratch, self.weights.sqrt()
        n_rows, n_centers = len(self.targets), block.shape[1]
        self._penalty = scratch("centers", (n_centers, n_centers)).copy_(block[n_rows:])
        self._penalty.diagonal().add_(_NUGGET[block.dtype])
        self._targets = self.targets * self._roots
        self._features = features = scratch("fit", (n_rows, n_centers + 1))
        features[:, :-1], features[:, -1] = block[:n_rows], float(self.intercept)
        matrix = gram_of(features.mul_(self._roots))
        matrix[:-1, :-1].addcmul_(self._penalty, self.alpha)
        matrix[-1, -1] += float(not self.intercept)
        matrix.diagonal().mul_(1 + _JITTER)
        self._factorise(matrix)
        self.coef = self._solve((self._targets.T @ features).T)

    def scores(self) -> Tensor:
        return self._features @ self.coef / self._roots

    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> Slopes:
        adjoint, n_targets = self._solve(of_coef), self.coef.shape[1]
        of_fit = self._features @ torch.cat([adjoint, self.coef], dim=1)
        of_fit[:, n_targets:] -= self._targets
        dual, adjoint = self.coef[:-1], adjoint[:-1]
        others = (
            torch.nn.functional.pad(part, (0, n_targets))
            for part in (of_scores, -self.alpha * adjoint)
        )
        left = torch.cat([next(others), -self._roots * of_fit, next(others)])
        of_alpha = -(adjoint * (self._penalty @ dual)).sum()
        return Slopes(left, torch.cat([dual, adjoint], dim=1), of_alpha)


def reweighted(
    loss: Loss, targets: Tensor, weights: Tensor, fit: Callable[[Tensor, Tensor], Ridge]
) -> Ridge:
    """The last of a few Newton steps under a loss of one target, each of which is a ridge fit.

    A robust loss starts from scores that equal the targets, and a count's from halfway between
    those and their mean. The steps are damped enough to need no search for their length.
    """
    if loss.quadratic:
        return fit(targets, weights)
    scores, steps = targets, [loss.damped()] * len(_DAMPINGS)
    if isinstance(loss, RobustLoss):
        steps = [replace(loss, damping=damping) for damping in _DAMPINGS]
    else:
        mean = (weights * targets).sum() / weights.sum()
        scores = ((targets + mean) / 2).clamp(min=1e-15).log()
    for step in steps:
        curvature = step.curvature(scores, targets, weights).weights
        ridge = fit(scores - weights * loss.gradient(scores, targets) / curvature, curvature)
        scores = ridge.scores()
    return ridge
