"""How much a model's predictions depend on each input column."""

from collections.abc import Callable

import numpy as np

# As many rows as keep the work for all columns within this many multiply-adds.
_WORK, _FEWEST_ROWS, _MOST_ROWS = 5e10, 32, 1000


def sensitivities(
    predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray, sources: np.ndarray, n_inputs: int
) -> np.ndarray:
    """Each input's share of the mean squared change when it alone is taken from another row.

    That is its total effect in Sobol's sense (Jansen 1999). X are the model's centres, and
    `sources` has the input that each of their columns was encoded from.
    """
    n_rows = int(np.clip(_WORK / (X.size * n_inputs), _FEWEST_ROWS, _MOST_ROWS))
    X = np.random.default_rng(0).permutation(X)[:n_rows]
    others, before, changes = np.roll(X, 1, axis=0), predict(X), np.zeros(n_inputs)
    for source in np.unique(sources):
        changes[source] = np.square(predict(np.where(sources == source, others, X)) - before).mean()
    return changes / changes.sum() if changes.any() else np.full(n_inputs, 1 / n_inputs)
