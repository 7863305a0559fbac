"""The weights of the recipes, and scores that do not flatter the choice of them."""

import itertools

import numpy as np

from .scores import HeldOut
from .trials import Trials

# Weights are tried in steps of one over this.
_N_STEPS = 10
# Equal weights count for as much as this many held-out rows do.
_PRIOR_ROWS = 100
# A model with less weight than this is not worth fitting, keeping and predicting with.
_LEAST_WEIGHT = 0.05


def blend_weights(held: HeldOut, predictions: np.ndarray, part: np.ndarray) -> np.ndarray:
    """Weights for the first axis of `predictions`, from some of the held-out rows.

    They are not negative and add up to 1. Where the score ties or fails, the smooth loss decides.
    """
    n_models = len(predictions)
    counts = itertools.product(range(_N_STEPS + 1), repeat=n_models)
    grid = np.array([each for each in counts if sum(each) == _N_STEPS]) / _N_STEPS

    def merit(weights: np.ndarray) -> tuple[float, float]:
        blend = np.tensordot(weights, predictions, 1)
        return float(np.nan_to_num(held.score(blend, part), nan=-np.inf)), -held.loss(blend, part)

    doubt = _PRIOR_ROWS / (_PRIOR_ROWS + len(part))
    weights = (1 - doubt) * max(grid, key=merit) + doubt / n_models
    weights[weights < _LEAST_WEIGHT] = 0
    return np.asarray(weights / weights.sum())


def cross_fitted(held: HeldOut, trials: list[Trials], parts: np.ndarray) -> np.ndarray:
    """The predictions of each recipe, and last of their blend. `parts` numbers each row's part.

    A row gets the trials and the weights that the other parts chose, so it is new to those too.
    """
    result = np.empty((len(trials) + 1, *trials[0].best().shape))
    for number in np.unique(parts):
        own, others = parts == number, np.flatnonzero(parts != number)
        if len(others):
            chosen = np.array([each.best(others) for each in trials])
            weights = blend_weights(held, chosen, others)
        else:
            chosen = np.array([each.predictions[1.0, 1.0] for each in trials])
            weights = np.full(len(trials), 1 / len(trials))
        result[:-1, own], result[-1, own] = chosen[:, own], np.tensordot(weights, chosen[:, own], 1)
    return result
