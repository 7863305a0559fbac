"""The recipes' centres: few at first, and up to all rows while that gains and time allows."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

from .._estimators.fitting import automatic_n_centers
from .._losses import RobustLoss
from .._runtime import Budget, resolve_devices
from .._solvers import most_rows
from .._tuning import UNCHANGED, Candidate, Clock, Study, Ways
from .._tuning.limits import TRIAL_SHARE, centers_within
from .._tuning.optimizers.base import NUMERICAL_ERRORS
from .._validation import MOST_ROWS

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
# With no time limit, all rows are tried if a fit on them should take no more seconds than this.
_PATIENCE = 30.0
# A unit of work takes two cores about this many seconds. A device counts as faster only if its
# trials were so many times as fast, so that on most CPUs the noise in timings changes no model.
_USUAL_PACE, _CLEARLY_FASTER = 0.5, 4
#: A table with more rows than this is large: its last fits take longer than all of its trials.
LARGE = MOST_ROWS
# There, more centres are free while a fit takes under this many seconds. Beyond that, twice as
# many must take this share off the blend's loss.
_QUICK, _WORTH_WAITING = 3.0, 0.005


def _rounded_up(n_centers: int, n_rows: int) -> int:
    """So many centres, or all the rows if those are hardly more."""
    return n_rows if n_rows <= _FEW_ROWS_PER_CENTER * n_centers else n_centers


def _count(recipe: Candidate) -> int:
    """Its centres, which must not be "all"."""
    return int(recipe.model.n_centers)


def _seconds(recipe: Candidate, n_rows: int, pace: float = math.inf) -> float:
    """For a fit on a device whose trials have had this pace."""
    return recipe.work(n_rows) * (pace if 0 < _CLEARLY_FASTER * pace < _USUAL_PACE else _USUAL_PACE)


def _budget(recipe: Candidate) -> Budget:
    model = recipe.model
    return Budget.of(model.memory_limit, resolve_devices(model.device), recipe.seconds.n_targets)


class Grown(NamedTuple):
    """A recipe, and the share of its loss that its last new centres have gained over `smaller`."""

    recipe: Candidate
    smaller: Candidate
    gain: float = 0.0

    @classmethod
    def not_at_all(cls, recipe: Candidate) -> "Grown":
        return cls(recipe, recipe)


@dataclass(frozen=True)
class Capacity:
    """How many centres a fit on a table of this shape can have."""

    n_rows: int
    n_columns: int
    #: The centres whose matrices the workers have room for, if the rows lie in Dask.
    most_in_dask: float | None = None

    def _in_memory(self, recipe: Candidate, n_centers: int) -> int:
        """So many centres, or the most that fit."""
        budget = _budget(recipe)
        most = min(budget.most_centers(), budget.sample // (8 * self.n_columns + 1))
        return max(1, int(min(n_centers, most, _MOST_CENTERS, self.most_in_dask or most)))

    def _holds_all_rows(self, recipe: Candidate) -> bool:
        """Whether every row can be a centre."""
        fits = self.n_rows <= most_rows(_budget(recipe), self.n_columns)
        return fits and self.most_in_dask is None and not recipe.seconds.loss.multinomial

    def last_centers(
        self, recipe: Candidate, n_trained: int, seconds: float, pace: float = 1.0
    ) -> int | str:
        """The centres of a recipe that was tried on `n_trained` rows, for its fit on all of them.

        More rows get a few more. It gets fewer if its work would take too long at this `pace`.
        """
        n_rows = wanted = self.n_rows
        if recipe.model.n_centers != "all":
            wanted = int(_count(recipe) * math.sqrt(n_rows / n_trained))
            if _count(recipe) >= n_trained:  # The folds could not show how many would do.
                wanted = max(wanted, automatic_n_centers(n_rows))
        elif self._holds_all_rows(recipe) and pace * recipe.work(n_rows) <= seconds:
            as_tuned = n_rows <= 2 * n_trained
            if as_tuned or seconds < math.inf or _seconds(recipe, n_rows) <= _PATIENCE:
                return "all"
        wanted = self._in_memory(recipe, _rounded_up(wanted, n_rows))
        wanted = centers_within(
            lambda n: pace * recipe.with_centers(n).work(n_rows), seconds, wanted
        )
        return "all" if wanted == n_rows and self._holds_all_rows(recipe) else wanted


@dataclass(frozen=True)
class Growth(Capacity):
    """For the recipes of a study. A clock that it is given must also last for the last fit."""

    _: KW_ONLY
    study: Study

    def _on_all_rows(self, recipe: Candidate, clock: Clock) -> Candidate | None:
        """The recipe with every row a centre, if that is possible and affordable.

        Where there is a time limit, that decides how many rows are too many.
        """
        whole, may_wait = recipe.with_centers("all"), clock.left < math.inf
        in_time = may_wait or _seconds(whole, self.n_rows, self.study[recipe].pace) <= _PATIENCE
        return whole if in_time and self._holds_all_rows(recipe) else None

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
        return Grown(larger, recipe, gain) if gain > -_CLEAR_GAIN else Grown.not_at_all(recipe)

    def probed(self, recipe: Candidate, clock: Clock) -> Grown:
        """The recipe with twice the centres, which shows whether they limit it."""
        if not self.is_possible(recipe):
            return Grown.not_at_all(recipe)
        larger = self._doubled(recipe, self.study.n_trained) or self._on_all_rows(recipe, clock)
        return self._tried(recipe, larger, clock) or Grown.not_at_all(recipe)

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

    def _repays(self, recipe: Candidate, gain: float) -> bool:
        """Whether twice the recipe's centres are worth their time, if the blend gains so much."""
        quick = _seconds(recipe, self.n_rows, self.study[recipe].pace) <= _QUICK
        return quick or gain >= _WORTH_WAITING

    def finished(
        self, grown: Grown, weight: float, blend_loss: Callable[[Candidate], float], clock: Clock
    ) -> Candidate:
        """The recipe for its last fit, which may have more centres than were tried.

        A time limit says how long the caller will wait, so then smaller gains are followed too.
        `blend_loss` gives the loss of the best blend in which a variant stands for this recipe.
        """
        study, may_wait = self.study, clock.left < math.inf
        enough = _LEAST_GAIN if may_wait else _CLEAR_GAIN
        while True:
            if self.n_rows > LARGE and not may_wait:
                gain = 1 - blend_loss(grown.recipe) / (blend_loss(grown.smaller) or math.inf)
                for recipe, expected in (grown.smaller, gain), (grown.recipe, gain / 2):
                    if not self._repays(recipe, expected):
                        return study.vary(recipe, replace(recipe, n_sized=self.n_rows))
            if grown.gain <= enough or not self.is_possible(grown.recipe):
                break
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
        n_sized = recipe.n_sized or study.n_trained
        return recipe.with_centers(self.last_centers(recipe, n_sized, seconds, pace))
