"""Kernel classification on Nyström centres."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from .._compat import StrOptions
from .._kernels import Matrix
from .._losses import LogLoss
from .._operators import Moments
from .._runtime.devices import DeviceSpec
from .._solvers import Solution
from .base import BaseFalkon
from .calibration import fit_sharpness, n_calibration_rows
from .docstrings import with_shared_docs
from .state import all_or_nothing
from .streaming import extend_stream
from .targets import ClassCoding, Coding, Standardise, Tally, check_labels, class_factors


def _has_squared_loss(classifier: "FalkonClassifier") -> bool:
    if classifier.loss != "squared_error":
        raise AttributeError(
            "partial_fit needs loss='squared_error': the log loss takes many passes over "
            "the rows. For large data, give fit a memory map or a Dask array."
        )
    return True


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

    _check_y = staticmethod(check_labels)
    _tally = staticmethod(Tally.of_labels)

    def _record_classes(self, classes: np.ndarray, tally: Tally) -> None:
        # Multilabel predictions come in the dtype of y; None says there is one label.
        self._multilabel = tally.dtype if tally.columns else None
        self.classes_ = classes
        self._flat_output = not self._multilabel and len(classes) == 2

    def _learn_coding(self, tally: Tally) -> Coding:
        self._record_classes(tally.labels, tally)
        factors = class_factors(self.class_weight, self.classes_, tally)
        n_classes = np.count_nonzero(tally.totals * (1 if factors is None else factors))
        if n_classes < 2:
            raise ValueError(
                f"y has {n_classes} class with a positive weight, and a classifier needs "
                "at least 2 classes. Add rows of another class, or check sample_weight."
            )
        return ClassCoding(self.classes_, factors)

    def _known_coding(self, tally: Tally, name: str) -> Coding:
        if tally.columns != ((len(self.classes_),) if self._multilabel else ()):
            expected = f"{len(self.classes_)} columns" if self._multilabel else "one column"
            raise ValueError(
                f"{name} must have as many columns as the classifier was set up for: {expected}."
            )
        known = set(self.classes_.tolist())
        if unseen := [label for label in tally.labels.tolist() if label not in known]:
            raise ValueError(
                f"{name} has the labels {unseen}, which are not among the classes "
                f"{self.classes_.tolist()}. Drop those rows, or start again with every class."
            )
        return ClassCoding(self.classes_)

    def _stream_coding(self, classes: ArrayLike | None, tally: Tally) -> Coding:
        listed = None if classes is None else np.unique(np.asarray(classes))
        if self.__sklearn_is_fitted__():
            if listed is not None and listed.tolist() != self.classes_.tolist():
                raise ValueError(
                    f"classes={listed.tolist()} is not the same as the classes so far, "
                    f"{self.classes_.tolist()}. For other classes, start with a clone."
                )
        elif tally.columns:
            self._record_classes(tally.labels, tally)
        elif listed is None or len(listed) < 2:
            raise ValueError(
                "classes must be passed on the first call to partial_fit: every label that "
                "the stream will hold, and at least 2."
            )
        else:
            self._record_classes(listed, tally)
        self._known_coding(tally, "y")
        return ClassCoding(self.classes_, class_factors(self.class_weight, self.classes_, tally))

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

    @available_if(_has_squared_loss)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> "FalkonClassifier":
        """Add a chunk of rows to a stream. If that fails, the estimator stays as it was.

        However the rows are chunked, the scores are those of one `fit` on all of them
        with the same centres and gamma. Unless the constructor gives those, they come
        from the first chunk. The model is solved for when it is next used, and its
        probabilities are calibrated on a sample of at most 4000 rows that it keeps.
        Only the squared loss has this method.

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
        with all_or_nothing(self):
            extend_stream(self, X, y, sample_weight, partial(self._stream_coding, classes))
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
        return self._output("_scores", X)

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
        return self._output("_predictions", X)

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
        return self._output("_probabilities", X)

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
        return self._output("_log_probabilities", X)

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
        return self._measure(accuracy_score, X, y, sample_weight)

    def _predictions(self, X: Any) -> np.ndarray:
        return self._labels(self._scores(X))

    def _probabilities(self, X: Any) -> np.ndarray:
        return self._squash(self._scores(X), expit, softmax)

    def _log_probabilities(self, X: Any) -> np.ndarray:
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
