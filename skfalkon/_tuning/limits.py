"""How many rows, splits, recipes and centres a fit can afford under its time limit.

These are settled before the tuning, since no part of that can be left halfway. Without a limit
every function here gives all that it is offered.
"""

import math
import warnings
from collections.abc import Callable

import numpy as np

from .._data.structure import Split, Structure
from .._validation import Dataset
from .candidate import Candidate
from .clock import Clock

# However short the time is, a fit has this many rows and centres.
_FEWEST_ROWS, _FEWEST_CENTERS = 1000, 200
# Reading and encoding all rows once may take this share of the time. The folds do it again.
_READING_SHARE = 0.12
# A sample that is read to time that takes at most this share, and the next is so many times larger.
_PILOT_SHARE, _PILOT_GROWTH = 0.015, 4
#: A recipe's first trial may take this share, and so may a fit of all rows with the fewest centres.
TRIAL_SHARE = 0.03
# The least that the recipes need on the splits may take this share. That is so many trials, and
# this share of the steps.
_LEAST_TUNING_SHARE, _LEAST_TRIALS, _LEAST_OF_A_DESCENT = 0.5, 2, 0.25


def _largest(cost: Callable[[int], float], seconds: float, fewest: int, most: int) -> int:
    """About the largest size that takes no more than so many seconds, within these bounds."""
    while most > fewest and cost(most) > seconds:
        most = max(fewest, int(0.9 * most))
    return most


def rows_within(
    table: Dataset,
    clock: Clock,
    read: Callable[[Dataset], Candidate],
    seed: int,
    n_elsewhere: int = 0,
) -> tuple[np.ndarray, int]:
    """A mask of the table's rows to use, and how many of the rows that lie elsewhere.

    `read` encodes some rows, and gives a recipe for them.
    """
    kept = np.ones(table.n_rows, bool) if table.weights is None else table.weights > 0
    places, n_rows = np.flatnonzero(kept), int(kept.sum()) + n_elsewhere
    if clock.left == math.inf or n_rows <= 2 * _FEWEST_ROWS:
        return kept, n_elsewhere
    rows = Structure(table.n_rows, table.classes).take(places)
    places, size = places[rows.fair_order(np.random.default_rng(seed))], _FEWEST_ROWS
    while True:
        stopwatch = Clock()
        recipe = read(table.take(np.sort(places[:size]))).with_centers(_FEWEST_CENTERS)
        seconds = stopwatch.elapsed
        readable = min(size, len(places)) * _READING_SHARE * clock.left / max(seconds, 1e-9)
        if (
            readable >= n_rows
            or size >= len(places)
            or _PILOT_GROWTH * seconds > _PILOT_SHARE * clock.left
        ):
            break
        size *= _PILOT_GROWTH
    most = int(np.clip(readable, _FEWEST_ROWS, n_rows))
    if (size := _largest(recipe.work, TRIAL_SHARE * clock.left, _FEWEST_ROWS, most)) < n_rows:
        warnings.warn(
            f"max_time leaves time for only {size:,} of the {n_rows:,} rows, so the model is "
            "fitted on a sample. Raise max_time to use more.",
            stacklevel=3,
        )
        kept[places[size:]] = False
    return kept, max(0, size - len(places))


def tuning_within(
    recipes: list[Candidate], splits: list[Split], own_splits: bool, clock: Clock
) -> tuple[list[Candidate], list[Split]]:
    """The first of the recipes, and of the splits unless those are the caller's `own_splits`.

    The clock's time so far has gone into reading the table, which each split does again.
    """
    n_rows, seconds = len(splits[0][0]), _LEAST_TUNING_SHARE * clock.left

    def cost(n_recipes: int, n_splits: int) -> float:
        work = (
            each.set_up_work(n_rows)
            + _LEAST_OF_A_DESCENT * each.descent_work(n_rows)
            + _LEAST_TRIALS * each.with_centers(_FEWEST_CENTERS).work(n_rows)
            for each in recipes[:n_recipes]
        )
        return n_splits * (clock.elapsed + sum(work))

    fewest = len(splits) if own_splits else 1
    n_splits = _largest(lambda n: cost(len(recipes), n), seconds, fewest, len(splits))
    n_recipes = _largest(lambda n: cost(n, n_splits), seconds, 1, len(recipes))
    return recipes[:n_recipes], splits[:n_splits]


def centers_within(seconds_with: Callable[[int], float], seconds: float, most: int) -> int:
    """As many centres as take no longer, up to `most`."""
    return _largest(seconds_with, seconds, _FEWEST_CENTERS, most)
