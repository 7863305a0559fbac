"""What y means to an estimator: numbers or classes, and the loss that they are fitted by."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score, r2_score

from ..._data import LocalRows, Moments, Rows
from ..._kernels import Matrix
from ..._losses import LogLoss, Loss, RobustLoss, SquaredLoss, TweedieLoss, regression_loss
from ..._model import winners
from ..._runtime import row_slices
from ..._tables import class_labels, class_places
from .measures import Measure
from .targets import (
    SignCode,
    Standardise,
    Tally,
    as_at_fit,
    check_labels,
    check_n_classes,
    check_numeric_targets,
    class_factors,
)

_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """`flat` says that there is one score for a row, and so that outputs have one dimension."""

    loss: Loss
    flat: bool

    # Plain functions, because Dask's workers run them on each chunk of y before there is a task.
    check_y: ClassVar[Callable[..., np.ndarray]]
    tally: ClassVar[Callable[..., Tally]]

    @classmethod
    @abstractmethod
    def of(cls, estimator: Any, tally: Tally) -> "Task":
        """The task that these training targets set an estimator."""

    def for_others(self, tally: Tally, name: str) -> "Task":
        """Check other targets against the task, and code them without class weights."""
        return self

    @abstractmethod
    def __call__(self, X: Matrix, y: np.ndarray, weights: np.ndarray | None) -> LocalRows:
        """Rows of a validated X, y and weights: of all the data, or of any chunk of it."""

    @abstractmethod
    def standardisation(self, rows: Rows, targets: Moments, intercept: bool) -> Standardise:
        """The map to the targets that the solvers see."""

    @abstractmethod
    def score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        """The accuracy, R² or D² of these standardised scores and targets."""

    def class_weights(self, targets: Moments) -> np.ndarray | None:
        """Each class's total weight, if there are classes."""
        return None

    @property
    def multinomial(self) -> bool:
        """Whether the columns are classes of which a row has exactly one."""
        return False

    @property
    def needs_link(self) -> bool:
        """Whether the scores must be calibrated to give probabilities."""
        return False


@dataclass(frozen=True, eq=False)
class Regression(Task):
    check_y = staticmethod(check_numeric_targets)
    tally = staticmethod(Tally.of_numbers)

    @classmethod
    def of(cls, estimator: Any, tally: Tally) -> "Regression":
        return cls(loss_of(estimator), flat=not tally.columns).for_others(tally, "y")

    def for_others(self, tally: Tally, name: str) -> "Regression":
        if isinstance(self.loss, TweedieLoss) and tally.least < 0:
            raise ValueError(
                "The Poisson, Tweedie and Gamma losses are for counts and amounts, which are never "
                f"negative, but {name} goes down to {tally.least:g}. Correct or drop such rows, or "
                "use another loss."
            )
        if self.loss == TweedieLoss(2.0) and tally.least == 0:
            raise ValueError(
                f"The Gamma loss is for amounts above zero, but {name} has zeros. Drop those rows, "
                "or use loss='tweedie' with a power below 2, which takes them."
            )
        return self

    def __call__(self, X: Matrix, y: np.ndarray, weights: np.ndarray | None) -> LocalRows:
        return LocalRows(X, y, weights)

    def standardisation(self, rows: Rows, targets: Moments, intercept: bool) -> Standardise:
        if isinstance(self.loss, RobustLoss):
            return Standardise.robustly(*rows.target_sample(), self.loss.quantile, intercept)
        if self.loss.quadratic:
            return Standardise.by_moments(targets, intercept)
        return Standardise.identity(targets)

    def score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        with np.errstate(all="ignore"):  # An early iteration may overshoot.
            return Measure(self.loss).score(targets, self._linked(scores))

    def _linked(self, scores: np.ndarray) -> np.ndarray:
        return self.loss.link(torch.from_numpy(scores)).numpy()

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        if not isinstance(self.loss, TweedieLoss):
            return scores
        if np.isinf(means := self._linked(scores)).any():
            raise ValueError(
                "The predicted mean overflowed on some rows of X, which lie far outside the "
                "training data. Clip them, or scale X as it was scaled for the fit."
            )
        return means


