"""Classification of a raw table, with no settings."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from .._estimators import BaseFalkon, FalkonClassifier
from .._estimators.input import Classification
from .._runtime import DeviceSpec
from .base import BaseAuto
from .docstrings import with_table_docs
from .tuning.folds import Labelled
from .tuning.scores import probabilities_of


@with_table_docs
class AutoFalkonClassifier(ClassifierMixin, BaseAuto):
    """A classifier of raw tables: it encodes the columns, tunes a few kernels, and blends them.

    Read more in the :doc:`user guide </auto>`.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        A factor on the weights of each class's rows, in the fits and the scores. "balanced"
        gives every class the same total weight.
    <parameters>

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels.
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

    def __init__(
        self,
        *,
        class_weight: dict[Any, float] | str | None = None,
        categorical_features: Any = "auto",
        cv: Any = None,
        scoring: Any = None,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: DeviceSpec = "auto",
        memory_limit: int | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            categorical_features=categorical_features,
            cv=cv,
            scoring=scoring,
            max_time=max_time,
            n_jobs=n_jobs,
            device=device,
            memory_limit=memory_limit,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    @property
    def _default_scoring(self) -> str:
        return "neg_log_loss"

    def _model(self) -> FalkonClassifier:
        return FalkonClassifier()

    def _with_targets(self, table: Labelled, model: BaseFalkon) -> Labelled:
        if table.y.ndim > 1:
            raise ValueError(
                "AutoFalkonClassifier takes one label for each row. For multilabel targets, put "
                "it in a MultiOutputClassifier, or use FalkonClassifier."
            )
        tally = Classification.tally(table.y, table.weights)
        task = Classification.of(FalkonClassifier(class_weight=self.class_weight), tally)
        rows = task(table.y[:, None], table.y, table.weights)
        self.classes_ = task.classes
        structure = replace(table.structure, classes=np.asarray(rows.y, np.intp))
        return replace(table, weights=rows.sample_weight, structure=structure)

    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        # It does not know a class whose rows all have the weight zero.
        return probabilities_of(self.classes_, estimator, encoded)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the labels.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The likeliest class.
        """
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probabilities of the classes.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The weighted mean of those of `estimators_`, in the order of `classes_`.
        """
        return self._output(X)
