"""Tunes and scores the candidates of one grid point on one split, or tunes the winner."""

import math
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from .._compat import (
    count_rows,
    is_plain_scorer,
    named_scorers,
    score_fitted,
    take_params,
    take_rows,
    tolerant_scorer,
)
from .._estimators import BaseFalkon
from .._runtime import own_torch_state
from .candidates import GridPoint, TooWide, shapes_to_try
from .tuning.descent import Path
from .tuning.set_up import Method
from .tuning.splits import Split, Structure
from .tuning.tuner import Tuner
from .wrappers import Preprocessed

# The part of a tuning's time that goes to the descents; the finish has the rest.
_DESCENT_SHARE = 0.6
# Below this many rows, tuning afresh is cheap and makes use of every row.
_FEWEST_TO_CONTINUE = 2500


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
        return Preprocessed(estimator, own.X, own.y, own.fit_params)


@dataclass
class Outcome:
    """The results on one split, in the form that scikit-learn's searches tabulate."""

    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: The result of every recipe that is missing because the tuning failed.
    failure: dict[str, Any] | None = None
    paths: dict[str, Path] = field(default_factory=dict)
    factors: tuple[float, float] = (1.0, 1.0)
    #: Some of the caller's rows, and how they looked after preprocessing.
    fingerprint: tuple[np.ndarray, np.ndarray | None] | None = None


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
        self, tuner: Tuner, prepared: Preprocessed, sample: Sample, shapes: list[str]
    ) -> tuple[dict[str, Path], tuple[float, float]]:
        """A path for each shape, and the finish of the leading one, which serves them all."""
        began = time.monotonic()
        paths = dict(tuner.descend(shapes, began + _DESCENT_SHARE * self.seconds))
        if not paths or count_rows(prepared.X) != sample.structure.n_rows:
            return paths, (1.0, 1.0)

        leader = min(paths.values(), key=lambda path: path.loss)
        judge = partial(self._judge, prepared, sample)
        return paths, tuner.finish(leader.values, judge, began + self.seconds)

    def _judge(
        self, prepared: Preprocessed, sample: Sample, model: BaseFalkon, rows: np.ndarray
    ) -> float:
        """The steering score on some training rows, or NaN if they cannot be scored."""
        held, scorer, estimator = sample.take(rows), self.scorer, prepared.around(model)
        if is_plain_scorer(scorer):
            # Transforming these rows again would show a target encoder their own targets.
            held = replace(held, X=take_rows(prepared.X, rows))
            estimator = prepared.after_preprocessing(model)
        scorer = tolerant_scorer(scorer)
        try:
            score = scorer(estimator, held.X, held.y, **held.score_params)
        except ValueError:  # These few rows may lack a class that the scorer needs.
            return math.nan
        if isinstance(score, dict):
            score = score.get(self.metric, next(iter(score.values())))
        return math.nan if isinstance(score, str) else float(score)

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
        return result | {"estimator": estimator if self.keep_estimators else None}

    def evaluate(self, point: GridPoint, sample: Sample, split: Split, seed: int) -> Outcome:
        """Tune on the split's training rows alone, and score on its test rows."""
        train, outcome, began = sample.take(split[0]), Outcome(), time.monotonic()
        try:
            prepared = train.preprocessed(point.estimator)
            outcome.results["untuned"] = self._result(
                prepared, {}, sample, split, time.monotonic() - began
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
                    rows = tuner.first_rows()
                    outcome.fingerprint = np.asarray(split[0])[rows], tuner.fingerprint(rows)
        except Exception as error:
            if self.error_score == "raise" or isinstance(error, TooWide):
                raise
            outcome.failure = self._failure(len(split[1]), time.monotonic() - began)
            return outcome
        seconds = (time.monotonic() - began) / len(shapes)
        for shape, path in outcome.paths.items():
            values = tuner.constructor_values(path.values.rescaled(*outcome.factors))
            outcome.results[shape] = self._result(prepared, values, sample, split, seconds)
        return outcome

    def tune_winner(
        self, point: GridPoint, shape: str, sample: Sample, earlier: Outcome, seed: int
    ) -> tuple[Preprocessed, Tuner, Path]:
        """Tune a recipe on all rows. With many rows it continues from a split's result."""
        prepared = sample.preprocessed(point.estimator)
        with own_torch_state():
            tuner = self._tuner(point, prepared, sample, seed)
            if shape == "untuned":
                return prepared, tuner, tuner.untuned()
            if self._can_continue(tuner, earlier, shape):
                path = tuner.polish(earlier.paths[shape], time.monotonic() + self.seconds)
                factors = earlier.factors
            else:
                paths, factors = self._tune(tuner, prepared, sample, [shape])
                path = paths[shape]
            return prepared, tuner, replace(path, values=path.values.rescaled(*factors))

    def _can_continue(self, tuner: Tuner, earlier: Outcome, shape: str) -> bool:
        """Whether the split had most of the rows, and its preprocessing gave the same columns."""
        n_rows = tuner.space.n_rows
        if (
            shape not in earlier.paths
            or earlier.fingerprint is None
            or n_rows < _FEWEST_TO_CONTINUE
        ):
            return False
        rows, before = earlier.fingerprint
        now = tuner.fingerprint(rows)
        if before is None or now is None or before.shape != now.shape:
            return False
        change = np.abs(before - now)
        # Two rare indicators are close on average, so no single value may jump either.
        close = (change.mean(axis=0) < 0.1) & (change < 0.5 + 0.3 * np.abs(now)).all(axis=0)
        return bool(close.all()) and earlier.paths[shape].values.space.n_rows >= 0.6 * n_rows
