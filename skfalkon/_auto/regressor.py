"""Regression on a raw table, with no settings."""

import math
import warnings
from dataclasses import KW_ONLY, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._constructors import with_constructor
from .._data.quantiles import quantiles
from .._estimators import BaseFalkon, FalkonRegressor
from .._estimators.input import Measure, Regression, loss_of
from .._estimators.regressor import idle_quantile
from .._losses import PoissonLoss, QuantileLoss
from .._tuning import Clock
from .._validation import N_FOLDS, Dataset
from .base import BaseAuto
from .docstrings import with_table_docs
from .intervals import MOST_ERRORS, Band, Errors


@with_table_docs
@with_constructor
class AutoFalkonRegressor(MultiOutputMixin, RegressorMixin, BaseAuto):
    """Regression on a raw table: it encodes the columns, tunes a few kernels, and blends them.

    Read more in the :doc:`user guide </auto>`.

    Parameters
    ----------
    loss : {"squared_error", "absolute_error", "huber", "quantile", "poisson"}, \
            default="squared_error"
        What the models minimise, and are tuned and blended by. See :doc:`/losses`.
    quantile : float, default=None
        The share of targets that "quantile" puts below the prediction. That loss needs it.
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
        "loss": FalkonRegressor._parameter_constraints["loss"],
        "quantile": [*FalkonRegressor._parameter_constraints["quantile"], None],
    }

    loss: str = "squared_error"
    _: KW_ONLY
    quantile: float | None = None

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
            warnings.warn(idle_quantile(self.quantile, self.loss), stacklevel=3)
            return FalkonRegressor(loss=self.loss)
        return FalkonRegressor(loss=self.loss, quantile=self.quantile or 0.5)

    def _with_targets(self, table: Dataset, model: BaseFalkon) -> Dataset:
        y = np.asarray(table.y, np.float64)  # Squares must not overflow.
        Regression.of(model, Regression.tally(y, table.weights))  # It refuses negative counts.
        return replace(table, y=y)

    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        return np.asarray(estimator.predict(encoded))

    def _record_errors(
        self, rows: Dataset, tested: np.ndarray, unseen: np.ndarray, seed: int, clock: Clock
    ) -> None:
        random = np.random.default_rng(seed)
        some = random.permutation(len(tested))[:MOST_ERRORS]
        places = tested[some]
        # A row that several splits tested on must not teach the size of its own error.
        distinct, copies = np.unique(places, return_inverse=True)
        parts = rows.structure.take(distinct).blind_parts(N_FOLDS, random)[copies]
        X, y = rows.X[places], rows.y[places].reshape(len(some), -1)
        weights = np.ones(len(some)) if rows.weights is None else rows.weights[places]
        loss, unseen = loss_of(self.estimators_[0]), unseen[some].reshape(y.shape)
        if isinstance(loss, QuantileLoss):
            # A quantile model that nearly interpolates has the wanted share of its training rows
            # below it, but about half of new rows. So its intercept is shifted by held-out errors.
            shifts = quantiles(y - unseen, weights, loss.quantile)
            unseen = unseen + shifts
            for member in self.estimators_:
                member.intercept_ = member.intercept_ + shifts.reshape(np.shape(member.intercept_))
        start = FalkonRegressor(device="cpu", random_state=seed)
        self._bands = [
            vars(Band.of(Errors(X, predicted, target, weights, parts), start, clock))
            for predicted, target in zip(unseen.T, y.T, strict=True)
        ]
        self._least_target = 0.0 if isinstance(loss, PoissonLoss) else -math.inf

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

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Predict a range for each row's target, which is wider where the model errs more.

        It is conformal on the held-out rows of the fit, so it holds on average over new rows that
        are like those. Read more in the :doc:`user guide </uncertainty>`.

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
        encoded = self._encoded(X)
        if not hasattr(self, "_bands"):
            raise ValueError(
                "This model was saved by a release that kept none of its held-out errors, which "
                "intervals are made from. Fit it again."
            )
        bands, predicted = [Band(**state) for state in self._bands], self._blend(encoded)
        if coverage > bands[0].most_coverage + 1e-9:
            warnings.warn(
                f"{len(bands[0].ratios)} held-out rows can vouch for a coverage of "
                f"{bands[0].most_coverage:.4g} at most, and not {coverage}, so these intervals "
                "just span their errors. Fit on more rows, with a cv that tests on more of them, "
                "or with more even weights if a few outweigh the rest.",
                stacklevel=2,
            )
        columns = zip(bands, predicted.reshape(len(predicted), -1).T, strict=True)
        bounds = np.stack([band(encoded, column, coverage) for band, column in columns], axis=1)
        return np.maximum(bounds.reshape(*predicted.shape, 2), self._least_target)
