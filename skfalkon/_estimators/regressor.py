"""Kernel ridge regression on Nyström centres."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from .._losses import SquaredLoss
from .base import BaseFalkon
from .docstrings import with_shared_docs
from .input import Regression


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
    0.98
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseFalkon._parameter_constraints,
        "alpha": [*BaseFalkon._parameter_constraints["alpha"], "array-like"],
    }

    def _task(self) -> Regression:
        return Regression(SquaredLoss(), self._flat_output)

    def partial_fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None
    ) -> "FalkonRegressor":
        """Add a chunk of rows to a stream. If that fails, the estimator stays as it was.

        However the rows are chunked, the model is that of one `fit` on all of them with
        the same centres and gamma. Unless the constructor gives those, they come from
        the first chunk. The model is solved for when it is next used.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        self : object
            The estimator.
        """
        self._validate_params()
        self._add_chunk(X, y, sample_weight, None)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in float64. For a Dask X, a lazy Dask array.
        """
        return self._output(X)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to predict for.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        score : float
            R², averaged over the targets.
        """
        return self._measure(r2_score, X, y, sample_weight)
