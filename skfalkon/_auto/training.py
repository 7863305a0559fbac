"""From the folds of an encoded table to its weighted models, within the time allowed."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone

from .._estimators import BaseFalkon, Caller, fit_for
from .._tuning import UNCHANGED, Candidate, Clock, Study
from .._validation import N_FOLDS, Dataset, Fold, Scorer
from .blend import blend_weights, cross_fitted
from .growth import Growth

# The descents get this share of the time, since the trials and the last fits come out of it too.
_DESCENT_SHARE = 0.4
# A recipe's factors have nearly always settled within this many trials.
_MOST_TRIALS = 7
# A recipe without a descent is there to be quick, so it gets only this many.
_FEW_TRIALS = 4
# Several folds keep their matrices between trials only if those take no more bytes than this.
_MOST_KEPT = 2**30
# A close fit under a kinked loss can need more than the usual 200, which the user cannot raise.
_LAST_FIT_MAX_ITER = 1000


class Blend(NamedTuple):
    """The fitted models, their weights, and the table of what was tried."""

    estimators: list[BaseFalkon]
    weights: np.ndarray
    results: dict[str, Any]
    #: Its predictions of the held-out rows, each from trials and weights that other rows chose.
    unseen: np.ndarray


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

    def run(self, recipes: list[Candidate], n_jobs: int | None) -> Blend:
        self.study.propose(recipes, self.seed, self.clock.share(_DESCENT_SHARE), n_jobs)
        self._settle(clocks := self._try_once(recipes))
        recipes, clock = list(clocks), self.clock.task("all rows")
        grow = Growth(self.study, self.scorer, *self.rows.X.shape)
        recipes = grow(recipes, self._weights(recipes), clock)
        weights = self._weights(recipes)
        predictions = cross_fitted(self.study, self.scorer, recipes, self._parts())
        results, estimators = self._results(recipes, weights, predictions), []
        for place in np.flatnonzero(weights):
            with clock.phase(str(recipes[place].model.kernel), 1 / np.count_nonzero(weights)):
                estimators.append(self._last_fit(recipes[place], Caller(clock.tick)))
        return Blend(estimators, weights[weights > 0], results, predictions[-1])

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
        recipes = list(clocks)
        losers = self.study.losers(recipes)
        for place, recipe in enumerate(recipes):
            spare = clocks[recipe].less(self._last_fits_seconds(recipes))
            clock = spare.share(1 / (len(recipes) - place))
            most = _FEW_TRIALS if recipe.shape == "untuned" else _MOST_TRIALS
            with clock.phase("real-size fits", 0.8, 100):
                self.study.settle(recipe, clock, 1 if recipe in losers else most)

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

    def _parts(self) -> np.ndarray:
        """The splits, or if there is only one, parts of it."""
        if len(self.study.folds) > 1:
            return self._splits()
        return self.scorer.rows.parts(N_FOLDS, np.random.default_rng(self.seed))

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
