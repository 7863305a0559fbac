"""How y becomes the float columns that the solvers fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from ..._dask import is_dask
from ..._data import Moments
from ..._data.quantiles import quantiles, robust_scales
from ..._tables import class_labels, target_numbers
from ..._tables.labels import TargetStyles
from .validation import check_finite, refuse_masked

# Every class has a score for each row, so time and memory grow with their number. Beyond the
# second number, labels that are mostly unique are identifiers or amounts.
_MOST_CLASSES, _MOST_SINGLE_CLASSES = 10_000, 100


@dataclass(frozen=True)
class Standardise:
    """Subtracts in float64, so that targets far from zero keep their digits."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def identity(cls, targets: Moments) -> "Standardise":
        return cls(np.zeros_like(targets.mean), np.ones_like(targets.mean))

    @classmethod
    def by_moments(cls, targets: Moments, intercept: bool) -> "Standardise":
        """To a mean square of 1."""
        origin = targets.mean * intercept
        scale = np.hypot(np.sqrt(targets.variance), targets.mean - origin)
        if not np.isfinite(scale).all():
            raise ValueError("The variance of y overflows float64. Scale the targets down.")
        return cls(origin, np.where(scale > 0, scale, 1.0))

    @classmethod
    def robustly(
        cls, targets: np.ndarray, weights: np.ndarray, quantile: float, intercept: bool
    ) -> "Standardise":
        """From a quantile, in units that no few outliers can change."""
        origins, medians = (quantiles(targets, weights, q) * intercept for q in (quantile, 0.5))
        return cls(origins, robust_scales(targets - medians, weights))

    def __call__(self, targets: np.ndarray) -> np.ndarray:
        result: np.ndarray = (targets - self.mean) / self.scale
        return result


@dataclass(frozen=True)
class SignCode:
    """Codes class numbers as ±1 columns, and two classes as one column."""

    n_classes: int

    def __call__(self, codes: np.ndarray) -> np.ndarray:
        if codes.ndim == 2:
            return 2.0 * codes - 1
        columns = np.arange(self.n_classes) if self.n_classes > 2 else np.array([1])
        return np.where(codes[:, None] == columns, 1.0, -1.0)


def _read_cells(y: Any, name: str, styles: TargetStyles | None = None) -> Any:
    """Targets that are text, objects or times as numbers, and all others as they are."""
    if sp.issparse(y) or (cells := np.asarray(y)).dtype.kind not in "OUSmM" or not cells.size:
        return y
    refuse_masked(y, name)
    return target_numbers(np.atleast_1d(cells), name, styles)


def as_at_fit(estimator: Any, y: Any, reset: bool = False) -> Any:
    """A regressor's targets as numbers. How text was read is kept, so later y is read alike."""
    if isinstance(estimator, ClassifierMixin):
        return y
    styles = {} if reset else dict(vars(estimator).get("_target_styles", {}))
    y = y if is_dask(y) else _read_cells(y, "y", styles)
    if reset:
        estimator._target_styles = styles
    return y


def check_numeric_targets(y: Any, name: str = "y") -> np.ndarray:
    """A finite array with one or two dimensions; a numeric one is not copied."""
    refuse_masked(y, name)
    y = _read_cells(y, name)
    numeric = isinstance(y, np.ndarray) and y.dtype.kind in "fiub"
    array: np.ndarray = check_array(
        y,
        ensure_2d=False,
        dtype=None if numeric else np.float64,
        ensure_all_finite=False,
        input_name=name,
    )
    check_finite(array, name)
    return array


def check_labels(y: Any, name: str = "y") -> np.ndarray:
    """One label for each row, or a 0/1 matrix with a column for each label."""
    refuse_masked(y, name)
    y = y.toarray() if sp.issparse(y) else y
    # NumPy keeps nullable integers and booleans what they are; check_array makes floats.
    labels: np.ndarray = check_array(
        np.asarray(y), ensure_2d=False, dtype=None, ensure_all_finite=False, input_name=name
    )
    check_finite(labels, name)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=True)
    labels = class_labels(labels, name)
    if labels.dtype == object and hasattr(y, "isna") and not isinstance(labels.flat[0], str):
        labels = np.array(labels.tolist())
    check_classification_targets(labels)
    if labels.ndim == 2 and (
        type_of_target(labels) != "multilabel-indicator" or not np.isin(labels, (0, 1)).all()
    ):
        raise ValueError(
            "A y with several columns must hold only 0 and 1 (multilabel). For several "
            "multiclass outputs use sklearn.multioutput.MultiOutputClassifier."
        )
    return labels


@dataclass(frozen=True)
class Tally:
    """What must be known of all of y before any of it is coded. It merges over chunks.

    `totals` is the weight of each of the `labels`. For multilabel targets it is the
    weight of the zeros and of the ones in each column, and for numeric targets it is empty.
    """

    columns: tuple[int, ...]
    dtype: str
    labels: np.ndarray
    totals: np.ndarray
    n_rows: int
    #: The least of numeric targets.
    least: float = 0.0

    @classmethod
    def of_numbers(cls, y: np.ndarray, weights: np.ndarray | None) -> "Tally":
        least = float(y.min()) if y.size else np.inf
        return cls(y.shape[1:], y.dtype.name, np.empty(0), np.empty(0), len(y), least)

    @classmethod
    def of_labels(cls, y: np.ndarray, weights: np.ndarray | None) -> "Tally":
        if y.ndim == 2:
            totals = np.array([np.bincount(column != 0, weights, 2) for column in y.T])
            return cls(y.shape[1:], y.dtype.name, np.arange(len(totals)), totals, len(y))
        labels = np.unique(y)
        totals = np.bincount(np.searchsorted(labels, y), weights, len(labels))
        return cls((), y.dtype.name, labels, totals, len(y))

    def merge(self, other: "Tally") -> "Tally":
        if self.columns != other.columns:
            raise ValueError(
                f"The rows of y have the shape {self.columns} in one chunk and "
                f"{other.columns} in another. Give every chunk the same columns."
            )
        both = replace(self, n_rows=self.n_rows + other.n_rows, least=min(self.least, other.least))
        if self.columns:
            return replace(both, totals=self.totals + other.totals)
        labels = class_labels(np.append(self.labels, other.labels), "y")
        labels, codes = np.unique(labels, return_inverse=True)
        totals = np.bincount(codes, np.append(self.totals, other.totals))
        return replace(both, labels=labels, totals=totals)


def check_n_classes(n_classes: int, n_rows: float) -> None:
    if n_classes > min(_MOST_CLASSES, max(_MOST_SINGLE_CLASSES, n_rows * 2 / 3)):
        raise ValueError(
            f"y has {n_classes:,} classes. A classifier takes up to {_MOST_CLASSES:,}, and beyond "
            f"{_MOST_SINGLE_CLASSES} needs three rows for every two. If y holds amounts, use a "
            "regressor. Otherwise merge the rare classes."
        )


def class_factors(class_weight: Any, classes: np.ndarray, tally: Tally) -> np.ndarray | None:
    """The factor for each class, or for 0 and 1 in each column of multilabel targets."""
    if class_weight is None:
        return None
    if class_weight == "balanced":
        totals = tally.totals
        n_present = np.count_nonzero(totals, axis=-1, keepdims=True)
        each = totals.sum(axis=-1, keepdims=True) / n_present
        return np.asarray(each / np.where(totals > 0, totals, 1))
    values = np.arange(2) if tally.columns else classes
    factors: np.ndarray = compute_class_weight(class_weight, classes=values, y=values)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative. Got {class_weight}.")
    return np.tile(factors, (*tally.columns, 1)) if tally.columns else factors
