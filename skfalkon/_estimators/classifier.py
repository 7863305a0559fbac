"""Kernel classification on Nyström centres."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_consistent_length
from torch import Tensor

from .._compat import StrOptions
from .._kernels import Matrix
from .._operators import LocalRows, LogLoss, Moments
from .._runtime.devices import DeviceSpec
from .._solvers import Solution
from .base import BaseFalkon
from .calibration import fit_sharpness, n_calibration_rows
from .docstrings import with_shared_docs
from .targets import SignCode, Standardise, check_labels, weigh_classes


@with_shared_docs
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

    def __init__(
        self,
        alpha: float = 0.1,
        *,
        kernel: str | Callable[[Tensor, Tensor], Tensor] = "matern",
        gamma: str | float | ArrayLike | None = "scale",
        nu: float = 1.5,
        degree: int = 3,
        coef0: float = 1.0,
        n_centers: int | str = "auto",
        centers: str | Matrix = "uniform",
        fit_intercept: bool = True,
        solver: str = "auto",
        tol: float = 1e-3,
        max_iter: int = 200,
        warm_start: bool = False,
        device: DeviceSpec = "auto",
        backend: str = "auto",
        dtype: str = "auto",
        memory_limit: int | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
        loss: str = "squared_error",
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        super().__init__(
            alpha,
            kernel=kernel,
            gamma=gamma,
            nu=nu,
            degree=degree,
            coef0=coef0,
            n_centers=n_centers,
            centers=centers,
            fit_intercept=fit_intercept,
            solver=solver,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
            device=device,
            backend=backend,
            dtype=dtype,
            memory_limit=memory_limit,
            random_state=random_state,
            verbose=verbose,
        )
        self.loss = loss
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _rows(self, X: Matrix, y: Any, weights: np.ndarray | None, reset: bool) -> LocalRows:
        labels = check_labels(y)
        check_consistent_length(X, labels)
        if reset:
            # Multilabel predictions come in the dtype of y; None says there is one label.
            self._multilabel = labels.dtype.name if labels.ndim == 2 else None
            self.classes_ = np.arange(labels.shape[1]) if self._multilabel else np.unique(labels)
            self._flat_output = not self._multilabel and len(self.classes_) == 2
        elif labels.ndim == 1 and not np.isin(labels, self.classes_).all():
            unseen = np.setdiff1d(labels, self.classes_).tolist()
            raise ValueError(f"y_val has the labels {unseen}, which y lacks. Drop those rows.")
        codes = labels if labels.ndim == 2 else np.searchsorted(self.classes_, labels)
        if reset:
            weights = weigh_classes(self.class_weight, self.classes_, codes, weights)
            n_classes = np.count_nonzero(np.bincount(codes, weights)) if codes.ndim == 1 else 2
            if n_classes < 2:
                raise ValueError(
                    f"y has {n_classes} class with a positive weight, and a classifier needs "
                    "at least 2 classes. Add rows of another class."
                )
        return LocalRows(X, codes, weights, (SignCode(len(self.classes_)),))

    def _standardisation(self, targets: Moments) -> Standardise:
        return Standardise(np.zeros_like(targets.mean), np.ones_like(targets.mean))

    def _class_weights(self, targets: Moments) -> np.ndarray:
        means = np.append(-targets.mean, targets.mean) if self._flat_output else targets.mean
        return targets.weight * (1 + means) / 2

    def _link(self) -> LogLoss:
        return LogLoss(multinomial=not (self._multilabel or self._flat_output))

    def _log_loss(self) -> LogLoss | None:
        return self._link() if self.loss == "log_loss" else None

    def _n_held_out(self, n_rows: int) -> int:
        return 0 if self.loss == "log_loss" else n_calibration_rows(n_rows)

    def _finish(self, solution: Solution) -> None:
        self._sharpness = 1.0
        if self.loss == "squared_error" and solution.held_out is not None:
            self._sharpness = fit_sharpness(self._link(), *solution.held_out)

    def _validation_score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        if self._link().multinomial:
            return float(np.mean(scores.argmax(axis=1) == targets.argmax(axis=1)))
        return float(np.mean(((scores > 0) == (targets > 0)).all(axis=1)))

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
        return self._scores(X)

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
        return self._labels(self._scores(X))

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
        return self._squash(self._scores(X), expit, softmax)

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
        return self._squash(self._scores(X), log_expit, log_softmax)

    def _labels(self, scores: np.ndarray) -> np.ndarray:
        if self._multilabel:
            return (scores > 0).astype(self._multilabel)
        labels: np.ndarray = self.classes_[_winners(scores)]
        return labels

    def _squash(
        self, scores: np.ndarray, each: Callable[..., Any], jointly: Callable[..., Any]
    ) -> np.ndarray:
        """Apply the link, and undo any tie that rounding made of a narrow win."""
        logits = self._sharpness * scores
        if self._multilabel:
            return np.where(
                scores > 0, np.maximum(each(logits), np.nextafter(each(0.0), 1)), each(logits)
            )
        values: np.ndarray = (
            each(np.c_[-logits, logits]) if scores.ndim == 1 else jointly(logits, axis=1)
        )
        winners = _winners(scores)
        tied = np.flatnonzero(values.argmax(axis=1) != winners)
        values[tied, winners[tied]] = np.nextafter(values[tied].max(axis=1), 1)
        return values


def _winners(scores: np.ndarray) -> np.ndarray:
    return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
