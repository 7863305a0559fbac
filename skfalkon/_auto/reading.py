"""Validates what `fit` is given, and splits it."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import indexable

from .._compat import count_rows, take_rows
from .._data.structure import Split, Structure, group_numbers
from .._estimators.input import as_at_fit, from_foreign, require_y
from .._estimators.input.tasks import task_type
from .._estimators.input.validation import check_weights
from .._losses import Loss, TweedieLoss
from .._tables import as_frame
from .._tables.totals import totals_among_targets, totals_in_table, weights_without
from .._validation import (
    ENOUGH_TESTED,
    MOST_TESTED,
    N_FOLDS,
    Dataset,
    default_splits,
    given_splits,
)

# With fewer rows, a fold would have too few to fit on, to validate on and to test on.
_FEWEST_ROWS = 10


def labelled_table(estimator: Any, X: Any, y: Any, weights: Any, groups: Any) -> Dataset:
    """The table as it was given, with validated targets, weights and groups."""
    y, X = require_y(estimator, y), from_foreign(X)
    frame = as_frame(X)  # It refuses a frame whose rows cannot be counted.
    X, y, groups = indexable(frame if isinstance(X, Mapping) else X, y, groups)
    if totals := totals_in_table(X):  # Their targets may be gaps, or no labels at all.
        places = np.arange(count_rows(X))
        y = take_rows(y, np.where(np.isin(places, totals), 1, places))
    y = task_type(estimator).check_y(as_at_fit(estimator, y, reset=True), "y")
    totals = totals or ([] if is_classifier(estimator) else totals_among_targets(y))
    weights = weights_without(totals, check_weights(weights, y), len(y))
    if (n_rows := count_rows(X)) < _FEWEST_ROWS:
        raise ValueError(
            f"Cannot tune and validate on n_samples={n_rows}: it takes at least {_FEWEST_ROWS} "
            "rows. Fit a FalkonRegressor or FalkonClassifier itself."
        )
    numbers = None if groups is None else group_numbers(groups)
    # The fits may get other targets and weights than these, but a caller's scorer does not.
    given = {"y": y, "sample_weight": weights}
    return Dataset(n_rows, groups=numbers, X=X, y=y, weights=weights, score_params=given)


def kept_rows(table: Dataset, kept: np.ndarray) -> Dataset:
    """The rows that the mask has, after a search for their copies."""
    table = (table if kept.all() else table.take(np.flatnonzero(kept))).with_copies()
    if table.weights is not None and not kept.all() and (table.weights == 1).all():
        table = replace(table, weights=None, score_params={"y": table.given_y})
    return table


def splits_for(
    table: Dataset, kept: np.ndarray, cv: Any, groups: Any, seed: int, loss: Loss
) -> tuple[Dataset, list[Split]]:
    """The rows of the table that the mask has `kept`, and their splits."""
    classifier = table.classes is not None
    given, table = table, kept_rows(table, kept)
    if cv is None:
        # Among counts or claims that are mostly zero, it is the others that tell models apart.
        telling = np.count_nonzero(table.y) / table.y.size if isinstance(loss, TweedieLoss) else 1
        splits = _enough_splits(table, seed, telling or 1)
    elif isinstance(cv, Integral) and table.bundles() is not None:
        table, splits = given_splits(table, cv, classifier, {}, seed)
    else:  # These splits are of the rows as they were given.
        given, splits = given_splits(given, cv, classifier, {"groups": groups}, seed)
        table, places = replace(table, ordered=given.ordered), kept.cumsum() - 1
        splits = [(places[a[kept[a]]], places[b[kept[b]]]) for a, b in splits]
    if not all(len(train) > 1 and len(test) for train, test in splits):
        raise ValueError(
            "A split of cv has no test rows, or fewer than 2 training rows, of weight above zero. "
            "Use fewer splits."
        )
    return table, splits if table.classes is None else _with_two_classes(table, splits)


def can_train_on(table: Dataset, rows: np.ndarray) -> bool:
    return len(rows if table.classes is None else np.unique(table.classes[rows])) > 1


def _with_two_classes(table: Dataset, splits: list[Split]) -> list[Split]:
    """Those splits that a classifier can be trained on."""
    usable = [split for split in splits if can_train_on(table, split[0])]
    if not usable:
        raise ValueError(
            "The training rows of every split have one class only. Add rows of the rare classes, "
            "in several groups if there are groups, or pass a cv that trains on some of them."
        )
    if len(usable) < len(splits):
        warnings.warn(
            f"{len(splits) - len(usable)} of {len(splits)} splits were left out, as their training "
            "rows have one class only. The scores come from the others.",
            stacklevel=5,
        )
    return usable


def _enough_splits(rows: Structure, seed: int, telling: float = 1.0) -> list[Split]:
    """As many of five folds as it takes to test on enough rows, or one hold-out that has them.

    Only this `telling` share of the rows counts.
    """
    n_folds = math.ceil(N_FOLDS * ENOUGH_TESTED / (telling * rows.n_rows))
    splits, random = default_splits(rows, n_folds > 1, seed), np.random.default_rng(seed)
    if n_folds > 1:
        splits = [(train, at_most(test, MOST_TESTED, random)) for train, test in splits[:n_folds]]
    return splits


def at_most(rows: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= size else rows[np.sort(random.choice(len(rows), size, False))]
