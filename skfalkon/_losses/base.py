"""What the solvers and the search need to know of a loss."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor


class Hessian(NamedTuple):
    """Each row's Hessian in its scores: diag(weights), times diag(p) − p·pᵀ if p is given.

    `weights` has the shape of the scores, or one column. `softmax` is p.
    """

    weights: Tensor
    softmax: Tensor | None = None

    def times(self, vectors: Tensor) -> Tensor:
        if (p := self.softmax) is not None:
            vectors = p * (vectors - (p * vectors).sum(1, keepdim=True))
        return vectors * self.weights

    def root_times(self, vectors: Tensor) -> Tensor:
        """R·vectors, where R·Rᵀ is the Hessian."""
        if (p := self.softmax) is not None:
            vectors = vectors * p.sqrt()
            vectors = vectors - p * vectors.sum(1, keepdim=True)
        return vectors * self.weights.sqrt()

    def diagonal(self) -> Tensor:
        p = self.softmax
        return self.weights if p is None else self.weights * p * (1 - p)


class Loss(ABC):
    """A convex function of a row's scores. A fit minimises Σ w·loss + (alpha/2)·cᵀKc."""

    #: Whether the curvature is 1 everywhere, so that one linear system gives the minimum.
    quadratic: ClassVar[bool] = False
    #: Whether equal rows may become one with their mean target. That is so if the gradient
    #: is linear in the target.
    merges_rows: ClassVar[bool] = False
    #: The multiple of the loss that people quote, such as the whole squared error.
    quoted_factor: ClassVar[float] = 1.0
    #: Whether a row's columns share one loss, which adding a number to them all leaves as it is.
    multinomial: bool = False

    @abstractmethod
    def value(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The loss of each row, in a column or in one for each target."""

    @abstractmethod
    def gradient(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The slope of `value` in each score."""

    @abstractmethod
    def curvature(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Hessian:
        """The Hessians of `value`, times the rows' weights."""

    def usual_curvature(self, mean: float) -> float:
        """The order of a row's curvature, among targets with this mean."""
        return 1.0

    def own_columns(self, targets: Tensor) -> Tensor:
        """Those of the targets that it is a loss of."""
        return targets

    def damped(self) -> "Loss":
        """The same with more curvature where it has too little for a Newton step to trust."""
        return self

    def link(self, scores: Tensor) -> Tensor:
        """What the scores predict."""
        return scores

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        """The weighted sum over the rows."""
        return (weights * self.value(scores, targets)).sum()
