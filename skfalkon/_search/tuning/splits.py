"""The splits that a search uses when it is given none, and what it can tell of a splitter."""

from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv

from ..._compat import count_rows
from ..._data.structure import Split, Structure

# Above this many rows, one hold-out scores the candidates well enough.
_FOLDS_UP_TO = 2500


def default_splits(structure: Structure, every_row: bool, seed: int) -> list[Split]:
    """Five folds on small data or if `every_row` must be tested, else one hold-out."""
    n_rows, random = structure.n_rows, np.random.default_rng(seed)
    if n_rows < 4:
        raise ValueError(
            f"Cannot cross-validate with n_samples={n_rows}: the search needs at least 4 "
            "rows. Fit the estimator itself."
        )
    if every_row or n_rows <= _FOLDS_UP_TO:
        return structure.folds(min(5, n_rows // 2), random)
    return [structure.hold_out(held_out_share(n_rows), random)]


def held_out_share(n_rows: int) -> float:
    """A quarter of few rows, an eighth of many, and no more than 20,000."""
    return min(max(1 / 8, min(1 / 4, 1000 / n_rows)), 20_000 / n_rows)


def given_splits(
    cv: Any, X: Any, y: Any, classifier: bool, params: dict[str, Any]
) -> tuple[list[Split], bool]:
    """The caller's splits as positions, and whether they go by time. `params` go to `split`."""
    splitter, rows = check_cv(cv, y, classifier=classifier), np.arange(count_rows(X))
    splits = [(rows[a], rows[b]) for a, b in splitter.split(X, y, **params)]
    if not splits:
        raise ValueError(
            "cv gave no splits. A generator of splits is used up by one fit: pass a list."
        )
    return splits, runs_forward(cv, splits)


def runs_forward(cv: Any, splits: list[Split]) -> bool:
    """Whether a splitter goes by time: it always tests on rows after its training rows."""
    if isinstance(cv, TimeSeriesSplit):
        return True
    forward = all(
        len(train) and len(test) and np.max(train) < np.min(test) for train, test in splits
    )
    return hasattr(cv, "split") and len(splits) > 1 and forward
