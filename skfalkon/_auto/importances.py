"""How much a model's predictions depend on each input column."""

from collections.abc import Callable

import numpy as np

# It takes as many rows as keep the work for all columns to about a second's multiply-adds. With
# fewer rows than the first bound the shares would be noise, and more than the second change little.
_WORK, _FEWEST_ROWS, _MOST_ROWS = 5e10, 32, 1000


def sensitivities(
    predict: Callable[[np.ndarray], np.ndarray], X: np.ndarray, made_of: np.ndarray
) -> np.ndarray:
    """Each input's share of the mean squared change when it alone is taken from another row.

    That is its total effect in Sobol's sense (Jansen 1999). X are the model's centres, and
    `made_of` has a row for each input, which marks the columns that it is encoded in.
    """
    n_inputs = len(made_of)
    n_rows = int(np.clip(_WORK / (X.size * n_inputs), _FEWEST_ROWS, _MOST_ROWS))
    X = np.random.default_rng(0).permutation(X)[:n_rows]
    others, before, changes = np.roll(X, 1, axis=0), predict(X), np.zeros(n_inputs)
    for source in np.flatnonzero(made_of.any(axis=1)):
        changes[source] = np.square(predict(np.where(made_of[source], others, X)) - before).mean()
    return changes / changes.sum() if changes.any() else np.full(n_inputs, 1 / n_inputs)
