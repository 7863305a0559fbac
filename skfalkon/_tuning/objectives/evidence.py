"""The marginal likelihood of a sparse Gaussian process, by Titsias's (2009) lower bound."""

import math

from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import Objective, floored_log
from .exact import ExactSmoother


class Evidence(Objective):
    """Twice the negative bound for each row and target, less a constant.

    A target is N(b, s·(Q + alpha·W⁻¹)), and the bound takes T / (2·alpha) off its log
    density. Each target's signal variance s is set to its best value. The intercept b has
    a flat prior, which uses up one row, as in restricted maximum likelihood.
    """

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        fit = ExactSmoother(values, batch, self.compute)
        intercept = values.space.intercept
        occam = fit.log_determinant() - intercept * math.log(fit.weight)
        cost = (occam + fit.lost_variance() / fit.alpha) / max(1, fit.n_rows - intercept)
        return fit.differentiable(floored_log(fit.data_fit() / fit.weight).mean() + cost)
