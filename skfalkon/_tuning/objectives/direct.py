"""The hold-out objective of a batch that is small enough to hold, written out in one piece.

It is the value and the gradient of `Holdout` under the squared loss, from one map of the rows,
one kernel block, one factorisation and one pullback. It never waits for a device: a failure
shows as NaN. Another regression loss takes a few factorisations, and the gradient is that of the
last, with its rows' weights and targets held still.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from ..._compat import cached_property
from ..._data import LocalRows
from ..._kernels import Matrix
from ..._losses import Loss
from ..._model import Basis
from ..._operators import Compute
from ..._operators.backends import Work, choose_backend
from ..._operators.gradients import KnownGradients
from ..._runtime.devices import exact_dtype
from ..._runtime.transfer import send
from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import floored_log
from .holdout import Holdout
from .ridges import OnAllRows, OnCenters, Scratch, reweighted, times


def _targets_and_weights(rows: LocalRows, device: torch.device) -> tuple[Tensor, Tensor]:
    both = send([np.c_[rows.targets(), rows.weights()]], device)
    return both[:, :-1], both[:, -1:]


def _stacked(parts: list[Matrix], device: torch.device) -> Tensor:
    """Rows from the host, and after them the centres that are being learned, if any."""
    if isinstance(parts[-1], Tensor):
        return torch.cat([_stacked(parts[:-1], device), parts[-1]])
    return send([X.toarray() if sp.issparse(X) else X for X in parts], device)


class DirectHoldout(Holdout):
    """`Holdout` for the losses that it `takes`, and the steps that it `serves`."""

    waits = False

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch(self.compute.device)

    def release(self) -> None:
        vars(self).pop("_scratch", None)

    @staticmethod
    def takes(loss: Loss, n_targets: int) -> bool:
        """All targets must have the same curvature, to share a factorisation."""
        return loss.quadratic or n_targets == 1

    @staticmethod
    def serves(compute: Compute, basis: Basis, n_entries: int) -> bool:
        """A stationary kernel's entries are at most 1, so that a fixed jitter is enough."""
        fits = 48 * n_entries <= compute.budget.total and len(compute.devices) == 1
        dense = not basis.input_map.keep_sparse
        return basis.kernel.stationary and dense and compute.reuse and fits

    def _scores(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        return self._step(values, batch)[1]

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        return self._step(values, batch)[0]

    def _step(self, values: Hyperparameters, batch: Minibatch) -> tuple[Tensor, Tensor]:
        """The objective, and the scores of the validation rows."""
        assert batch.validation is not None
        compute, device, fit, held = self.compute, self.compute.device, batch.fit, batch.validation
        basis, alpha = values.basis(batch.centers), values.alpha
        among_rows = basis.centers is batch.centers and batch.ends_with_centers
        on_all_rows = among_rows and basis.n_centers == fit.n_rows
        parts = [rows.features() for rows in (held, fit)]
        parts += [] if among_rows else [basis.centers]
        mapped = basis.input_map(_stacked(parts, device), compute.dtype)
        assert isinstance(mapped, Tensor)
        differentiate, moves_rows = torch.is_grad_enabled(), mapped.requires_grad

        with torch.no_grad():
            scratch, points = self._scratch, mapped.detach()
            centers = points[-basis.n_centers :]
            work = Work.of(centers, compute.dtype)
            make = choose_backend(compute.backend, basis.kernel, device, compute.n_entries, work)
            backend = make(basis.kernel, centers, compute.dtype, compute.budget.tiles)
            backend.careful = True  # Finding out whether it must be would wait for the device.
            if differentiate and moves_rows:
                block, pullback = backend.matrix_with_pullback(points)
            else:
                block = backend.matrix(points)
            kind, own = OnAllRows if on_all_rows else OnCenters, block[held.n_rows :]
            solve = partial(kind, own, alpha=alpha, intercept=basis.intercept, scratch=scratch)
            ridge = reweighted(self.loss, *_targets_and_weights(fit, device), solve)
            features = block[: held.n_rows].to(exact_dtype(compute.dtype, device))
            scores = times(features, ridge.coef[:-1]) + ridge.coef[-1]
            value, of_scores = self._validate(scores, *_targets_and_weights(held, device))
            if not differentiate:
                return value, scores
            of_intercept = of_scores.sum(0, keepdim=True) * basis.intercept
            of_coef = torch.cat([times(features.T, of_scores), of_intercept])
            left, right, of_alpha = ridge.slopes(of_coef, of_scores)
            inputs, gradients = [alpha], [of_alpha]
            if moves_rows:
                of_points, of_centers, _ = pullback(left, right)
                of_points[-basis.n_centers :] += of_centers
                inputs, gradients = [alpha, mapped], [of_alpha, of_points]
        return KnownGradients.apply(value, gradients, *inputs), scores

    def _validate(self, scores: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm of the mean loss, and its gradient for the scores."""
        loss = self.loss
        weights = weights * (loss.quoted_factor / (weights.sum() * scores.shape[1]))
        value = floored_log(loss(scores, targets, weights))
        return value, loss.gradient(scores, targets) * (weights / value.exp())
