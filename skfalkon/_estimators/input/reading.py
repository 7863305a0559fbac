"""Makes rows of X, y and weights, whether they are in memory, on disk or in Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_consistent_length, validate_data

from ..._dask import computed, is_dask
from ..._data import LocalRows, Rows
from ..._tables.totals import totals_among_targets, weights_without
from .targets import Tally, as_at_fit
from .tasks import Regression, Task, task_type
from .validation import check_features, check_weights, from_foreign, require_y, to_matrix


def read(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    reset: bool = True,
    task_for: Callable[[Tally], Task] | None = None,
    whole: bool = False,
) -> tuple[Rows, Task]:
    """Validate training data into rows, which the caller must close, and their task.

    With `reset` the estimator records X's columns, and otherwise they are checked.
    `task_for` overrides the task that the estimator's parameters would give. Rows that are a
    `whole` table may end with its totals, which get the weight zero.
    """
    kind = task_type(estimator)
    task_for = task_for or partial(kind.of, estimator)
    if is_dask(X):
        from ..._dask.operator import WorkerRequest
        from ..._dask.reading import read_chunks

        y, weights = require_y(estimator, y), from_foreign(sample_weight)
        check_header(estimator, X, reset)
        request = WorkerRequest(estimator.device, estimator.memory_limit)
        return read_chunks(X, y, weights, partial(_validated_chunk, kind), task_for, request)
    y = as_at_fit(estimator, require_y(estimator, computed(y)), reset)
    X = check_features(estimator, X, reset=reset)
    weights = check_weights(computed(sample_weight), X)
    y = kind.check_y(y, "y")
    check_consistent_length(X, y)
    if kind is Regression and whole:
        weights = weights_without(totals_among_targets(y), weights, len(y))
    task = task_for(kind.tally(y, weights))
    return task(X, y, weights), task


def check_header(estimator: Any, X: Any, reset: bool) -> None:
    """Record or check the width and the column names of a Dask X."""
    from ..._dask.align import header

    validate_data(estimator, header(X), reset=reset, skip_check_array=True)


def is_weightless(weights: Any) -> bool:
    """Whether local weights are all zero, as those of one chunk may be."""
    if weights is None or is_dask(weights):
        return False
    return not np.asarray(from_foreign(weights), dtype=np.float64).any()


def _validated_chunk(kind: type[Task], X: Any, y: Any, weights: Any) -> tuple[LocalRows, Tally]:
    X, y = to_matrix(X), kind.check_y(y, "y")
    weights = np.zeros(X.shape[0]) if is_weightless(weights) else check_weights(weights, X)
    return LocalRows(X, y, weights), kind.tally(y, weights)


def read_validation(estimator: Any, X: Any, y: Any, task: Task) -> LocalRows:
    """Rows that are scored after every iteration, so they come to this process."""
    y = require_y(estimator, y)
    if is_dask(X):
        from ..._dask.align import fetch_rows

        X, y = fetch_rows(X, y)
    X = check_features(estimator, X, reset=False, name="X_val")
    kind = type(task)
    y = kind.check_y(as_at_fit(estimator, computed(y)), "y_val")
    check_consistent_length(X, y)
    return task.for_others(kind.tally(y, None), "y_val")(X, y, None)
