"""From the folds of an encoded table to its weighted models, within the time allowed."""

import itertools
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone

from .._compat import cached_property
from .._data.structure import Split
from .._estimators import BaseFalkon, Caller, fit_for
from .._tuning import UNCHANGED, Candidate, Clock, Study
from .._validation import N_FOLDS, Dataset, Fold, Scorer
from .blend import blend_weights, cross_fitted
from .growth import Growth

# The descents get this share of the time, since the trials and the last fits come out of it too.
_DESCENT_SHARE = 0.4
# A recipe's factors have nearly always settled within this many trials.
_MOST_TRIALS = 7
# A recipe without a descent is there to be quick, so it gets only this many. So does a later blend.
_FEW_TRIALS = 4
# Several folds keep their matrices between trials only if those take no more bytes than this.
_MOST_KEPT = 2**30
# A close fit under a kinked loss can need more than the usual 200, which the user cannot raise.
_LAST_FIT_MAX_ITER = 1000


class HeldOutRows(NamedTuple):
    """The places of the rows that the splits tested on, in turn, and their predictions."""

    places: np.ndarray
    predictions: np.ndarray


class Blend(NamedTuple):
    """The recipes with their fitted models, their weights, and the table of what was tried."""

    members: dict[Candidate, BaseFalkon]
    weights: np.ndarray
    results: dict[str, Any]
    #: Each of these predictions is from trials and weights that other rows chose.
    held_out: HeldOutRows

    @property
    def leader(self) -> Candidate:
        """The recipe with the most weight."""
        return list(self.members)[self.weights.argmax()]

    @property
    def score(self) -> float:
        return float(self.results["mean_test_score"][-1])


def study_of(folds: list[Fold[Dataset]], scorer: Scorer, memory_limit: int | str | None) -> Study:
    n_bytes = 16 * sum(fold.train.n_rows**2 for fold in folds)
    small = len(folds) == 1 or n_bytes <= _MOST_KEPT
    return Study(folds, scorer.judge, keeps_matrices=small and memory_limit is None)


