"""Finds the few rows that lie so far out that they set the columns' variances."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from .._kernels import Matrix
from .._runtime import row_slices
from .moments import Moments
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
# Typical moments come from about this many values, in no more than so many rows.
_TYPICAL_VALUES, _TYPICAL_ROWS = 2**16, 5000
# They leave out rows that lie this many times as far from the median as the usual row does, and
# the second number of times as far as all nearer ones. So a long tail stays.
_FAR, _GAP = 10, 3
# They give no row more weight than the last of this many heaviest has.
_N_HEAVIEST = 30
# They replace the true moments only if the total variance is off by this factor.
_SPOILT = 4


def _dense_if_narrow(X: Matrix) -> Matrix:
    return X.toarray() if sp.issparse(X) and X.shape[1] <= _WIDEST_DENSE else X


def _deviations(X: Matrix, median: np.ndarray | None) -> np.ndarray:
    """Each value's distance from its column's median. Without medians, each row's length."""
    if median is None:
        sums = sp.csr_array(X, dtype=float).power(2).sum(axis=1)
        return np.sqrt(np.asarray(sums)[:, None])
    return np.asarray(np.abs(_dense_if_narrow(X) - median))


def _with_median(sample: LocalRows) -> tuple[Matrix, np.ndarray | None]:
    X = _dense_if_narrow(sample.features())
    return X, None if sp.issparse(X) else np.median(X.astype(float), axis=0)


def _edge_of_bulk(distances: np.ndarray) -> np.ndarray:
    return np.asarray(np.sort(distances, axis=0)[-1 - max(1, int(_TRIMMED * len(distances)))])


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
    X, median = _with_median(rows.sample(_SAMPLE_ROWS, 0))
    edge = _edge_of_bulk(_deviations(X, median))
    limit = np.where(edge > 0, _WILD * edge, np.inf)
    for part in row_slices(rows.n_rows, int(2**20 / (1 + rows.width(dense=median is not None)))):
        wild[part] = (_deviations(rows.features(part), median) > limit).any(axis=1)
    return wild & (0 < wild.mean() <= _TRIMMED and not _tell_of_targets(rows, wild))


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def typical_moments(rows: Rows, moments: Moments) -> Moments:
    """The columns' true `moments`, or those of most rows if a few others outweigh them."""
    size = np.clip(_TYPICAL_VALUES / (1 + rows.width(dense=False)), _SAMPLE_ROWS, _TYPICAL_ROWS)
    sample = rows.sample(int(size), 0).weighted()
    X, median = _with_median(sample)
    distances = np.linalg.norm(_deviations(X, median), axis=1)
    # Where nearly all rows are equal, the few others are all that there is to measure.
    if np.count_nonzero(distances) < max(_FEWEST_ROWS, _TRIMMED * len(distances)):
        return moments
    usual, ordered = np.median(distances[distances > 0]), np.sort(distances)
    gaps = (ordered[1:] > _FAR * usual) & (ordered[1:] > _GAP * np.maximum(ordered[:-1], usual))
    far = distances >= ordered[1:][gaps].min(initial=np.inf)
    # Far rows that differ among themselves are real values, and no code for a gap.
    varied = far.sum() >= _FEWEST_ROWS and np.ptp(np.quantile(distances[far], [0.25, 0.75])) > usual
    if varied and _tell_of_targets(sample, far):
        return moments
    weights = sample.weights()
    heaviest = np.sort(weights)[-1 - min(_N_HEAVIEST, max(1, int(_TRIMMED * len(weights))))]
    bulk = Moments.of(X, weights.clip(max=heaviest) * ~far)
    spoilt = abs(np.log(moments.variance.sum() / bulk.variance.sum())) > np.log(_SPOILT)
    usable = 0 < bulk.variance.sum() < np.inf
    return replace(bulk, weight=moments.weight) if spoilt and usable else moments
