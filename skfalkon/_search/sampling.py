"""The rows that a search tunes on: a sample of them, if they do not lie in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._compat import count_rows, take_params, take_rows
from .._dask import computed, is_dask
from .._data import LocalRows
from .._data.structure import Structure
from .._estimators import BaseFalkon
from .wrappers import Preprocessed

# The search copies its rows for each split, so wide rows are bounded by their values.
MOST_ROWS = 200_000
_MOST_VALUES = 2**24
_FEWEST_ROWS = 5000


@dataclass(frozen=True)
class Sample:
    """Rows as the caller gave them, with their fit and score parameters."""

    X: Any
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    structure: Structure

    def take(self, rows: np.ndarray) -> "Sample":
        fit, score = (take_params(self.X, p, rows) for p in (self.fit_params, self.score_params))
        return Sample(
            take_rows(self.X, rows), take_rows(self.y, rows), fit, score, self.structure.take(rows)
        )

    def preprocessed(self, estimator: Any) -> Preprocessed:
        """A pipeline gets a copy of the rows, since its steps may work in place."""
        own = (
            self
            if isinstance(estimator, BaseFalkon)
            else self.take(np.arange(self.structure.n_rows))
        )
        return Preprocessed(estimator, own.X, own.y, own.fit_params, self.structure)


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