@dataclass(frozen=True)
class Trainer:
    """The `study` is on folds of the `rows`, which are as the final encoder gives them."""

    study: Study
    scorer: Scorer
    rows: Dataset
    clock: Clock
    seed: int
    #: Whether it makes do with a few trials, and with the usual number of centres.
    quick: bool = False

    def run(
        self,
        recipes: list[Candidate],
        n_jobs: int | None,
        fitted: Mapping[Candidate, BaseFalkon] = MappingProxyType({}),
    ) -> Blend:
        """Tune and blend the recipes. Those that are tried and `fitted` already may join them."""
        if recipes:
            self.study.propose(recipes, self.seed, self.clock.share(_DESCENT_SHARE), n_jobs)
            self._settle(clocks := self._try_once(recipes))
            recipes = list(clocks)
        losers = self.study.losers([*fitted, *recipes])
        recipes = tuned = [*(each for each in fitted if each not in losers), *recipes]
        clock = self.clock.task("all rows")
        if not self.quick:
            grow = Growth(self.study, self.scorer, *self.rows.X.shape)
            recipes = grow(tuned, self._weights(tuned), clock)
        weights = self._weights(recipes)
        # All the splits decide on more centres, so in time order the scores do without those.
        scored = tuned if self.rows.ordered else recipes
        predictions = cross_fitted(self.study, self.scorer, scored, self._choices)
        results, members = self._results(recipes, weights, predictions), {}
        for recipe in itertools.compress(recipes, weights):
            with clock.phase(str(recipe.model.kernel), 1 / np.count_nonzero(weights)):
                members[recipe] = fitted.get(recipe) or self._last_fit(recipe, Caller(clock.tick))
        held_out = HeldOutRows(self._tested, predictions[-1])
        return Blend(members, weights[weights > 0], results, held_out)

    def _last_fits_seconds(self, recipes: list[Candidate]) -> float:
        return sum(self.study.seconds(recipe, self.rows.n_rows) for recipe in recipes)

    def _try_once(self, recipes: list[Candidate]) -> dict[Candidate, Clock]:
        """Try the first recipe, and the others while there is time. Each tried one has a clock."""
        clocks: dict[Candidate, Clock] = {}
        for recipe in recipes:
            clocks[recipe] = clock = self.clock.task(str(recipe.model.kernel))
            with clock.phase("real-size fits", 0.2):
                self.study.run(recipe, UNCHANGED, clock)
            # The next should take as long as this one, and all must be fitted on all rows.
            needed = self.study.seconds(recipe) + self._last_fits_seconds([*clocks, recipe])
            if not clock.allows(needed):
                break
        return clocks

    def _settle(self, clocks: dict[Candidate, Clock]) -> None:
        """Settle the factors of the recipes that could matter, in equal shares of the time."""
        recipes, ordered = list(clocks), self.rows.ordered
        losers = [] if ordered else self.study.losers(recipes)
        earlier = [others for others, _ in self._choices if ordered and len(others)]
        for place, recipe in enumerate(recipes):
            spare = clocks[recipe].less(self._last_fits_seconds(recipes))
            clock = spare.share(1 / (len(recipes) - place))
            few = self.quick or recipe.shape == "untuned"
            most = 1 if recipe in losers else min(_MOST_TRIALS, _FEW_TRIALS if few else math.inf)
            with clock.phase("real-size fits", 0.8, 100):
                self.study.settle(recipe, clock, most, earlier)

    def _weights(self, recipes: list[Candidate]) -> np.ndarray:
        predictions = np.array([self.study.predictions(recipe) for recipe in recipes])
        return blend_weights(self.scorer, predictions, np.arange(self.scorer.rows.n_rows))

    def _last_fit(self, recipe: Candidate, caller: Caller) -> BaseFalkon:
        values, rows = self.study.final_values(recipe, self.rows), self.rows
        model: BaseFalkon = clone(recipe.model).set_params(**values, max_iter=_LAST_FIT_MAX_ITER)
        if model.n_centers != "auto":
            with suppress(MemoryError):  # "auto" is then lowered to the centres that fit.
                return fit_for(caller, model, rows.X, rows.y, sample_weight=rows.weights)
        model.n_centers = "auto"
        return fit_for(caller, model, rows.X, rows.y, sample_weight=rows.weights)

    def _splits(self) -> np.ndarray:
        """The number of each held-out row's split."""
        sizes = [fold.test.n_rows for fold in self.study.folds]
        return np.repeat(np.arange(len(sizes)), sizes)

    @property
    def _tested(self) -> np.ndarray:
        return np.concatenate([fold.split[1] for fold in self.study.folds])

    @cached_property
    def _choices(self) -> list[Split]:
        """For each split, or each part of the only one: the rows that choose for it, and its own.

        In time order, only earlier rows choose.
        """
        parts, places = self._splits(), self._tested
        if len(self.study.folds) == 1:
            parts = self.scorer.rows.parts(N_FOLDS, np.random.default_rng(self.seed))
        owns = [parts == number for number in np.unique(parts)]
        choosers = [places < places[own].min() if self.rows.ordered else ~own for own in owns]
        return [(np.flatnonzero(a), np.flatnonzero(b)) for a, b in zip(choosers, owns, strict=True)]

    def _results(
        self, recipes: list[Candidate], weights: np.ndarray, predictions: np.ndarray
    ) -> dict[str, Any]:
        """A row for each recipe, and the last for their blend."""
        numbers = self._splits()
        splits = [np.flatnonzero(numbers == k) for k in range(len(self.study.folds))]
        scores = np.array(
            [[self.scorer.score(each, rows) for each in predictions] for rows in splits]
        )
        scored = ~np.isnan(scores[:, -1])
        if not scored.all():
            warnings.warn(
                f"scoring failed on {np.sum(~scored)} of {len(splits)} splits, whose test "
                "rows may lack a class or have predictions that it does not take. The mean scores "
                "leave those splits out. Use fewer splits, or another score.",
                stacklevel=4,
            )
        counted = scores[scored] if scored.any() else scores
        means = counted.mean(axis=0)
        return {
            "recipe": [*(recipe.name for recipe in recipes), "blend"],
            "weight": np.r_[weights, 1.0],
            **{f"split{k}_test_score": row for k, row in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": counted.std(axis=0),
            "rank_test_score": rankdata(np.nan_to_num(-means, nan=np.inf), "min").astype(np.int32),
        }
