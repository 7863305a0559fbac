"""What a fitted search shows of its work."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import count_rows, take_rows
from .._data.structure import Split
from .._tuning.descent.loop import Step
from .._validation import mean_by_row, probabilities_of


def history_of(steps: list[Step]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The history's columns, and the length scales at each of its rows."""
    objective, seconds, alpha, shape, length_scales = map(np.array, zip(*steps, strict=True))
    columns = {"step": np.arange(len(steps)), "objective": objective, "time": seconds.cumsum()}
    return columns | {"alpha": alpha, "gamma_shape": shape}, length_scales


def standardised_metric(
    gamma: np.ndarray, variance: np.ndarray, power: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gamma for columns of unit variance, as a vector or matrix, and its diagonal's shares."""
    spread = np.sqrt(variance)
    metric = gamma * np.outer(spread, spread) if gamma.ndim == 2 else gamma * spread**power
    shares = np.diag(metric) if gamma.ndim == 2 else metric
    return metric, shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))


def out_of_fold(estimators: list[Any], X: Any, y: Any, splits: list[Split]) -> np.ndarray:
    """Each row's mean prediction by the estimators that did not train on it."""
    n_rows, tested, parts = count_rows(X), [np.empty(0, np.intp)], []
    for estimator, (_, test) in zip(estimators, splits, strict=True):
        if estimator is None:  # Its fit failed.
            continue
        rows = take_rows(X, test)
        tested.append(test)
        if not is_classifier(estimator):
            parts.append(estimator.predict(rows))
        elif np.size(y) > n_rows:
            parts.append(estimator.predict_proba(rows))
        else:  # A split may lack a class.
            parts.append(probabilities_of(np.unique(np.asarray(y)), estimator, rows))
    return mean_by_row(n_rows, np.concatenate(tested), np.concatenate(parts or [np.empty(0)]))
