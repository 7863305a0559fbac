"""Generalised cross-validation: leave-one-out with every row given the mean leverage."""

from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import floored_log
from .probes import ProbingObjective


class GeneralisedCrossValidation(ProbingObjective):
    """The logarithm of mean((y − Hy)²) / (1 − tr H / n)², with a weighted mean."""

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        fit = self.smoother(values, batch)
        error = fit.squared_error() / (fit.weight * fit.n_targets)
        freedom = (1 - fit.degrees_of_freedom() / fit.n_rows).clamp(min=1e-12)
        return fit.differentiable(floored_log(error / freedom.square()))
