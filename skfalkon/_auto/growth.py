"""The recipes' centres: few at first, and up to all rows while that gains and time allows."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._estimators.fitting import automatic_n_centers
from .._losses import RobustLoss
from .._runtime import Budget, resolve_devices
from .._solvers import most_rows
from .._tuning import UNCHANGED, Candidate, Clock, Study, Ways
from .._tuning.limits import TRIAL_SHARE, centers_within
from .._tuning.optimizers.base import NUMERICAL_ERRORS

#: A recipe's factors are settled with this many centres. More would find nearly the same alpha.
FIRST_CENTERS = 1000
# Doubling the centres gains about half of what the last doubling did. After the first of these
# shares of the loss, the last fit takes twice as many. After the second, more are worth a trial.
_LEAST_GAIN, _CLEAR_GAIN = 0.003, 0.01
# On all rows, other alphas are tried only after this gain, since so few centres had done alpha's
# work. That is for least squares alone, whose trials share their set-up.
_VAST_GAIN = 0.1
# More centres may want a lower alpha or a narrower kernel, and all rows a higher alpha.
_WAYS = Ways(alpha=(-1,), gamma=(1,)), Ways(alpha=(1,), gamma=())
# Their trials are slow, so there are at most this many. The bar expects the time of so many.
_MOST_TRIALS, _USUAL_TRIALS = 4, 1.5
# A trial of another width on all rows would take as long as the first. So there gamma is simply
# multiplied by this power of the factor by which the centres have grown.
_NARROWING = 0.25
# A recipe with less weight than this changes the blend too little to repay slow trials.
_LEAST_WEIGHT = 0.2
# Beyond this many centres, factorising their matrix takes most of a fit's time.
_MOST_CENTERS = 12_000
# With no more than this many rows for each centre, every row may as well be one.
_FEW_ROWS_PER_CENTER = 1.3
# All rows are more accurate than many centres, so they may take this many times as long.
_HARDLY_LONGER = 2.0
# With no time limit, all rows are tried up to this many multiply-adds in a pass over half of
# their matrix. That is 100,000 rows of 16 columns on a CPU, and a million on a GPU.
_MOST_WORK = {"cpu": 1.6e11, "cuda": 1.6e13}
# An entry's profile costs about as much as this many columns do.
_PROFILE_COST = 16


def _rounded_up(n_centers: int, n_rows: int) -> int:
    """So many centres, or all the rows if those are hardly more."""
    return n_rows if n_rows <= _FEW_ROWS_PER_CENTER * n_centers else n_centers


def _count(recipe: Candidate) -> int:
    """Its centres, which must not be "all"."""
    return int(recipe.model.n_centers)


def _budget(recipe: Candidate) -> Budget:
    model = recipe.model
    return Budget.of(model.memory_limit, resolve_devices(model.device), recipe.seconds.n_targets)


class Grown(NamedTuple):
    """A recipe, and the share of its loss that its last new centres have gained."""

    recipe: Candidate
    gain: float = 0.0


@dataclass(frozen=True)
class Capacity:
    """How many centres a fit on a table of this shape can have."""

    n_rows: int
    n_columns: int

    def _in_memory(self, recipe: Candidate, n_centers: int) -> int:
        """So many centres, or the most that fit."""
        budget = _budget(recipe)
        most = min(budget.most_centers(), budget.sample // (8 * self.n_columns + 1))
        return max(1, min(n_centers, most, _MOST_CENTERS))

    def _on_all_rows(self, recipe: Candidate, clock: Clock) -> Candidate | None:
        """The recipe with every row a centre, if that is possible and affordable.

        Where there is a time limit, that decides how many rows are too many.
        """
        work = self.n_rows**2 / 2 * (self.n_columns + _PROFILE_COST)
        most_work = _MOST_WORK[resolve_devices(recipe.model.device)[0].type]
        affordable = clock.left < math.inf or work <= most_work
        fits = self.n_rows <= most_rows(_budget(recipe), self.n_columns)
        possible = affordable and fits and not recipe.seconds.loss.multinomial
        return recipe.with_centers("all") if possible else None

    def last_centers(
        self, recipe: Candidate, n_trained: int, seconds: float, pace: float = 1.0
    ) -> int | str:
        """The centres of a recipe that was tried on `n_trained` rows, for its fit on all of them.

        More rows get a few more. It gets fewer if its work would take too long at this `pace`.
        """
        n_rows = self.n_rows
        if recipe.model.n_centers != "all":
            wanted = int(_count(recipe) * math.sqrt(n_rows / n_trained))
            if _count(recipe) >= n_trained:  # The folds could not show how many would do.
                wanted = max(wanted, automatic_n_centers(n_rows))
        elif self._on_all_rows(recipe, Clock(seconds)) and pace * recipe.work(n_rows) <= seconds:
            return "all"
        else:
            wanted = n_rows
        wanted = self._in_memory(recipe, _rounded_up(wanted, n_rows))
        wanted = centers_within(
            lambda n: pace * recipe.with_centers(n).work(n_rows), seconds, wanted
        )
        return "all" if wanted == n_rows and not recipe.seconds.loss.multinomial else wanted


@dataclass(frozen=True)
class Growth(Capacity):
    """For the recipes of a study. A clock that it is given must also last for the last fit."""

    study: Study

    def first(self, recipe: Candidate, ordered: bool, clock: Clock) -> Candidate:
        """With few centres; or in time order, where its first trials give the scores, the usual."""
        study, n_trained = self.study, self.study.n_trained
        wanted = min(n_trained, automatic_n_centers(n_trained) if ordered else FIRST_CENTERS)
        wanted = centers_within(
            lambda n: study.work(recipe.with_centers(n)), TRIAL_SHARE * clock.left, wanted
        )
        if n_trained <= FIRST_CENTERS and recipe.shape != "untuned":
            # The steps are nearly at the real size, so they find the width.
            recipe = replace(recipe, ways=Ways(gamma=()))
        return recipe.with_centers(self._in_memory(recipe, _rounded_up(wanted, n_trained)))

    def is_possible(self, recipe: Candidate) -> bool:
        """Whether some rows of a fold are not yet centres."""
        return recipe.model.n_centers != "all" and _count(recipe) < self.study.n_trained

    def _doubled(self, recipe: Candidate, n_rows: int) -> Candidate | None:
        """The recipe with twice the centres, or None if no more fit."""
        now = _count(recipe)
        more = self._in_memory(recipe, _rounded_up(2 * now, n_rows))
        return recipe.with_centers(more) if more > now else None

    def _is_hardly_longer(self, whole: Candidate, other: Candidate) -> bool:
        return whole.work(self.n_rows) <= _HARDLY_LONGER * other.work(self.n_rows)

    def _gain(self, recipe: Candidate, larger: Candidate) -> float:
        before = self.study.least_loss(recipe)
        return 1 - self.study.least_loss(larger) / before if before else 0.0

    def _tried(self, recipe: Candidate, larger: Candidate | None, clock: Clock) -> Grown | None:
        """The better of the two after trials, or None if there is no time or memory for those."""
        if larger is None:
            return None
        study, on_all_rows = self.study, larger.model.n_centers == "all"
        larger = replace(larger, ways=_WAYS[on_all_rows])
        ratio = study.n_trained / _count(recipe) if on_all_rows else 1
        study.enter_after(recipe, larger, ratio**_NARROWING)
        spare = clock.less(study.seconds(larger, self.n_rows))
        if not spare.allows(study.seconds(larger)):
            return None
        clock.expect(_USUAL_TRIALS * study.work(larger))
        try:
            with clock.phase(f"{larger.model.n_centers} centres", 1.0):
                study.run(larger, UNCHANGED, clock)
                worth = self._gain(recipe, larger) > (_VAST_GAIN if on_all_rows else _CLEAR_GAIN)
                worth &= recipe.seconds.loss.quadratic or not on_all_rows
                study.settle(larger, spare, _MOST_TRIALS if worth else 1)
        except (MemoryError, *NUMERICAL_ERRORS):
            study.release(larger)
            return None
        gain = self._gain(recipe, larger)
        return Grown(larger, gain) if gain > -_CLEAR_GAIN else Grown(recipe)

    def probed(self, recipe: Candidate, clock: Clock) -> Grown:
        """The recipe with twice the centres, which shows whether they limit it."""
        if not self.is_possible(recipe):
            return Grown(recipe)
        larger = self._doubled(recipe, self.study.n_trained) or self._on_all_rows(recipe, clock)
        return self._tried(recipe, larger, clock) or Grown(recipe)

    def _further(self, recipe: Candidate, clock: Clock) -> Grown | None:
        """After a trial on all rows, or else with twice the centres, if either is worth its time.

        Under the log and Poisson losses, the usual centres come close to all rows much sooner.
        """
        whole, usual = self._on_all_rows(recipe, clock), recipe.with_centers("auto")
        loss, may_wait = recipe.seconds.loss, clock.left < math.inf
        worth = may_wait or loss.quadratic or isinstance(loss, RobustLoss)
        if whole and (worth or self._is_hardly_longer(whole, usual)):
            grown = self._tried(recipe, whole, clock)
            if grown is not None:
                return grown
        if may_wait or 2 * _count(recipe) <= automatic_n_centers(self.n_rows):
            return self._tried(recipe, self._doubled(recipe, self.study.n_trained), clock)
        return None

    def finished(self, grown: Grown, weight: float, clock: Clock) -> Candidate:
        """The recipe for its last fit, which may have more centres than were tried.

        A time limit says how long the caller will wait, so then smaller gains are followed too.
        """
        study, may_wait = self.study, clock.left < math.inf
        enough = _LEAST_GAIN if may_wait else _CLEAR_GAIN
        while grown.gain > enough and self.is_possible(grown.recipe):
            if 2 * _count(grown.recipe) > study.n_trained:  # A trial would show little that is new.
                break
            if weight < _LEAST_WEIGHT or not (further := self._further(grown.recipe, clock)):
                break
            grown = further
        recipe = grown.recipe
        if not (self.is_possible(recipe) and (larger := self._doubled(recipe, self.n_rows))):
            return recipe
        unusual = _count(larger) > automatic_n_centers(self.n_rows)
        if grown.gain <= (enough if unusual else _LEAST_GAIN):
            return recipe
        if (whole := self._on_all_rows(recipe, clock)) and self._is_hardly_longer(whole, larger):
            larger = whole
        in_time = clock.allows(study.seconds(study.vary(recipe, larger), self.n_rows))
        return larger if in_time else recipe

    def for_last_fit(self, recipe: Candidate, seconds: float) -> Candidate:
        """The recipe with its `last_centers`. Growth has kept the time for all rows already."""
        study = self.study
        if recipe.model.n_centers == "all":
            return recipe
        pace = study.seconds(recipe, self.n_rows) / recipe.work(self.n_rows)
        return recipe.with_centers(self.last_centers(recipe, study.n_trained, seconds, pace))
