"""The kernels. A built-in one is a profile k(s) of a pairing s of mapped rows."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from .pairings import Pairing, distances_by_parts, largest_safe_norm, pair, refine_
from .points import Points, values_of

KERNEL_NAMES = ("matern", "rbf", "laplacian", "poly", "polynomial", "sigmoid", "linear")
# Entries under 2^UNDERFLOW become zero: their products would be denormal, and slow.
UNDERFLOW = -60.0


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
    def pullback(self, A: Points, B: Points, weights: Tensor, careful: bool = True) -> list[Tensor]:
        """Gradients of Σ weights ∘ block(A, B) for A, B and each of `tensors`.

        The values of A and B must require gradients.
        """


class ProfileKernel(Kernel):
    """k(a, b) = profile(s(a, b))."""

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

    def _pairing(self, A: Points, B: Points, careful: bool, s: Tensor | None = None) -> Tensor:
        """The pairing with all its digits; `s` is the plain one if known, to be overwritten."""
        expanded = self.pairing == "sqeuclidean" and isinstance(A, Tensor)
        if expanded and careful and values_of(A).device.type != "cpu":
            return distances_by_parts(values_of(A), values_of(B))
        s = pair(self.pairing, A, B) if s is None else s
        if expanded and careful:
            refine_(s, values_of(A), values_of(B), self.rough)
        return s.clamp_(min=0) if expanded else s

    @torch.no_grad()
    def block(self, A: Points, B: Points, careful: bool = True) -> Tensor:
        return self.profile_(self._pairing(A, B, careful))

    def pullback(self, A: Points, B: Points, weights: Tensor, careful: bool = True) -> list[Tensor]:
        with torch.enable_grad():
            s = pair(self.pairing, A, B)
        with torch.no_grad():
            weighted = self.slope_(self._pairing(A, B, careful, s.clone())).mul_(weights)
        gradients = torch.autograd.grad(s, (values_of(A), values_of(B)), weighted)
        # The only tensor of a built-in kernel is coef0, which is added to s.
        return [*gradients, *(weighted.sum() for _ in self.tensors)]


def _decay_(t: Tensor) -> Tensor:
    """exp(−t) in place, by exp2, which is several times as fast on some CPUs."""
    t.mul_(-math.log2(math.e)).clamp_(min=UNDERFLOW - 1).exp2_()
    return torch.threshold_(t, 2.0**UNDERFLOW, 0.0)


@dataclass(frozen=True)
class RBF(ProfileKernel):
    """exp(−s), with s the squared Euclidean distance."""

    pairing: ClassVar[Pairing] = "sqeuclidean"
    stationary = True

    def profile_(self, s: Tensor) -> Tensor:
        return _decay_(s)

    def slope_(self, s: Tensor) -> Tensor:
        return _decay_(s).neg_()


@dataclass(frozen=True)
class Laplacian(RBF):
    """exp(−s), with s the Manhattan distance."""

    pairing = "manhattan"
    power = 1


@dataclass(frozen=True)
class Matern(ProfileKernel):
    """p(t)·exp(−t) at t = √(4·nu·s), with p = 1, 1 + t or 1 + t + t²/3."""

    nu: float
    pairing = "sqeuclidean"
    stationary = True

    @property
    def rough(self) -> bool:
        return self.nu == 0.5

    def profile_(self, s: Tensor) -> Tensor:
        t = s.mul_(4 * self.nu).sqrt_()
        if self.nu == 0.5:
            return _decay_(t)
        polynomial = t + 1 if self.nu == 1.5 else (t / 3).add_(1).mul_(t).add_(1)
        return _decay_(t).mul_(polynomial)

    def slope_(self, s: Tensor) -> Tensor:
        t = s.mul_(4 * self.nu).sqrt_()
        if self.nu == 1.5:
            return _decay_(t).mul_(-3)
        factor = torch.where(t > 0, -1 / t, 0) if self.rough else (t + 1).mul_(-5 / 3)
        return _decay_(t).mul_(factor)


@dataclass(frozen=True)
class Linear(ProfileKernel):
    """s, the dot product."""

    pairing = "dot"
    has_metric = False

    def profile_(self, s: Tensor) -> Tensor:
        return s

    def slope_(self, s: Tensor) -> Tensor:
        return s.fill_(1)


@dataclass(frozen=True)
class OffsetKernel(ProfileKernel):
    """A profile of the dot product plus `coef0`."""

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

    def profile_(self, s: Tensor) -> Tensor:
        return s.add_(self.coef0).pow_(self.degree)

    def slope_(self, s: Tensor) -> Tensor:
        return s.add_(self.coef0).pow_(self.degree - 1).mul_(self.degree)


@dataclass(frozen=True)
class Sigmoid(OffsetKernel):
    """tanh(s + coef0)."""

    definite = False

    def profile_(self, s: Tensor) -> Tensor:
        return s.add_(self.coef0).tanh_()

    def slope_(self, s: Tensor) -> Tensor:
        return self.profile_(s).square_().neg_().add_(1)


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

    def pullback(self, A: Points, B: Points, weights: Tensor, careful: bool = True) -> list[Tensor]:
        with torch.enable_grad():
            block = self._call(A, B)
        inputs = (values_of(A), values_of(B), *self.tensors)
        return list(torch.autograd.grad(block, inputs, weights, materialize_grads=True))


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
