"""The hold-out objective of a batch that is small enough to hold, written out in one piece.

It is the value and the gradient of `Holdout` under the squared loss, from one map of the rows,
one kernel block, one factorisation and one pullback. It never waits for a device: a failure
shows as NaN.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from ...._data import LocalRows
from ...._kernels import to_dense
from ...._losses import Loss
from ...._model import Basis
from ...._operators import Compute
from ...._operators.backends import Work, choose_backend
from ...._operators.gradients import KnownGradients
from ...._runtime.devices import exact_dtype
from ...._runtime.gram import gram_of
from ..batches import Minibatch
from ..hyperparameters import Hyperparameters
from .base import floored_log
from .holdout import Holdout

# Added to the diagonal of the centres' matrix, which rounding can leave slightly indefinite.
_NUGGET = {torch.float32: 2e-5, torch.float64: 1e-12}
# The same for the normal equations, as a share of their diagonal.
_JITTER = 1e-14


class _Scratch:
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


class _Slopes(NamedTuple):
    """A loss's gradient for the kernel block, as left·rightᵀ, and for alpha."""

    left: Tensor
    right: Tensor
    alpha: Tensor


class _Ridge(ABC):
    """A weighted ridge fit. Coefficients have a last row for the intercept, which may be zero."""

    coef: Tensor

    def _factorise(self, matrix: Tensor) -> None:
        factor, failed = torch.linalg.cholesky_ex(matrix)
        self._factor = factor
        self._factor.diagonal().masked_fill_(failed != 0, torch.nan)

    def _solve(self, rhs: Tensor) -> Tensor:
        # torch.cholesky_solve would copy the factor.
        half = torch.linalg.solve_triangular(self._factor, rhs, upper=False)
        return torch.linalg.solve_triangular(self._factor.T, half, upper=True)  # type: ignore[no-any-return]

    @abstractmethod
    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> _Slopes:
        """Given the loss's gradient for the coefficients, and for the validation scores.

        The rows of `left` are those of the validation rows, followed by the block's own.
        """


class _OnAllRows(_Ridge):
    """Every row is a centre, so (K + alpha·W⁻¹)·c + b = y, with Σc = 0 if there is a b."""

    def __init__(
        self,
        block: Tensor,
        targets: Tensor,
        weights: Tensor,
        alpha: Tensor,
        intercept: bool,
        scratch: _Scratch,
    ) -> None:
        self._weights, self._intercept = weights, intercept
        matrix = scratch("centers", block.shape).copy_(block)
        matrix.diagonal().add_(alpha / weights[:, 0] + _NUGGET[block.dtype])
        self._factorise(matrix)
        solved = self._solve(torch.cat([targets, torch.ones_like(weights)], dim=1))
        self._of_ones = solved[:, -1:]
        self.coef = self._constrained(solved[:, :-1], 0.0)

    def _constrained(self, solved: Tensor, total: Tensor | float) -> Tensor:
        """The solution whose coefficients add up to `total`, from that without an intercept."""
        bias = (solved.sum(0, keepdim=True) - total) / self._of_ones.sum() * self._intercept
        return torch.cat([solved - self._of_ones * bias, bias])

    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> _Slopes:
        adjoint = self._constrained(self._solve(of_coef[:-1]), of_coef[-1])[:-1]
        dual = self.coef[:-1]
        of_alpha = -(adjoint * dual / self._weights).sum()
        return _Slopes(torch.cat([of_scores, -adjoint]), dual, of_alpha)


class _OnCenters(_Ridge):
    """The normal equations (ΦᵀWΦ + alpha·P)·c = ΦᵀWy. The block's last rows are the centres'."""

    def __init__(
        self,
        block: Tensor,
        targets: Tensor,
        weights: Tensor,
        alpha: Tensor,
        intercept: bool,
        scratch: _Scratch,
    ) -> None:
        n_rows, n_centers = len(targets), block.shape[1]
        self._roots, self._alpha = weights.sqrt(), alpha
        self._penalty = scratch("centers", (n_centers, n_centers)).copy_(block[n_rows:])
        self._penalty.diagonal().add_(_NUGGET[block.dtype])
        self._targets = targets * self._roots
        self._features = features = scratch("fit", (n_rows, n_centers + 1))
        features[:, :-1], features[:, -1] = block[:n_rows], float(intercept)
        matrix = gram_of(features.mul_(self._roots))
        matrix[:-1, :-1].addcmul_(self._penalty, alpha)
        matrix[-1, -1] += float(not intercept)
        matrix.diagonal().mul_(1 + _JITTER)
        self._factorise(matrix)
        self.coef = self._solve((self._targets.T @ features).T)

    def slopes(self, of_coef: Tensor, of_scores: Tensor) -> _Slopes:
        adjoint, n_targets = self._solve(of_coef), self.coef.shape[1]
        of_fit = self._features @ torch.cat([adjoint, self.coef], dim=1)
        of_fit[:, n_targets:] -= self._targets
        dual, adjoint = self.coef[:-1], adjoint[:-1]
        others = (
            torch.nn.functional.pad(part, (0, n_targets))
            for part in (of_scores, -self._alpha * adjoint)
        )
        left = torch.cat([next(others), -self._roots * of_fit, next(others)])
        of_alpha = -(adjoint * (self._penalty @ dual)).sum()
        return _Slopes(left, torch.cat([dual, adjoint], dim=1), of_alpha)


