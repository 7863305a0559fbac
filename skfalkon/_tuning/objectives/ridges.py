"""The fits of a direct step: weighted ridge regressions on a kernel block, and their gradients."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..._losses import Loss, RobustLoss, TweedieLoss
from ..._runtime.devices import exact_dtype
from ..._runtime.gram import gram_of

# Added to the diagonal of the centres' matrix, which rounding can leave slightly indefinite.
_NUGGET = {torch.float32: 2e-5, torch.float64: 1e-12}
# The same for the normal equations, as a share of their diagonal.
_JITTER = 1e-14
# Normal equations summed in float32 get this share instead, which outweighs their rounding.
# They are used while it makes up no more than the second share of their pivots, on average.
_ROUGH_JITTER, _MOST_OF_PIVOTS = 1e-6, 0.1
# K plus a shift on its diagonal is factorised in float32 if that shift is at least this.
_LEAST_ROUGH_SHIFT = 2e-3
# A robust loss's damping in each of the fits of one step. More fits learn no better kernel.
_DAMPINGS = 1.0, 0.5, 0.5


def times(matrix: Tensor, vectors: Tensor) -> Tensor:
    """matrix·vectors in float64, from a product in the matrix's precision."""
    # A CPU multiplies by a few rows several times as fast as by a few columns.
    return (vectors.T.to(matrix.dtype).contiguous() @ matrix.T).T.double()


class Scratch:
    """Arrays that each step uses again, since fresh memory is slow to touch."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        #: Whether float32 is still to be tried for normal equations. Judging that takes a wait.
        self.may_round = (
            device.type == "cpu" and exact_dtype(torch.float32, device) == torch.float32
        )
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
        half = torch.linalg.solve_triangular(self._factor, rhs.to(self._factor), upper=False)
        solved: Tensor = torch.linalg.solve_triangular(self._factor.T, half, upper=True)
        return solved.double()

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
        scratch = self.scratch
        # The shift is a floor under the eigenvalues. A high one outweighs float32's rounding.
        rough = scratch.may_round and self._shift.min() >= _LEAST_ROUGH_SHIFT
        dtype = torch.float32 if rough else torch.float64
        matrix = scratch("centers", self.block.shape, dtype).copy_(self.block)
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
    """The normal equations (ΦᵀWΦ + alpha·P)·c = ΦᵀWy.

    The block's first rows are those to fit, and its last rows the centres'. The two may overlap.
    """

    def __post_init__(self) -> None:
        block, scratch, self._roots = self.block, self.scratch, self.weights.sqrt()
        self._targets, self._centers = self.targets * self._roots, block[-block.shape[1] :]
        # What the features share goes to the intercept, so that their sums keep more digits.
        self._means = self._centers.mean(0) * self.intercept
        if scratch.may_round and block.dtype == torch.float32:
            jitter = self._set_up(torch.float32, _ROUGH_JITTER)
            shares = jitter / self._factor.diagonal().square()
            scratch.may_round = bool(shares.mean() <= _MOST_OF_PIVOTS)
        if not (scratch.may_round and block.dtype == torch.float32):
            self._set_up(torch.float64, _JITTER)
        self._solution = self._solve(times(self._features.T, self._targets))
        dual, level = self._solution[:-1], self._solution[-1:]
        self.coef = torch.cat([dual, level - self._means.double() @ dual])

    def _set_up(self, dtype: torch.dtype, share: float) -> Tensor:
        """Make the features and factorise their equations. Returns the jitter."""
        n_rows, n_centers = len(self.targets), len(self._centers)
        self._features = features = self.scratch("fit", (n_rows, n_centers + 1), dtype)
        torch.sub(self.block[:n_rows], self._means, out=features[:, :-1])
        features[:, -1] = float(self.intercept)
        matrix = gram_of(features.mul_(self._roots.to(dtype))).double()
        jitter = share * matrix.diagonal()
        matrix[:-1, :-1].addcmul_(self._centers, self.alpha)
        matrix.diagonal().add_(jitter)[:-1].add_(self.alpha * _NUGGET[self.block.dtype])
        matrix[-1, -1] += float(not self.intercept)
        self._factorise(matrix)
        return jitter

    def scores(self) -> Tensor:
        return times(self._features, self._solution) / self._roots

    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> Slopes:
        of_dual = of_coef[:-1] - self._means[:, None] * of_coef[-1:]
        adjoint, n_targets = self._solve(torch.cat([of_dual, of_coef[-1:]])), self.coef.shape[1]
        of_fit = times(self._features, torch.cat([adjoint, self._solution], dim=1))
        of_fit[:, n_targets:] -= self._targets
        dual, adjoint = self.coef[:-1], adjoint[:-1]
        left = of_fit.new_zeros((len(of_scores) + len(self.block), 2 * n_targets))
        left[: len(of_scores), :n_targets] = of_scores
        left[len(of_scores) :][: len(of_fit)].addcmul_(self._roots, of_fit, value=-1)
        left[-len(dual) :, :n_targets].addcmul_(self.alpha, adjoint, value=-1)
        penalised = self._centers.double() @ dual + _NUGGET[self.block.dtype] * dual
        return Slopes(left, torch.cat([dual, adjoint], dim=1), -(adjoint * penalised).sum())


def reweighted(
    loss: Loss, targets: Tensor, weights: Tensor, fit: Callable[[Tensor, Tensor], Ridge]
) -> Ridge:
    """The last of a few Newton steps under a loss of one target, each of which is a ridge fit.

    The scores start at the targets. Those that may be zero under a log link are first moved towards
    their mean, a count's halfway. The steps are damped enough to need no search for their length.
    """
    if loss.quadratic:
        return fit(targets, weights)
    scores, steps = targets, [loss.damped()] * len(_DAMPINGS)
    if isinstance(loss, RobustLoss):
        steps = [replace(loss, damping=damping) for damping in _DAMPINGS]
    elif isinstance(loss, TweedieLoss):
        mean = (weights * targets).sum() / weights.sum()
        scores = targets.lerp(mean, 1 - loss.power / 2).clamp(min=1e-15).log()
    for step in steps:
        curvature = step.curvature(scores, targets, weights).weights
        ridge = fit(scores - weights * loss.gradient(scores, targets) / curvature, curvature)
        scores = ridge.scores()
    return ridge
