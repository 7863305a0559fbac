"""The kernels. A built-in one is a profile k(s) of a pairing s of mapped rows."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from .autograd import weighted_gradients
from .formulas import Exponential, Formula, Power, Radial, Tanh
from .pairings import Pairing, distances_by_parts, largest_safe_norm, pair, pull_products, refine_
from .points import Points, values_of

KERNEL_NAMES = ("matern", "rbf", "laplacian", "poly", "polynomial", "sigmoid", "linear")


class Pullback(NamedTuple):
    """Gradients for the two sets of points, and for each of the kernel's `tensors`."""

    rows: Tensor
    centers: Tensor
    kernel: tuple[Tensor, ...]


class Kernel(ABC):
    """A function of two rows that have been through the input map."""

    has_metric: ClassVar[bool] = True
    stationary: ClassVar[bool] = False
    definite: ClassVar[bool] = True
    # gamma·s(a, b) = s(gamma^(1/power)·a, gamma^(1/power)·b)
    power: ClassVar[int] = 2

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What can be learned, apart from the metric."""
        return ()

    def to(self, device: torch.device, dtype: torch.dtype) -> "Kernel":
        """An equal kernel for such rows, cut off from autograd."""
        return self

    def needs_care(self, B: Points) -> bool:
        """Whether `block` and `pullback` must be `careful` with these points, for any A."""
        return False

    @abstractmethod
    def block(self, A: Points, B: Points, careful: bool = True) -> Tensor:
        """The (len(A), len(B)) kernel matrix."""

    @abstractmethod
    def pullback(self, A: Points, B: Points, weights: Tensor, careful: bool = True) -> Pullback:
        """Gradients of Σ weights ∘ block(A, B) for A, B and each of `tensors`.

        The values of A and B must require gradients.
        """


class ProfileKernel(Kernel):
    """k(a, b) = profile(s(a, b)), written in torch operations."""

    pairing: ClassVar[Pairing]

    @property
    def rough(self) -> bool:
        """Whether the slope is unbounded at zero distance."""
        return False

    @abstractmethod
    def profile_(self, s: Tensor) -> Tensor:
        """k(s); may overwrite s."""

    @abstractmethod
    def slope_(self, s: Tensor) -> Tensor:
        """dk/ds, taken as zero where it is unbounded; may overwrite s."""

    def needs_care(self, B: Points) -> bool:
        if self.pairing != "sqeuclidean" or not isinstance(B, Tensor):
            return False
        # Only near pairs lose digits, and their norms are alike, so one side tells.
        return self.rough or bool(B.square().sum(1).max() > largest_safe_norm(B.dtype, False))

    def _pairing(self, A: Points, B: Points, careful: bool) -> Tensor:
        """The pairing with all its digits."""
        expanded = self.pairing == "sqeuclidean" and isinstance(A, Tensor)
        if expanded and careful and values_of(A).device.type != "cpu":
            return distances_by_parts(values_of(A), values_of(B))
        s = pair(self.pairing, A, B)
        if expanded and careful:
            refine_(s, values_of(A), values_of(B), self.rough)
        return s.clamp_(min=0) if expanded else s

    @torch.no_grad()
    def block(self, A: Points, B: Points, careful: bool = True) -> Tensor:
        return self.profile_(self._pairing(A, B, careful))

    def pullback(self, A: Points, B: Points, weights: Tensor, careful: bool = True) -> Pullback:
        by_products = isinstance(A, Tensor) and self.pairing != "manhattan"
        with torch.enable_grad():
            s = None if by_products else pair(self.pairing, A, B)
        with torch.no_grad():
            exact = self._pairing(A, B, careful) if s is None else s.clone()
            weighted = self.slope_(exact).mul_(weights)
        if s is None:
            of_a, of_b = pull_products(self.pairing, values_of(A), values_of(B), weighted)
        else:
            of_a, of_b = weighted_gradients(s, (values_of(A), values_of(B)), weighted)
        # The only tensor of a built-in kernel is coef0, which is added to s.
        return Pullback(of_a, of_b, tuple(weighted.sum() for _ in self.tensors))


class FormulaKernel(ProfileKernel):
    """A profile that is one of the formulas, which lets the compiled backends compute it."""

    @property
    @abstractmethod
    def formula(self) -> Formula: ...

    @property
    def rough(self) -> bool:
        slope = self.formula.slope()
        return isinstance(slope, Radial) and slope.inverse != 0

    def _argument_(self, s: Tensor) -> Tensor:
        return s.add_(self.tensors[0]) if self.tensors else s

    def profile_(self, s: Tensor) -> Tensor:
        return self.formula.apply_(self._argument_(s))

    def slope_(self, s: Tensor) -> Tensor:
        return self.formula.slope().apply_(self._argument_(s))


def formula_of(kernel: Kernel) -> Formula | None:
    """The formula that is all there is to a kernel's profile, if it has one.

    A subclass that overrides how entries are computed has left its parent's formula behind.
    """
    methods = "profile_", "slope_", "block", "pullback"
    if isinstance(kernel, FormulaKernel) and all(
        getattr(type(kernel), name) is getattr(FormulaKernel, name) for name in methods
    ):
        return kernel.formula
    return None


@dataclass(frozen=True)
class RBF(FormulaKernel):
    """exp(−s), with s the squared Euclidean distance."""

    pairing: ClassVar[Pairing] = "sqeuclidean"
    stationary = True
    formula = Exponential()


@dataclass(frozen=True)
class Laplacian(RBF):
    """exp(−s), with s the Manhattan distance."""

    pairing = "manhattan"
    power = 1


@dataclass(frozen=True)
class Matern(FormulaKernel):
    """p(t)·exp(−t) at t = √(4·nu·s), with p = 1, 1 + t or 1 + t + t²/3."""

    nu: float
    pairing = "sqeuclidean"
    stationary = True

    @property
    def formula(self) -> Radial:
        linear, square = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}[self.nu]
        return Radial(4 * self.nu, 1.0, linear, square)


@dataclass(frozen=True)
class Linear(FormulaKernel):
    """s, the dot product."""

    pairing = "dot"
    has_metric = False
    formula = Power(1)


@dataclass(frozen=True)
class OffsetKernel(FormulaKernel):
    """A formula of the dot product plus `coef0`."""

    coef0: Tensor
    pairing = "dot"

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.coef0,)

    def to(self, device: torch.device, dtype: torch.dtype) -> Kernel:
        return replace(self, coef0=self.coef0.detach().to(device, dtype))


@dataclass(frozen=True)
class Polynomial(OffsetKernel):
    """(s + coef0)^degree."""

    degree: int

    @property
    def definite(self) -> bool:  # type: ignore[override]
        return bool(self.coef0 >= 0)

    @property
    def formula(self) -> Power:
        return Power(self.degree)


@dataclass(frozen=True)
class Sigmoid(OffsetKernel):
    """tanh(s + coef0)."""

    definite = False
    formula = Tanh()


@dataclass(frozen=True)
class CustomKernel(Kernel):
    """The user's function or module of two dense blocks of rows."""

    function: Callable[[Tensor, Tensor], Tensor]
    has_metric = False

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        if not isinstance(self.function, torch.nn.Module):
            return ()
        return tuple(p for p in self.function.parameters() if p.requires_grad)

    def to(self, device: torch.device, dtype: torch.dtype) -> "CustomKernel":
        if not isinstance(self.function, torch.nn.Module):
            return self
        return CustomKernel(copy.deepcopy(self.function).to(device, dtype).eval())

    def _call(self, A: Points, B: Points) -> Tensor:
        # Copies, because the function may work in place.
        block = self.function(values_of(A).clone(), values_of(B).clone())
        if not isinstance(block, Tensor) or block.shape != (len(A), len(B)):
            raise ValueError(
                "kernel(A, B) must return a torch tensor of shape (len(A), len(B)), "
                f"here {(len(A), len(B))}. It returned a {type(block).__name__} of "
                f"shape {tuple(getattr(block, 'shape', ()))}."
            )
        return block.to(values_of(A).dtype)

    @torch.no_grad()
    def block(self, A: Points, B: Points, careful: bool = True) -> Tensor:
        return self._call(A, B)

    def pullback(self, A: Points, B: Points, weights: Tensor, careful: bool = True) -> Pullback:
        with torch.enable_grad():
            block = self._call(A, B)
        inputs = (values_of(A), values_of(B), *self.tensors)
        of_a, of_b, *own = weighted_gradients(block, inputs, weights)
        return Pullback(of_a, of_b, tuple(own))


def make_kernel(kernel: Any, nu: float, degree: int, coef0: float) -> Kernel:
    """The kernel that an estimator's parameters name."""
    if callable(kernel):
        return CustomKernel(kernel).to(torch.device("cpu"), torch.float64)
    if kernel == "matern":
        return Matern(float(nu))
    if kernel in ("poly", "polynomial", "sigmoid"):
        offset = torch.tensor(coef0, dtype=torch.float64, device="cpu")
        return Sigmoid(offset) if kernel == "sigmoid" else Polynomial(offset, int(degree))
    return {"rbf": RBF, "laplacian": Laplacian, "linear": Linear}[kernel]()
