"""Regression on a raw table, with no settings."""

import warnings
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._estimators import BaseFalkon, FalkonRegressor
from .._estimators.input import Measure, Regression, loss_of
from .._runtime import DeviceSpec
from .base import BaseAuto
from .docstrings import with_table_docs
from .tuning.folds import Labelled


@with_table_docs
class AutoFalkonRegressor(MultiOutputMixin, RegressorMixin, BaseAuto):
    """Regression on a raw table: it encodes the columns, tunes a few kernels, and blends them.

    Read more in the :doc:`user guide </auto>`.

    Parameters
    ----------
    loss : {"squared_error"}, default="squared_error"
        What the models minimise.
    <parameters>

    Attributes
    ----------
    <attributes>

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from skfalkon import AutoFalkonRegressor
    >>> flats = pd.DataFrame({"area": np.arange(30, 90), "town": ["Ayr", "Ely"] * 30})
    >>> rent = 10 * flats["area"] + 200 * (flats["town"] == "Ely")
    >>> model = AutoFalkonRegressor(random_state=0).fit(flats, rent)
    >>> model.predict(pd.DataFrame({"area": [60], "town": ["Ely"]})).round(-1)
    array([800.])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseAuto._parameter_constraints,
        "loss": FalkonRegressor._parameter_constraints["loss"],
        "quantile": [*FalkonRegressor._parameter_constraints["quantile"], None],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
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
        self.loss = loss
        self.quantile = quantile

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        return {"quantile": None} | state

    @property
    def _default_scoring(self) -> str:
        return Measure(loss_of(FalkonRegressor(loss=self.loss))).score_name

    def _model(self) -> FalkonRegressor:
        if self.quantile is None and self.loss == "quantile":
            raise ValueError(
                "loss='quantile' needs the share of targets that are to lie below the prediction. "
                "Pass quantile=0.9, for example; for the median use loss='absolute_error'."
            )
        if self.quantile is not None and self.loss != "quantile":
            warnings.warn(
                f"quantile={self.quantile} has no effect with loss={self.loss!r}. To predict that "
                "quantile, pass loss='quantile'.",
                stacklevel=3,
            )
        return FalkonRegressor(loss=self.loss, quantile=self.quantile or 0.5)

    def _with_targets(self, table: Labelled, model: BaseFalkon) -> Labelled:
        y = np.asarray(table.y, np.float64)  # Squares must not overflow.
        task = Regression.of(model, Regression.tally(y, table.weights))
        return replace(table, y=y, measure=Measure(task.loss))

    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        return np.asarray(estimator.predict(encoded))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The weighted mean of the predictions of `estimators_`.
        """
        return self._output(X)
