"""The default splits of some rows, and the splits that a caller's `cv` gives."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv

from .._data.structure import Split, Structure
from .dataset import Dataset

#: No tuning trains on more rows than this. More cost time and copies, and hardly change its result.
MOST_ROWS = 200_000
#: This is scikit-learn's default number of folds.
N_FOLDS = 5
#: A few hundred held-out rows can prefer the wrong candidate, and this many seldom do.
ENOUGH_TESTED = 1000
# More held-out rows than this take longer to predict, and tell the candidates apart no better.
_MOST_TESTED = 20_000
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
    return min(max(1 / 8, min(1 / 4, ENOUGH_TESTED / n_rows)), _MOST_TESTED / n_rows)


def given_splits(
    rows: Dataset, cv: Any, classifier: bool, params: dict[str, Any]
) -> tuple[Dataset, list[Split]]:
    """The rows, marked as ordered if `cv` goes by time, and its splits. `params` go to `split`."""
    splitter, places = check_cv(cv, rows.y, classifier=classifier), np.arange(rows.n_rows)
    splits = [(places[a], places[b]) for a, b in splitter.split(rows.X, rows.y, **params)]
    if not splits:
        raise ValueError(
            "cv gave no splits. A generator of splits is used up by one fit: pass a list."
        )
    return replace(rows, ordered=_runs_forward(cv, splits)), splits


def _runs_forward(cv: Any, splits: list[Split]) -> bool:
    """Whether a splitter goes by time: it always tests on rows after its training rows."""
    if isinstance(cv, TimeSeriesSplit):
        return True
    forward = all(
        len(train) and len(test) and np.max(train) < np.min(test) for train, test in splits
    )
    return hasattr(cv, "split") and len(splits) > 1 and forward
