"""Tunes and scores the candidates of one grid point on one split, or tunes the winner."""

import math
import time
import traceback
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._compat import (
    count_rows,
    is_plain_scorer,
    named_scorers,
    score_fitted,
)
from .._data.structure import Split
from .._estimators.fitting import Parameters
from .._estimators.fitting.diagnostics import GAMMA_IS_TUNED, N_FITS
from .._runtime import own_torch_state
from .candidates import GridPoint, shapes_to_try
from .columns import Columns, match_columns
from .judging import Scoring
from .sampling import Sample
from .tuning.descent import Path
from .tuning.finish import Factors
from .tuning.set_up import Impossible, Method
from .tuning.side_by_side import Descents, Job, side_by_side
from .tuning.tracker import Tracker
from .tuning.tuner import Tuner, hopeless
from .wrappers import Preprocessed

# The part of a tuning's time that goes to the descents; the finish has the rest.
_DESCENT_SHARE = 0.6
# Below this many rows, tuning afresh is cheap and makes use of every row.
_FEWEST_TO_CONTINUE = 2500
# About how many fits at the real size a task takes.
_FITS_OF_A_TUNING = 8


class Task(NamedTuple):
    """A grid point on a split."""

    point: GridPoint
    sample: Sample
    split: Split
    seed: int
    tracker: Tracker


@dataclass
class Outcome:
    """The results on one split, in the form that scikit-learn's searches tabulate."""

    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The result of every recipe that is missing because the tuning failed.
    failure: dict[str, Any] | None = None
    paths: dict[str, Path] = field(default_factory=dict)
    #: What each shape's finish multiplied gamma and alpha by, if it had one.
    factors: dict[str, Factors] = field(default_factory=dict)
    columns: Columns | None = None


