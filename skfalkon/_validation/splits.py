"""The default splits of some rows, and the splits that a caller's `cv` gives."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from .._data.structure import Split, Structure
from .dataset import Dataset

#: No tuning trains on more rows than this. More cost time and copies, and hardly change its result.
MOST_ROWS = 200_000
#: This is scikit-learn's default number of folds.
N_FOLDS = 5
#: A few hundred held-out rows can prefer the wrong candidate, and this many seldom do.
ENOUGH_TESTED = 1000
#: More held-out rows than this take longer to predict, and tell the candidates apart no better.
MOST_TESTED = 20_000
# Above this many rows, one hold-out scores the candidates well enough.
_FOLDS_UP_TO = 2500


def default_splits(rows: Structure, every_row: bool, seed: int) -> list[Split]:
    """Five folds on small data or if `every_row` must be tested, and otherwise one hold-out."""
    n_rows, random = rows.n_rows, np.random.default_rng(seed)
    if n_rows < 4:
        raise ValueError(
            f"Cannot cross-validate with n_samples={n_rows}: the search needs at least 4 "
            "rows. Fit the estimator itself."
        )
    if every_row or n_rows <= _FOLDS_UP_TO:
        return rows.folds(min(N_FOLDS, n_rows // 2), random)
    return [rows.hold_out(held_out_share(n_rows), random)]


def held_out_share(n_rows: int) -> float:
    """The share that tests on enough rows, between an eighth and a quarter, but not on too many."""
    return min(max(1 / 8, min(1 / 4, ENOUGH_TESTED / n_rows)), MOST_TESTED / n_rows)


def given_splits(
    rows: Dataset, cv: Any, classifier: bool, params: dict[str, Any], seed: int
) -> tuple[Dataset, list[Split]]:
    """The splits of `cv`, and the rows, which are in time order if each split tests on later ones.

    A number of folds keeps groups and copies whole. `params` go to a splitter's `split`.
    """
    if isinstance(cv, Integral) and rows.bundles() is not None:
        check_cv(cv)  # It refuses fewer than two folds.
        return rows, rows.folds(int(cv), np.random.default_rng(seed))
    splitter, places = check_cv(cv, rows.y, classifier=classifier), np.arange(rows.n_rows)
    splits = [(places[a], places[b]) for a, b in splitter.split(rows.X, rows.y, **params)]
    if not splits:
        raise ValueError(
            "cv gave no splits. A generator of splits is used up by one fit: pass a list."
        )
    forward = all(len(train) and len(test) and train.max() < test.min() for train, test in splits)
    return replace(rows, ordered=forward), splits


def mean_by_row(n_rows: int, tested: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Each row's mean prediction over the splits that have `tested` it, or NaN if none has."""
    totals, counts = np.zeros((n_rows, *predictions.shape[1:])), np.bincount(tested, None, n_rows)
    np.add.at(totals, tested, predictions)
    return np.asarray((totals.T / np.where(counts > 0, counts, np.nan)).T)