def _targets_and_weights(rows: LocalRows, device: torch.device) -> tuple[Tensor, Tensor]:
    targets, weights = rows.targets(slice(None)), rows.weights(slice(None))[:, None]
    return torch.from_numpy(targets).to(device), torch.from_numpy(weights).to(device)


class DirectHoldout(Holdout):
    """`Holdout` for the cases that `serves` names."""

    @cached_property
    def _scratch(self) -> _Scratch:
        return _Scratch(self.compute.device)

    def release(self) -> None:
        vars(self).pop("_scratch", None)

    @staticmethod
    def serves(compute: Compute, loss: Loss, basis: Basis, n_entries: int) -> bool:
        """A stationary kernel's entries are at most 1, so that a fixed jitter is enough."""
        fits = 48 * n_entries <= compute.budget.total and len(compute.devices) == 1
        dense = not basis.input_map.keep_sparse
        return loss.quadratic and basis.kernel.stationary and dense and compute.reuse and fits

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        assert batch.validation is not None
        compute, device, fit, held = self.compute, self.compute.device, batch.fit, batch.validation
        basis, alpha = values.basis(batch.centers), values.alpha
        on_all_rows = basis.centers is batch.centers and basis.n_centers == fit.n_rows
        parts = [rows.features(slice(None)) for rows in (held, fit)]
        parts += [] if on_all_rows else [basis.centers]
        mapped = basis.input_map(torch.cat([to_dense(X, device) for X in parts]), compute.dtype)
        assert isinstance(mapped, Tensor)
        differentiate, moves_rows = torch.is_grad_enabled(), mapped.requires_grad

        with torch.no_grad():
            scratch, points = self._scratch, mapped.detach()
            centers = points[-basis.n_centers :]
            work = Work.of(centers, compute.dtype)
            make = choose_backend(compute.backend, basis.kernel, device, compute.n_entries, work)
            backend = make(basis.kernel, centers, compute.dtype, compute.budget.tiles)
            block, pullback = backend.matrix_with_pullback(points)
            ridge = (_OnAllRows if on_all_rows else _OnCenters)(
                block[held.n_rows :],
                *_targets_and_weights(fit, device),
                alpha,
                basis.intercept,
                scratch,
            )
            features = scratch("held", (held.n_rows, basis.n_centers)).copy_(block[: held.n_rows])
            scores = torch.addmm(ridge.coef[-1], features, ridge.coef[:-1])
            value, of_scores = self._validate(scores, *_targets_and_weights(held, device))
            if not differentiate:
                return value
            of_intercept = of_scores.sum(0, keepdim=True) * basis.intercept
            of_coef = torch.cat([(of_scores.T @ features).T, of_intercept])
            left, right, of_alpha = ridge.slopes(of_coef, of_scores)
            inputs, gradients = [alpha], [of_alpha]
            if moves_rows:
                exact = exact_dtype(compute.dtype, device)
                weights = scratch("weights", block.shape, exact)
                found = pullback(torch.mm(left.to(exact), right.to(exact).T, out=weights))
                of_points = found.rows.double()
                of_points[-basis.n_centers :] += found.centers
                inputs, gradients = [alpha, mapped], [of_alpha, of_points]
        result: Tensor = KnownGradients.apply(value, gradients, *inputs)
        return result

    def _validate(self, scores: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of the mean loss, and its gradient for the scores."""
        loss = self.loss
        weights = weights * (loss.quoted_factor / (weights.sum() * scores.shape[1]))
        value = floored_log(loss(scores, targets, weights))
        return value, loss.gradient(scores, targets) * (weights / value.exp())
