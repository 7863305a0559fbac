"""Gives the recipes more centres, up to all rows, while that gains and the time allows."""

import math
import time
from dataclasses import dataclass

import numpy as np

from ..._estimators.fitting import automatic_n_centers
from ..._estimators.input import loss_of
from ..._runtime import Budget, resolve_devices
from ..._search.tuning.tracker import Tracker
from ..._solvers import most_rows
from .trials import Trials

# More centres are considered if halving them raises the loss by this share, and only for the
# recipes of so much weight.
_LEAST_GAIN, _WEIGHTY = 0.01, 0.25
# Short of all rows, the centres are doubled up to this many, unless that adds only a few.
_MOST_CENTERS, _LEAST_GROWTH = 12_000, 1.2
# With no time limit, all rows are tried up to this many multiply-adds in a pass over half of
# their matrix. That is 100,000 rows of 16 columns on a CPU, and a million on a GPU.
_MOST_WORK = {"cpu": 1.6e11, "cuda": 1.6e13}
# What an entry's profile costs, in the same units.
_PROFILE_COST = 16
_MOST_TRIALS = 3


@dataclass(frozen=True)
class Growth:
    """For an encoded table of this shape. The deadline is on the monotonic clock."""

    n_rows: int
    n_columns: int
    deadline: float

    @property
    def _doubled(self) -> int | None:
        """Twice the usual number of centres or all rows, or None if that is hardly more."""
        usual = automatic_n_centers(self.n_rows)
        more = min(self.n_rows, 2 * usual, _MOST_CENTERS)
        return more if more >= _LEAST_GROWTH * usual else None

    def _may_try_all_rows(self, trials: Trials) -> bool:
        """Where a time limit is given, that decides how many rows are too many."""
        devices = resolve_devices(trials.model.device)
        budget = Budget.of(trials.model.memory_limit, devices, trials.best().shape[1])
        work = self.n_rows**2 / 2 * (self.n_columns + _PROFILE_COST)
        affordable = self.deadline < math.inf or work <= _MOST_WORK[devices[0].type]
        fewest, most = 2 * automatic_n_centers(self.n_rows), most_rows(budget, self.n_columns)
        return loss_of(trials.model).quadratic and affordable and fewest < self.n_rows <= most

    def _on_all_rows(self, trials: Trials, until: float) -> Trials | None:
        """The better of these trials and some with every row a centre; None if those cannot be."""
        until -= trials.last_fit_seconds(self.n_rows, "all")
        in_time = time.monotonic() + trials.trial_seconds("all") <= until
        if not (in_time and self._may_try_all_rows(trials)):
            return None
        larger = trials.on_all_rows()
        try:
            larger.finish(until, _MOST_TRIALS)
        except MemoryError:
            return None
        return min(trials, larger, key=Trials.least_loss) if larger.predictions else None

    def __call__(self, tried: list[Trials], weights: np.ndarray, tracker: Tracker) -> list[Trials]:
        """The recipes' trials, with more centres if those are what limits the weightiest."""
        tried, first, doubled = list(tried), int(weights.argmax()), self._doubled
        leader = tried[first]

        def deadline_for(place: int) -> float:
            others = (tried[k] for k in np.flatnonzero(weights) if k != place)
            return self.deadline - sum(each.last_fit_seconds(self.n_rows) for each in others)

        needed = leader.longest + leader.last_fit_seconds(self.n_rows, doubled)
        if (
            leader.recipe.shape == "untuned"
            or not (doubled or self._may_try_all_rows(leader))
            or time.monotonic() + needed > deadline_for(first)
            or leader.gain_from_centers() <= _LEAST_GAIN
        ):
            return tried
        for place in np.argsort(-weights)[: np.count_nonzero(weights >= _WEIGHTY)]:
            trials, until = tried[place], deadline_for(place)
            with tracker.phase(f"{trials.recipe.kernel}, more centres", 0.25, 60):
                found = self._on_all_rows(trials, until)
            if found is not None:
                tried[place] = found
            elif (
                doubled and time.monotonic() + trials.last_fit_seconds(self.n_rows, doubled) < until
            ):
                trials.n_centers = doubled
        return tried
