"""Tries the first blend on held-out stretches of time, and tunes a second one if that fails."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.structure import Split
from ..._estimators import BaseFalkon, Caller
from ..._tuning import UNCHANGED, Candidate, Clock, Study
from ..._tuning.fits import rescaled
from ..._validation import MOST_TESTED, Dataset, Fold, Scorer, Trial
from ..._validation.folds import table_fold
from ..reading import at_most, can_train_on
from ..training import Blend, HeldOutRows, Trainer
from .horizon import Horizon
from .stretches import Stretches
from .timeline import Timeline

# A second blend is worth its time if the first one's loss rises by this share in the holes. A
# smaller rise comes from the fewer training rows alone. The rows beyond the end do not count, since
# their loss rises even if the date is an ordinary column, such as a birth date.
_LEAST_RISE = 0.1
# The rise must also be this many times its standard error.
_LEAST_CERTAINTY = 2.0
# A split gives up this share of its training rows at most, to keep groups on one side.
_MOST_LOST = 1 / 3
# A horizon is changed if that leaves under this share of the first blend's loss on the stretches.
# One short future cannot vouch for a smaller gain.
_CLEARLY_LESS = 0.7
# This many of each split's test rows decide that.
_MOST_COMPARED = 1000


class LaterBlend(NamedTuple):
    """The blend for rows far from the training dates. It may have models of the first blend."""

    horizon: Horizon
    #: What `Horizon.changed` was given.
    changes: list[str]
    blend: Blend
    #: The stretch of each row of the sample.
    stretches: np.ndarray
    #: Each held-out row's distance from its split's training dates, as a share of their span.
    distances: np.ndarray


def _apart(table: Dataset, split: Split, random: np.random.Generator) -> Split:
    """The split without the training rows that have a copy or a group among its test rows.

    Groups that last through all of time would leave none. Then only some groups are tested on.
    """
    (train, test), bundles = split, table.bundles()
    if bundles is None:
        return split
    if np.isin(bundles[train], bundles[test]).mean() > _MOST_LOST:
        test = test[table.structure.take(test).hold_out(_MOST_LOST, random)[1]]
    return train[~np.isin(bundles[train], bundles[test])], test


def _learnable(X: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The test rows that do not differ in a column which the training rows could not learn."""
    constant = np.ptp(X[train], axis=0) == 0
    return test[(X[test][:, constant] == X[train[0], constant]).all(axis=1)]


def _trial(
    scorer: Scorer,
    horizons: list[Horizon],
    fitted: Iterable[tuple[Fold[Any], BaseFalkon]],
    detrended: bool = False,
) -> Trial:
    """Judge each fold's model as it will predict for rows far from the training dates."""
    return scorer.trial(
        horizon.far_out(partial(scorer.predict, model), fold.test.X, detrended)
        for (fold, model), horizon in zip(fitted, horizons, strict=True)
    )


def _loses(
    shuffled: HeldOutRows, stretched: HeldOutRows, in_holes: np.ndarray, scorer: Scorer
) -> bool:
    """Whether the rows that both have tested on do clearly worse without their neighbours."""
    _, before, now = np.intersect1d(shuffled.places, stretched.places, return_indices=True)
    predictions = stretched.predictions.copy()
    predictions[now] = shuffled.predictions[before]
    if len(rows := now[in_holes[now]] if in_holes.any() else now) < 2:
        return False
    losses = scorer.trial([predictions]).losses[rows]
    rises = scorer.trial([stretched.predictions]).losses[rows] - losses
    by_chance = _LEAST_CERTAINTY * rises.std() / np.sqrt(len(rows))
    return bool(rises.mean() > max(_LEAST_RISE * losses.mean(), by_chance))


