"""Gives the recipes more centres, up to all rows, while that gains and the time allows."""

import math
from dataclasses import dataclass

import numpy as np

from .._estimators import Caller
from .._estimators.fitting import automatic_n_centers
from .._estimators.input import loss_of
from .._runtime import Budget, resolve_devices
from .._solvers import most_rows
from .._tuning import Candidate, Clock, Study
from .._validation import Scorer

# Unless halving the centres raises the loss by this share, doubling them will hardly lower it.
_LEAST_GAIN = 0.01
# A recipe with less weight than this changes the blend too little to repay more centres.
_LEAST_WEIGHT = 0.25
# Beyond this many centres, factorising their matrix takes most of a fit's time.
_MOST_CENTERS = 12_000
# More centres are worth a fit only if they are at least this many times the usual number.
_LEAST_GROWTH = 1.2
# With no time limit, all rows are tried up to this many multiply-adds in a pass over half of
# their matrix. That is 100,000 rows of 16 columns on a CPU, and a million on a GPU.
_MOST_WORK = {"cpu": 1.6e11, "cuda": 1.6e13}
# An entry's profile costs about as much as this many columns do.
_PROFILE_COST = 16
# With every row a centre each trial is slow, so only this many widths are tried.
_MOST_TRIALS = 3


@dataclass(frozen=True)
class Growth:
    """For the recipes of a study, on an encoded table of this shape."""

    study: Study
    scorer: Scorer
    n_rows: int
    n_columns: int

    def _with_centers(self, recipe: Candidate, n_centers: int | str) -> Candidate:
        return self.study.vary(recipe, recipe.with_centers(n_centers))

    def _doubled(self, recipe: Candidate) -> Candidate | None:
        """The recipe with twice the usual number of centres, or None if that is hardly more."""
        usual = automatic_n_centers(self.n_rows)
        more = min(self.n_rows, 2 * usual, _MOST_CENTERS)
        return self._with_centers(recipe, more) if more >= _LEAST_GROWTH * usual else None

    def _last_fit_seconds(self, recipe: Candidate) -> float:
        return self.study.seconds(recipe, self.n_rows)

    def _may_try_all_rows(self, recipe: Candidate, clock: Clock) -> bool:
        """Where there is a time limit, that decides how many rows are too many."""
        devices = resolve_devices(recipe.model.device)
        n_targets = self.study.predictions(recipe).shape[1]
        budget = Budget.of(recipe.model.memory_limit, devices, n_targets)
        work = self.n_rows**2 / 2 * (self.n_columns + _PROFILE_COST)
        affordable = clock.left < math.inf or work <= _MOST_WORK[devices[0].type]
        fewest, most = 2 * automatic_n_centers(self.n_rows), most_rows(budget, self.n_columns)
        return loss_of(recipe.model).quadratic and affordable and fewest < self.n_rows <= most

    def _gain_from_centers(self, recipe: Candidate, clock: Clock) -> float:
        """By what share the best trial's loss on the first fold rises with half its centres."""
        record, fold = self.study[recipe], self.study.folds[0]
        half = recipe.with_centers(automatic_n_centers(fold.train.n_rows) // 2)
        model = half.fits_on(fold).fit(record.proposals[0], record.best(), Caller(clock.tick))
        own = slice(fold.test.n_rows)
        before = self.scorer.loss(self.study.predictions(recipe), own)
        after = self.scorer.loss(self.scorer.predict(model, fold.test.X), own)
        return after / before - 1 if before else 0.0

    def _on_all_rows(self, recipe: Candidate, clock: Clock) -> Candidate | None:
        """The better of the recipe and that with every row a centre, or None if it is not tried."""
        study, larger = self.study, self._with_centers(recipe, "all")
        clock = clock.less(self._last_fit_seconds(larger))
        if not (clock.allows(study.seconds(larger)) and self._may_try_all_rows(recipe, clock)):
            return None
        study.restart(larger)
        try:
            study.settle(larger, clock, _MOST_TRIALS)
        except MemoryError:
            return None
        return min(recipe, larger, key=study.least_loss) if study[larger].trials else None

    def _is_limited_by_centers(self, leader: Candidate, clock: Clock) -> bool:
        """Whether more centres are possible, and would gain. Finding that out takes a fit."""
        doubled = self._doubled(leader)
        return (
            leader.shape != "untuned"
            and (doubled is not None or self._may_try_all_rows(leader, clock))
            and clock.allows(self.study.seconds(leader) + self._last_fit_seconds(doubled or leader))
            and self._gain_from_centers(leader, clock) > _LEAST_GAIN
        )

    def __call__(
        self, recipes: list[Candidate], weights: np.ndarray, clock: Clock
    ) -> list[Candidate]:
        """The recipes, with more centres if those are what limits the one with the most weight."""
        recipes, first = list(recipes), int(weights.argmax())

        def clock_for(place: int) -> Clock:
            """It keeps the time that the other recipes' last fits will need."""
            others = (recipes[k] for k in np.flatnonzero(weights) if k != place)
            return clock.less(sum(map(self._last_fit_seconds, others)))

        if not self._is_limited_by_centers(recipes[first], clock_for(first)):
            return recipes
        for place in np.argsort(-weights)[: np.count_nonzero(weights >= _LEAST_WEIGHT)]:
            recipe, own = recipes[place], clock_for(place)
            with own.phase(f"{recipe.model.kernel}, more centres", 0.25, 60):
                grown = self._on_all_rows(recipe, own)
            if grown is None and (doubled := self._doubled(recipe)):
                grown = doubled if own.allows(self._last_fit_seconds(doubled)) else None
            recipes[place] = grown or recipe
        return recipes
