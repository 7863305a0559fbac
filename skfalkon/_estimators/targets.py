"""How y becomes the float columns that the solvers fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_array, column_or_1d

from .validation import check_finite

_MISSING_LABELS = "Input y contains NaN or missing labels. Drop those rows."


@dataclass(frozen=True)
class Standardise:
    """Subtracts in float64, so that targets far from zero keep their digits."""

    mean: np.ndarray
    scale: np.ndarray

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


def check_numeric_targets(y: Any, name: str = "y") -> np.ndarray:
    """A finite array with one or two dimensions; a numeric one is not copied."""
    numeric = isinstance(y, np.ndarray) and y.dtype.kind in "fiub"
    try:
        array: np.ndarray = check_array(
            y,
            ensure_2d=False,
            dtype=None if numeric else np.float64,
            ensure_all_finite=False,
            input_name=name,
        )
    except ValueError as error:
        if "could not convert" not in str(error):
            raise
        raise ValueError(
            f"{name} holds text ({error}). For class labels use FalkonClassifier."
        ) from error
    check_finite(array, name)
    return array


def check_labels(y: Any) -> np.ndarray:
    """One label for each row, or a 0/1 matrix with a column for each label."""
    y = y.toarray() if sp.issparse(y) else y
    if hasattr(y, "isna") and np.any(y.isna()):
        raise ValueError(_MISSING_LABELS)
    # NumPy keeps nullable integers and booleans what they are; check_array makes floats.
    labels: np.ndarray = check_array(
        np.asarray(y), ensure_2d=False, dtype=None, ensure_all_finite=False, input_name="y"
    )
    check_finite(labels, "y")
    if labels.dtype == object:
        if any(label is None or label != label for label in labels.flat):
            raise ValueError(_MISSING_LABELS)
        if hasattr(y, "isna") and not isinstance(labels.flat[0], str):
            labels = np.array(labels.tolist())
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=True)
    check_classification_targets(labels)
    if labels.ndim == 2 and (
        type_of_target(labels) != "multilabel-indicator" or not np.isin(labels, (0, 1)).all()
    ):
        raise ValueError(
            "A y with several columns must hold only 0 and 1 (multilabel). For several "
            "multiclass outputs use sklearn.multioutput.MultiOutputClassifier."
        )
    return labels


def weigh_classes(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """The rows' weights times their classes'. "balanced" counts by weight."""
    if class_weight is None:
        return weights
    if codes.ndim == 2:
        if class_weight != "balanced":
            class_weight = [class_weight] * codes.shape[1]
        factors = compute_sample_weight(class_weight, codes)
    elif class_weight == "balanced":
        totals = np.bincount(codes, weights, len(classes))
        factors = totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)[codes]
    else:
        factors = compute_class_weight(class_weight, classes=classes, y=classes)[codes]
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative. Got {class_weight}.")
    result: np.ndarray = factors if weights is None else factors * weights
    return result
