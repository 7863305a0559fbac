"""How far a row lies from the training dates, and what a model predicts for it out there.

A kernel forgets all that it knows as a row's time moves away from the training rows. So a row
beyond them is moved back to a few times among them, the model's answers for those are averaged,
and the trend carries that mean forward again. The further ahead a row is, the further back those
times reach, since the last days then say ever less of it. How far depends on how long changes of
level have lasted.

Times are as the encoder gives them. They are linear for half the training span beyond either end,
and then grow as a logarithm, so a trend levels off and a wild date does no harm.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from ..._losses import Loss, TweedieLoss
from ..._model import Curve
from ..._validation import Dataset
from .trend import MEMORIES, drift_of, trend_of

# A row is moved back to the last date, and further by these multiples of its distance from that.
_STEPS_BACK = 0, 1, 2, 3
# A row is among the training dates if this share of the training rows are as near to another one.
_NEAR_SHARE = 0.99
# It is far from them after this many such distances more, or at the latest this share of the span.
_FAR, _MOST_RAMP = 4.0, 0.01
# Times that differ by less than this share of the usual step between dates count as the same.
_SAME = 0.1


def _ramp(times: np.ndarray) -> tuple[float, float]:
    """The distance from the `times` up to which a row is among them, and from which it is far."""
    distinct, counts = np.unique(times, return_counts=True)
    steps = np.diff(distinct)
    to_another = np.minimum(np.r_[np.inf, steps], np.r_[steps, np.inf]) * (counts == 1)
    step = float(np.median(steps))
    near = max(float(np.quantile(np.repeat(to_another, counts), _NEAR_SHARE)), _SAME * step)
    return near, near + max((1 - _SAME) * step, min(_FAR * near, _MOST_RAMP * np.ptp(distinct)))


@dataclass(frozen=True)
class Horizon:
    """Its fields are what is saved."""

    #: The place of the time among the encoded columns.
    place: int
    #: The first and the last training time, apart from wild ones.
    ends: tuple[float, float]
    #: The first and the last time of each run of training dates that has no hole.
    runs: np.ndarray
    ramp: tuple[float, float]
    #: How far each encoded column moves when time moves by 1.
    drift: np.ndarray
    #: The trend of each target's or class's score, which goes into the `link`.
    slope: np.ndarray
    #: The share of the training span that a row is moved back over, at most.
    memory: float
    #: "identity", "log" or, for classes, "logit".
    link: str
    #: What is added to each target's prediction, to put a quantile right.
    offset: np.ndarray
    #: The value that each column is held at, or NaN if it is free. A column is held if only a
    #: few of the last rows differ in it, since a kernel would take later rows for strangers.
    held: np.ndarray

    @classmethod
    def of(
        cls, rows: Dataset, targets: np.ndarray, place: int, stretches: np.ndarray, link: str
    ) -> "Horizon":
        """For encoded training rows, with a column of `targets` for each slope."""
        dated = stretches >= 0
        X, weights = rows.X[dated], np.ones(rows.n_rows) if rows.weights is None else rows.weights
        ends, ramp = (X[:, place].min(), X[:, place].max()), _ramp(X[:, place])
        times = np.unique(rows.X[:, place])  # A placeholder will come again, so it has a run too.
        holes = np.flatnonzero(np.diff(times) > 2 * ramp[0])
        runs = np.c_[times[np.r_[0, holes + 1]], times[np.r_[holes, -1]]]
        slope, memory = trend_of(X, targets[dated], weights[dated], place, stretches[dated], link)
        drift, free = drift_of(X, place), np.full(X.shape[1], np.nan)
        return cls(place, ends, runs, ramp, drift, slope, memory, link, 0 * slope, free)

    def changed(self, names: Iterable[str]) -> "Horizon":
        """With whichever are named: the shortest "memory", no "slope", or no "drift"."""
        plain = {"memory": MEMORIES[-1], "slope": 0 * self.slope, "drift": 0 * self.drift}
        return replace(self, **{name: plain[name] for name in names})  # type: ignore[arg-type]

    @property
    def _can_detrend(self) -> bool:
        """Classes have no target to take a trend out of, and several counts share one weight."""
        return self.link == "identity" or (self.link == "log" and len(self.slope) == 1)

    @property
    def _span(self) -> float:
        return float(np.ptp(self.ends))

    def _outside(self, distance: float) -> np.ndarray:
        return np.array([self.runs.min() - distance, self.runs.max() + distance])

    @property
    def _distance(self) -> Curve:
        """From a time to the nearest run."""
        starts, stops = self.runs[1:, 0], self.runs[:-1, 1]
        knots = np.r_[self.runs.ravel(), (starts + stops) / 2, self._outside(1)]
        images = np.r_[np.zeros(self.runs.size), (starts - stops) / 2, 1, 1]
        knots, places = np.unique(knots, return_index=True)
        return Curve(knots, images[places])

    def distance_over_span(self, times: np.ndarray) -> np.ndarray:
        return self._distance(times) / self._span

    def is_beyond(self, times: np.ndarray) -> np.ndarray:
        return (times < self.ends[0]) | (times > self.ends[1])

    @property
    def share(self) -> tuple[Curve, Curve]:
        """The curves from a time to the later blend's share in its prediction.

        A row beyond the ends has training rows on one side only, so it is never among them.
        """
        (near, far), (knots, images) = self.ramp, self._distance
        outside = self._outside(far - near)
        distance = Curve(np.r_[outside[0], knots[1:-1], outside[1]], np.r_[far, images[1:-1], far])
        return distance, Curve(np.array([near - 1, near, far, far + 1]), np.array([0.0, 0, 1, 1]))

    def _time_back(self, n_steps: float) -> Curve:
        """From a row's time to the time that it is moved to."""
        (first, last), most = self.ends, self.memory * self._span / max(_STEPS_BACK)
        knots = np.array(
            [first - 2 * most, first - most, first, last, last + most, last + 2 * most]
        )
        turns = first + n_steps * most, last - n_steps * most
        return Curve(knots, np.array([turns[0], turns[0], first, last, turns[1], turns[1]]))

    @property
    def moves(self) -> list[Curve]:
        """For each of the times that a row is moved to, from its own time to the change in that."""
        return [Curve(knots, back - knots) for knots, back in map(self._time_back, _STEPS_BACK)]

    def carried(self, detrended: bool) -> Curve:
        """From a row's time to the length of time whose trend a model's mean still lacks."""
        knots, back = self._time_back(float(np.mean(_STEPS_BACK)))
        return Curve(knots, knots if detrended and self._can_detrend else knots - back)

    def timeless(self, X: np.ndarray) -> np.ndarray:
        """Encoded rows with zeros for the time, and for all that moves with it."""
        return np.asarray(X * ((self.drift == 0) & (np.arange(X.shape[1]) != self.place)))

    def trend_in(self, predictions: np.ndarray, X: np.ndarray) -> np.ndarray:
        """How much of a regressor's predictions for these encoded rows is due to the trend."""
        trend = X[:, [self.place]] * self.slope
        return np.asarray(trend if self.link == "identity" else -predictions * np.expm1(-trend))

    def without_trend(self, rows: Dataset, loss: Loss) -> Dataset:
        """The encoded rows as the models that serve only later rows are fitted to them."""
        if not self._can_detrend:
            return rows
        trend = (rows.X[:, [self.place]].clip(*self.ends) * self.slope).reshape(rows.y.shape)
        if not isinstance(loss, TweedieLoss):
            return replace(rows, y=rows.y - trend)
        # A factor on the mean is the same as a rate with a power of that factor for its weight.
        factors = np.exp((2 - loss.power) * trend).ravel()
        weights = factors if rows.weights is None else factors * rows.weights
        return replace(rows, y=rows.y / np.exp(trend), weights=weights)

    def far_out(
        self, predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray, detrended: bool
    ) -> np.ndarray:
        """A model's answer for encoded rows. A `detrended` one was fitted `without_trend`."""
        times = X[:, self.place]
        X = np.where(np.isnan(self.held), X, self.held)
        beyond, (to_the_end, *further) = self.is_beyond(times), self.moves
        mean = np.array(predict(X + to_the_end(times)[:, None] * self.drift), np.float64)
        if beyond.any():  # The other rows are not moved, so one answer serves for all the times.
            for move in further:
                mean[beyond] += predict(X[beyond] + move(times[beyond])[:, None] * self.drift)
            mean[beyond] /= len(_STEPS_BACK)
        trend = self.carried(detrended)(times)[:, None] * self.slope + self.offset
        trend = trend.reshape(mean.shape)
        if self.link == "identity":
            return np.asarray(mean + trend)
        if self.link == "log":
            return np.asarray(mean * np.exp(trend))
        with np.errstate(divide="ignore"):
            return np.asarray(softmax(np.log(mean) + trend, axis=1))

    def between(
        self,
        among: Callable[[np.ndarray], np.ndarray],
        later: Callable[[np.ndarray], np.ndarray],
        X: np.ndarray,
    ) -> np.ndarray:
        """Each row's mix of two answers. Each function gets the marks of the rows that need it."""
        distance, ramp = self.share
        share, result = ramp(distance(X[:, self.place])), None
        for answer, shares in ((among, 1 - share), (later, share)):
            if (rows := shares > 0).any():
                values = answer(rows)
                result = np.zeros((len(X), *values.shape[1:])) if result is None else result
                result[rows] += (shares[rows] * values.T).T
        assert result is not None
        return result
