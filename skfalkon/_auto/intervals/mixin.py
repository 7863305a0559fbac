"""What a table regressor makes of its held-out errors: intervals, and the shift of a quantile."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._estimators import FalkonRegressor
from ..._estimators.input import loss_of
from ..._losses import TweedieLoss
from ..._tuning import Clock
from ..._validation import Dataset
from ..aims import Aim, aim_of
from ..later import Horizon, LaterBlend
from ..predicting import Predicting, additions_of
from ..training import Blend
from ..whole import WholeTable
from .band import Band, Errors, errors_of
from .widening import widened, widths

# A refit keeps its tuning's intervals if it has this share of the rows, and if its targets' spread
# differs by no more than this factor.
_LEAST_ROWS, _MOST_RESPREAD = 0.5, 1.25
# Fitting a band holds about so many copies of the rows that it learns from.
_COPIES_IN_A_BAND = 4


class Intervals(Predicting):
    """`_errors_of` gives what a tuning keeps, and `_record_errors` applies that to any fit."""

    _tuned_units: Any

    def _errors_of(
        self, whole: WholeTable, first: Blend, later: LaterBlend | None, seed: int, clock: Clock
    ) -> dict[str, Any]:
        random, aim = np.random.default_rng(seed), aim_of(self)
        most = whole.allowance.most_tuned(whole.n_columns, _COPIES_IN_A_BAND)
        start = FalkonRegressor(device="cpu", random_state=seed)
        spread, rows = _spread(whole.rows), replace(whole.rows, weights=whole.rows.given_weights)
        errors, shifts = _shifted(errors_of(rows, first.held_out, most, random)[0], aim)
        bands, later_bands = [Band.of(each, start, clock).plain() for each in errors], []
        found = {"n_rows": whole.n_rows, "spread": spread, "shifts": shifts, "bands": bands}
        if later is not None:
            held_out, horizon = later.blend.held_out, later.horizon
            trends = horizon.trend_in(held_out.predictions, rows.X[held_out.places])
            growths = self._growth(horizon, rows.X[held_out.places])
            rows = replace(rows, X=horizon.timeless(rows.X), groups=later.stretches)
            far, some = errors_of(rows, held_out, most, random)
            far, offset = _shifted(far, aim)
            # The first blend's models bring their shift with them.
            found["offset"] = offset - shifts * self.later_weights_[self.weights_ > 0].sum()
            distances, stretches = later.distances[some], later.stretches[held_out.places[some]]
            for k, (each, usual) in enumerate(zip(far, errors, strict=True)):
                each = each._replace(trend=trends[some, k], widths=growths[some, k])
                each, doubling = widened(each, distances, stretches, usual)
                later_bands.append((Band.of(each, start, clock).plain(), doubling))
        return found | {"later_bands": later_bands}

    def _growth(self, horizon: Horizon, X: np.ndarray) -> np.ndarray:
        """For each encoded row and target, the factor that the trend puts on the errors' size."""
        loss = loss_of(aim_of(self).model())
        half_power = loss.power / 2 if isinstance(loss, TweedieLoss) else 0
        return np.asarray(np.exp(half_power * X[:, [horizon.place]] * horizon.slope))

    def _record_errors(self, errors: dict[str, Any], whole: WholeTable) -> None:
        ratios = _spread(whole.rows) / errors["spread"]
        shifts = ratios * errors["shifts"]
        for member, weight in zip(self.estimators_, self.weights_, strict=True):
            if weight and shifts.any():
                member.intercept_ = member.intercept_ + shifts.reshape(np.shape(member.intercept_))
        if self._horizon is not None:
            self._horizon = self._horizon | {"offset": ratios * errors["offset"]}
        self._bands, self._later_bands = [], []
        alike = max(*ratios, *1 / ratios) <= _MOST_RESPREAD
        if alike and whole.n_rows >= _LEAST_ROWS * errors["n_rows"]:
            # Targets that are spread more may have larger errors, but the reverse is not assumed.
            restored = [partial(Band.from_plain, factor=max(1, ratio)) for ratio in ratios]
            self._bands = [vars(f(band)) for f, band in zip(restored, errors["bands"], strict=True)]
            pairs = zip(restored, errors["later_bands"], strict=False)
            self._later_bands = [(vars(f(band)), doubling) for f, (band, doubling) in pairs]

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
        predicted, (scale, shift) = output.reshape(len(output), -1), self._tuned_units
        as_tuned = encoded * scale + shift

        def among(rows: Any) -> np.ndarray:
            pairs = zip(self._bands, predicted[rows].T, strict=True)
            bounds = [_band(state, coverage)(as_tuned[rows], own, coverage) for state, own in pairs]
            return np.stack(bounds, axis=1)

        def later(rows: np.ndarray) -> np.ndarray:
            assert horizon is not None
            X, bounds = encoded[rows], []
            distances = horizon.distance_over_span(X[:, horizon.place])
            trends, growths = horizon.trend_in(predicted[rows], X), self._growth(horizon, X)
            X = horizon.timeless(as_tuned[rows])
            for k, (state, doubling) in enumerate(self._later_bands):
                band, factors = _band(state, coverage), growths[:, k] * widths(distances, doubling)
                bounds.append(band(X, predicted[rows, k], coverage, factors, trends[:, k]))
            return np.stack(bounds, axis=1)

        bounds = among(slice(None)) if horizon is None else horizon.between(among, later, encoded)
        return aim_of(self).outer_bounds(bounds.reshape(*output.shape, 2))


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
