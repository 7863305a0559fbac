"""Σⱼ cⱼ·k(x, zⱼ) in a form that an export can work through a tile at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch

from .._kernels import CustomKernel, FormulaKernel, formula_of
from .._kernels.formulas import Exponential, Formula, Power, Radial, Tanh
from .._kernels.stages import Array, Scale
from .._model import KernelModel
from .._runtime import CPU
from . import pairings

# exp(−t) is as good as zero from here on, and would soon be denormal, and slow.
_FAR = 200.0
# The squared distances below which no square root is taken, as its slope is unbounded there. Either
# changes a kernel's value by no more than rounding.
_ROUGH_FLOOR, _SMOOTH_FLOOR = 1e-30, 1e-12


class Terms(NamedTuple):
    """Some of the centres. Their part of the scores is `entries(rows, *arrays) @ coef.T`.

    `coef` and each of the arrays have a column for each centre, so that they can be cut into tiles.
    """

    entries: Callable[..., Array]
    arrays: tuple[np.ndarray, ...]
    coef: np.ndarray
    #: How many numbers an intermediate result of `entries` has, for each row and centre.
    depth: int = 1


@dataclass(frozen=True)
class BuiltInEntries:
    """A built-in kernel: the formula of a pairing."""

    pairing: Callable[..., Array]
    formula: Formula

    def __call__(self, rows: Array, *arrays: Array) -> Array:
        s = self.pairing(rows, *arrays)
        match self.formula:
            case Exponential(1.0):
                return (-s.clamp(max=_FAR)).exp()
            case Radial(inverse=0.0) as formula:
                return _radial(formula, s)
            case Power(degree, 1.0):
                return s**degree
            case Tanh(sloped=False):
                return s.tanh()
        raise ValueError(f"The profile {self.formula} cannot be exported. Use another kernel.")


def _radial(formula: Radial, s: Array) -> Array:
    slope = formula.slope()
    floored = s.clamp(min=_ROUGH_FLOOR if slope.inverse else _SMOOTH_FLOOR)
    t = (floored * formula.stretch).sqrt().clamp(max=_FAR)
    factor = t * formula.square + formula.linear if formula.square else formula.linear
    values = (t * factor + formula.constant) * (-t).exp()
    # A smooth kernel goes on along its tangent, so its curvature at a centre is right too.
    return values if slope.inverse else values + (s - floored) * slope.constant


class CustomEntries(torch.nn.Module):
    """The user's kernel, in the precision that it was fitted in."""

    def __init__(self, kernel: CustomKernel, dtype: torch.dtype) -> None:
        super().__init__()
        self.function, self.dtype = kernel.to(CPU, dtype).function, dtype
        self.requires_grad_(False)

    def train(self, mode: bool = True) -> "CustomEntries":
        """The coefficients belong to the kernel as it predicts, so it never drops out."""
        return super().train(False)

    def forward(self, rows: torch.Tensor, centers: torch.Tensor) -> torch.Tensor:
        # Copies, because the function may work in place.
        A, B = (points.to(self.dtype, copy=True) for points in (rows, centers.T.contiguous()))
        return self.function(A, B).double()


def terms_of(model: KernelModel) -> list[Terms]:
    """The terms whose sum is the model's scores less its intercept, for mapped rows."""
    kernel, coef = model.kernel.build(), np.asarray(model.columns, np.float64).T
    if isinstance(kernel, CustomKernel):
        return [Terms(CustomEntries(kernel, model.dtype), (_dense_centers(model),), coef)]
    formula = formula_of(kernel)
    if formula is None or not isinstance(kernel, FormulaKernel):
        raise ValueError(f"The kernel {kernel} cannot be exported. Use another kernel.")
    coef0 = float(sum(kernel.tensors))
    if model.input_map.keep_sparse:
        entries = BuiltInEntries(pairings.Sparse(kernel.pairing), formula)
        return [
            Terms(entries, (at, values, np.full((1, len(some)), coef0)), coef[:, some], len(at))
            for some, at, values in _sparse_centers(model)
        ]
    centers = _dense_centers(model)
    if kernel.pairing == "manhattan":
        return [Terms(BuiltInEntries(pairings.manhattan, formula), (centers,), coef, len(centers))]
    if kernel.pairing == "dot":
        offsets = np.full_like(centers[:1], coef0)
        return [Terms(BuiltInEntries(pairings.dot, formula), (centers, offsets), coef)]
    if kernel.needs_care(torch.from_numpy(centers.T)):
        return [Terms(BuiltInEntries(pairings.ByParts.of(centers), formula), (centers,), coef)]
    norms = np.square(centers).sum(0, keepdims=True)
    return [Terms(BuiltInEntries(pairings.sqeuclidean, formula), (centers, norms), coef)]


def _dense_centers(model: KernelModel) -> np.ndarray:
    """The mapped centres, as columns."""
    centers = model.centers.toarray() if sp.issparse(model.centers) else model.centers
    return np.asarray(model.input_map.apply(np.array(centers, np.float64))).T


def _sparse_centers(model: KernelModel) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Groups of mapped centres: their numbers, and the places and values of what they store.

    Zeros pad each centre to the longest of its group, which has under four times its values.
    """
    centers = sp.csr_array(model.centers, dtype=np.float64, copy=True)
    centers.sum_duplicates()
    factors = np.broadcast_to(model.input_map.stage(Scale).factors, centers.shape[1])
    lengths = np.diff(centers.indptr)
    groups = np.log(lengths.clip(1)) // math.log(4)
    for group in np.unique(groups):
        some = np.flatnonzero(groups == group)
        stored = np.arange(max(1, lengths[some].max())) < lengths[some, None]
        at, values, part = np.zeros(stored.shape, np.int64), np.zeros(stored.shape), centers[some]
        at[stored], values[stored] = part.indices, part.data * factors[part.indices]
        yield some, at.T, values.T
