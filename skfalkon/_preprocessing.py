"""`make_preprocessor`: scikit-learn's transformers, behind the readers of `_tables`."""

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
from ._tables.cells import is_missing
from ._tables.columns import Column, read_table
from ._tables.kinds import check_levels, decide, read_as
from ._tables.levels import MISSING, LevelIndex, count_levels, expected_unseen, level_of
from ._tables.scaling import distinct_values

_MOST_CATEGORIES = 48
# It warns if the rare levels, which share one indicator, have more than this share of the rows.
_MOST_SHARED = 0.05
# Indicators serve this many numbers or dates well, if each has a few rows.
_FEW_LEVELS = 12
_KNOTS = 256


def _is_categorical(column: Column) -> bool:
    """Text is a category, unless it spells more numbers or dates than indicators could hold."""
    if column.declared or column.values.dtype.kind != "O":
        return column.declared
    numeric = Number, np.bool_, datetime.date, datetime.timedelta
    if all(isinstance(cell, numeric) or is_missing(cell) for cell in column.values):
        return False
    return len(column.values) <= _MOST_CATEGORIES or _spelled_kind(column) == "category"


def _spelled_kind(column: Column) -> str:
    """What text spells. Digits alone are codes, as that is how to ask for indicators here."""
    digits = (cell is None or (isinstance(cell, str) and cell.isdigit()) for cell in column.values)
    return "category" if all(digits) else decide(column).kind


def _check_category(column: Column, levels: list[str], counts: np.ndarray) -> None:
    """Warn where indicators serve the column badly."""
    if check_levels(column, levels, counts):
        return
    shared = np.sort(counts)[::-1][_MOST_CATEGORIES - 1 :].sum()
    few = len(levels) <= 2 or len(levels) <= min(_FEW_LEVELS, counts.sum() / 5)
    if len(levels) > _MOST_CATEGORIES and shared > _MOST_SHARED * counts.sum():
        column.warn(
            f"has {len(levels)} levels, and the rarer ones, with {shared} rows, share one "
            "indicator. Use skfalkon.TableEncoder, which keeps them apart."
        )
    elif not few and (kind := _spelled_kind(column)) != "category":
        column.warn(
            f"holds {kind}s as text, but was read as a category. Convert it first, or use "
            "skfalkon.TableEncoder."
        )


def _text(cell: Any) -> str:
    if is_missing(cell):
        return "(missing)"
    # A missing value turns the other integer codes of its column into floats.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


@dataclass(frozen=True)
class ColumnKind:
    """Selects the categorical columns of a table, or the others."""

    categorical: bool

    def __call__(self, X: Any) -> list[Any]:
        names = getattr(X, "columns", ())
        named = len(names) > 0 and all(isinstance(name, str) for name in names)
        return [
            names[position] if named else position
            for position, column in enumerate(read_table(X).columns)
            if _is_categorical(column) == self.categorical
        ]


class _Columnwise(VersionedState, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    #: What `fit` found in each column. Models that an earlier release saved lack it.
    columns_: list[Any] | None = None

    def _check(self, X: Any, reset: bool, group: str) -> list[Column]:
        validate_data(self, X, reset=reset, skip_check_array=True)
        columns = read_table(X).columns
        if hasattr(self, "feature_names_in_"):
            names = self.feature_names_in_
        else:  # Only the ColumnTransformer knows their places in the whole table.
            names = [f"{column.name} of the {group}" for column in columns]
        return [column._replace(name=name) for column, name in zip(columns, names, strict=True)]


class AsText(_Columnwise):
    """Makes every value a string, spelled as at `fit`, with one more for those that are missing."""

    def fit(self, X: Any, y: Any = None) -> "AsText":
        self.columns_ = []
        for column in self._check(X, True, "categories"):
            levels, counts, _ = count_levels(column)
            _check_category(column, levels, counts)
            texts = {level_of(cell): _text(cell) for cell in column.distinct().values}
            self.columns_.append((texts, expected_unseen(counts)))
        return self

    @staticmethod
    def _respelled(column: Column, texts: dict[str, str], unseen_share: float) -> np.ndarray:
        """Each row's text, given that of each level at `fit`."""
        own = np.array(list(map(_text, column.values)), dtype=object)
        known = np.array(list(texts.values()), dtype=object)
        if list(texts) == [MISSING]:  # The column was empty, so the model knows nothing of it.
            return column.by_row(np.full_like(own, known[0]))
        places = LevelIndex(list(texts), unseen_share).find(column)
        # Blank texts are one level there, but each has its own indicator here.
        blank = column.by_row(np.array([not text.strip() for text in own]))
        keep = (places < 0) | (blank if MISSING in texts else False)
        return np.where(keep, column.by_row(own), known[places])

    def transform(self, X: Any) -> np.ndarray:
        columns = [column.distinct() for column in self._check(X, False, "categories")]
        if self.columns_ is None:
            texts = [c.by_row(np.array(list(map(_text, c.values)), dtype=object)) for c in columns]
        else:
            texts = [self._respelled(c, *f) for c, f in zip(columns, self.columns_, strict=True)]
        return np.column_stack(texts)


class Tame(_Columnwise):
    """Moves each number towards its rank, the more so the heavier its column's tails.

    Under a distance kernel, a few huge values squeeze all others into one point. Ranks
    cure that but bend a well-behaved column for nothing, so the two are blended. The map
    is increasing, and stays flat beyond the values seen. Missing values stay missing.
    """

    def fit(self, X: Any, y: Any = None) -> "Tame":
        self.maps_, self.columns_ = [], []
        for column in self._check(X, True, "numbers"):
            kind = self._kind(column)
            values, style = read_as(column, kind, None)
            self.maps_.append(self._fit_column(values))
            self.columns_.append(("constant" if np.isnan(values).all() else kind, style))
        return self

    @staticmethod
    def _kind(column: Column) -> str:
        kind = decide(column._replace(declared=False)).kind
        return "number" if kind == "category" else kind

    @staticmethod
    def _fit_column(values: np.ndarray) -> np.ndarray:
        """The knots of a piecewise linear map, and their images."""
        if len(distinct_values(values)[0]) < 2:
            return np.zeros((2, 1))
        values = np.sort(values[np.isfinite(values)].astype(np.float64))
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
        columns, results = self._check(X, False, "numbers"), []
        found = self.columns_ or [(self._kind(column), None) for column in columns]
        for column, (kind, style), (knots, images) in zip(columns, found, self.maps_, strict=True):
            if kind == "constant":  # The column was empty, so the model knows nothing of it.
                values = column.by_row(np.full(len(column.values), np.nan))
            else:
                values = read_as(column, kind, style)[0].astype(np.float64)
            results.append(np.where(np.isnan(values), np.nan, np.interp(values, knots, images)))
        return np.column_stack(results)


def make_preprocessor() -> ColumnTransformer:
    """Make a transformer that turns a raw table into dense input for a kernel.

    :class:`TableEncoder` reads more kinds of column, is faster, and is the usual choice.
    This one is made of scikit-learn's own parts, and needs no `y`.

    Numbers, booleans and times are standardised, after heavy tails are pulled in towards
    their ranks and missing values are filled with the median. Later values are clipped
    to the training range. A column that had missing values in `fit` gets an indicator.

    Text and categorical columns are one-hot encoded, with at most 48 columns each: rare
    categories share one, a missing value is a category, and an unseen one counts as rare,
    or as none. Text that spells more than 48 numbers or dates is read as those, unless it
    is digits alone. A column that is served badly gives a warning with its name.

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
