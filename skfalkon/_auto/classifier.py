"""Classification of a raw table, with no settings."""

from dataclasses import KW_ONLY, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from .._constructors import with_constructor
from .._dask import is_dask
from .._estimators import FalkonClassifier
from .._estimators.input import Classification, Tally
from .._tuning import Clock
from .._validation import Dataset, chosen_classes, probabilities_of
from .base import BaseAuto
from .docstrings import with_table_docs
from .later import LaterBlend
from .training import Blend
from .whole import Change, WholeTable


def _with_classes(task: Classification, table: Dataset) -> Dataset:
    """With the classes' numbers and weights, and with the labels as the classes are spelled."""
    rows = task(table.y[:, None], table.y, table.weights)
    y = task.classes[classes := np.asarray(rows.y, np.intp)]
    given = table.score_params | {"y": y}
    return replace(table, y=y, weights=rows.sample_weight, classes=classes, score_params=given)


def _labels(classes: np.ndarray, threshold: float | None, probabilities: np.ndarray) -> np.ndarray:
    return np.asarray(classes[chosen_classes(probabilities, threshold)])


@with_table_docs
@with_constructor
class AutoFalkonClassifier(ClassifierMixin, BaseAuto):
    """A classifier of raw tables: it encodes the columns, tunes a few kernels, and blends them.

    Read more in the :doc:`user guide </auto>`.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        A factor on the weights of each class's rows, in the fits and in any score without a
        `threshold_`. "balanced" gives every class the same total weight.
    <parameters>

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
    threshold_ : float or None
        For two classes and a `scoring` of labels, such as "f1": the probability of the second
        class from which `predict` gives it. Otherwise None.
    <attributes>

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skfalkon import AutoFalkonClassifier
    >>> people = pd.DataFrame({"age": np.arange(60) % 30, "town": ["Ayr", "Ely", "Rye"] * 20})
    >>> status = np.where(people["age"] < 18, "minor", "adult")
    >>> model = AutoFalkonClassifier(cv=2, random_state=0).fit(people, status)
    >>> model.predict(pd.DataFrame({"age": [9, 25], "town": ["Ely", "Ely"]})).tolist()
    ['minor', 'adult']
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseAuto._parameter_constraints,
        "class_weight": FalkonClassifier._parameter_constraints["class_weight"],
    }

    _: KW_ONLY
    class_weight: dict[Any, float] | str | None = None

    @property
    def _default_scoring(self) -> str:
        return "neg_log_loss"

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        added = {"threshold_": None} if "estimators_" in state else {}
        return added | super()._migrated(state, version)

    def _chosen_aim(self) -> dict[str, Any]:
        return {"class_weight": self.class_weight}

    def _model(self, aim: dict[str, Any]) -> FalkonClassifier:
        return FalkonClassifier()

    def _target_coding(self, table: Dataset, tally: Tally, aim: dict[str, Any]) -> Change:
        if table.y.ndim > 1:
            raise ValueError(
                "AutoFalkonClassifier takes one label for each row. For multilabel targets, put "
                "it in a MultiOutputClassifier, or use FalkonClassifier."
            )
        if self.tuning is not None and isinstance(factors := aim["class_weight"], dict):
            # The tuning may have had more classes.
            present = factors.keys() & tally.labels.tolist()
            aim = {"class_weight": {label: factors[label] for label in present}}
        task = Classification.of(FalkonClassifier(**aim), tally)
        self.classes_ = task.classes
        return partial(_with_classes, task)

    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        # A member does not know a class whose rows all have the weight zero.
        return probabilities_of(self.classes_, estimator, encoded)

    def _errors_of(
        self, whole: WholeTable, first: Blend, later: LaterBlend | None, seed: int, clock: Clock
    ) -> dict[str, Any]:
        return {"threshold": first.threshold}

    def _record_errors(self, errors: dict[str, Any], whole: WholeTable) -> None:
        same = self.classes_.tolist() == self.tuning_["targets"]
        self.threshold_ = errors["threshold"] if same else None

    def predict(self, X: Any) -> np.ndarray:
        """Predict the labels.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The likeliest class; or with a `threshold_`, the second of the two classes where its
            probability is at least that.
        """
        probabilities: Any = self.predict_proba(X)
        labels = partial(_labels, self.classes_, self.threshold_)
        if is_dask(X):
            return probabilities.map_blocks(labels, drop_axis=1, meta=self.classes_[:0])
        return labels(probabilities)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probabilities of the classes.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The blend's probabilities, in the order of `classes_`.
        """
        return self._by_block(BaseAuto._predicted, X)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy of the predictions, with y read as at `fit`.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.
        y : array-like of shape (n_samples,)
            Its true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Its rows' weights.

        Returns
        -------
        score : float
            The share of rows whose label is right.
        """
        predicted, y, weights = self._with_truth(X, y, sample_weight)
        return Classification.among(self.classes_, None, "log_loss").accuracy(y, predicted, weights)
