"""Leave-one-out cross-validation, without a single refit."""

import torch
from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import Objective, floored_log
from .exact import ExactSmoother


def _left_out_loss(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    fitted, roots = scores.tensor_split([targets.shape[1]], dim=1)
    leverage = weights * torch.linalg.vector_norm(roots, dim=1, keepdim=True).square()
    return (weights * ((fitted - targets) / (1 - leverage).clamp(min=1e-12)).square()).sum()


class LeaveOneOut(Objective):
    """The logarithm of the weighted mean of ((y − Hy)ᵢ / (1 − Hᵢᵢ))².

    That is each row's error under a fit without it and all its weight, on the same centres.
    """

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        fit = ExactSmoother(values, batch, self.compute)
        columns = torch.cat([fit.coef(), fit.inverse_root()], dim=1)
        total = fit.operator.row_sum(_left_out_loss, columns)
        return fit.differentiable(floored_log(total / (fit.weight * fit.n_targets)))
