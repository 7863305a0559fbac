"""This module exists only so that pipelines saved with `make_preprocessor()` open and predict.

Their pickles name these three classes. Nothing can be fitted with them: `TableEncoder` does that.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from ._state import VersionedState
from ._tables.columns import Column, read_table
from ._tables.kinds import Date, Duration, Number
from ._tables.reading.cells import is_missing
from ._tables.reading.levels import MISSING, LevelIndex

_QUANTITIES = {coding.kind: coding for coding in (Date, Duration, Number)}


def _refuse_to_fit(*arguments: Any) -> NoReturn:
    raise TypeError(
        "This pipeline was made with make_preprocessor(), which has been removed. It still "
        "predicts, but to fit it again, put skfalkon.TableEncoder() in the place of that step."
    )


@dataclass(frozen=True)
class ColumnKind:
    """It selected the categorical columns or the others, and only a fit calls it."""

    categorical: bool
    __call__ = _refuse_to_fit


class _Columnwise(VersionedState, OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    #: What the fit found in each column. The earliest saved models lack it.
    columns_: list[Any] | None = None

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        _refuse_to_fit()

    def _columns(self, X: Any, group: str) -> list[Column]:
        validate_data(self, X, reset=False, skip_check_array=True)
        columns = read_table(X).columns
        # Without names, only the ColumnTransformer knows their places in the whole table.
        names = getattr(self, "feature_names_in_", [f"{c.name} of the {group}" for c in columns])
        return [column._replace(name=name) for column, name in zip(columns, names, strict=True)]


def _text(cell: Any) -> str:
    if is_missing(cell):
        return "(missing)"
    # A missing value turns the other integer codes of its column into floats.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


class AsText(_Columnwise):
    """Makes every value a string, spelled as at the fit, with one more for the missing ones."""

    @staticmethod
    def _spelled(column: Column, texts: dict[str, str], unseen_share: float) -> np.ndarray:
        """Each row's text, given that of each level at the fit, if those were kept."""
        own = np.array(list(map(_text, column.values)), dtype=object)
        known = np.array(list(texts.values()), dtype=object)
        if not texts:
            return column.by_row(own)
        if list(texts) == [MISSING]:  # The column was empty, so the model knows nothing of it.
            return column.by_row(np.full_like(own, known[0]))
        places = LevelIndex(list(texts), unseen_share).find(column)
        # The index takes all blank texts for one level, but each had an indicator of its own.
        blank = column.by_row(np.array([not text.strip() for text in own]))
        keep = (places < 0) | (blank if MISSING in texts else False)
        return np.where(keep, column.by_row(own), known[places])

    def transform(self, X: Any) -> np.ndarray:
        columns = [column.distinct() for column in self._columns(X, "categories")]
        found = self.columns_ or [({}, 0.0)] * len(columns)
        return np.column_stack([self._spelled(c, *f) for c, f in zip(columns, found, strict=True)])


def _kind_of(column: Column) -> str:
    column = column._replace(declared=False)
    return next((kind for kind, each in _QUANTITIES.items() if each.recognise(column)), "number")


class Tame(_Columnwise):
    """Puts each column through its piecewise linear map. Missing values stay missing."""

    maps_: list[np.ndarray]

    def transform(self, X: Any) -> np.ndarray:
        columns, results = self._columns(X, "numbers"), []
        found = self.columns_ or [(_kind_of(column), None) for column in columns]
        for column, (kind, style), (knots, images) in zip(columns, found, self.maps_, strict=True):
            if kind == "constant":  # The column was empty, so the model knows nothing of it.
                values = column.by_row(np.full(len(column.values), np.nan))
            else:
                values = _QUANTITIES[kind].numbers_of(column, style).astype(np.float64)
            results.append(np.where(np.isnan(values), np.nan, np.interp(values, knots, images)))
        return np.column_stack(results)
