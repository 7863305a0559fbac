"""A ridge fit as a linear smoother ŷ = H·y, in the terms that the objectives are made of."""

from abc import ABC, abstractmethod

from torch import Tensor

from ..._data import LocalRows
from ..descent.hyperparameters import Hyperparameters


class Smoother(ABC):
    """H = Φ·A⁻¹·ΦᵀW, with A = ΦᵀWΦ + alpha·P.

    A formula of the terms below gets its gradient from `differentiable`, in one pass over
    the rows however many terms it has. A row counts once in `n_rows` whatever its
    weight, so scaling the weights and alpha together changes no objective.
    """

    def __init__(self, values: Hyperparameters, rows: LocalRows) -> None:
        self.alpha, self.n_rows, self.n_targets = values.alpha, rows.n_rows, rows.n_targets
        self.weight = float(rows.weights().sum())

    @abstractmethod
    def data_fit(self) -> Tensor:
        """D = yᵀW(I − H)y for each target, which is the least value of the ridge loss."""

    @abstractmethod
    def squared_error(self) -> Tensor:
        """Σ w·(y − Hy)², over all targets."""

    @abstractmethod
    def degrees_of_freedom(self) -> Tensor:
        """tr H."""

    @abstractmethod
    def lost_variance(self) -> Tensor:
        """T = tr W(K − Q): how much of the kernel the centres cannot express."""

    @abstractmethod
    def differentiable(self, value: Tensor) -> Tensor:
        """Give a formula of these terms its whole gradient, if gradients are enabled."""
