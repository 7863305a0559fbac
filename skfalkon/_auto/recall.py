"""Answers a row that equals a training row with that row's target, where such rows have agreed.

The kernels are tuned without copies, so that they are right for new rows. But a table with copies
tends to get more of them, and a smooth model would waste what it knows of those.
"""

from dataclasses import dataclass

import numpy as np

# Rows are equal if their keys are this close. Keys have a spread of about 1 and are rounded far
# more finely, so among a million rows a new one matches by chance once in 10,000 times.
TOLERANCE = 1e-10
# A table with few single rows was probably repeated by mistake, so a new row that equals one is no
# copy. Equal rows that disagree then count for more, by the inverse of the singles' share or this.
_LEAST_SINGLE = 0.05


@dataclass(frozen=True)
class Recall:
    """Its fields are what is saved. A row's key is its encoded values times the `direction`."""

    direction: np.ndarray
    #: The keys of the distinct training rows in rising order, and a row of outputs for each.
    keys: np.ndarray
    outputs: np.ndarray
    #: How likely an equal row is to have the same target.
    trust: float

    @classmethod
    def of(cls, X: np.ndarray, targets: np.ndarray) -> "Recall | None":
        """For rows as `transform` encodes them. Rows whose equals disagree are left out."""
        direction = np.random.default_rng(0).standard_normal(X.shape[1]) / np.sqrt(X.shape[1])
        order = np.argsort(keys := X @ direction)
        keys, targets = keys[order], targets[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-np.inf) > 8 * TOLERANCE)
        least, most = (each.reduceat(targets, starts) for each in (np.minimum, np.maximum))
        agree, repeated = (least == most).all(axis=1), np.diff(starts, append=len(keys)) > 1
        n_for, n_against = np.sum(agree & repeated), np.sum(~agree)
        trust = float(n_for / (n_for + n_against / max(_LEAST_SINGLE, 1 - repeated.mean()) + 1))
        return cls(direction, keys[starts[agree]], least[agree], trust) if trust > 0.5 else None

    def __call__(self, X: np.ndarray, output: np.ndarray) -> np.ndarray:
        """The blend's `output` for encoded rows, moved towards the targets that are recalled."""
        keys = X @ self.direction
        places = self.keys.searchsorted(keys - TOLERANCE).clip(max=len(self.keys) - 1)
        if (known := abs(self.keys[places] - keys) <= TOLERANCE).any():
            recalled = self.outputs[places[known]].reshape(output[known].shape)
            output[known] += self.trust * (recalled - output[known])
        return output
