"""Regression on a raw table, with no settings."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._compat import StrOptions
from .._estimators import FalkonRegressor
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

    _default_scoring = "r2"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseAuto._parameter_constraints,
        "loss": [StrOptions({"squared_error"})],
    }

    def __init__(
        self,
        loss: str = "squared_error",
        *,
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

    def _model(self) -> FalkonRegressor:
        return FalkonRegressor()

    def _with_targets(self, table: Labelled) -> Labelled:
        return replace(table, y=np.asarray(table.y, np.float64))  # Squares must not overflow.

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
