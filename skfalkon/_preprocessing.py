"""Turns a raw table into dense input that suits a distance kernel."""

import datetime
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from ._state import VersionedState

_MOST_CATEGORIES = 48
_KNOTS = 256


def _is_missing(value: Any) -> bool:
    # pandas' NA compares to NA, not to a boolean.
    return value is None or ((value == value) is not True and (value == value) is not np.True_)


def _columns(X: Any) -> list[Any]:
    """The columns of a pandas or polars frame, or of anything like an array."""
    if hasattr(X, "iloc"):
        return [X.iloc[:, position] for position in range(X.shape[1])]
    if hasattr(X, "get_columns"):
        return list(X.get_columns())
    return list((X if isinstance(X, np.ndarray) else np.array(X, dtype=object)).T)


def _is_categorical(column: Any) -> bool:
    if str(column.dtype).lower().startswith(("categor", "enum", "str")):
        return True
    values = np.asarray(column)
    if values.dtype.kind != "O":
        return values.dtype.kind in "US"
    numeric = Number, np.bool_, datetime.date, datetime.timedelta
    return not all(isinstance(value, numeric) or _is_missing(value) for value in values)


def _as_floats(column: Any) -> np.ndarray:
    """Numbers as they are, times in seconds, and NaN for what is missing."""
    values = np.asarray(column)
    if values.dtype.kind in "mM":
        origin = np.datetime64(0, "s") if values.dtype.kind == "M" else np.timedelta64(0, "s")
        return np.asarray((values - origin) / np.timedelta64(1, "s"))
    if values.dtype.kind != "O":
        return values.astype(np.float64)

    def convert(value: Any) -> float:
        if _is_missing(value):
            return np.nan
        if isinstance(value, datetime.datetime) and value.tzinfo is not None:
            return value.timestamp()
        if isinstance(value, datetime.date):
            return float(_as_floats(np.array([value], dtype="datetime64[us]"))[0])
        return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)

    return np.array([convert(value) for value in values], dtype=np.float64)


@dataclass(frozen=True)
class ColumnKind:
    """Selects the categorical columns of a table, or the others."""

    categorical: bool

    def __call__(self, X: Any) -> list[Any]:
        names = getattr(X, "columns", ())
        named = len(names) > 0 and all(isinstance(name, str) for name in names)
        return [
            names[position] if named else position
            for position, column in enumerate(_columns(X))
            if _is_categorical(column) == self.categorical
        ]


class _Columnwise(VersionedState, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def _check(self, X: Any, reset: bool) -> list[Any]:
        validate_data(self, X, reset=reset, skip_check_array=True)
        return _columns(X)


class AsText(_Columnwise):
    """Makes every value a string, with one more for those that are missing."""

    def fit(self, X: Any, y: Any = None) -> "AsText":
        self._check(X, reset=True)
        return self

    def transform(self, X: Any) -> np.ndarray:
        def text(value: Any) -> str:
            if _is_missing(value):
                return "(missing)"
            # A missing value turns the other integer codes of its column into floats.
            return str(int(value) if isinstance(value, float) and value.is_integer() else value)

        columns = [
            list(map(text, np.asarray(c, dtype=object))) for c in self._check(X, reset=False)
        ]
        return np.array(columns, dtype=object).T


class Tame(_Columnwise):
    """Moves each number towards its rank, the more so the heavier its column's tails.

    Under a distance kernel, a few huge values squeeze all others into one point. Ranks
    cure that but bend a well-behaved column for nothing, so the two are blended. The map
    is increasing, and stays flat beyond the values seen. Missing values stay missing.
    """

    def fit(self, X: Any, y: Any = None) -> "Tame":
        self.maps_ = [self._fit_column(_as_floats(column)) for column in self._check(X, reset=True)]
        return self

    @staticmethod
    def _fit_column(values: np.ndarray) -> np.ndarray:
        """The knots of a piecewise linear map, and their images."""
        values = np.sort(values[np.isfinite(values)])
        if not values.size or values[0] == values[-1]:
            return np.zeros((2, 1))
        levels = np.linspace(0, 1, _KNOTS)
        # Ranks among the distinct values keep apart the few that differ from a common one.
        distinct = np.unique(values)
        knots = np.union1d(*(np.quantile(v, levels, method="nearest") for v in (values, distinct)))
        ranks = sum(
            (np.searchsorted(v, knots) + np.searchsorted(v, knots, "right")) / len(v)
            for v in (values, distinct)
        )
        standard = (values - values.mean()) / values.std()
        kurtosis = np.mean(standard**4)
        share = np.clip(np.log(kurtosis / 3) / np.log(10), 0, 0.98)
        linear = (knots - values.mean()) / values.std()
        return np.array(
            [knots, (1 - share) * linear + share * ranks / np.interp(values, knots, ranks).std()]
        )

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        columns = []
        for column, (knots, images) in zip(self._check(X, reset=False), self.maps_, strict=True):
            values = _as_floats(column)
            columns.append(np.where(np.isnan(values), np.nan, np.interp(values, knots, images)))
        return np.column_stack(columns)


def make_preprocessor() -> ColumnTransformer:
    """Make a transformer that turns a raw table into dense input for a kernel.

    Numbers, booleans and times are standardised, after heavy tails are pulled in towards
    their ranks and missing values are filled with the median. A column that had missing
    values in `fit` gets an indicator. Text and categorical columns are one-hot encoded,
    with at most 48 columns each: rare categories share one, a missing value is a
    category, and an unseen one counts as rare, or as none.

    Returns
    -------
    preprocessor : sklearn.compose.ColumnTransformer
        An unfitted transformer for pandas and polars frames, and for arrays.

    Examples
    --------
    >>> import pandas as pd
    >>> from skfalkon import make_preprocessor
    >>> table = pd.DataFrame({"age": [31, None, 58], "town": ["Ely", "Ayr", "Ely"]})
    >>> make_preprocessor().fit_transform(table).shape  # age, its indicator, 2 towns
    (3, 4)
    """
    numbers = make_pipeline(
        Tame(), SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
    )
    missing = make_pipeline(Tame(), MissingIndicator(error_on_new=False))
    encoder = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_CATEGORIES, sparse_output=False
    )
    return ColumnTransformer(
        [
            ("numbers", numbers, ColumnKind(categorical=False)),
            ("missing", missing, ColumnKind(categorical=False)),
            ("categories", make_pipeline(AsText(), encoder), ColumnKind(categorical=True)),
        ],
        sparse_threshold=0,
    )