@dataclass(frozen=True, eq=False)
class Classification(Task):
    """`multilabel` is the dtype of a y with a column for each label, and otherwise None.

    Each row's weight is multiplied by its class's entry in `factors`.
    """

    classes: np.ndarray
    multilabel: str | None
    factors: np.ndarray | None = None

    check_y = staticmethod(check_labels)
    tally = staticmethod(Tally.of_labels)

    @classmethod
    def among(cls, classes: np.ndarray, multilabel: str | None, loss: str) -> "Classification":
        flat = not multilabel and len(classes) == 2
        logistic = LogLoss(multinomial=not (multilabel or flat))
        return cls(logistic if loss == "log_loss" else SquaredLoss(), flat, classes, multilabel)

    @classmethod
    def of(cls, estimator: Any, tally: Tally) -> "Classification":
        if not tally.columns:
            check_n_classes(len(tally.labels), tally.n_rows)
        task = cls.among(tally.labels, tally.dtype if tally.columns else None, estimator.loss)
        task = task.weighted(estimator.class_weight, tally)
        n_classes = np.count_nonzero(tally.totals * (1 if task.factors is None else task.factors))
        if n_classes < 2:
            raise ValueError(
                f"y has {n_classes} class with a positive weight, and a classifier needs "
                "at least 2 classes. Add rows of another class, or check sample_weight."
            )
        return task

    @classmethod
    def of_stream(
        cls,
        estimator: Any,
        so_far: "Classification | None",
        classes: ArrayLike | None,
        tally: Tally,
    ) -> "Classification":
        """The task for a chunk of `partial_fit`, which need not hold every class."""
        listed = (
            None if classes is None else np.unique(class_labels(np.asarray(classes), "classes"))
        )
        if so_far is not None:
            task = so_far
            if listed is not None and listed.tolist() != task.classes.tolist():
                raise ValueError(
                    f"classes={listed.tolist()} is not the same as the classes so far, "
                    f"{task.classes.tolist()}. For other classes, start with a clone."
                )
        elif tally.columns:
            task = cls.among(tally.labels, tally.dtype, estimator.loss)
        elif listed is None or len(listed) < 2:
            raise ValueError(
                "classes must be passed on the first call to partial_fit: every label that "
                "the stream will hold, and at least 2."
            )
        else:
            check_n_classes(len(listed), np.inf)
            task = cls.among(listed, None, estimator.loss)
        return task.for_others(tally, "y").weighted(estimator.class_weight, tally)

    def weighted(self, class_weight: Any, tally: Tally) -> "Classification":
        return replace(self, factors=class_factors(class_weight, self.classes, tally))

    def for_others(self, tally: Tally, name: str) -> "Classification":
        if tally.columns != ((len(self.classes),) if self.multilabel else ()):
            expected = f"{len(self.classes)} columns" if self.multilabel else "one column"
            raise ValueError(
                f"{name} must have as many columns as the classifier was set up for: {expected}."
            )
        if unseen := tally.labels[class_places(self.classes, tally.labels) < 0].tolist():
            raise ValueError(
                f"{name} has the labels {unseen}, which are not among the classes "
                f"{self.classes.tolist()}. Drop those rows, or start again with every class."
            )
        return replace(self, factors=None)

    def __call__(self, X: Matrix, y: np.ndarray, weights: np.ndarray | None) -> LocalRows:
        codes = y
        if y.ndim == 1:
            codes = np.empty(len(y), np.min_scalar_type(len(self.classes)))
            plain = y.dtype.kind in "biuf" and self.classes.dtype.kind in "biuf"
            for part in row_slices(len(y), _BLOCK):
                codes[part] = (np.searchsorted if plain else class_places)(self.classes, y[part])
        if self.factors is not None:
            by_row = self.factors[codes] if y.ndim == 1 else np.ones(len(y))
            if y.ndim == 2:
                for column, (if_zero, if_one) in zip(y.T, self.factors, strict=True):
                    by_row *= np.where(column == 1, if_one, if_zero)
            weights = by_row if weights is None else by_row * weights
        return LocalRows(X, codes, weights, (SignCode(len(self.classes)),))

    @property
    def multinomial(self) -> bool:
        return not (self.multilabel or self.flat)

    @property
    def needs_link(self) -> bool:
        return not isinstance(self.loss, LogLoss)

    def standardisation(self, rows: Rows, targets: Moments, intercept: bool) -> Standardise:
        return Standardise.identity(targets)

    def class_weights(self, targets: Moments) -> np.ndarray:
        means = np.append(-targets.mean, targets.mean) if self.flat else targets.mean
        return targets.weight * (1 + means) / 2

    def score(self, scores: np.ndarray, targets: np.ndarray) -> float:
        if self.multinomial:
            return float(np.mean(scores.argmax(axis=1) == targets.argmax(axis=1)))
        return float(np.mean(((scores > 0) == (targets > 0)).all(axis=1)))

    def accuracy(self, y: Any, predicted: np.ndarray, sample_weight: Any = None) -> float:
        """scikit-learn's, for labels of any type and spelling that `fit` takes."""
        y = check_labels(y)
        if not self.multilabel and y.ndim == 1:
            places, predicted = (class_places(self.classes, each) for each in (y, predicted))
            if (places < 0).all() and isinstance(y[0], str) != isinstance(self.classes[0], str):
                self.for_others(self.tally(y, None), "y")  # It names the labels and the classes.
            y = places
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def labels(self, scores: np.ndarray) -> np.ndarray:
        if self.multilabel:
            return (scores > 0).astype(self.multilabel)
        labels: np.ndarray = self.classes[winners(scores)]
        return labels


def r2_of(estimator: Any, y: Any, predicted: np.ndarray, sample_weight: Any = None) -> float:
    """scikit-learn's, for targets as `fit` reads them."""
    return float(r2_score(as_at_fit(estimator, y), predicted, sample_weight=sample_weight))


def loss_of(estimator: Any) -> Loss:
    """The loss that an estimator's parameters ask for; of the log loss, the one for two classes."""
    if isinstance(estimator, ClassifierMixin):
        return Classification.among(np.arange(2), None, estimator.loss).loss
    return regression_loss(estimator.loss, estimator.epsilon, estimator.quantile, estimator.power)


def task_type(estimator: Any) -> type[Task]:
    return Classification if isinstance(estimator, ClassifierMixin) else Regression
