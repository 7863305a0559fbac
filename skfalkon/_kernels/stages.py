"""The steps that an input map is made of, and the linear ones among them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from .points import Points, SparsePoints, with_values

# Float64 values: tensors while an operator uses them, and NumPy arrays in a fitted model.
Array: TypeAlias = Any


class Stage(ABC):
    """One step of a map. Its fields are its arrays, and it serves NumPy and torch alike."""

    #: What it is saved as.
    name: ClassVar[str]
    #: The fields that can have gradients.
    learnable: ClassVar[tuple[str, ...]] = ()

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(vars(self).values())

    def width(self, n_columns: int) -> int:
        """The columns that it makes of so many."""
        return n_columns

    @abstractmethod
    def __call__(self, rows: Array) -> Array:
        """New rows; those given are not changed."""

    def gains(self) -> Array:
        """The length of the change that a change of 1 in each column makes."""
        return 1.0

    def on_sparse(self, points: SparsePoints) -> Points:
        raise TypeError(f"The {self.name} stage would make sparse rows dense.")


@dataclass(frozen=True)
class Shift(Stage):
    """x − origin, so that float32 kernel entries keep their digits on data far from zero."""

    origin: Array
    name = "shift"

    def __call__(self, rows: Array) -> Array:
        return rows - self.origin


@dataclass(frozen=True)
class Scale(Stage):
    """x ∘ factors, with one factor for each column or one for all."""

    factors: Array
    name = "scale"
    learnable = ("factors",)

    def __call__(self, rows: Array) -> Array:
        return rows * self.factors

    def gains(self) -> Array:
        return self.factors

    def on_sparse(self, points: SparsePoints) -> Points:
        factors = self.factors[points.columns] if self.factors.ndim else self.factors
        return with_values(points, points.values * factors)


@dataclass(frozen=True)
class Select(Stage):
    """Some of the columns, so that those with a gamma of zero cost nothing."""

    columns: Array
    name = "select"

    def width(self, n_columns: int) -> int:
        return len(self.columns)

    def __call__(self, rows: Array) -> Array:
        return rows[:, self.columns]


@dataclass(frozen=True)
class Mix(Stage):
    """x·matrix."""

    matrix: Array
    name = "mix"
    learnable = ("matrix",)

    def width(self, n_columns: int) -> int:
        return int(self.matrix.shape[1])

    def __call__(self, rows: Array) -> Array:
        return rows @ self.matrix

    def gains(self) -> Array:
        return self.matrix.norm(dim=1)


@dataclass(frozen=True)
class LowRankMix(Stage):
    """x·(I + left·rightᵀ), without that matrix."""

    left: Array
    right: Array
    name = "low-rank mix"
    learnable = ("left", "right")

    def __call__(self, rows: Array) -> Array:
        return rows + (rows @ self.left) @ self.right.T

    def gains(self) -> Array:
        P, Q = self.left, self.right
        return (1 + ((2 * Q + P @ (Q.T @ Q)) * P).sum(1)).sqrt()
