"""The rows that a search tunes on: a sample of them, if they do not lie in memory."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit

from .._compat import count_rows, take_params, take_rows
from .._dask import computed, is_dask
from .._data import LocalRows
from .._tables import class_labels, target_numbers
from .._tables.totals import totals_among_targets, weights_without
from .._validation import MOST_ROWS

# The search copies its rows for each split, so wide rows are bounded by their values.
_MOST_VALUES = 2**24
# However wide the rows are, a smaller sample than this would tune a model badly.
_FEWEST_ROWS = 5000


def as_meant(
    X: Any, y: Any, params: dict[str, Any], classifier: bool, cv: Any, styles: dict[int, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """The data with y as a model reads it, and without a row of totals unless `cv` names rows."""
    if is_dask(y):
        return X, y, params
    if (cells := np.asarray(y)).dtype.kind in "OUSmM" and cells.size and cells.ndim:
        read = class_labels(cells, "y") if classifier else target_numbers(cells, "y", styles)
        y, cells = y if read is cells else read, read
    fixed = classifier or is_dask(X) or isinstance(cv, PredefinedSplit | Iterable)
    if fixed or not (totals := totals_among_targets(cells)):
        return X, y, params
    kept = np.flatnonzero(weights_without(totals, None, len(cells)))
    return take_rows(X, kept), take_rows(y, kept), params | take_params(X, _by_row(params), kept)


def bounded_sample(
    X: Any, y: Any, params: dict[str, Any], seed: int
) -> tuple[Any, Any, dict[str, Any]]:
    """The rows to tune and cross-validate on, with their fit parameters.

    Data in memory comes back as the very same objects. Of a memory map or a Dask
    collection comes a uniform sample, in the order of the rows so that splits by time
    still work. The search then refits the winner on the original data.
    """
    if is_dask(X):
        from .._dask.align import header, sample_with_params

        size = _sample_size(header(X).shape[1])
        return sample_with_params(X, y, params, _by_row(params), size, seed)
    y, params = computed(y), {name: computed(value) for name, value in params.items()}
    if not (isinstance(X, np.ndarray) and X.ndim == 2 and LocalRows(X).on_disk):
        return X, y, params
    if len(X) <= (size := _sample_size(X.shape[1])):
        return X, y, params
    if count_rows(y) != len(X):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {len(X)} "
            f"rows and y has {count_rows(y)}. Give one for each row of X."
        )
    rows = LocalRows(X).sample(size, seed).index
    return np.asarray(X)[rows], take_rows(y, rows), params | take_params(X, _by_row(params), rows)


def _sample_size(n_features: int) -> int:
    return min(MOST_ROWS, max(_FEWEST_ROWS, _MOST_VALUES // max(1, n_features)))


def _by_row(params: dict[str, Any]) -> dict[str, Any]:
    """The parameters that can hold a value for each training row."""
    return {
        name: value
        for name, value in params.items()
        if not name.endswith(("X_val", "y_val"))
        and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0)
    }
