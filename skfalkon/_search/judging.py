"""Scores a trial fit on some training rows, to steer the finish."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import is_plain_scorer, take_rows, tolerant_scorer
from .._estimators import BaseFalkon
from .._estimators.input import loss_of
from .sampling import Sample
from .ties import CHANCE_ROWS, smooth_loss
from .tuning.finish import Verdict
from .wrappers import Preprocessed


@dataclass(frozen=True)
class Scoring:
    """The caller's scorer. `metric` names the score that steers, if it gives several."""

    scorer: Any
    metric: str | None = None
    #: Whether the caller asked for a score other than the estimator's own.
    custom: bool = False

    def smooth_loss(self, estimator: Any, sample: Sample) -> float:
        # A plain function may judge a regressor by something else than its errors.
        if not (is_classifier(estimator) or is_plain_scorer(self.scorer)):
            return math.nan
        try:
            return smooth_loss(
                estimator, sample.X, sample.y, sample.score_params.get("sample_weight")
            )
        except (ValueError, ZeroDivisionError):  # The scorer has met and reported the same.
            return math.nan

    def judge(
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
        if self.custom:
            return Verdict(score, self.smooth_loss(estimator, held))
        if not is_classifier(estimator):  # R² is the squared loss, but says little of another.
            squared = loss_of(model).quadratic
            return Verdict(score if squared else -self.smooth_loss(estimator, held))
        return Verdict(score, self.smooth_loss(estimator, held), CHANCE_ROWS / len(rows))
