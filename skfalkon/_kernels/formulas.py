"""Profiles as a few coefficients, which torch evaluates and the compiled backends read.

A formula is a function of the pairing s. Its `slope` is a formula too, so no backend
differentiates anything.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

# Entries under 2^UNDERFLOW become zero: their products would be denormal, and slow.
UNDERFLOW = -60.0


def _decay_(t: Tensor) -> Tensor:
    """exp(−t) in place."""
    if t.device.type == "cpu":
        # exp2 is several times as fast on some CPUs.
        t.mul_(-math.log2(math.e)).clamp_(min=UNDERFLOW - 1).exp2_()
    else:
        # On CUDA torch compiles exp2 at its first use, which fails without a working NVRTC.
        t.neg_().exp_()
    return torch.threshold_(t, 2.0**UNDERFLOW, 0.0)


@dataclass(frozen=True)
class Exponential:
    """factor·exp(−s)."""

    factor: float = 1.0

    def slope(self) -> "Exponential":
        return Exponential(-self.factor)

    def apply_(self, s: Tensor) -> Tensor:
        return _decay_(s) if self.factor == 1 else _decay_(s).mul_(self.factor)


@dataclass(frozen=True)
class Radial:
    """(constant + linear·t + square·t² + inverse/t)·exp(−t), at t = √(stretch·s).

    Only a slope has an `inverse` term, which counts as zero at t = 0.
    """

    stretch: float
    constant: float = 1.0
    linear: float = 0.0
    square: float = 0.0
    inverse: float = 0.0

    def slope(self) -> "Radial":
        # With p the polynomial, it is (p′ − p)·exp(−t)·dt/ds, and dt/ds = stretch / 2t.
        terms = 2 * self.square - self.linear, -self.square, 0.0, self.linear - self.constant
        return Radial(self.stretch, *(term * self.stretch / 2 for term in terms))

    def apply_(self, s: Tensor) -> Tensor:
        t = s.mul_(self.stretch).sqrt_()
        factor: Tensor | float = self.constant
        if self.square:
            factor = (t * self.square).add_(self.linear).mul_(t).add_(factor)
        elif self.linear:
            factor = t + factor if self.linear == 1 else (t * self.linear).add_(factor)
        if self.inverse:
            factor = torch.where(t > 0, self.inverse / t, 0).add_(factor)
        return _decay_(t).mul_(factor)


@dataclass(frozen=True)
class Power:
    """factor·s^degree."""

    degree: int
    factor: float = 1.0

    def slope(self) -> "Power":
        return Power(self.degree - 1, self.factor * self.degree)

    def apply_(self, s: Tensor) -> Tensor:
        s = s if self.degree == 1 else s.pow_(self.degree)
        return s if self.factor == 1 else s.mul_(self.factor)


@dataclass(frozen=True)
class Tanh:
    """tanh(s), or with `sloped` 1 − tanh²(s)."""

    sloped: bool = False

    def slope(self) -> "Tanh":
        return Tanh(sloped=True)

    def apply_(self, s: Tensor) -> Tensor:
        return s.tanh_().square_().neg_().add_(1) if self.sloped else s.tanh_()


Formula: TypeAlias = Exponential | Radial | Power | Tanh
