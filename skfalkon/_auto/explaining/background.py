"""Chooses the few training rows that explanations compare a row with.

The mean prediction of 32 rows drawn at random is off by a sixth of its standard deviation. So a
large pool is halved again and again, each time into two halves that are as alike as they can be.
"""

import numpy as np

#: A background has between so many rows. Both are powers of two, as is the size of the pool.
FEWEST_ROWS, MOST_ROWS = 32, 256
# The pool's own mean prediction is within about 2% of a standard deviation of the table's.
_POOL_ROWS = 2048


def pool_of(n_rows: int, weights: np.ndarray | None) -> np.ndarray:
    """The places of the pool's rows. Each row is there about as often as its weight asks."""
    order = np.random.default_rng(0).permutation(n_rows)
    ends = np.cumsum(np.ones(n_rows) if weights is None else weights[order], dtype=np.float64)
    return order[ends.searchsorted((np.arange(_POOL_ROWS) + 0.5) / _POOL_ROWS * ends[-1])]


def _of_unit_variance(columns: np.ndarray) -> np.ndarray:
    return np.asarray(columns / (np.sqrt(columns.var(axis=0).sum()) or 1))


def representatives(encoded: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """The places of `MOST_ROWS` of the pool, whose first half, quarter and so on stand for it too.

    Rows with like predictions are paired. Of each pair, that row stays which keeps the halves'
    means nearer to each other, in the predictions and in the encoded columns.
    """
    features = np.c_[_of_unit_variance(predictions), _of_unit_variance(encoded)]
    order = np.argsort(predictions[:, predictions.var(axis=0).argmax()], kind="stable")
    size = len(order)
    while size > FEWEST_ROWS:
        pairs = order[:size].reshape(-1, 2).copy()
        gaps, total = features[pairs[:, 0]] - features[pairs[:, 1]], np.zeros(features.shape[1])
        # The widest gaps go first, so that the narrow ones can make up for them.
        for place in np.argsort(-np.square(gaps).sum(axis=1), kind="stable"):
            sign = -1 if total @ gaps[place] > 0 else 1
            pairs[place], total = pairs[place, ::sign], total + sign * gaps[place]
        order[:size], size = pairs.T.ravel(), size // 2
    return order[:MOST_ROWS]
