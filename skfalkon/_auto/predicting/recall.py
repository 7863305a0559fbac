"""Answers a row that equals a training row with that row's target, where such rows have agreed.

The kernels are tuned without copies, so that they are right for new rows. But a table with copies
tends to get more of them, and a smooth model would waste what it knows of those.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..._model import Curve

# Keys have a spread of about 1. Those of equal rows differ only by rounding, and so by far less.
_ROUNDING = 1e-10
# A row is recalled if its second key is this near, which allows for its having been in float32.
_TOLERANCE = 1e-5
#: From the difference of the second keys to the share of the trust that a row gets.
NEARNESS = Curve(_TOLERANCE * np.array([-3.0, -2, -1, 1, 2, 3]), np.array([0.0, 0, 1, 1, 0, 0]))
# A table with few single rows was probably repeated by mistake, so a new row that equals one is no
# copy. Equal rows that disagree then count for more, by the inverse of the singles' share or this.
_LEAST_SINGLE = 0.05


@dataclass(frozen=True)
class Recall:
    """Its fields are what is saved. A row's two keys are its encoded values times `directions`.

    The first key finds the nearest training row, and the second says whether they are equal.
    """

    directions: np.ndarray
    #: The keys of the distinct training rows, in the order of the first, and their outputs.
    keys: np.ndarray
    outputs: np.ndarray
    #: How likely an equal row is to have the same target.
    trust: float

    @classmethod
    def of(
        cls, blocks: Iterable[np.ndarray], targets: np.ndarray, firsts: np.ndarray
    ) -> "Recall | None":
        """For blocks of rows as `transform` encodes them. Those whose equals disagree are left out.

        `firsts` has each row's first equal in the raw table. The trust comes from those, since
        target encodings make rows look equal only if their targets are.
        """
        counts = np.bincount(firsts)
        differ = np.bincount(firsts, (targets != targets[firsts]).any(axis=1)) > 0
        n_for, single = np.sum((counts > 1) & ~differ), np.mean(counts[counts > 0] == 1)
        trust = float(n_for / (n_for + differ.sum() / max(_LEAST_SINGLE, single) + 1))
        if trust <= 0.5:
            return None
        width = (first := next(blocks := iter(blocks))).shape[1]
        directions = np.random.default_rng(0).standard_normal((width, 2)) / np.sqrt(width)
        keys = np.concatenate([X @ directions for X in itertools.chain([first], blocks)])
        order = np.argsort(keys[:, 0])
        keys, targets = keys[order], targets[order]
        starts = np.flatnonzero(np.diff(keys[:, 0], prepend=-np.inf) > _ROUNDING)
        least, most = (each.reduceat(targets, starts) for each in (np.minimum, np.maximum))
        agree = (least == most).all(axis=1)
        return cls(directions, keys[starts[agree]], least[agree], trust)

    @property
    def steps(self) -> np.ndarray:
        """Knots for a curve that is flat from halfway before each first key to halfway after it."""
        first = self.keys[:, 0]
        bounds = np.r_[first[0] - 1, (first[1:] + first[:-1]) / 2, first[-1] + 1]
        return np.c_[bounds[:-1] + _ROUNDING / 8, bounds[1:] - _ROUNDING / 8].ravel()

    def __call__(self, X: np.ndarray, output: np.ndarray) -> np.ndarray:
        """The blend's `output` for encoded rows, moved towards the targets that are recalled."""
        (first, second), known = (X @ self.directions).T, self.keys[:, 0]
        after = known.searchsorted(first).clip(1, len(known) - 1)
        places = after - (first - known[after - 1] < known[after] - first)
        shares = self.trust * NEARNESS(second - self.keys[places, 1])
        change = self.outputs[places] - output.reshape(len(X), -1)
        return np.asarray(output + (shares[:, None] * change).reshape(output.shape))
