"""The complexity-regularised bound on the test error of Meanti et al. (2022)."""

from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import floored_log
from .probes import ProbingObjective


class Complexity(ProbingObjective):
    """The logarithm of (tr H + D + T·D / (n·alpha)) / n.

    D is the mean over the targets, for weights of mean 1.
    """

    def __call__(self, values: Hyperparameters, batch: Minibatch) -> Tensor:
        fit = self.smoother(values, batch)
        inflation = 1 + fit.lost_variance() / (fit.n_rows * fit.alpha)
        error = inflation * fit.data_fit().mean() / fit.weight
        return fit.differentiable(floored_log(fit.degrees_of_freedom() / fit.n_rows + error))
