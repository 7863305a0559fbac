"""Finds the few rows that lie so far out that they set the columns' variances."""

import numpy as np
import scipy.sparse as sp

from .._kernels import Matrix
from .._runtime import row_slices
from .rows import LocalRows, Rows

# The bulk of the rows is a sample of them, less this share that lies farthest out.
_SAMPLE_ROWS, _TRIMMED = 500, 0.1
_FEWEST_ROWS = 5
# Wider sparse rows are not made dense. Most of their medians are zero anyway.
_WIDEST_DENSE = 1000
# A value is wild if it is this many times as far from the median as any of the bulk.
_WILD = 100
# Wild rows are signal if they hold this share of the targets' variance beyond their due.
_TELLING_SHARE = 0.05


def _dense_if_narrow(X: Matrix) -> Matrix:
    return X.toarray() if sp.issparse(X) and X.shape[1] <= _WIDEST_DENSE else X


def _deviations(X: Matrix, median: np.ndarray | None, power: int = 2) -> np.ndarray:
    """Each value's distance from its column's median. Without medians, each row's length."""
    if median is None:
        sums = abs(sp.csr_array(X, dtype=float)).power(power).sum(axis=1)
        return np.asarray(sums)[:, None] ** (1 / power)
    return np.asarray(np.abs(_dense_if_narrow(X) - median))


def _sample(rows: Rows) -> tuple[Matrix, np.ndarray | None]:
    X = _dense_if_narrow(rows.sample(_SAMPLE_ROWS, 0).features())
    return X, None if sp.issparse(X) else np.median(X.astype(float), axis=0)


def _edge_of_bulk(distances: np.ndarray) -> np.ndarray:
    return np.asarray(np.sort(distances, axis=0)[-1 - max(1, int(_TRIMMED * len(distances)))])


def bulk_radius(rows: Rows, power: int) -> float:
    """Σ |x − median|^power at the edge of the bulk, or 0 if the rows are too few to tell."""
    if rows.n_rows < _FEWEST_ROWS:
        return 0.0
    return float(_edge_of_bulk((_deviations(*_sample(rows), power) ** power).sum(axis=1)))


def _tell_of_targets(rows: LocalRows, wild: np.ndarray) -> bool:
    """Whether the wild rows have unusual targets too, as the amounts of frauds do."""
    targets = rows.moments()[1]
    squares = np.concatenate(
        [np.square((rows.targets(b) - targets.mean) / targets.spread).sum(1) for b in rows.blocks()]
    )
    squares *= rows.weights()
    # Nothing can be learned from one row, so the most unusual does not count.
    own = squares[wild].sum() - squares[wild].max()
    return bool(own > (_TELLING_SHARE + 2 * wild.mean()) * squares.sum())


def wild_rows(rows: LocalRows) -> np.ndarray:
    """A mask of the rows with a wild value, unless they are many or say much of the targets."""
    wild = np.zeros(rows.n_rows, dtype=bool)
    if rows.n_rows < _FEWEST_ROWS:
        return wild
    X, median = _sample(rows)
    edge = _edge_of_bulk(_deviations(X, median))
    limit = np.where(edge > 0, _WILD * edge, np.inf)
    for part in row_slices(rows.n_rows, int(2**20 / (1 + rows.width(dense=median is not None)))):
        wild[part] = (_deviations(rows.features(part), median) > limit).any(axis=1)
    return wild & (0 < wild.mean() <= _TRIMMED and not _tell_of_targets(rows, wild))
