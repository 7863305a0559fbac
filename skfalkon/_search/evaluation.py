"""Tunes and scores the candidates of one grid point on one split, or tunes the winner."""

import math
import time
import traceback
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import (
    count_rows,
    is_plain_scorer,
    named_scorers,
    score_fitted,
    take_params,
    take_rows,
    tolerant_scorer,
)
from .._data.structure import Split, Structure
from .._estimators import BaseFalkon
from .._estimators.fitting.diagnostics import GAMMA_IS_TUNED
from .._runtime import own_torch_state
from .candidates import GridPoint, TooWide, shapes_to_try
from .columns import Columns, match_columns
from .ties import CHANCE_ROWS, smooth_loss
from .tuning.descent import Path
from .tuning.finish import Verdict
from .tuning.set_up import Method
from .tuning.tuner import Tuner, hopeless
from .wrappers import Preprocessed

# The part of a tuning's time that goes to the descents; the finish has the rest.
_DESCENT_SHARE = 0.6
# Below this many rows, tuning afresh is cheap and makes use of every row.
_FEWEST_TO_CONTINUE = 2500
Factors = tuple[float, float]


@dataclass(frozen=True)
class Sample:
    """Rows as the caller gave them, with their fit and score parameters."""

    X: Any
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    structure: Structure

    def take(self, rows: np.ndarray) -> "Sample":
        fit, score = (take_params(self.X, p, rows) for p in (self.fit_params, self.score_params))
        return Sample(
            take_rows(self.X, rows), take_rows(self.y, rows), fit, score, self.structure.take(rows)
        )

    def preprocessed(self, estimator: Any) -> Preprocessed:
        """A pipeline gets a copy of the rows, since its steps may work in place."""
        own = (
            self
            if isinstance(estimator, BaseFalkon)
            else self.take(np.arange(self.structure.n_rows))
        )
        return Preprocessed(estimator, own.X, own.y, own.fit_params, self.structure)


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


def _silent(objective: float) -> None:
    pass


