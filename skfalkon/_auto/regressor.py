"""Regression on a raw table, with no settings."""

import itertools
import warnings
from dataclasses import KW_ONLY, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from .._compat import StrOptions
from .._constructors import with_constructor
from .._estimators import FalkonRegressor
from .._estimators.input import Measure, Regression, loss_of, r2_of
from .._estimators.regressor import warn_if_idle
from .._losses import REGRESSION_LOSSES
from .._tuning import Clock
from .._validation import Dataset
from .aims import Aim
from .base import BaseAuto
from .docstrings import with_table_docs
from .intervals import Band, Errors, errors_of
from .later import LaterBlend
from .later.widening import widened, widths
from .predicting import additions_of
from .training import Blend

# A refit keeps its tuning's intervals unless it has this many times fewer rows, or its targets'
# spread differs by this factor.
_ALIKE = 2.0


@with_table_docs
@with_constructor
class AutoFalkonRegressor(MultiOutputMixin, RegressorMixin, BaseAuto):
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
        name = Measure(loss_of(self._model())).score_name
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

    def _with_targets(self, table: Dataset, aim: dict[str, Any]) -> Dataset:
        y = np.asarray(table.y, np.float64)  # Squares must not overflow.
        self._aim = vars(own := Aim(**aim).for_targets(y))
        # This refuses negative counts.
        Regression.of(own.model(), Regression.tally(y, table.weights))
        return own.inner(replace(table, y=y))

    def _model(self) -> FalkonRegressor:
        return aim_of(self).model()

    def _member_output(self, estimator: Any, encoded: np.ndarray) -> np.ndarray:
        return np.asarray(estimator.predict(encoded))

    def _outer(self, values: np.ndarray) -> np.ndarray:
        return aim_of(self).outer(values)

    def _errors_of(
        self, rows: Dataset, first: Blend, later: LaterBlend | None, seed: int, clock: Clock
    ) -> dict[str, Any]:
        random, aim = np.random.default_rng(seed), aim_of(self)
        start = FalkonRegressor(device="cpu", random_state=seed)
        spread, rows = _spread(rows), replace(rows, weights=rows.given_weights)
        errors, shifts = _shifted(errors_of(rows, first.held_out, random)[0], aim)
        bands, later_bands = [Band.of(each, start, clock).plain() for each in errors], []
        found = {"n_rows": rows.n_rows, "spread": spread, "shifts": shifts, "bands": bands}
        if later is not None:
            held_out, horizon = later.blend.held_out, later.horizon
            trends = horizon.trend_in(held_out.predictions, rows.X[held_out.places])
            rows = replace(rows, X=horizon.timeless(rows.X), groups=later.stretches)
            far, some = errors_of(rows, held_out, random)
            far, offset = _shifted(far, aim)
            # The first blend's models bring their shift with them.
            found["offset"] = offset - shifts * self.later_weights_[self.weights_ > 0].sum()
            distances, stretches = later.distances[some], later.stretches[held_out.places[some]]
            for each, trend, usual in zip(far, trends[some].T, errors, strict=True):
                each, doubling = widened(each._replace(trend=trend), distances, stretches, usual)
                later_bands.append((Band.of(each, start, clock).plain(), doubling))
        return found | {"later_bands": later_bands}

    def _record_errors(self, errors: dict[str, Any], rows: Dataset) -> None:
        units = _spread(rows) / errors["spread"]
        shifts = units * errors["shifts"]
        for member in itertools.compress(self.estimators_, self.weights_ * shifts.any()):
            member.intercept_ = member.intercept_ + shifts.reshape(np.shape(member.intercept_))
        if self._horizon is not None:
            self._horizon = self._horizon | {"offset": units * errors["offset"]}
        self._bands, self._later_bands = [], []
        if max(*units, *1 / units, errors["n_rows"] / rows.n_rows) <= _ALIKE:
            self._bands = [vars(Band.from_plain(each)) for each in errors["bands"]]
            self._later_bands = [(vars(Band.from_plain(b)), d) for b, d in errors["later_bands"]]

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
        if not self._bands:
            raise ValueError(
                "Intervals come from the held-out errors of the tuning, but this model was fitted "
                "on under half as many rows, or to targets of another spread. Use tuning=None."
            )
        output, (horizon, _) = self._inner(encoded), additions_of(self)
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
        return aim_of(self).outer_bounds(bounds.reshape(*output.shape, 2))


def aim_of(model: AutoFalkonRegressor) -> Aim:
    return Aim(**model._aim)


def _spread(rows: Dataset) -> np.ndarray:
    """Each target's mean distance from its mean. It is above zero, so that it can divide."""
    y = rows.y.reshape(rows.n_rows, -1)
    distances = abs(y - np.average(y, 0, rows.weights))
    return np.asarray(np.average(distances, 0, rows.weights).clip(1e-150))


def _shifted(errors: list[Errors], aim: Aim) -> tuple[list[Errors], np.ndarray]:
    """Each target's errors after the shift that the quantile loss needs, and those shifts.

    A quantile model that nearly interpolates has the wanted share of its training rows below it,
    but about half of new rows. So its predictions are shifted by the held-out errors.
    """
    if aim.loss != "quantile":
        return errors, np.zeros(len(errors))
    shifts = np.array([each.quantile(aim.quantile) for each in errors])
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
