"""Finds the few rows that lie so far out that they set the columns' variances."""

import numpy as np
import scipy.sparse as sp

from .._kernels import Matrix
from .rows import LocalRows, Rows

# The bulk of the rows is a sample of them, less this share that lies farthest out.
_SAMPLE_ROWS, _TRIMMED = 500, 0.02
_FEWEST_ROWS = 20
# A value is wild if it is this many times as far from the median as any of the bulk.
_WILD = 100


def _deviations(X: Matrix, median: np.ndarray | None, power: int = 2) -> np.ndarray:
    """Each value's distance from its column's median. A sparse row has one, from the origin."""
    if median is None:
        return np.asarray(abs(sp.csr_array(X, dtype=float)).power(power).sum(axis=1))[:, None] ** (
            1 / power
        )
    return np.asarray(np.abs(X - median))


def _sample(rows: Rows) -> tuple[Matrix, np.ndarray | None]:
    X = rows.sample(_SAMPLE_ROWS, 0).features(slice(None))
    return X, None if sp.issparse(X) else np.median(X.astype(float), axis=0)


def _edge_of_bulk(distances: np.ndarray) -> np.ndarray:
    return np.asarray(np.sort(distances, axis=0)[-1 - max(1, int(_TRIMMED * len(distances)))])


def bulk_radius(rows: Rows, power: int) -> float:
    """Σ |x − median|^power at the edge of the bulk, or 0 if the rows are too few to tell."""
    if rows.n_rows < _FEWEST_ROWS:
        return 0.0
    return float(_edge_of_bulk((_deviations(*_sample(rows), power) ** power).sum(axis=1)))


def wild_rows(rows: LocalRows) -> np.ndarray:
    """A mask of the rows with a wild value. If they are many, they are no outliers."""
    wild = np.zeros(rows.n_rows, dtype=bool)
    if rows.n_rows >= _FEWEST_ROWS:
        X, median = _sample(rows)
        edge = _edge_of_bulk(_deviations(X, median))
        limit = np.where(edge > 0, _WILD * edge, np.inf)
        for part in rows.blocks():
            wild[part] = (_deviations(rows.features(part), median) > limit).any(axis=1)
    return wild & (wild.mean() <= 2 * _TRIMMED)
