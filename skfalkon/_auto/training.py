"""From the folds of an encoded table to its weighted models, within the time allowed."""

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from .._compat import cached_property
from .._data.structure import Split
from .._estimators import BaseFalkon
from .._runtime.memory import parse_size
from .._tuning import UNCHANGED, Candidate, Clock, Study
from .._tuning.optimizers.base import NUMERICAL_ERRORS
from .._validation import N_FOLDS, Dataset, Fold, Scorer
from .aims import best_threshold, crossed_thresholds
from .blend import blend_weights, cross_fitted
from .growth import LARGE, Growth
from .last_fits import USUAL_ITERATIONS, fit_together, last_fits, on_each
from .whole import WholeTable

# The descents get this share of the time, since the trials and the last fits come out of it too.
_DESCENT_SHARE = 0.4
# The first trials get this share of the time that the last fits leave. More centres get the rest.
_SETTLING_SHARE = 0.5
# A recipe's factors have nearly always settled within this many trials.
_MOST_TRIALS = 7
# A recipe without a descent is there to be quick, so it gets only this many. So does a later blend.
_FEW_TRIALS = 4
# The bar expects a recipe's trials to take as long as this many first ones, and its growth and its
# last fit as long as this many fits on all rows with the first centres.
_USUAL_TRIALS, _GROWN = 4, 14
# Several folds keep their matrices between trials only if those take no more bytes than this.
_MOST_KEPT = 2**30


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
    #: The training rows of the largest fold.
    n_trained: int
    #: The cut for a score of labels.
    threshold: float | None

    @property
    def leader(self) -> Candidate:
        """The recipe with the most weight."""
        return list(self.members)[self.weights.argmax()]

    @property
    def score(self) -> float:
        return float(self.results["mean_test_score"][-1])


def study_of(folds: list[Fold[Dataset]], scorer: Scorer, memory_limit: int | str | None) -> Study:
    n_bytes = 16 * sum(fold.train.n_rows**2 for fold in folds)
    most = min(_MOST_KEPT, parse_size(memory_limit or _MOST_KEPT))
    return Study(folds, scorer.judge, keeps_matrices=len(folds) == 1 or n_bytes <= most)


