"""Conformal intervals for one target, whose width follows the row.

A small kernel model learns the size of the held-out errors. Each error is divided by the size that
a model of the other rows expects of it, and a new row gets the quantiles of those ratios times its
own size (Lei et al. 2018). A poor model of the size costs width, but not coverage.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ..._data.quantiles import quantiles
from ..._estimators import FalkonRegressor
from ..._tuning import Clock
from ..._validation import N_FOLDS, Dataset
from ..training import HeldOutRows

# Fewer rows cannot show how the size varies, and more hardly sharpen the quantiles.
_FEWEST_ERRORS, _MOST_ERRORS = 50, 20_000
# The size of the errors varies smoothly, so a model with this few centres can follow it.
_N_CENTERS = 300
# A column is cut into this many bins to see whether it alone says something of the size.
_N_BINS = 5
# The size's model sees a prediction as its rank, which this many quantiles give to 1%.
_N_KNOTS = 101
# These reach from a model that follows the sizes closely to one that is nearly constant.
_ALPHAS = np.array([0.1, 0.3, 1, 3, 10, 100, 1000])
# The sizes are noisy, so the kernel is wide: gamma times a row's squared distance from the middle
# has this mean. The prediction, which often says the most, has the second share of that.
_GAMMA, _OF_PREDICTION = 0.125, 0.3
# Errors count only up to this many times their 90% quantile, so that no wild one sets the sizes.
_LARGEST = 3.0
# No size is below this share of the mean, since an error divided by it would be huge.
_LEAST_SIZE = 0.1
# A target value is common if it has over this share of the weight. A bound is near it within the
# second share of the other targets' median distance from it.
_COMMON, _NEAR = 0.1, 0.05


class Errors(NamedTuple):
    """Held-out rows: encoded, predicted, and as they turned out."""

    X: np.ndarray
    predictions: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    #: Each row's part. No size is learned from the part that it is for.
    parts: np.ndarray
    #: A factor on each error's size that is known beforehand.
    widths: np.ndarray | float = 1.0
    #: The part of each prediction that is a trend. It would tell the size's model the time.
    trend: np.ndarray | float = 0.0

    @property
    def residuals(self) -> np.ndarray:
        return np.asarray((self.targets - self.predictions) / self.widths)

    def quantile(self, level: float) -> float:
        return float(quantiles(self.residuals[:, None], self.weights, level)[0])

    def shifted(self, shift: np.ndarray | float) -> "Errors":
        """The errors of predictions that are higher by so much."""
        return self._replace(predictions=self.predictions + shift)


def errors_of(
    rows: Dataset, held_out: HeldOutRows, most: float, random: np.random.Generator
) -> tuple[list[Errors], np.ndarray]:
    """Each target's errors on at `most` so many held-out rows, and which of those it has."""
    some = random.permutation(len(held_out.places))[: int(min(most, _MOST_ERRORS))]
    places = held_out.places[some]
    # A row that several splits tested on must not teach the size of its own error.
    distinct, repeats = np.unique(places, return_inverse=True)
    parts = rows.structure.take(distinct).blind_parts(N_FOLDS, random)[repeats]
    X, y = rows.X[places], rows.y[places].reshape(len(some), -1)
    weights = np.ones(len(some)) if rows.weights is None else rows.weights[places]
    columns = zip(held_out.predictions[some].T, y.T, strict=True)
    return [Errors(X, predicted, target, weights, parts) for predicted, target in columns], some


def _with_ranks(X: np.ndarray, predictions: np.ndarray, knots: np.ndarray) -> np.ndarray:
    return np.c_[X, np.interp(predictions, knots, np.linspace(0, 1, len(knots)))]


def _bins(column: np.ndarray) -> np.ndarray:
    """Each row's bin. They are about equally full, and a common value has one to itself."""
    edges = np.quantile(column, np.arange(1, _N_BINS) / _N_BINS)
    return np.asarray(edges.searchsorted(column) + edges.searchsorted(column, "right"))


def _relevance(bins: np.ndarray, values: np.ndarray) -> float:
    """The χ² of the values' means in the bins, less what chance gives."""
    counts, sums = np.bincount(bins), np.bincount(bins, values - values.mean())
    freedom = np.count_nonzero(counts) - 1
    explained = np.sum(sums**2 / counts.clip(1)) / (values.var() or 1)
    return float(max(explained - freedom - 2 * np.sqrt(2 * freedom), 0))


def _sizes(model: FalkonRegressor, features: np.ndarray) -> np.ndarray:
    return np.asarray(np.maximum(model.predict(features), np.sqrt(_LEAST_SIZE)) ** 2)


class _SizeFits:
    """Fits to the roots of the errors' sizes, which are far less skewed than the sizes."""

    def __init__(
        self, model: FalkonRegressor, features: np.ndarray, sizes: np.ndarray, weights: np.ndarray
    ) -> None:
        self._model, self._features, self._weights = model, features, weights / weights.mean()
        self._roots = np.sqrt(sizes / np.average(sizes, weights=weights))
        self._bins = np.array([_bins(column) for column in features.T])
        self._variances = features.var(axis=0).clip(1e-12)

    def _gamma(self, rows: np.ndarray) -> np.ndarray:
        """A gamma for each column. Half of it goes to those that alone predict the size."""
        variances, roots = self._variances, self._roots[rows]
        shares = np.r_[(1 - _OF_PREDICTION) * variances[:-1] / variances[:-1].sum(), _OF_PREDICTION]
        relevance = np.array([_relevance(bins[rows], roots) for bins in self._bins])
        return np.asarray(_GAMMA * (shares + relevance / (relevance.sum() or 1)) / 2 / variances)

    def __call__(self, rows: np.ndarray, alpha: np.ndarray) -> FalkonRegressor:
        """A model of the marked rows, with a target for each alpha."""
        model: FalkonRegressor = clone(self._model).set_params(
            kernel="matern",
            nu=0.5,
            gamma=self._gamma(rows),
            alpha=alpha,
            n_centers=min(_N_CENTERS, int(rows.sum())),
        )
        targets = np.tile(self._roots[rows, None], len(alpha))
        return model.fit(self._features[rows], targets, self._weights[rows])