@dataclass(frozen=True)
class LaterTuner:
    """`first` has tuned the first blend, on the rows of the `timeline`."""

    first: Trainer
    timeline: Timeline
    clock: Clock

    def _usable(self, offered: list[Split], stretches: Stretches) -> list[Split]:
        table, random, splits = (
            self.timeline.whole.table,
            np.random.default_rng(self.first.seed),
            [],
        )
        for split in offered:
            train, test = _apart(table, split, random)
            if not can_train_on(table, train) or not np.ptp(stretches.numbers[train].clip(0)):
                continue
            test = at_most(_learnable(self.first.rows.X, train, test), MOST_TESTED, random)
            splits += [(train, test)] if len(test) else []
        return splits

    def run(self, blend: Blend, recipes: list[Candidate], n_jobs: int | None) -> LaterBlend | None:
        """The first `blend` started from these `recipes`. It gives None if no split works."""
        first, line, measure = self.first, self.timeline, self.first.scorer.measure
        stretches, n_splits = line.stretches, (len(first.study.folds) + 1) // 2
        # What has only just begun must be learned from the last stretches.
        offered = (stretches.holes if line.has_begun else stretches.splits)(n_splits)
        if not (splits := self._usable(offered, stretches)):
            return None
        folds = [table_fold(line.grouped, split, line.whole.encoder, measure) for split in splits]
        models = self._fitted(blend, folds)
        horizons = [line.horizon_of(fold.train, fold.split[0]) for fold in folds]
        changes = self._changes(models[blend.leader], folds, horizons)
        horizon = line.horizon(changes)
        horizons = [line.changed(each, changes) for each in horizons]

        tested = np.concatenate([test for _, test in splits])
        scorer = replace(first.scorer, rows=line.grouped.take(tested), thresholds=blend.threshold)
        trials = {
            r: _trial(scorer, horizons, zip(folds, own, strict=True)) for r, own in models.items()
        }
        del models
        unseen = np.tensordot(blend.weights, [trial.predictions for trial in trials.values()], 1)
        times = [fold.test.X[:, line.place] for fold in folds]
        in_holes = ~np.concatenate(list(map(Horizon.is_beyond, horizons, times)))
        whole, new = first.whole, []
        if _loses(blend.held_out, HeldOutRows(tested, unseen), in_holes, scorer) and self._has_time(
            blend
        ):
            pairs = zip(folds, horizons, strict=True)
            folds = [
                replace(fold, train=own.without_trend(fold.train, measure.loss))
                for fold, own in pairs
            ]
            whole = line.without_trend(horizon)
            new = [replace(recipe) for recipe in recipes]  # A study knows them by their identity.

        judge = partial(_trial, scorer, horizons, detrended=True)
        study = Study(folds, judge, first.study.keeps_matrices)
        for recipe, trial in trials.items():
            study.enter_tried(recipe, trial)
        trainer = Trainer(study, scorer, whole, self.clock, first.seed, quick=True)
        distances = np.concatenate(list(map(Horizon.distance_over_span, horizons, times)))
        second = trainer.run(new, n_jobs, blend.members)
        return LaterBlend(horizon, changes, second, line.groups, distances)

    def _fitted(
        self, blend: Blend, folds: list[Fold[Dataset]]
    ) -> dict[Candidate, list[BaseFalkon]]:
        """Each model of the first blend, fitted with its own values on each of these folds."""
        work = sum(recipe.work(fold.train.n_rows) for recipe in blend.members for fold in folds)
        clock, rows = self.clock.task("stretches of time", work), self.first.rows
        # Until the result is known, the bar expects as much again for a second blend.
        second = self.clock.task("stretches of time", work)
        models: dict[Candidate, list[BaseFalkon]] = {recipe: [] for recipe in blend.members}
        for recipe, fold in itertools.product(models, folds):
            values = recipe.carried_to(fold, self.first.study.final_values(recipe, rows), rows)
            with clock.phase(str(recipe.model.kernel), 1 / (len(models) * len(folds))):
                fits = recipe.fits_on(fold)
                models[recipe].append(
                    fits.fit(partial(rescaled, values), UNCHANGED, Caller(clock.tick))
                )
        second.expect(0)
        return models

    def _changes(
        self, models: list[BaseFalkon], folds: list[Fold[Dataset]], horizons: list[Horizon]
    ) -> list[str]:
        """The changes to a horizon that these models clearly do better with.

        The trend and the memory come from a linear fit, which misses what differs between shops.
        Without any drift no row is moved back, and a smooth kernel continues each shop's own trend.
        """
        parts = [slice(None, None, -(-fold.test.n_rows // _MOST_COMPARED)) for fold in folds]
        tests = [
            fold.test.take(np.arange(fold.test.n_rows)[p])
            for fold, p in zip(folds, parts, strict=True)
        ]
        tested = np.concatenate([fold.split[1][p] for fold, p in zip(folds, parts, strict=True)])
        scorer = replace(self.first.scorer, rows=self.first.rows.take(tested))
        fitted = [(replace(f, test=t), m) for f, t, m in zip(folds, tests, models, strict=True)]

        def loss(changes: list[str]) -> float:
            changed = [each.changed(changes) for each in horizons]
            return float(_trial(scorer, changed, fitted).losses.sum())

        best: list[str] = []
        least = loss(best)
        for change in ["memory"], ["slope"], ["slope", "drift"]:
            if (found := loss(best + change)) < _CLEARLY_LESS * least:
                best, least = best + change, found
        return best

    def _has_time(self, blend: Blend) -> bool:
        """Whether there is time for a trial and a last fit at least, and as much for descents."""
        study = self.first.study
        seconds = study.seconds(blend.leader) + study.seconds(blend.leader, self.first.whole.n_rows)
        return self.clock.allows(2 * seconds)
