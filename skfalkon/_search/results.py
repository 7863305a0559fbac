"""Makes `cv_results_` of the candidates' outcomes, and chooses the winner."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._compat import BaseSearchCV, record_results
from .._data.structure import Split
from .._validation import Dataset, measure_of
from .evaluation import Outcome
from .grid import RECIPES, GridPoint
from .judging import CHANCE_ROWS, Scoring

_NOTHING_CHOSEN = (
    "No candidate has a score on every split, so the search chose nothing, and best_estimator_ "
    "is not tuned. {} Use a scoring that every split can give, or a cv whose test rows suit it."
)
# A row of `cv_results_`: the number of its grid point, and its shape.
ResultRow = tuple[int, str]


def _candidates(
    points: list[GridPoint], outcomes: list[list[Outcome]]
) -> tuple[list[ResultRow], list[dict[str, Any]]]:
    """Those that every split tried, and a copy of each one's result on each split."""
    candidates, results = [], []
    for shape in RECIPES:  # Simple recipes come first, so they win the ties that remain.
        for index, (point, own) in enumerate(zip(points, outcomes, strict=True)):
            found = [outcome.results.get(shape, outcome.failure) for outcome in own]
            attempted = shape == "untuned" or any(shape in outcome.results for outcome in own)
            if point.learn and not any(outcome.paths for outcome in own):
                attempted |= shape == "fixed"  # This row shows that the tuning failed everywhere.
            if attempted and all(found):
                candidates.append((index, shape))
                results += [dict(result) for result in found if result]
    return candidates, results


def _why_unscored(results: list[dict[str, Any]]) -> str:
    if errors := [result["fit_error"] for result in results if result["fit_error"]]:
        return f"A fit failed: {errors[0].strip().splitlines()[-1]}"
    return "The scorer failed or gave NaN, as ROC AUC does on test rows of one class."


def accuracy_margin(best: float, y: Any, weights: Any, splits: list[Split]) -> float:
    """How far below the `best` accuracy a candidate still ties with it.

    That is zero, unless the best does no better than always naming the commonest label, as when
    a class is rare. Then a lead of a row or two is luck.
    """
    y = np.asarray(y)
    labels = np.unique(y, return_inverse=True, axis=0 if y.size > len(y) else None)[1].ravel()
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    tests = [test for _, test in splits]
    totals = [np.bincount(labels[test], weights[test]) for test in tests]
    constant = np.mean([total.max() / total.sum() for total in totals])
    chance = CHANCE_ROWS / len(np.unique(np.concatenate(tests)))
    return chance if best <= constant + chance else 0.0


def best_of_tied(scores: np.ndarray, losses: np.ndarray, best: int, margin: float) -> int:
    """Of the candidates that score within `margin` of `best`, the first with the lowest loss."""
    tied = np.flatnonzero((scores >= scores[best] - margin) & (losses < math.inf))
    if not tied.size:
        return best
    return int(tied[np.argmax(losses[tied] <= losses[tied].min() * (1 + 1e-9))])


def tabulate(
    search: BaseSearchCV,
    scoring: Scoring,
    points: list[GridPoint],
    outcomes: list[list[Outcome]],
    rows: Dataset,
    splits: list[Split],
) -> list[ResultRow]:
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
    scores = record_results(search, scoring.scorer, grid, results, columns)
    if scores is None:
        return candidates
    if np.isnan(scores).all():
        warnings.warn(_NOTHING_CHOSEN.format(_why_unscored(results)), stacklevel=3)
    best, margin = search.best_index_, 0.0
    accuracy = is_classifier(search.estimator) and not scoring.custom
    if accuracy and np.isfinite(scores[best]):
        margin = accuracy_margin(scores[best], rows.y, rows.weights, splits)
    if search.scoring is None and not is_classifier(search.estimator):
        first, *others = (measure_of(point.estimator) for point in points)
        if not first.loss.quadratic and all(other == first for other in others):
            margin = math.inf  # R² would prefer the candidate that is most like a mean.
    search.best_index_ = best_of_tied(scores, losses.mean(axis=1), best, margin)
    search.best_score_ = scores[search.best_index_]
    return candidates
