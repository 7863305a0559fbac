"""Makes rows of X, y and weights, whether they are in memory, on disk or in Dask."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sklearn.utils.validation import check_consistent_length

from .._operators import LocalRows, Rows
from .targets import Coding, Tally
from .validation import check_features, check_weights, require_y

if TYPE_CHECKING:
    from .base import BaseFalkon


def is_dask(data: Any) -> bool:
    """Whether this is a Dask array, DataFrame or Series. Asking does not import Dask."""
    # The package's name tells them from wrappers such as xarray's, which NumPy converts.
    return (
        "dask" in sys.modules
        and type(data).__module__.startswith("dask")
        and hasattr(type(data), "ndim")
    )


def computed(data: Any) -> Any:
    return data.compute() if is_dask(data) else data


def read(
    estimator: "BaseFalkon",
    X: Any,
    y: Any,
    sample_weight: Any,
    coding_for: Callable[[Tally], Coding],
    reset: bool,
) -> Rows:
    """Validate training data. With `reset` record X's columns, and otherwise check them."""
    if is_dask(X):
        from .dask_input import read_chunks

        y = y if is_dask(y) else require_y(estimator, y)
        return read_chunks(estimator, X, y, sample_weight, coding_for, reset)
    y = require_y(estimator, computed(y))
    X = check_features(estimator, X, reset=reset)
    weights = check_weights(computed(sample_weight), X)
    y = estimator._check_y(y, "y")
    check_consistent_length(X, y)
    return coding_for(estimator._tally(y, weights))(X, y, weights)


def read_validation(estimator: "BaseFalkon", X: Any, y: Any) -> LocalRows:
    """Rows that are scored after every iteration, so they come to this process."""
    if is_dask(X):
        from .dask_align import fetch_rows

        X, y = fetch_rows(X, y)
    X = check_features(estimator, X, reset=False, name="X_val")
    y = estimator._check_y(require_y(estimator, computed(y)), "y_val")
    check_consistent_length(X, y)
    return estimator._known_coding(estimator._tally(y, None), "y_val")(X, y, None)


@contextmanager
def released(rows: Rows) -> Iterator[Rows]:
    """Free what the rows hold on a cluster, even if a traceback keeps them alive."""
    try:
        yield rows
    finally:
        if hasattr(rows, "release"):
            rows.release()
