"""The one seam between the rows and everything else.

An operator owns rows (X, targets Y and weights W) and a basis Φ, and gives out sums
over the rows whose size depends on the number of centres alone. Such sums add up over
shards, so several devices or machines are an operator made of operators.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from torch import Tensor

from .._compat import cached_property
from .._losses import Loss
from .._model import Basis
from .compute import Compute
from .gradients import Gradients, differentiable
from .penalty import Penalty

# Maps scores Φ·coef, targets and weights (a column) to a sum over those rows.
RowFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


class Curvature(NamedTuple):
    """Asks for the Hessian of a loss at `coef`, in place of the row weights."""

    loss: Loss
    coef: Tensor


class NormalEquations(NamedTuple):
    """ΦᵀWΦ (its upper triangle), ΦᵀWY, and each target's ΣwY²."""

    gram: Tensor
    rhs: Tensor
    squares: Tensor


class Operator(ABC):
    """Sums over rows. Arguments and results are float64, on `compute.device`."""

    basis: Basis
    compute: Compute
    n_rows: int
    backend_name: str

    @cached_property
    def penalty(self) -> Penalty:
        """The kernel matrix of the centres."""
        return Penalty(self.basis, self.compute)

    @abstractmethod
    def residual_product(self, coef: Tensor) -> tuple[Tensor, Tensor]:
        """ΦᵀW(Φ·coef − Y), and each target's weighted sum of squared residuals."""

    @abstractmethod
    def normal_product(self, vectors: Tensor, at: Curvature | None = None) -> Tensor:
        """ΦᵀWΦ·vectors."""

    @abstractmethod
    def normal_equations(self, whitener: Tensor | None = None) -> NormalEquations:
        """The normal equations of Φ, or of Φ·L⁻ᵀ for a lower triangular `whitener` L."""

    @abstractmethod
    def sketched_gram(
        self, fraction: float, seed: int, at: Curvature | None, whitener: Tensor | None
    ) -> Tensor:
        """An estimate of ΦᵀWΦ's upper triangle, for `fraction` of its arithmetic.

        The rows are added up with random signs into that fraction of their number, so
        unlike a subsample it misses no rare or heavy row. A curvature is averaged over
        the columns. `whitener` is as for `normal_equations`.
        """

    @abstractmethod
    def curvature_by_center(self, at: Curvature) -> Tensor:
        """For each centre and column, the total curvature of the rows nearest to that centre.

        The nearest centre is the one with the largest kernel value.
        """

    @abstractmethod
    def loss_gradient(self, loss: Loss, coef: Tensor) -> tuple[Tensor, Tensor]:
        """Σ w·loss at `coef`, and its gradient."""

    @abstractmethod
    def losses_along(
        self, loss: Loss, coef: Tensor, direction: Tensor, lengths: Sequence[float]
    ) -> Tensor:
        """Σ w·loss at coef + length·direction, for each of the lengths."""

    @abstractmethod
    def row_totals(self, function: RowFunction, coef: Tensor) -> Tensor:
        """The sums of `function` over the rows, which may be several. Known scores are reused."""

    @abstractmethod
    def row_sum_gradients(
        self, function: RowFunction, coef: Tensor, of_coef: bool, of_basis: bool
    ) -> Gradients:
        """The sum of `function` over the rows, with the gradients asked for."""

    @abstractmethod
    def predict(self, coef: Tensor) -> Tensor:
        """Φ·coef, on the CPU."""

    def row_sum(self, function: RowFunction, coef: Tensor) -> Tensor:
        """Σ function(Φ·coef, Y, W), differentiable for `coef` and the basis.

        The gradients are taken in the same pass, so no graph grows with the rows.
        """
        evaluate = partial(self.row_sum_gradients, function, coef.detach())
        return differentiable(evaluate, coef, self.basis, self.penalty.mapped_centers)
