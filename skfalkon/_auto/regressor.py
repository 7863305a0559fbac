"""Regression on a raw table, with no settings."""

from dataclasses import KW_ONLY
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._compat import StrOptions
from .._constructors import with_constructor
from .._estimators import FalkonRegressor
from .._estimators.input import Measure, Regression, Tally, loss_of, r2_of
from .._estimators.regressor import warn_if_idle
from .._losses import REGRESSION_LOSSES
from .._validation import Dataset
from .aims import Aim, aim_of
from .base import BaseAuto
from .docstrings import with_table_docs
from .intervals import Intervals
from .whole import Change


@with_table_docs
@with_constructor
class AutoFalkonRegressor(MultiOutputMixin, RegressorMixin, Intervals, BaseAuto):
    """Regression on a raw table: it encodes the columns, tunes a few kernels, and blends them.

    Read more in the :doc:`user guide </auto>`.

    Parameters
    ----------
    loss : {"auto", "squared_error", "squared_log_error", "absolute_error", "huber", "quantile", \
            "poisson", "tweedie", "gamma"}, default="auto"
        What the models minimise, and are tuned and blended by. "auto" is the squared error, unless
        `scoring` is a metric with a loss of its own. See :doc:`/losses`.
    quantile : float, default=None
        The share of targets that "quantile" puts below the prediction. That loss needs it.
    power : float, default=1.5
        That of "tweedie", as in `FalkonRegressor`.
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
    >>> model = AutoFalkonRegressor(cv=2, random_state=0).fit(flats, rent)
    >>> model.predict(pd.DataFrame({"area": [60], "town": ["Ely"]})).round(-1)
    array([800.])
    """

    _errors_share = 0.05
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseAuto._parameter_constraints,
        "loss": [StrOptions({"auto", "squared_log_error", *REGRESSION_LOSSES})],
        "power": FalkonRegressor._parameter_constraints["power"],
        "quantile": [*FalkonRegressor._parameter_constraints["quantile"], None],
    }

    loss: str = "auto"
    _: KW_ONLY
    quantile: float | None = None
    power: float = 1.5

    @classmethod
    def _migrated(cls, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = {"quantile": None, "power": 1.5} | super()._migrated(state, version)
        if version < 6 and "estimators_" in state:
            floored = state.pop("_least_target", None) == 0
            state["_aim"] = vars(Aim(state["estimators_"][0].loss, floored=floored))
        return state

    @property
    def _default_scoring(self) -> str:
        name = Measure(loss_of(aim_of(self).model())).score_name
        return f"{name} of log(1 + y)" if aim_of(self).logarithmic else name

    def _chosen_aim(self) -> dict[str, Any]:
        if self.quantile is None and self.loss == "quantile":
            raise ValueError(
                "loss='quantile' needs the share of targets that are to lie below the prediction. "
                "Pass quantile=0.9, for example; for the median use loss='absolute_error'."
            )
        if self.quantile is not None:
            warn_if_idle("quantile", self.quantile, self.loss)
        if self.power != AutoFalkonRegressor.power:
            warn_if_idle("power", self.power, self.loss)
        if self.loss == "auto":
            return vars(Aim.for_scoring(self.scoring))
        own = {"quantile": {"quantile": self.quantile}, "tweedie": {"power": self.power}}
        return vars(Aim(self.loss, **own.get(self.loss, {})))  # type: ignore[arg-type]

    def _target_coding(self, table: Dataset, tally: Tally, aim: dict[str, Any]) -> Change:
        self._aim = vars(own := Aim(**aim).for_targets(tally.least))
        Regression.of(own.model(), tally)  # This refuses negative counts.
        return own.coding(table)

    def _model(self, aim: dict[str, Any]) -> FalkonRegressor:
        return Aim(**aim).model()

    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        return np.asarray(estimator.predict(encoded))

    def _outer(self, values: np.ndarray) -> np.ndarray:
        return aim_of(self).outer(values)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The blend's predictions, which for later dates include the trend.
        """
        return self._by_block(Intervals._predicted, X)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict a range for each row's target, which is wider where the model errs more.

        It is conformal on the held-out rows of the fit, so it holds on average over new rows that
        are like those. Rows far from the training dates get the errors on held-out stretches of
        time, widened with the distance. Read more in the :doc:`user guide </uncertainty>`.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.
        coverage : float, default=0.9
            The share of targets that are to lie within. As many of the rest lie below as above.

        Returns
        -------
        bounds : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper bound.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(
                f"coverage must be a share between 0 and 1, such as 0.9, but it is {coverage!r}."
            )
        return self._by_block(partial(Intervals._interval, coverage=coverage), X)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Compute R² of the predictions, with y read as at `fit`.

        Parameters
        ----------
        X : {dataframe, array-like} of shape (n_samples, n_features)
            A table with the columns that `fit` had.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Its true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Its rows' weights.

        Returns
        -------
        score : float
            R², averaged over the targets.
        """
        predicted, y, weights = self._with_truth(X, y, sample_weight)
        return r2_of(self, y, predicted, weights)
