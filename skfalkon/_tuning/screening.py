"""Finds the columns of a wide table that are worth a scale and a warp of their own.

Small boosted trees advise on that. They are no part of any fitted model.
"""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from .._compat import split_gains
from .._validation import Dataset

# The trees see at most this many rows and values, which is plenty to rank the columns.
_MOST_ROWS, _MOST_VALUES = 10_000, 2**24
_N_TREES, _N_LEAVES, _N_BINS = 60, 12, 32
# The trees also get this many shuffled columns. A column must gain more than all but one of them.
_N_DECOYS = 48
# With more classes or targets than this, the trees learn so many random mixtures of them.
_MOST_TARGETS = 4
#: So many columns are kept even if they gain no more than noise does.
FEWEST_SCREENED = 8


def screened_columns(rows: Dataset, most: int, seed: int) -> np.ndarray:
    """The places of up to `most` columns on which the trees gain more than on noise."""
    random, n_columns = np.random.default_rng(seed), rows.X.shape[1]
    some = random.permutation(rows.n_rows)[: min(_MOST_ROWS, _MOST_VALUES // n_columns)]
    X, weights = rows.X[some], None if rows.weights is None else rows.weights[some]
    if rows.classes is None:  # Ranks keep a few wild targets from choosing the columns.
        y = rows.y[some].reshape(len(some), -1)
        targets = np.array([np.sort(each).searchsorted(each) for each in y.T]).T / len(y)
    else:
        classes = np.unique(rows.classes)
        targets = 1.0 * (rows.classes[some, None] == classes[int(len(classes) == 2) :])
    if targets.shape[1] > _MOST_TARGETS:
        targets = targets @ random.standard_normal((targets.shape[1], _MOST_TARGETS))
    # The trees' own binning of so many columns would take longer than their fit.
    edges = np.quantile(X[:2000], np.arange(1, _N_BINS) / _N_BINS, axis=0).T
    X = np.array(
        [own.searchsorted(column) for own, column in zip(edges, X.T, strict=True)], float
    ).T
    X = np.c_[X, random.permutation(X[:, random.choice(n_columns, _N_DECOYS)])]
    trees = HistGradientBoostingRegressor(
        max_iter=_N_TREES,
        learning_rate=0.15,
        max_leaf_nodes=_N_LEAVES,
        min_samples_leaf=int(np.clip(len(X) // 20, 2, 20)),
        max_features=0.5,
        early_stopping=False,
        random_state=seed,
    )
    gains = np.sum([split_gains(trees.fit(X, each, weights)) for each in targets.T], axis=0)
    n_kept = np.count_nonzero(gains[:n_columns] > np.sort(gains[n_columns:])[-2])
    return np.sort(
        np.argsort(-gains[:n_columns], kind="stable")[: np.clip(n_kept, FEWEST_SCREENED, most)]
    )


def for_all_columns(values: dict[str, Any], columns: np.ndarray, n_columns: int) -> dict[str, Any]:
    """Values that were learned on some `columns`, with a gamma of zero for all others."""
    gamma = np.zeros((n_columns,) * np.ndim(values["gamma"]))
    gamma[np.ix_(*[columns] * gamma.ndim)] = values["gamma"]
    warps = dict(zip(columns.tolist(), values["warp"] or (), strict=False))
    return values | {
        "gamma": gamma,
        "warp": list(map(warps.get, range(n_columns))) if warps else None,
    }
