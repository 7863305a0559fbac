"""A candidate: all that a study needs to know of a model that it tunes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from .._data import LocalRows
from .._estimators import BaseFalkon
from .._estimators.fitting import Parameters, automatic_n_centers
from .._estimators.input import read
from .._kernels import Kernel
from .._model import KernelParameters
from .._validation import Dataset, Fold, Verdict
from .clock import Clock
from .consensus import consensus
from .descent.set_up import set_up
from .descent.steps import Method, usual_entries
from .fits import ReadRows, RealFits, Values
from .neighbours import CLEAR_GAIN, Factors, Ways, best_factors
from .screening import for_all_columns, screened_columns
from .seconds import Seconds
from .side_by_side import Job

# The log loss bends about this much less than the squared loss, so its alpha is as much lower.
_ALPHA_FOR_LOG_LOSS = 0.4
# This many rows are enough to match a fold's encoding to that of all rows, and quick to sort.
_MOST_MATCHED = 50_000


def _encodings(fold: Fold[Dataset], rows: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Some of a fold's training rows, as its own encoder gives them and as they are in `rows`."""
    some = slice(None, None, -(-fold.train.n_rows // _MOST_MATCHED))
    return fold.train.X[some], rows.X[fold.split[0][some]]


@dataclass(frozen=True, eq=False)
class Candidate:
    """An unfitted `model`, and how to learn its values. The `shape` "untuned" has no descent."""

    model: BaseFalkon
    shape: str
    learn: frozenset[str]
    method: Method
    seconds: Seconds
    #: Whether a model of the log loss descends under the squared loss, whose steps are cheaper.
    squared_steps: bool = False
    #: The share of the loss that a trial must gain to be followed by another in its direction.
    least_gain: float = CLEAR_GAIN
    name: str = ""
    #: The most columns that its descent takes, if it is to screen them first.
    n_screened: int | None = None
    ways: Ways = field(default_factory=Ways)
    #: The rows that its centres were chosen for, if those are not the rows of a fold.
    n_sized: int | None = None

    @property
    def kernel(self) -> Kernel:
        return KernelParameters.of(self.model).build()

    def with_centers(self, n_centers: int | str) -> "Candidate":
        return replace(self, model=clone(self.model).set_params(n_centers=n_centers))

    def propose(self, rows: Dataset, seed: int, clock: Clock) -> Job:
        """Set up the work that finds values for a fold's training rows."""
        if self.shape == "untuned":
            return Job(lambda _: self._untuned_values(rows), True, clock)
        # A step cannot take the lowest alphas in float32, but the trials can go on to them.
        cheaper = {"dtype": "float32"} | ({"loss": "squared_error"} if self.squared_steps else {})
        columns = screened_columns(rows, self.n_screened, seed) if self.n_screened else None
        own = rows if columns is None else replace(rows, X=rows.X[:, columns])
        descender = set_up(
            clone(self.model).set_params(**cheaper), own, self.learn, self.method, seed
        )

        def run(clock: Clock) -> Values:
            path = descender.descend([self.shape], clock, share=1.0)[self.shape]
            values: Values = {"warp": None} | descender.start.constructor_values(path.values)
            if self.squared_steps:
                values["alpha"] *= _ALPHA_FOR_LOG_LOSS
            return values if columns is None else for_all_columns(values, columns, rows.X.shape[1])

        return Job(run, descender.stepper.threadable, clock)

    def _untuned_values(self, rows: Dataset) -> Values:
        """The model's defaults, as if the encoder's scales had counted the rows' weights."""
        local = LocalRows(rows.X, np.zeros(rows.n_rows))
        plain = local.moments()[0].variance
        gamma = 1 / (plain.sum() or 1)
        if rows.weights is not None:
            gamma *= plain / replace(local, sample_weight=rows.weights).moments()[0].spread ** 2
        return {"alpha": self.model.alpha, "gamma": gamma}

    def best_neighbour(self, judge: Callable[[Factors], Verdict]) -> Factors:
        """Have the neighbours of the proposed values judged, and give the best factors."""
        # A wider kernel only helps a few centres to reach the rows between them.
        narrower = Ways(self.ways.alpha, self.ways.gamma[:1])
        ways = narrower if Parameters.of(self.model).all_rows else self.ways
        return best_factors(judge, self.kernel, self.learn, self.least_gain, ways)

    def fits_on(self, fold: Fold[Any]) -> RealFits:
        if isinstance(train := fold.train, ReadRows):
            return RealFits(train)
        model = clone(self.model)
        return RealFits(ReadRows(model, *read(model, train.X, train.y, train.weights)))

    def merge(self, proposals: list[Values], folds: list[Fold[Dataset]], rows: Dataset) -> Values:
        """Values for all the `rows`, from those that it proposed on their folds."""
        if self.shape == "untuned":
            return self._untuned_values(rows)
        return consensus(proposals, [_encodings(fold, rows) for fold in folds], self.kernel.power)

    def carried_to(self, fold: Fold[Dataset], values: Values, rows: Dataset) -> Values:
        """The reverse of `merge`: values for a fold, from those for all the `rows`."""
        if self.shape == "untuned":
            return values
        return consensus([values], [_encodings(fold, rows)[::-1]], self.kernel.power)

    def _n_centers(self, n_rows: int) -> float:
        if (asked := self.model.n_centers) == "auto":
            return automatic_n_centers(n_rows)
        return math.inf if asked == "all" else int(asked)

    def work(self, n_rows: int) -> float:
        """About the seconds of a fit on one core."""
        return self.seconds.fit(n_rows, self._n_centers(n_rows))

    def n_bytes(self, n_rows: int) -> float:
        """About the most memory that a fit has a use for: its kernel entries and its system."""
        n_centers = min(n_rows, self._n_centers(n_rows))
        return 8 * n_rows * n_centers + 16 * n_centers**2

    def set_up_work(self, n_rows: int) -> float:
        """The same for what comes before its descent."""
        return self.seconds.screening(n_rows) if self.n_screened else 0.0

    def descent_work(self, n_rows: int) -> float:
        """The same for its descent."""
        seconds = replace(self.seconds, n_columns=self.n_screened or self.seconds.n_columns)
        n_steps = 0 if self.shape == "untuned" else self.method.n_steps(n_rows)
        return n_steps * seconds.step(usual_entries(n_rows))