@dataclass(frozen=True)
class Evaluator:
    """Everything that the search's tasks share, apart from the data.

    `seconds` is the time for one task's tuning, and `n_rounds` the tasks that a worker gets.
    """

    method: Method
    gamma_shape: str
    scoring: Scoring
    error_score: float | str
    train_scores: bool
    keep_estimators: bool
    seconds: float = math.inf
    n_rounds: int = 1

    def _tuner(
        self, point: GridPoint, prepared: Preprocessed, sample: Sample, seed: int, tracker: Tracker
    ) -> Tuner:
        weights = prepared.params.get("sample_weight")
        arguments = prepared.falkon, prepared.X, prepared.y, weights, sample.structure
        return Tuner(*arguments, point.learn, self.method, seed, tracker)

    def _descend(self, tuner: Tuner, shapes: list[str], complete: bool = True) -> dict[str, Path]:
        return tuner.descend(shapes, time.monotonic() + _DESCENT_SHARE * self.seconds, complete)

    def _finish(
        self,
        tuner: Tuner,
        prepared: Preprocessed,
        sample: Sample,
        paths: dict[str, Path],
        deadline: float,
    ) -> dict[str, Factors]:
        """A finish of its own for each shape that could win.

        With every row a centre that takes too long, so the others follow the likeliest shape.
        """
        factors = dict.fromkeys(paths, (1.0, 1.0))
        if count_rows(prepared.X) != sample.structure.n_rows:
            return factors
        judge = partial(self.scoring.judge, prepared, sample)
        shapes = sorted(paths, key=lambda shape: paths[shape].loss)
        for shape in shapes:
            if hopeless(paths[shape], paths.values()):
                paths[shape].cut_short = True
                del factors[shape]
                continue
            if shape != shapes[0] and Parameters.of(prepared.falkon).all_rows:
                factors[shape] = factors[shapes[0]]
                continue
            with tuner.tracker.phase(f"{shape}, real-size fits", 0.35 / len(paths), 80):
                factors[shape] = tuner.finish(paths[shape].values, judge, deadline)
            paths[shape].cut_short |= time.monotonic() >= deadline
        return factors

    def _score(self, estimator: Any, sample: Sample, error_score: float | str) -> Any:
        return score_fitted(
            estimator, sample.X, sample.y, self.scoring.scorer, sample.score_params, error_score
        )

    def _failure(self, n_test: int, seconds: float) -> dict[str, Any]:
        scores: Any = self.error_score
        if named := named_scorers(self.scoring.scorer):
            scores = dict.fromkeys(named, scores)
        result = {"test_scores": scores, "fit_error": traceback.format_exc(), "estimator": None}
        result |= {"n_test_samples": n_test, "fit_time": seconds, "score_time": 0.0}
        return result | ({"train_scores": scores} if self.train_scores else {})

    def _result(
        self,
        prepared: Preprocessed,
        values: dict[str, Any],
        sample: Sample,
        split: Split,
        seconds: float,
    ) -> dict[str, Any]:
        """Fit and score a candidate whose tuning took `seconds`."""
        began, test = time.monotonic() - seconds, sample.take(split[1])
        n_test = test.structure.n_rows
        if (
            not self.keep_estimators
            and Parameters.of(prepared.falkon).uncertainty
            and is_plain_scorer(self.scoring.scorer)
        ):
            values = values | {"uncertainty": False}  # Nothing would ask for its spread.
        try:
            estimator = prepared.fit(values)
        except Exception:
            if self.error_score == "raise":
                raise
            return self._failure(n_test, time.monotonic() - began)
        fitted = time.monotonic()
        result = {"test_scores": self._score(estimator, test, self.error_score), "fit_error": None}
        result |= {
            "n_test_samples": n_test,
            "fit_time": fitted - began,
            "score_time": time.monotonic() - fitted,
        }
        if self.train_scores:
            train = sample.take(split[0])
            result["train_scores"] = self._score(estimator, train, self.error_score)
        result["loss"] = self.scoring.smooth_loss(estimator, test)
        return result | {"estimator": estimator if self.keep_estimators else None}

    def _stages(self, task: Task, outcome: Outcome) -> Job:
        """Fill in the outcome. The descents are yielded, to be run wherever it suits."""
        point, sample, split, seed, tracker = task
        train, began = sample.take(split[0]), time.monotonic()
        try:
            with tracker.phase("untuned", 0.1):
                prepared = train.preprocessed(point.estimator)
                context = copy_context()
                context.run(GAMMA_IS_TUNED.set, "gamma" in point.learn)
                context.run(N_FITS.set, self.n_rounds * (_FITS_OF_A_TUNING if point.learn else 1))
                outcome.results["untuned"] = context.run(
                    self._result, prepared, {}, sample, split, time.monotonic() - began
                )
            if not point.learn:
                return
            with own_torch_state():
                tuner = self._tuner(point, prepared, train, seed, tracker)
            sizes = sample.structure.n_rows, tuner.data.rows.shape[1], tuner.space.start.keep_sparse
            shapes = shapes_to_try(self.gamma_shape, point.learn, tuner.space.kernel, *sizes)
            paths, seconds = yield Descents(partial(self._descend, tuner, shapes), tuner.threadable)
            began = time.monotonic() - seconds
            with own_torch_state():
                outcome.factors = self._finish(tuner, prepared, train, paths, began + self.seconds)
                outcome.paths = paths
            if count_rows(prepared.X) == train.structure.n_rows:
                rows = np.arange(0, len(split[0]), max(1, len(split[0]) // 200))
                outcome.columns = Columns(split[0][rows], tuner.standardised(rows), prepared.names)
        except Exception as error:
            if self.error_score == "raise" or isinstance(error, Impossible):
                raise
            outcome.failure = self._failure(len(split[1]), time.monotonic() - began)
            return
        seconds = (time.monotonic() - began) / len(shapes)
        for shape, path in outcome.paths.items():
            values = tuner.constructor_values(path.values.rescaled(*outcome.factors.get(shape, ())))
            with tracker.phase(f"{shape}, scoring", 0.15 / len(shapes)):
                outcome.results[shape] = self._result(prepared, values, sample, split, seconds)
            outcome.results[shape]["cut_short"] = path.cut_short

    def evaluate(self, tasks: list[Task]) -> list[Outcome]:
        """Tune each on its split's training rows alone, and score it on the test rows."""
        outcomes = [Outcome() for _ in tasks]
        side_by_side(list(map(self._stages, tasks, outcomes)))
        return outcomes

    def tune_winner(
        self,
        point: GridPoint,
        shape: str,
        sample: Sample,
        outcomes: list[Outcome],
        seed: int,
        tracker: Tracker,
    ) -> tuple[Preprocessed, Tuner, Path]:
        """Tune a recipe on all rows, as it was tuned on the splits. The largest split is first.

        With many rows it continues from that split's result. So it does if a fresh descent
        learns nothing, which a few watched rows can wrongly decide.
        """
        prepared = sample.preprocessed(point.estimator)
        with own_torch_state():
            tuner = self._tuner(point, prepared, sample, seed, tracker)
            if shape == "untuned":
                return prepared, tuner, tuner.untuned()
            start, path = _carried_over(outcomes[0], shape, tuner, prepared), None
            if start is None or tuner.space.n_rows < _FEWEST_TO_CONTINUE:
                complete = 2 * sum(shape in outcome.factors for outcome in outcomes) >= len(
                    outcomes
                )
                deadline = time.monotonic() + self.seconds
                # A tuning that was cut short is repeated so: a diagonal's lead-in, and no finish.
                paths = self._descend(tuner, [shape], complete)
                factors = self._finish(tuner, prepared, sample, paths, deadline) if complete else {}
                path = paths[shape]
            if start is not None and (path is None or (start.moved and not path.moved)):
                path, factors = (
                    tuner.polish(start, time.monotonic() + self.seconds),
                    outcomes[0].factors,
                )
            assert path is not None
            return (
                prepared,
                tuner,
                replace(path, values=path.values.rescaled(*factors.get(shape, ()))),
            )


def _carried_over(
    earlier: Outcome, shape: str, tuner: Tuner, prepared: Preprocessed
) -> Path | None:
    """A split's path in the tuner's space, if it had most of the rows and nearly these columns."""
    path, before = earlier.paths.get(shape), earlier.columns
    if path is None or before is None or path.values.space.n_rows < 0.6 * tuner.space.n_rows:
        return None
    sources = match_columns(
        before, Columns(before.rows, tuner.standardised(before.rows), prepared.names)
    )
    if sources is None:
        return None
    steps = [step.for_columns(sources) for step in path.steps]
    return replace(path, values=path.values.moved_to(tuner.space, sources), steps=steps)
