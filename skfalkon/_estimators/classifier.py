"""Kernel classification on Nyström centres."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from .._compat import StrOptions
from .._constructors import with_constructor
from .._model import Link
from .base import BaseFalkon, can_stream
from .docstrings import with_shared_docs
from .fitting import Fit
from .input import Classification, Task


@with_shared_docs
@with_constructor
class FalkonClassifier(ClassifierMixin, BaseFalkon):
    """A kernel classifier for large data.

    Each class has a score ``f(x) = sum_j c_j k(x, z_j) + b`` over the centres ``z_j``;
    two classes share one. Targets may be binary, multiclass or multilabel.

    Parameters
    ----------
    alpha : float, default=0.1
        The strength of the penalty: as in `RidgeClassifier` for the squared loss, and
        ``1 / C`` of `LogisticRegression` for the log loss.
    <parameters>
    loss : {"squared_error", "log_loss"}, default="squared_error"
        "squared_error" regresses on classes coded as ±1, and calibrates its
        probabilities on out-of-sample scores. "log_loss" is kernel logistic regression,
        which takes several times as long.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weights of each class's rows. "balanced" gives every class the
        same total weight.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels; for multilabel targets, the numbers of the columns.
    <attributes>

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skfalkon import FalkonClassifier
    >>> X, y = load_digits(return_X_y=True)
    >>> model = FalkonClassifier().fit(X[::2], y[::2])
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.99
    >>> model.predict_proba(X[:5]).shape
    (5, 10)
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseFalkon._parameter_constraints,
        "loss": [StrOptions({"squared_error", "log_loss"})],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }

    _: KW_ONLY
    loss: str = "squared_error"
    class_weight: dict[Any, float] | str | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _task(self) -> Classification:
        # A stream is solved under the squared loss, and a fitted model no longer needs its loss.
        return Classification.among(self.classes_, self._multilabel, "squared_error")

    def _record_task(self, task: Task) -> None:
        assert isinstance(task, Classification)
        super()._record_task(task)
        self.classes_, self._multilabel = task.classes, task.multilabel

    def _record_fit(self, fit: Fit) -> None:
        self._link = (fit.link or Link.linear()).state()
        super()._record_fit(fit)

    @available_if(can_stream)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> "FalkonClassifier":
        """Add a chunk of rows to a stream. If that fails, the estimator stays as it was.

        With given `centers` and `gamma`, any chunking gives the scores of one `fit`. Otherwise
        they keep up with the stream. After `fit` it goes on from that model. The model is
        solved for when it is next used, and its probabilities are calibrated on a sample of at
        most 4000 rows that it keeps.
        Only the squared loss has this method, and ``n_centers="all"`` has not.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The next rows.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Their labels. A chunk need not hold every class.
        classes : array-like of shape (n_classes,), default=None
            Every label of the stream. The first call needs it, unless y is multilabel.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        self : object
            The estimator.
        """
        self._validate_params()
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' is not supported by partial_fit, which cannot count "
                "the rows still to come. Pass a dict, such as "
                "sklearn.utils.class_weight.compute_class_weight gives for a sample."
            )
        so_far = self._task() if self.__sklearn_is_fitted__() else None
        self._add_chunk(
            X, y, sample_weight, partial(Classification.of_stream, self, so_far, classes)
        )
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the scores of the classes.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one score that is positive for ``classes_[1]``.
        """
        return self._output(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_classes)
            The class with the highest score, or a 0/1 matrix for multilabel targets.
        """
        self._settle()
        return self._output(X, self._task().labels)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probabilities of the classes; they always agree with `predict`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`. Rows sum to 1, except for multilabel targets.
        """
        return self._probabilities(X, log=False)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Estimate the logarithms of the probabilities, without underflow.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return self._probabilities(X, log=True)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows to classify.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        score : float
            The share of rows whose label, or every label, is right.
        """
        self._settle()
        return self._measure(self._task().accuracy, X, y, sample_weight)

    def _probabilities(self, X: Any, log: bool) -> Any:
        self._settle()
        multilabel = bool(self._multilabel)
        return self._output(
            X, partial(Link.from_state(self._link).probabilities, multilabel=multilabel, log=log)
        )