def _interval_score(errors: Errors, sizes: np.ndarray) -> float:
    """The pinball loss of both ends of the 90% intervals that these sizes give."""
    ratios, total = errors.residuals / sizes, 0.0
    for level in (0.05, 0.95):
        short = sizes * (ratios - quantiles(ratios[:, None], errors.weights, level))
        total += errors.weights @ np.maximum(level * short, (level - 1) * short)
    return total


def _common_target(errors: Errors) -> tuple[float, float] | None:
    """A value that many targets have, such as zero, and the distance that is near it."""
    values, codes, counts = np.unique(errors.targets, return_inverse=True, return_counts=True)
    weights = np.bincount(codes, errors.weights) * (counts > 1)
    if weights.max() <= _COMMON * errors.weights.sum():
        return None
    distances = abs(errors.targets - (common := values[weights.argmax()]))
    typical = quantiles(distances[:, None], errors.weights * (distances > 0), 0.5)[0]
    return float(common), float(_NEAR * typical or np.inf)


@dataclass(frozen=True)
class Band:
    """Its fields are what is saved. Without a `model`, every row has the size 1."""

    model: FalkonRegressor | None
    #: Quantiles of the held-out predictions.
    knots: np.ndarray
    #: The held-out errors over their sizes, in rising order, and their weights.
    ratios: np.ndarray
    weights: np.ndarray
    common: tuple[float, float] | None

    @classmethod
    def of(cls, errors: Errors, start: FalkonRegressor, clock: Clock) -> "Band":
        """The size's model is a clone of `start`. It is given up when the clock runs out."""
        levels = errors.predictions - errors.trend
        knots = np.quantile(levels, np.linspace(0, 1, _N_KNOTS))
        seen = abs(errors.residuals)
        seen = seen.clip(max=_LARGEST * quantiles(seen[:, None], errors.weights, 0.9))
        model, sizes = None, np.ones(len(seen))
        if len(seen) >= _FEWEST_ERRORS and seen.any() and np.ptp(errors.parts):
            features = _with_ranks(errors.X, levels, knots)
            fit = _SizeFits(start, features, seen, errors.weights)
            unseen = np.empty((len(seen), len(_ALPHAS)))
            owns, stopwatch = errors.parts == np.unique(errors.parts)[:, None], Clock()
            for n_done, own in enumerate(owns):
                # The other parts and the last fit must end in time, at the pace so far.
                if not clock.allows(stopwatch.elapsed / max(1, n_done) * (len(owns) + 1 - n_done)):
                    break
                unseen[own] = _sizes(fit(~own, _ALPHAS), features[own])
            else:
                best = np.argmin([_interval_score(errors, column) for column in unseen.T])
                model, sizes = fit(np.ones(len(seen), bool), _ALPHAS[[best]]), unseen[:, best]
        order = np.argsort(ratios := errors.residuals / sizes)
        shares = errors.weights[order] / errors.weights.sum()
        return cls(model, knots, ratios[order], shares, _common_target(errors))

    def plain(self) -> dict[str, Any]:
        """Its fields with the model as its state, which `clone` leaves whole."""
        return vars(self) | {"model": self.model and self.model.__getstate__()}

    @classmethod
    def from_plain(cls, fields: dict[str, Any], factor: float) -> "Band":
        """The reverse, with errors that are so many times as large."""
        if (model := fields["model"]) is not None:
            (model := FalkonRegressor()).__setstate__(fields["model"])
        return cls(**fields | {"model": model, "ratios": factor * fields["ratios"]})

    @property
    def _new_weight(self) -> float:
        """The expected weight of a new row, which is drawn in proportion to the weights."""
        return float(self.weights @ self.weights)

    @property
    def most_coverage(self) -> float:
        """The coverage of the whole range of the ratios."""
        return 1 - 2 * self._new_weight / (1 + self._new_weight)

    def __call__(
        self,
        X: np.ndarray,
        predictions: np.ndarray,
        coverage: float,
        widths: Any = 1.0,
        trend: Any = 0.0,
    ) -> np.ndarray:
        """The lower and upper bound for each encoded row, each missed equally often."""
        # The new row counts as one more that may lie outside.
        outside = (1 - coverage) / 2 * (1 + self._new_weight) - self._new_weight + 1e-12
        below, above = (self.weights[::way].cumsum().searchsorted(outside) for way in (1, -1))
        ends = self.ratios[[below, -1 - above]] * np.reshape(widths, (-1, 1))
        if self.model is not None:
            ends = ends * _sizes(self.model, _with_ranks(X, predictions - trend, self.knots))
        bounds: np.ndarray = predictions[:, None] + ends
        if self.common is not None:
            # Many targets equal this value, and a bound just short of it would miss them all. So
            # such a bound is moved out to the value.
            value, near = self.common
            outward = (bounds - value) * [1, -1]
            bounds[(outward > 0) & (outward < near)] = value
        return bounds
