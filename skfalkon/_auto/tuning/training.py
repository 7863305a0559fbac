"""From a table to its encoder and its weighted models, within the time allowed."""

import math
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.base import clone

from ..._estimators import BaseFalkon
from ..._estimators.fitting.progress import Bar
from ..._search.tuning.tracker import Tracker
from .blend import blend_weights, cross_fitted
from .consensus import consensus
from .descents import Descent, Values, descend_all, untuned_values
from .folds import Fold, Labelled
from .growth import Growth
from .recipes import Recipe
from .scores import HeldOut
from .trials import Trials, rescaled

# The part of the time allowed that goes to the descents.
_DESCENT_SHARE = 0.4
# A recipe whose first loss is this many times the best one's is not worth more trials.
_HOPELESS = 1.5
# The most trials of a recipe. One that has no descent is to cost only a few plain fits.
_MOST_TRIALS, _FEW_TRIALS = 7, 4
_N_PARTS = 5
# The rows by which a fold's encoding is matched to that of all rows.
_MOST_MATCHED = 50_000
# A close fit under a kinked loss can need more than the usual 200, which the user cannot raise.
_LAST_FIT_MAX_ITER = 1000


class Blend(NamedTuple):
    """The fitted models, their weights, and the table of what was tried."""

    estimators: list[BaseFalkon]
    weights: np.ndarray
    results: dict[str, Any]
    #: Its predictions of the held-out rows, which chose neither its trials nor its weights.
    unseen: np.ndarray


