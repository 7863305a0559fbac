"""Tunes a grid point's recipes on a split's training rows, and scores them on its test rows."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._compat import is_plain_scorer, named_scorers
from .._data.structure import Split
from .._estimators import Caller
from .._estimators.fitting import Parameters
from .._tuning import Clock, Factors, Method, Values, set_up
from .._tuning.descent.loop import Path
from .._tuning.descent.start import Impossible
from .._tuning.side_by_side import Done, Job, side_by_side
from .._validation import Dataset, Preprocessed
from .columns import Fingerprint, fingerprint
from .grid import GridPoint, shapes_to_try
from .judging import Scoring
from .tuning import Tuning

#: The descents have this share of a tuning's time, and the finish has what they leave.
DESCENT_SHARE = 0.6
# A tuning takes about this many fits at the real size, which the warning of a long job counts.
_FITS_OF_A_TUNING = 8
# This many rows show whether a column is still the same after another fit of the preprocessing.
_COMPARED_ROWS = 200


@dataclass(frozen=True)
class SearchSettings:
    """What all the search's tasks share, apart from the data."""

    method: Method
    gamma_shape: str
    scoring: Scoring
    error_score: float | str
    train_scores: bool
    keep_estimators: bool
    #: The time for one task's tuning, and the number of tasks that one worker gets.
    seconds: float = math.inf
    n_rounds: int = 1

    def tuning(self, point: GridPoint, prepared: Preprocessed, seed: int) -> Tuning:
        descender = set_up(prepared.chain.model, prepared.rows, point.learn, self.method, seed)
        return Tuning(prepared, descender, self.scoring)


class Assignment(NamedTuple):
    """A grid point on a split of the rows."""

    point: GridPoint
    rows: Dataset
    split: Split
    seed: int
    clock: Clock


@dataclass
class Outcome:
    """The results on one split, in the form that scikit-learn's searches tabulate."""

    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The result of every recipe that is missing because the tuning failed.
    failure: dict[str, Any] | None = None
    paths: dict[str, Path] = field(default_factory=dict)
    #: What each shape's finish multiplied gamma and alpha by, if it had one.
    factors: dict[str, Factors] = field(default_factory=dict)
    columns: Fingerprint | None = None


class _Evaluation:
    """An assignment's work before its descents and after them, which fills in the `outcome`."""

    _prepared: Preprocessed
    _tuning: Tuning

    def __init__(self, settings: SearchSettings, assignment: Assignment) -> None:
        self._settings, self.outcome = settings, Outcome()
        self._point, self._rows, self._split, self._seed, self._clock = assignment

    def _failure(self, seconds: float) -> dict[str, Any]:
        settings = self._settings
        scores: Any = settings.error_score
        if named := named_scorers(settings.scoring.scorer):
            scores = dict.fromkeys(named, scores)
        result = {"test_scores": scores, "fit_error": traceback.format_exc(), "estimator": None}
        result |= {"n_test_samples": len(self._split[1]), "fit_time": seconds, "score_time": 0.0}
        return result | ({"train_scores": scores} if settings.train_scores else {})

    @contextmanager
    def _recording_failure(self) -> Iterator[Clock]:
        """Gives a stopwatch. If the block fails, the recipes still to come get the error score."""
        stopwatch = Clock()
        try:
            yield stopwatch
        except Exception as error:
            if self._settings.error_score == "raise" or isinstance(error, Impossible):
                raise
            self.outcome.failure = self._failure(stopwatch.elapsed)

    def _result(self, values: Values, caller: Caller, tuning_seconds: float) -> dict[str, Any]:
        """Fit and score one recipe."""
        settings, scoring, stopwatch = self._settings, self._settings.scoring, Clock()
        if (
            not settings.keep_estimators
            and Parameters.of(self._prepared.chain.model).uncertainty
            and is_plain_scorer(scoring.scorer)
        ):
            values = values | {"uncertainty": False}  # Nothing would ask for its spread.
        try:
            estimator = self._prepared.fit(values, caller)
        except Exception:
            if settings.error_score == "raise":
                raise
            return self._failure(tuning_seconds + stopwatch.elapsed)
        fit_seconds, test = stopwatch.elapsed, self._rows.take(self._split[1])
        result = {
            "test_scores": scoring.scores(estimator, test, settings.error_score),
            "score_time": stopwatch.elapsed - fit_seconds,
            "fit_time": tuning_seconds + fit_seconds,
            "fit_error": None,
            "n_test_samples": test.n_rows,
            "loss": scoring.smooth_loss(estimator, test),
            "estimator": estimator if settings.keep_estimators else None,
        }
        if settings.train_scores:
            train = self._prepared.given
            result["train_scores"] = scoring.scores(estimator, train, settings.error_score)
        return result

    def prepare(self) -> Job | None:
        """Fit the preprocessing, score the untuned recipe, and set up the descents, if any."""
        settings, point, clock = self._settings, self._point, self._clock
        n_fits = settings.n_rounds * (_FITS_OF_A_TUNING if point.learn else 1)
        caller = Caller(clock.tick, n_fits, is_one_of_many=True)
        with self._recording_failure() as stopwatch:
            with clock.phase("untuned", 0.1):
                self._prepared = Preprocessed.of(point.estimator, self._rows.take(self._split[0]))
                self.outcome.results["untuned"] = self._result({}, caller, stopwatch.elapsed)
            if point.learn:
                self._tuning = settings.tuning(point, self._prepared, self._seed)
                descender = self._tuning.descender
                space, n_rows = descender.start.space, self._rows.n_rows
                shapes = shapes_to_try(settings.gamma_shape, point.learn, space, n_rows)
                return Job(partial(descender.descend, shapes), descender.stepper.threadable, clock)
        return None

    def conclude(self, descents: Done) -> None:
        """Finish the shapes that could win, and score every shape."""
        tuning, outcome = self._tuning, self.outcome
        clock = self._clock.limit(self._settings.seconds - descents.seconds)
        with self._recording_failure():
            paths = descents.result()
            outcome.factors = tuning.finish(paths, clock)
            outcome.paths = paths
            if tuning.prepared.keeps_rows:
                train = self._split[0]
                some = np.arange(0, len(train), max(1, len(train) // _COMPARED_ROWS))
                outcome.columns = fingerprint(tuning, some)._replace(rows=train[some])
        seconds, start = descents.seconds + clock.elapsed, tuning.descender.start
        for shape, path in outcome.paths.items():
            values = start.constructor_values(path.values, outcome.factors.get(shape))
            with clock.phase(f"{shape}, scoring", 0.15 / len(paths)):
                result = self._result(
                    values, Caller(clock.tick, is_one_of_many=True), seconds / len(paths)
                )
            outcome.results[shape] = result | {"cut_short": path.cut_short}


def evaluate(settings: SearchSettings, assignments: list[Assignment]) -> list[Outcome]:
    """The outcome of each assignment. Their descents run side by side."""
    evaluations = [_Evaluation(settings, assignment) for assignment in assignments]
    jobs = {each: job for each in evaluations if (job := each.prepare())}
    seconds = len(assignments) * DESCENT_SHARE * settings.seconds
    for each, descents in zip(jobs, side_by_side(list(jobs.values()), seconds), strict=True):
        each.conclude(descents)
    return [each.outcome for each in evaluations]
