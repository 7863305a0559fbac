"""Makes `cv_results_` of the candidates' outcomes, and chooses the winner."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import BaseSearchCV, SearchAdapter
from .._data.structure import Split
from .candidates import RECIPES, GridPoint
from .evaluation import Evaluator, Outcome
from .sampling import Sample
from .ties import accuracy_margin, best_of_tied, measure_of

_NOTHING_CHOSEN = (
    "No candidate has a score on every split, so the search chose nothing, and best_estimator_ "
    "is not tuned. {} Use a scoring that every split can give, or a cv whose test rows suit it."
)
# A row of `cv_results_`: the number of its grid point, and its shape.
Candidate = tuple[int, str]


def _candidates(
    points: list[GridPoint], outcomes: list[list[Outcome]]
) -> tuple[list[Candidate], list[dict[str, Any]]]:
    """Those that every split tried, and a copy of each one's result on each split."""
    candidates, results = [], []
    for shape in RECIPES:  # Simple recipes come first, and win what no loss tells apart.
        for index, (point, own) in enumerate(zip(points, outcomes, strict=True)):
            found = [outcome.results.get(shape, outcome.failure) for outcome in own]
            attempted = shape == "untuned" or any(shape in outcome.results for outcome in own)
            if point.learn and not any(outcome.paths for outcome in own):
                attempted |= shape == "fixed"  # Shows a tuning that failed everywhere.
            if attempted and all(found):
                candidates.append((index, shape))
                results += [dict(result) for result in found if result]
    return candidates, results


def _why_unscored(results: list[dict[str, Any]]) -> str:
    if errors := [result["fit_error"] for result in results if result["fit_error"]]:
        return f"A fit failed: {errors[0].strip().splitlines()[-1]}"
    return "The scorer failed or gave NaN, as ROC AUC does on test rows of one class."


def tabulate(
    search: BaseSearchCV,
    evaluator: Evaluator,
    points: list[GridPoint],
    outcomes: list[list[Outcome]],
    sample: Sample,
    splits: list[Split],
) -> list[Candidate]:
    """Set the search's `cv_results_`, `best_index_` and `best_score_`. Returns the rows."""
    candidates, results = _candidates(points, outcomes)
    grid = [points[index].params for index, _ in candidates]
    cut_short, losses = (
        np.reshape([result.pop(key, missing) for result in results], (len(grid), -1))
        for key, missing in (("cut_short", False), ("loss", math.nan))
    )
    for result in results:
        del result["estimator"]
    columns = {
        "gamma_shape": [shape for _, shape in candidates],
        "cut_short": cut_short.any(axis=1),
    }
    scores = SearchAdapter(search).tabulate(evaluator.scoring.scorer, grid, results, columns)
    if scores is None:
        return candidates
    if np.isnan(scores).all():
        warnings.warn(_NOTHING_CHOSEN.format(_why_unscored(results)), stacklevel=3)
    best, margin = search.best_index_, 0.0
    accuracy = is_classifier(search.estimator) and not evaluator.scoring.custom
    if accuracy and np.isfinite(scores[best]):
        weights = sample.score_params.get("sample_weight")
        margin = accuracy_margin(scores[best], sample.y, weights, splits)
    if search.scoring is None and not is_classifier(search.estimator):
        first, *others = (measure_of(point.estimator) for point in points)
        if not first.loss.quadratic and all(other == first for other in others):
            margin = math.inf  # R² would prefer the candidate that is most like a mean.
    search.best_index_ = best_of_tied(scores, losses.mean(axis=1), best, margin)
    search.best_score_ = scores[search.best_index_]
    return candidates
