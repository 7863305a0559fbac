"""The weights of the recipes, and predictions that do not flatter the choice of them."""

import itertools
from collections.abc import Callable

import numpy as np

from .._data.structure import Split
from .._tuning import UNCHANGED, Candidate, Study
from .._validation import Scorer

# The solver moves these amounts of weight in turn. Smaller ones would only fit the noise.
_MOVES = 2.0 ** -np.arange(1, 7)
# Few rows can favour a recipe by luck, so equal weights count as much as this many rows do.
_PRIOR_ROWS = 100
# A model with less weight than this is not worth fitting, keeping and predicting with.
_LEAST_WEIGHT = 0.05


def best_on_simplex(merit: Callable[[np.ndarray], tuple[float, ...]], size: int) -> np.ndarray:
    """The weights with the highest merit, among those that are not negative and add up to 1.

    This is a pattern search: it moves weight between two members while that gains, in ever smaller
    amounts. It needs no gradient, so it also serves a score such as accuracy.
    """
    weights = np.full(size, 1 / size)
    best = merit(weights)
    for amount in _MOVES:
        before = None
        while before is not weights:
            before = weights
            for giver, taker in itertools.permutations(range(size), 2):
                moved, trial = min(amount, weights[giver]), weights.copy()
                trial[[giver, taker]] += -moved, moved
                if moved and (found := merit(trial)) > best:
                    weights, best = trial, found
    return weights


def blend_weights(scorer: Scorer, predictions: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Weights for the first axis of `predictions`, from some of the held-out rows.

    They are not negative and add up to 1. The smooth loss decides where the score ties, if it fails
    for any recipe, and if it is one of labels that get a threshold.
    """
    by_score = not scorer.cuts and not any(np.isnan(scorer.score(p, part)) for p in predictions)

    def merit(weights: np.ndarray) -> tuple[float, float]:
        blend = np.tensordot(weights, predictions, 1)
        score = np.nan_to_num(scorer.score(blend, part), nan=-np.inf) if by_score else 0
        return float(score), -scorer.loss(blend, part)

    n_models, doubt = len(predictions), _PRIOR_ROWS / (_PRIOR_ROWS + len(part))
    weights = (1 - doubt) * best_on_simplex(merit, n_models) + doubt / n_models
    weights[weights < _LEAST_WEIGHT] = 0
    return np.asarray(weights / weights.sum())


def cross_fitted(
    study: Study, scorer: Scorer, recipes: list[Candidate], choices: list[Split]
) -> np.ndarray:
    """The predictions of each recipe, and last of their blend.

    Each of the `choices` has some held-out rows that choose the trials and the weights, and others
    that are predicted with them. So every row is new to those choices too.
    """
    result = np.empty((len(recipes) + 1, *study.predictions(recipes[0]).shape))
    for others, own in choices:
        if len(others):
            chosen = np.array([study.predictions(recipe, others) for recipe in recipes])
            weights = blend_weights(scorer, chosen, others)
        else:  # No rows are left to choose by.
            chosen = np.array([study[recipe].trials[UNCHANGED].predictions for recipe in recipes])
            weights = np.full(len(recipes), 1 / len(recipes))
        result[:-1, own], result[-1, own] = chosen[:, own], np.tensordot(weights, chosen[:, own], 1)
    return result