@dataclass(frozen=True)
class Trainer:
    """`model` is the estimator that recipes start from. The deadline is on the monotonic clock."""

    model: BaseFalkon
    recipes: list[Recipe]
    folds: list[Fold]
    held: HeldOut
    #: All rows, as the final encoder gives them.
    rows: Labelled
    deadline: float
    n_jobs: int | None
    seed: int
    bar: Bar | None

    def _descend(self) -> list[Trials]:
        n_folds = len(self.folds)
        descents = [
            Descent(
                recipe,
                fold.train,
                self.seed + number,
                Tracker(self.bar, f"fold {number}/{n_folds}, {recipe.kernel}", 1 / n_folds),
            )
            for recipe in self.recipes
            for number, fold in enumerate(self.folds, start=1)
        ]
        seconds = _DESCENT_SHARE * (self.deadline - time.monotonic())
        learned = iter(descend_all(self.model, descents, seconds, self.n_jobs))
        # With centres of its own, each recipe adds more to the blend.
        seeds = range(self.seed, self.seed + len(self.recipes))
        models = [clone(self.model).set_params(random_state=seed) for seed in seeds]
        return [
            Trials(recipe, model, [next(learned) for _ in self.folds], self.folds, self.held)
            for recipe, model in zip(self.recipes, models, strict=True)
        ]

    def _last_fit_seconds(self, trials: Trials) -> float:
        return trials.last_fit_seconds(len(self.rows.y))

    def _try(self, candidates: list[Trials]) -> dict[Trials, Tracker]:
        """Fit each recipe once if there is time for it, and the first at any rate."""
        tried: dict[Trials, Tracker] = {}
        wanted = -math.inf
        for trials in candidates:
            if time.monotonic() + wanted > self.deadline:
                break
            tried[trials] = Tracker(self.bar, trials.recipe.kernel)
            with tried[trials].phase("real-size fits", 0.2):
                trials.run((1.0, 1.0))
            # The next should take as long as this one, and all must be fitted on all rows.
            wanted = trials.longest + sum(map(self._last_fit_seconds, [*tried, trials]))
        return tried

    def _finish(self, tried: dict[Trials, Tracker]) -> None:
        """Settle the factors of those that could matter, in equal shares of the time."""
        least = min(trials.least_loss() for trials in tried)
        for place, (trials, tracker) in enumerate(tried.items()):
            now, reserved = time.monotonic(), sum(map(self._last_fit_seconds, tried))
            until = now + (self.deadline - reserved - now) / (len(tried) - place)
            most = _FEW_TRIALS if trials.recipe.shape == "untuned" else _MOST_TRIALS
            hopeless = trials.least_loss() > _HOPELESS * least
            with tracker.phase("real-size fits", 0.8, 100):
                trials.finish(until, 1 if hopeless else most)

    def _weights(self, tried: list[Trials]) -> np.ndarray:
        best = np.array([trials.best() for trials in tried])
        return blend_weights(self.held, best, np.arange(len(self.held.y)))

    def _values(self, trials: Trials) -> Values:
        """What the folds learned, for all rows."""
        if trials.recipe.shape == "untuned":
            return untuned_values(self.rows)
        encodings = []
        for fold in self.folds:
            some = slice(None, None, -(-len(fold.train.y) // _MOST_MATCHED))
            encodings.append((fold.train.X[some], self.rows.X[fold.split[0][some]]))
        return consensus(trials.learned, encodings, trials.kernel.power)

    def _fit(self, trials: Trials) -> BaseFalkon:
        values = rescaled(self._values(trials), trials.factors)
        model: BaseFalkon = clone(trials.model).set_params(**values)
        model.set_params(n_centers="auto", max_iter=_LAST_FIT_MAX_ITER)
        if trials.n_centers != "auto":
            with suppress(MemoryError):  # The usual number is then lowered to what fits.
                more = clone(model).set_params(n_centers=trials.n_centers)
                return more.fit(self.rows.X, self.rows.y, self.rows.weights)  # type: ignore[no-any-return]
        return model.fit(self.rows.X, self.rows.y, self.rows.weights)

    def _splits(self) -> np.ndarray:
        """The number of each held-out row's split."""
        return np.repeat(np.arange(len(self.folds)), [len(fold.test.y) for fold in self.folds])

    def _parts(self) -> np.ndarray:
        """The splits, or if there is only one, parts of it."""
        parts = self._splits()
        if len(self.folds) == 1:
            random, structure = np.random.default_rng(self.seed), self.folds[0].test.structure
            for number, (_, rows) in enumerate(structure.folds(_N_PARTS, random)):
                parts[rows] = number
        return parts

    def _results(
        self, tried: list[Trials], weights: np.ndarray, predictions: np.ndarray
    ) -> dict[str, Any]:
        """A row for each recipe, and the last for their blend."""
        splits, n_splits = self._splits(), len(self.folds)
        scores = np.array(
            [[self.held.score(each, splits == k) for each in predictions] for k in range(n_splits)]
        )
        scored = ~np.isnan(scores[:, -1])
        if not scored.all():
            warnings.warn(
                f"scoring failed on {np.count_nonzero(~scored)} of {n_splits} splits, whose test "
                "rows may lack a class or have predictions that it does not take. The mean scores "
                "leave those splits out. Use fewer splits, or another score.",
                stacklevel=4,
            )
        counted = scores[scored] if scored.any() else scores
        means = counted.mean(axis=0)
        return {
            "recipe": [*(trials.recipe.name for trials in tried), "blend"],
            "weight": np.r_[weights, 1.0],
            **{f"split{k}_test_score": row for k, row in enumerate(scores)},
            "mean_test_score": means,
            "std_test_score": counted.std(axis=0),
            "rank_test_score": rankdata(np.nan_to_num(-means, nan=np.inf), "min").astype(np.int32),
        }

    def run(self) -> Blend:
        self._finish(trackers := self._try(self._descend()))
        tracker = Tracker(self.bar, "all rows")
        tried, grow = list(trackers), Growth(len(self.rows.y), self.rows.X.shape[1], self.deadline)
        tried = grow(tried, self._weights(tried), tracker)
        weights = self._weights(tried)
        predictions = cross_fitted(self.held, tried, self._parts())
        results, estimators = self._results(tried, weights, predictions), []
        for place in np.flatnonzero(weights):
            with tracker.phase(tried[place].recipe.kernel, 1 / np.count_nonzero(weights)):
                estimators.append(self._fit(tried[place]))
        return Blend(estimators, weights[weights > 0], results, predictions[-1])