@dataclass(frozen=True)
class Trainer:
    """The `study` is on folds of the sample of the `whole` table."""

    study: Study
    scorer: Scorer
    whole: WholeTable
    clock: Clock
    seed: int
    #: Whether it makes do with a few trials.
    quick: bool = False

    def run(
        self,
        recipes: list[Candidate],
        n_jobs: int | None,
        fitted: Mapping[Candidate, BaseFalkon] = MappingProxyType({}),
    ) -> Blend:
        """Tune and blend the recipes. Those that are tried and `fitted` already may join them."""
        n_rows, study, ordered = self.whole.n_rows, self.study, self.rows.ordered
        recipes = [self._growth.first(recipe, ordered, self.clock) for recipe in recipes]
        growing = (_GROWN if self._growth.is_possible(each) else 1 for each in recipes)
        work = (factor * each.work(n_rows) for factor, each in zip(growing, recipes, strict=True))
        last = self.clock.task("all rows", sum(work))
        grown: list[Candidate] = []
        if recipes:
            clocks = {r: self.clock.task(r.name, _USUAL_TRIALS * study.work(r)) for r in recipes}
            study.propose(recipes, self.seed, self.clock.share(_DESCENT_SHARE), n_jobs)
            clocks = {self._plainer(r, own): own for r, own in self._try_once(clocks).items()}
            self._settle(clocks)
            grown = self._grown(recipes := list(clocks), last)
        losers = study.losers([*fitted, *grown])
        kept = [each for each in fitted if each not in losers]
        tuned, recipes = [*kept, *recipes], [*kept, *grown]
        weights = self._weights(recipes)
        # All the splits decide on more centres, so in time order the scores do without those.
        scored = tuned if ordered else recipes
        predictions = cross_fitted(self.study, self.scorer, scored, self._choices)
        scorer, threshold = self._with_threshold(predictions[-1])
        results = self._results(scorer, recipes, weights, predictions)
        chosen = list(itertools.compress(recipes, weights))
        last.expect(0)
        models = {**fitted, **self._last_fits([r for r in chosen if r not in fitted])}
        members = {recipe: models[recipe] for recipe in chosen}
        held_out = HeldOutRows(self._tested, predictions[-1])
        return Blend(members, weights[weights > 0], results, held_out, study.n_trained, threshold)

    @property
    def rows(self) -> Dataset:
        return self.whole.rows

    @property
    def _growth(self) -> Growth:
        return Growth(**vars(self.whole.capacity), study=self.study)

    def _last_fits_seconds(self, recipes: Iterable[Candidate]) -> float:
        return sum(self.study.seconds(recipe, self.whole.n_rows) for recipe in recipes)

    def _try_once(self, offered: dict[Candidate, Clock]) -> dict[Candidate, Clock]:
        """Try the first recipe, and the others while there is time. Gives those that were tried."""
        first, study = next(iter(offered)), self.study

        def run(recipe: Candidate, clock: Clock) -> None:
            tried = [each for each in offered if study[each].trials]
            # It should take as long as the first, and all must be fitted on all rows.
            work = study.work(recipe) + sum(r.work(self.whole.n_rows) for r in [*tried, recipe])
            if recipe is first or self.clock.allows(study[first].pace * work):
                with clock.phase("real-size fits", 1 / _USUAL_TRIALS):
                    study.run(recipe, UNCHANGED, clock)
            if not fit_together(list(offered), [fold.train.n_rows for fold in study.folds]):
                study.release(recipe)

        on_each(run, offered, study.n_trained)
        return {recipe: clock for recipe, clock in offered.items() if study[recipe].trials}

    def _plainer(self, recipe: Candidate, clock: Clock) -> Candidate:
        """The recipe, or on a large table the same without its warps, if that does better.

        A warp has the noise of the minibatches that it was learned on. Many rows can show that a
        column needed none, and no number of centres would make up for it.
        """
        study, plain = self.study, replace(recipe, name=recipe.name.replace(", warps", ""))
        spare = self.clock.less(self._last_fits_seconds([recipe])).share(_SETTLING_SHARE / 2)
        useless = self.whole.n_rows <= LARGE or self.rows.ordered or recipe.shape == "untuned"
        if useless or not spare.allows(study.seconds(recipe)):
            return recipe
        study.release(recipe)
        study.enter_with(recipe, plain, {"warp": None})
        with suppress(*NUMERICAL_ERRORS):
            study.run(plain, UNCHANGED, clock)
        study.release(plain)
        return min([recipe, plain], key=study.least_loss) if study[plain].trials else recipe

    def _settle(self, clocks: dict[Candidate, Clock]) -> None:
        """Settle the factors of the recipes that could matter, in equal shares of the time."""
        recipes, ordered = list(clocks), self.rows.ordered
        losers = [] if ordered else self.study.losers(recipes)
        earlier = [others for others, _ in self._choices if ordered and len(others)]

        def settle(recipe: Candidate, clock: Clock) -> None:
            few = self.quick or recipe.shape == "untuned"
            most = 1 if recipe in losers else min(_MOST_TRIALS, _FEW_TRIALS if few else math.inf)
            n_ticks = USUAL_ITERATIONS * int(most) * len(self.study.folds)
            with clock.phase("real-size fits", 1.0, n_ticks):
                self.study.settle(recipe, clock, most, earlier)

        spare = self.clock.less(self._last_fits_seconds(recipes)).left
        may_grow = any(map(self._growth.is_possible, recipes))
        on_each(settle, clocks, self.study.n_trained, spare * (_SETTLING_SHARE if may_grow else 1))

    def _grown(self, recipes: list[Candidate], clock: Clock) -> list[Candidate]:
        """The recipes with more centres. Each keeps the time that the others' last fits need."""
        growth, study, now = self._growth, self.study, dict(zip(recipes, recipes, strict=True))
        losers = study.losers(recipes)
        hopeful = sorted((r for r in recipes if r not in losers), key=study.least_loss)
        clocks = {recipe: clock.task(recipe.name, 0) for recipe in hopeful}
        seconds = clock.less(self._last_fits_seconds(losers)).left
        probed = on_each(growth.probed, clocks, study.n_trained, seconds)
        probes = dict(zip(hopeful, probed, strict=True))
        now |= {recipe: grown.recipe for recipe, grown in probes.items()}
        weights = dict(zip(recipes, self._weights(list(now.values())), strict=True))
        for recipe in filter(weights.get, hopeful):
            clock.expect(sum(each.work(self.whole.n_rows) for each in now.values()))
            others = self._last_fits_seconds(now[r] for r in recipes if r is not recipe)
            own = clocks[recipe].less(others)
            blend_loss = partial(self._blend_loss, [now[r] for r in recipes if r is not recipe])
            now[recipe] = growth.finished(probes[recipe], weights[recipe], blend_loss, own)
        return list(now.values())

    def _blend_loss(self, others: list[Candidate], recipe: Candidate) -> float:
        predictions = [self.study.predictions(each) for each in [*others, recipe]]
        return self.scorer.loss(np.tensordot(self._weights([*others, recipe]), predictions, 1))

    def _weights(self, recipes: list[Candidate]) -> np.ndarray:
        predictions = np.array([self.study.predictions(recipe) for recipe in recipes])
        return blend_weights(self.scorer, predictions, np.arange(self.scorer.rows.n_rows))

    def _last_fits(self, recipes: list[Candidate]) -> dict[Candidate, BaseFalkon]:
        """Each recipe's model of all rows. They share the time that is left by their work."""
        n_rows, seconds, last = self.whole.n_rows, self.clock.left, {}
        for recipe in recipes:
            share = recipe.work(n_rows) / sum(each.work(n_rows) for each in recipes)
            values = self.study.final_values(recipe, self.rows)
            last[self._growth.for_last_fit(recipe, share * seconds)] = values
        return dict(zip(recipes, last_fits(last, self.whole.everything, self.clock), strict=True))

    def _with_threshold(self, predictions: np.ndarray) -> tuple[Scorer, float | None]:
        """The scorer for the blend's held-out predictions, and the cut for new rows, if any."""
        scorer = self.scorer
        if not scorer.cuts or scorer.thresholds is not None:
            return scorer, None
        crossed = crossed_thresholds(scorer, predictions, self._choices)
        threshold = best_threshold(scorer, predictions, np.arange(len(predictions)))
        return replace(scorer, thresholds=crossed), threshold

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
        self, scorer: Scorer, recipes: list[Candidate], weights: np.ndarray, predictions: np.ndarray
    ) -> dict[str, Any]:
        """A row for each recipe, and the last for their blend."""
        numbers = self._splits()
        splits = [np.flatnonzero(numbers == k) for k in range(len(self.study.folds))]
        scores = np.array([[scorer.score(each, rows) for each in predictions] for rows in splits])
        scored, failed = ~np.isnan(scores[:, -1]), np.isnan(scores).any(axis=1)
        if failed.any():
            warnings.warn(
                f"scoring failed on {failed.sum()} of {len(splits)} splits, whose test rows may "
                "lack a class or have predictions that it does not take, such as negative ones. "
                "Where it failed, the loss chose the weights, and the blend's mean score leaves "
                "those splits out. Use fewer splits, another score, or a loss that suits it, such "
                "as 'squared_log_error'.",
                stacklevel=5,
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
