"""Kernel ridge regression on Nyström centres."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_consistent_length

from .._kernels import Matrix
from .._operators import LocalRows, Moments
from .base import BaseFalkon
from .docstrings import with_shared_docs
from .targets import Standardise, check_numeric_targets


@with_shared_docs
class FalkonRegressor(MultiOutputMixin, RegressorMixin, BaseFalkon):
    """Kernel ridge regression for large data.

    The model is ``f(x) = sum_j c_j k(x, z_j) + b`` over the centres ``z_j``. It minimises
    ``sum_i w_i (y_i - f(x_i))**2 + alpha * c' K c``, where K is the kernel matrix of the
    centres. That equals `Nystroem` followed by `Ridge`, and `KernelRidge` when every
    row is a centre and there is no intercept.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=0.1
        The strength of the penalty, as in `Ridge`.
    <parameters>

    Attributes
    ----------
    <attributes>

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from skfalkon import FalkonRegressor
    >>> X, y = make_friedman1(1500, n_features=5, random_state=0)
    >>> model = FalkonRegressor(n_centers=300, random_state=0).fit(X[:1000], y[:1000])
    >>> round(model.score(X[1000:], y[1000:]), 2)
    0.99
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseFalkon._parameter_constraints,
        "alpha": [*BaseFalkon._parameter_constraints["alpha"], "array-like"],
    }

    def _rows(self, X: Matrix, y: Any, weights: np.ndarray | None, reset: bool) -> LocalRows:
        y = check_numeric_targets(y, "y" if reset else "y_val")
        check_consistent_length(X, y)
        if reset:
            self._flat_output = y.ndim == 1
        return LocalRows(X, y, weights)

    def _standardisation(self, targets: Moments) -> Standardise:
        mean = targets.mean * self.fit_intercept
        scale = np.hypot(np.sqrt(targets.variance), targets.mean - mean)
        if not np.isfinite(scale).all():
            raise ValueError("The variance of y overflows float64. Scale the targets down.")
        return Standardise(mean, np.where(scale > 0, scale, 1.0))

    def _validation_score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        return float(r2_score(targets, scores))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in float64.
        """
        return self._scores(X)
