"""Tries the first blend on held-out stretches of time, and tunes a second one if that fails."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._data.structure import Split
from ..._estimators import BaseFalkon
from ..._losses import PoissonLoss
from ..._tables import TableEncoder, outputs_of
from ..._tuning import UNCHANGED, Candidate, Clock, Study
from ..._validation import MOST_ROWS, MOST_TESTED, Dataset, Fold, Scorer, Trial
from ..._validation.folds import encode_like, table_fold
from ..reading import at_most, can_train_on
from ..training import Blend, HeldOutRows, Trainer
from .horizon import Horizon, held_columns
from .stretches import Stretches

# A second blend is worth its time if the first one's loss rises by this share in the holes. A
# smaller rise comes from the fewer training rows alone. The rows beyond the end do not count, since
# their loss rises even if the date is an ordinary column, such as a birth date.
_LEAST_RISE = 0.1
# The rise must also be this many times its standard error.
_LEAST_CERTAINTY = 2.0
# A split gives up this share of its training rows at most, to keep groups on one side.
_MOST_LOST = 1 / 3


class LaterBlend(NamedTuple):
    """The blend for rows far from the training dates. It may have models of the first blend."""

    horizon: Horizon
    blend: Blend
    #: The stretch of each row of the table.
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
    """`first` has tuned the first blend, on the raw `table` as the `encoder` gives it."""

    first: Trainer
    table: Dataset
    encoder: TableEncoder
    #: The place of the time among the encoded columns.
    place: int
    clock: Clock

    def _horizon(self, rows: Dataset, stretches: np.ndarray) -> Horizon:
        scorer = self.first.scorer
        link = "log" if isinstance(scorer.measure.loss, PoissonLoss) else "identity"
        targets = scorer.as_outputs(scorer.measure.tamed(rows.y, rows.weights))
        link = link if scorer.classes is None else "logit"
        return Horizon.of(rows, targets, self.place, stretches, link)

    def _splits(self, stretches: Stretches) -> list[Split]:
        """Half as many as the first blend had."""
        table, random, splits = self.table, np.random.default_rng(self.first.seed), []
        for split in stretches.splits((len(self.first.study.folds) + 1) // 2):
            train, test = _apart(table, split, random)
            train, test = at_most(train, MOST_ROWS, random), at_most(test, MOST_TESTED, random)
            n_stretches = len(np.setdiff1d(stretches.numbers[train], -1))
            if len(test) and n_stretches > 1 and can_train_on(table, train):
                splits.append((train, test))
        return splits

    def run(self, blend: Blend, recipes: list[Candidate], n_jobs: int | None) -> LaterBlend | None:
        """The first `blend` started from these `recipes`. It gives None if no split works."""
        first, measure = self.first, self.first.scorer.measure
        stretches = Stretches.of(first.rows.X, outputs_of(self.encoder), self.place)
        if not (splits := self._splits(stretches)):
            return None
        # Minibatches and target encodings can keep only one kind of group whole.
        table = (
            self.table
            if self.table.groups is not None
            else replace(self.table, groups=stretches.groups)
        )
        folds = [table_fold(table, split, self.encoder, measure) for split in splits]
        horizons = [self._horizon(fold.train, stretches.numbers[fold.split[0]]) for fold in folds]
        horizon = self._horizon(first.rows, stretches.numbers)
        horizon = replace(horizon, held=held_columns(first.rows.X[splits[0][0]]))
        tested = np.concatenate([test for _, test in splits])
        scorer = replace(first.scorer, rows=table.take(tested))
        times = [fold.test.X[:, self.place] for fold in folds]
        distances = np.concatenate(list(map(Horizon.distance_over_span, horizons, times)))
        in_holes = ~np.concatenate(list(map(Horizon.is_beyond, horizons, times)))

        study = self._study(folds, horizons, scorer, detrended=False)
        unseen = HeldOutRows(tested, self._trial(blend, study))
        trainer = Trainer(study, scorer, first.rows, self.clock, first.seed, quick=True)
        if not (_loses(blend.held_out, unseen, in_holes, scorer) and self._has_time(blend)):
            later = trainer.run([], n_jobs, blend.members)
            return LaterBlend(horizon, later, stretches.groups, distances)

        pairs = zip(folds, horizons, strict=True)
        folds = [replace(fold, train=own.without_trend(fold.train)) for fold, own in pairs]
        second = self._study(folds, horizons, scorer, detrended=True)
        for recipe in blend.members:
            second.adopt(recipe, study)
        rows = horizon.without_trend(encode_like(table, self.encoder, measure))
        recipes = [replace(recipe) for recipe in recipes]  # A study knows them by their identity.
        later = replace(trainer, study=second, rows=rows).run(recipes, n_jobs, blend.members)
        return LaterBlend(horizon, later, stretches.groups, distances)

    def _study(
        self, folds: list[Fold[Dataset]], horizons: list[Horizon], scorer: Scorer, detrended: bool
    ) -> Study:
        """Its models are judged as they will predict for rows far from the training dates."""

        def judge(fitted: Iterable[tuple[Fold[Any], BaseFalkon]]) -> Trial:
            return scorer.trial(
                horizon.far_out(partial(scorer.predict, model), fold.test.X, detrended)
                for (fold, model), horizon in zip(fitted, horizons, strict=True)
            )

        return Study(folds, judge, self.first.study.keeps_matrices)

    def _trial(self, blend: Blend, study: Study) -> np.ndarray:
        """What the first blend predicts for the stretches, with its values on their folds."""
        clock, rows = self.clock.task("stretches of time"), self.first.rows
        for recipe in blend.members:
            study.enter_with(recipe, self.first.study.final_values(recipe, rows), rows)
            with clock.phase(str(recipe.model.kernel), 1 / len(blend.members)):
                study.run(recipe, UNCHANGED, clock)
            study.release(recipe)
        return np.tensordot(blend.weights, list(map(study.predictions, blend.members)), 1)

    def _has_time(self, blend: Blend) -> bool:
        """Whether there is time for a trial and a last fit at least, and as much for descents."""
        study, leader = self.first.study, list(blend.members)[blend.weights.argmax()]
        return self.clock.allows(
            2 * (study.seconds(leader) + study.seconds(leader, self.table.n_rows))
        )
