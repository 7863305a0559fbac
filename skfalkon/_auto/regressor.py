"""Regression on a raw table, with no settings."""

import math
import warnings
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._constructors import with_constructor
from .._estimators import BaseFalkon, FalkonRegressor
from .._estimators.input import Measure, Regression, loss_of, r2_of
from .._estimators.regressor import idle_quantile
from .._losses import Loss, PoissonLoss, QuantileLoss
from .._tuning import Clock
from .._validation import Dataset
from .base import BaseAuto, additions_of
from .docstrings import with_table_docs
from .intervals import Band, Errors, errors_of
from .later import LaterBlend
from .later.widening import widened, widths
from .training import Blend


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
        return {"quantile": None} | super()._migrated(state, version)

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
        self, rows: Dataset, first: Blend, later: LaterBlend | None, seed: int, clock: Clock
    ) -> None:
        random, loss = np.random.default_rng(seed), loss_of(self.estimators_[0])
        start = FalkonRegressor(device="cpu", random_state=seed)
        errors, _ = errors_of(rows, first.held_out, random)
        errors, shifts = _at_the_quantile(errors, loss)
        for member in first.members.values() if shifts.any() else ():
            member.intercept_ = member.intercept_ + shifts.reshape(np.shape(member.intercept_))
        self._bands = [vars(Band.of(each, start, clock)) for each in errors]
        self._least_target = 0.0 if isinstance(loss, PoissonLoss) else -math.inf
        self._later_bands = []
        if later is not None:
            held_out, horizon = later.blend.held_out, later.horizon
            trends = horizon.trend_in(held_out.predictions, rows.X[held_out.places])
            rows = replace(rows, X=horizon.timeless(rows.X), groups=later.stretches)
            far, some = errors_of(rows, held_out, random)
            far, offset = _at_the_quantile(far, loss)
            # The first blend's models bring their shift with them.
            offset -= shifts * self.later_weights_[self.weights_ > 0].sum()
            self._horizon = vars(replace(horizon, offset=offset))
            distances, stretches = later.distances[some], later.stretches[held_out.places[some]]
            for each, trend, usual in zip(far, trends[some].T, errors, strict=True):
                each, doubling = widened(each._replace(trend=trend), distances, stretches, usual)
                self._later_bands.append((vars(Band.of(each, start, clock)), doubling))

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
        return self._output(X)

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
        return self._by_block(partial(self._interval, coverage=coverage), X)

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
        return r2_of(self, y, self.predict(X), sample_weight)

    def _interval(self, encoded: np.ndarray, coverage: float) -> np.ndarray:
        if not hasattr(self, "_bands"):
            raise ValueError(
                "This model was saved by a release that kept none of its held-out errors, which "
                "intervals are made from. Fit it again."
            )
        output, (horizon, _) = self._predicted(encoded), additions_of(self)
        predicted = output.reshape(len(output), -1)

        def among(rows: Any) -> np.ndarray:
            pairs = zip(self._bands, predicted[rows].T, strict=True)
            bounds = [_band(state, coverage)(encoded[rows], own, coverage) for state, own in pairs]
            return np.stack(bounds, axis=1)

        def later(rows: np.ndarray) -> np.ndarray:
            assert horizon is not None
            X, bounds = encoded[rows], []
            distances = horizon.distance_over_span(X[:, horizon.place])
            trends, X = horizon.trend_in(predicted[rows], X), horizon.timeless(X)
            for k, (state, doubling) in enumerate(self._later_bands):
                band, factors = _band(state, coverage), widths(distances, doubling)
                bounds.append(band(X, predicted[rows, k], coverage, factors, trends[:, k]))
            return np.stack(bounds, axis=1)

        bounds = among(slice(None)) if horizon is None else horizon.between(among, later, encoded)
        return np.maximum(bounds.reshape(*output.shape, 2), self._least_target)


def _at_the_quantile(errors: list[Errors], loss: Loss) -> tuple[list[Errors], np.ndarray]:
    """Each target's errors after the shift that the quantile loss needs, and those shifts.

    A quantile model that nearly interpolates has the wanted share of its training rows below it,
    but about half of new rows. So its predictions are shifted by the held-out errors.
    """
    if not isinstance(loss, QuantileLoss):
        return errors, np.zeros(len(errors))
    shifts = np.array([each.quantile(loss.quantile) for each in errors])
    return list(map(Errors.shifted, errors, shifts)), shifts


def _band(state: dict[str, Any], coverage: float) -> Band:
    """A saved band, after a warning if it has too few errors for this coverage."""
    if coverage > (band := Band(**state)).most_coverage + 1e-9:
        warnings.warn(
            f"{len(band.ratios)} held-out rows can vouch for a coverage of "
            f"{band.most_coverage:.4g} at most, and not {coverage}, so these intervals "
            "just span their errors. Fit on more rows, with a cv that tests on more of them, "
            "or with more even weights if a few outweigh the rest.",
            stacklevel=2,
        )
    return band
