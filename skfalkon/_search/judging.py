"""Applies the caller's `scoring` to whole estimators, as `GridSearchCV` would."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sklearn.base import is_classifier

from .._compat import is_plain_scorer, score_fitted, tolerant_scorer
from .._estimators import BaseFalkon
from .._validation import Dataset, Fold, Trial, Verdict, measure_of
from .._validation.scoring import mean_loss

#: Two models that differ in only two rows may do so by luck, so accuracy cannot tell them apart.
CHANCE_ROWS = 2.5


@dataclass(frozen=True)
class Scoring:
    """The caller's scorer. `metric` names the score that steers, if it gives several.

    Each call takes a copy of the rows, since a pipeline may change them in place.
    """

    scorer: Any
    metric: str | None = None
    #: Whether the caller asked for a score other than the estimator's own.
    custom: bool = False

    def scores(self, estimator: Any, rows: Dataset, error_score: float | str) -> Any:
        """What `cv_results_` reports."""
        rows = rows.copy()
        return score_fitted(estimator, rows.X, rows.y, self.scorer, rows.score_params, error_score)

    def smooth_loss(self, estimator: Any, rows: Dataset) -> float:
        """What decides where the scores tie, or NaN if nothing should."""
        # A plain function may judge a regressor by something other than its errors.
        if not (is_classifier(estimator) or is_plain_scorer(self.scorer)):
            return math.nan
        try:
            return mean_loss(estimator, rows.copy())
        except (ValueError, ZeroDivisionError):  # The scorer has met and reported the same.
            return math.nan

    def judge(self, fitted: Iterable[tuple[Fold[Any], BaseFalkon]]) -> Trial:
        """A study's judge, which steers by the caller's score."""
        verdicts = [self._verdict(fold.estimator(model), fold.test) for fold, model in fitted]
        return Trial(Verdict.mean(verdicts))

    def _verdict(self, estimator: Any, rows: Dataset) -> Verdict:
        own = rows.copy()
        try:
            score = tolerant_scorer(self.scorer)(estimator, own.X, own.y, **own.score_params)
        except ValueError:  # These few rows may lack a class that the scorer needs.
            score = math.nan
        if isinstance(score, dict):
            score = score.get(self.metric, next(iter(score.values())))
        score = math.nan if isinstance(score, str) else float(score)
        if self.custom:
            return Verdict(score, self.smooth_loss(estimator, rows))
        if is_classifier(estimator):
            return Verdict(score, self.smooth_loss(estimator, rows), CHANCE_ROWS / rows.n_rows)
        # R² measures the squared loss, but says little of any other.
        squared = measure_of(estimator).loss.quadratic
        return Verdict(score if squared else -self.smooth_loss(estimator, rows))
