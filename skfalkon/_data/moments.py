"""Weighted means and variances of columns, which can be merged over blocks."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
import torch

from .._kernels import Matrix


def _on_device(X: torch.Tensor, shares: np.ndarray) -> np.ndarray:
    """The mean and the variance, as two rows."""
    origin, factors = X[int(shares.argmax())].double(), torch.from_numpy(shares).to(X.device)
    deviations = (X - origin).masked_fill_(factors[:, None] == 0, 0.0)
    mean = factors @ deviations
    return torch.stack([origin + mean, factors @ deviations.sub_(mean).square_()]).cpu().numpy()


@dataclass(frozen=True)
class Moments:
    """The total weight, and each column's mean and variance.

    A constant column has exactly its value as the mean and exactly zero variance.
    """

    weight: float
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def of(cls, X: Matrix, weights: np.ndarray) -> "Moments":
        total, n_columns = float(weights.sum()), X.shape[1]
        if total == 0:
            return cls(0.0, np.zeros(n_columns), np.zeros(n_columns))
        if isinstance(X, torch.Tensor):
            return cls(total, *_on_device(X, weights / total))
        if not weights.all():
            X, weights = X[weights > 0], weights[weights > 0]
        shares = weights / total
        if not sp.issparse(X):
            origin = np.array(X[0], dtype=np.float64)
            deviations = X - origin
            mean = np.einsum("i,ij->j", shares, deviations)
            deviations -= mean
            variance = np.einsum("i,ij,ij->j", shares, deviations, deviations)
            return cls(total, origin + mean, variance)

        def by_column(values: np.ndarray) -> np.ndarray:
            return np.bincount(X.indices, values, n_columns)

        stored = np.repeat(shares, np.diff(X.indptr))
        full = by_column(np.ones_like(stored)) == X.shape[0]
        origin = np.where(full, X[:1].toarray()[0], 0).astype(np.float64)
        mean = origin + by_column(stored * (X.data - origin[X.indices]))
        of_zeros = np.where(full, 0, 1 - by_column(stored)).clip(0) * mean**2
        return cls(total, mean, by_column(stored * (X.data - mean[X.indices]) ** 2) + of_zeros)

    def merge(self, other: "Moments") -> "Moments":
        if not self.weight or not other.weight:
            return self if self.weight else other
        weight = self.weight + other.weight
        share, step = other.weight / weight, other.mean - self.mean
        variance = (1 - share) * (self.variance + share * step**2) + share * other.variance
        return Moments(weight, self.mean + share * step, variance)

    @property
    def spread(self) -> np.ndarray:
        """Standard deviations that are safe to divide by."""
        return np.sqrt(np.where(self.variance > 0, self.variance, 1.0))