@dataclass(frozen=True)
class Evaluator:
    """Everything that the search's tasks share, apart from the data.

    `metric` names the score that steers, if the scorer gives several. `seconds` is the
    time for one task's tuning.
    """

    method: Method
    gamma_shape: str
    scorer: Any
    metric: str | None
    error_score: float | str
    train_scores: bool
    keep_estimators: bool
    seconds: float = math.inf
    report: Callable[[float], None] = _silent

    def _tuner(self, point: GridPoint, prepared: Preprocessed, sample: Sample, seed: int) -> Tuner:
        weights = prepared.params.get("sample_weight")
        arguments = prepared.falkon, prepared.X, prepared.y, weights, sample.structure
        return Tuner(*arguments, point.learn, self.method, seed, self.report)

    def _tune(
        self,
        tuner: Tuner,
        prepared: Preprocessed,
        sample: Sample,
        shapes: list[str],
        complete: bool = True,
    ) -> tuple[dict[str, Path], dict[str, Factors]]:
        """A path for each shape, and a finish of its own for each that could win.

        `complete=False` repeats a tuning that was cut short: a diagonal's lead-in, and no finish.
        """
        began = time.monotonic()
        paths = tuner.descend(shapes, began + _DESCENT_SHARE * self.seconds, complete)
        factors = dict.fromkeys(paths, (1.0, 1.0))
        if not complete or count_rows(prepared.X) != sample.structure.n_rows:
            return paths, factors
        judge, deadline = partial(self._judge, prepared, sample), began + self.seconds
        for shape in sorted(paths, key=lambda shape: paths[shape].loss):
            if hopeless(paths[shape], paths.values()):
                paths[shape].cut_short = True
                del factors[shape]
                continue
            factors[shape] = tuner.finish(paths[shape].values, judge, deadline)
            paths[shape].cut_short |= time.monotonic() >= deadline
        return paths, factors

    def _smooth_loss(self, estimator: Any, sample: Sample) -> float:
        # A plain function may judge a regressor by something else than its errors.
        if not (is_classifier(estimator) or is_plain_scorer(self.scorer)):
            return math.nan
        try:
            return smooth_loss(
                estimator, sample.X, sample.y, sample.score_params.get("sample_weight")
            )
        except (ValueError, ZeroDivisionError):  # The scorer has met and reported the same.
            return math.nan

    def _judge(
        self, prepared: Preprocessed, sample: Sample, model: BaseFalkon, rows: np.ndarray
    ) -> Verdict:
        """The steering score on some training rows, which is NaN if they cannot be scored."""
        held, scorer, estimator = sample.take(rows), self.scorer, prepared.around(model)
        if is_plain_scorer(scorer):
            # Transforming these rows again would show a target encoder their own targets.
            held = replace(held, X=take_rows(prepared.X, rows))
            estimator = prepared.after_preprocessing(model)
        scorer = tolerant_scorer(scorer)
        try:
            score = scorer(estimator, held.X, held.y, **held.score_params)
        except ValueError:  # These few rows may lack a class that the scorer needs.
            score = math.nan
        if isinstance(score, dict):
            score = score.get(self.metric, next(iter(score.values())))
        score = math.nan if isinstance(score, str) else float(score)
        if self.method.custom_scoring:
            return Verdict(score, self._smooth_loss(estimator, held))
        if not is_classifier(estimator):  # R² is smooth itself.
            return Verdict(score)
        return Verdict(score, self._smooth_loss(estimator, held), CHANCE_ROWS / len(rows))

    def _score(self, estimator: Any, sample: Sample, error_score: float | str) -> Any:
        return score_fitted(
            estimator, sample.X, sample.y, self.scorer, sample.score_params, error_score
        )

    def _failure(self, n_test: int, seconds: float) -> dict[str, Any]:
        scores: Any = self.error_score
        if named := named_scorers(self.scorer):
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
        result["loss"] = self._smooth_loss(estimator, test)
        return result | {"estimator": estimator if self.keep_estimators else None}

    def evaluate(self, point: GridPoint, sample: Sample, split: Split, seed: int) -> Outcome:
        """Tune on the split's training rows alone, and score on its test rows."""
        train, outcome, began = sample.take(split[0]), Outcome(), time.monotonic()
        try:
            prepared = train.preprocessed(point.estimator)
            context = copy_context()
            context.run(GAMMA_IS_TUNED.set, "gamma" in point.learn)
            outcome.results["untuned"] = context.run(
                self._result, prepared, {}, sample, split, time.monotonic() - began
            )
            if not point.learn:
                return outcome
            began = time.monotonic()
            with own_torch_state():
                tuner = self._tuner(point, prepared, train, seed)
                sizes = (
                    sample.structure.n_rows,
                    tuner.data.rows.shape[1],
                    tuner.space.start.keep_sparse,
                )
                shapes = shapes_to_try(self.gamma_shape, point.learn, tuner.space.kernel, *sizes)
                outcome.paths, outcome.factors = self._tune(tuner, prepared, train, shapes)
                if count_rows(prepared.X) == train.structure.n_rows:
                    rows = np.arange(0, len(split[0]), max(1, len(split[0]) // 200))
                    outcome.columns = Columns(
                        split[0][rows], tuner.standardised(rows), prepared.names
                    )
        except Exception as error:
            if self.error_score == "raise" or isinstance(error, TooWide):
                raise
            outcome.failure = self._failure(len(split[1]), time.monotonic() - began)
            return outcome
        seconds = (time.monotonic() - began) / len(shapes)
        for shape, path in outcome.paths.items():
            values = tuner.constructor_values(path.values.rescaled(*outcome.factors.get(shape, ())))
            outcome.results[shape] = self._result(prepared, values, sample, split, seconds)
            outcome.results[shape]["cut_short"] = path.cut_short
        return outcome

    def tune_winner(
        self, point: GridPoint, shape: str, sample: Sample, outcomes: list[Outcome], seed: int
    ) -> tuple[Preprocessed, Tuner, Path]:
        """Tune a recipe on all rows, as it was tuned on the splits. The largest split is first.

        With many rows it continues from that split's result. So it does if a fresh descent
        learns nothing, which a few watched rows can wrongly decide.
        """
        prepared = sample.preprocessed(point.estimator)
        with own_torch_state():
            tuner = self._tuner(point, prepared, sample, seed)
            if shape == "untuned":
                return prepared, tuner, tuner.untuned()
            start, path = _carried_over(outcomes[0], shape, tuner, prepared), None
            if start is None or tuner.space.n_rows < _FEWEST_TO_CONTINUE:
                complete = 2 * sum(shape in outcome.factors for outcome in outcomes) >= len(
                    outcomes
                )
                paths, factors = self._tune(tuner, prepared, sample, [shape], complete)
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
