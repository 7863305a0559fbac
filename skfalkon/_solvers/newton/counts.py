"""Newton's method for counts and amounts, whose loss and curvature grow with their mean."""

from torch import Tensor

from ..._compat import cached_property
from .solver import NewtonSolver

#: The mean that is predicted if every count is zero.
NO_COUNTS = 1e-15


def constant_scores(means: Tensor) -> Tensor:
    """The scores that predict these means under a log link."""
    return means.where(means > 0, NO_COUNTS).log()


def _totals(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (weights * targets).sum(0)


class CountSolver(NewtonSolver):
    """Starts from the best constant, and takes the curvature there for the rows' weight."""

    @cached_property
    def _means(self) -> Tensor:
        """The mean of each target that it fits."""
        totals = self._operator.row_totals(_totals, self._zeros(self._costs.n_targets))
        return self._loss.own_columns(totals) / self._total_weight

    @cached_property
    def _mass(self) -> float:
        return self._total_weight * self._loss.usual_curvature(float(self._means.mean()))

    def _origin(self, n_targets: int) -> Tensor:
        coef = self._zeros(n_targets)
        coef[self._operator.basis.n_centers :] = constant_scores(self._means)
        return coef
