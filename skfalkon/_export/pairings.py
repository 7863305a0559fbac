"""Distances and dot products of rows with centres, which come as columns.

They use only what torch tensors and the symbols of an ONNX graph both have, never work in place,
and take no branch on the data. So they can be differentiated any number of times.
"""

from dataclasses import dataclass

import numpy as np

from .._kernels.pairings import SPARSE_ZERO, Pairing
from .._kernels.stages import Array


def dot(rows: Array, centers: Array, offsets: Array) -> Array:
    return rows @ centers + offsets


def manhattan(rows: Array, centers: Array) -> Array:
    return (rows.unsqueeze(2) - centers).abs().sum(1)


def sqeuclidean(rows: Array, centers: Array, norms: Array) -> Array:
    """‖a‖² + ‖b‖² − 2a·b, which is off by about eps·‖a‖²."""
    return (rows * -2.0) @ centers + norms + (rows * rows).sum(1, keepdim=True)


@dataclass(frozen=True)
class ByParts:
    """Squared distances that keep their digits where `sqeuclidean` would not.

    Points are split into a part on a lattice, whose expansion is exact near the centres, and a
    remainder so small that its rounding does not show.
    """

    spacing: float

    @classmethod
    def of(cls, centers: np.ndarray) -> "ByParts":
        bits = (51 - len(centers).bit_length()) // 2
        return cls(float(np.ldexp(1.0, np.frexp(np.abs(centers).max())[1] - bits)))

    def __call__(self, rows: Array, centers: Array) -> Array:
        a, b = ((points / self.spacing).round() * self.spacing for points in (rows, centers))
        fine_a, fine_b = rows - a, centers - b
        coarse = sqeuclidean(a, b, (b * b).sum(0, keepdim=True))
        of_rows = (fine_a * (rows + a)).sum(1, keepdim=True)
        of_centers = (fine_b * (centers + b)).sum(0, keepdim=True)
        return coarse + ((a @ fine_b + fine_a @ centers) * -2.0 + of_rows + of_centers)


@dataclass(frozen=True)
class Sparse:
    """A pairing of dense rows with centres that store `values` at the places `at`."""

    pairing: Pairing

    def _size(self, values: Array) -> Array:
        return values.abs() if self.pairing == "manhattan" else values * values

    def __call__(self, rows: Array, at: Array, values: Array, offsets: Array) -> Array:
        shared = rows[:, at]
        if self.pairing == "dot":
            return (shared * values).sum(1) + offsets
        shared = shared.where(values.abs() > 0.0, 0.0)  # A zero may be padding.
        norms = self._size(rows).sum(1, keepdim=True)
        elsewhere = norms - self._size(shared).sum(1)
        # Rounding is dropped from the value alone: a row's zeros still have their slopes.
        rounding = elsewhere.where(norms * SPARSE_ZERO > elsewhere, 0.0).detach()
        return self._size(shared - values).sum(1) + (elsewhere - rounding)
