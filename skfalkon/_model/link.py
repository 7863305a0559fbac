"""The map from a classifier's scores to its probabilities."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_softmax, softmax


def winners(scores: np.ndarray) -> np.ndarray:
    """The number of each row's class."""
    return (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)


class Curve(NamedTuple):
    """An increasing piecewise linear function, whose first and last pieces go on for ever."""

    knots: np.ndarray
    images: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        piece = self.knots[1:-1].searchsorted(scores)
        slopes = (self.images[1:] - self.images[:-1]) / (self.knots[1:] - self.knots[:-1])
        return np.asarray(self.images[piece] + slopes[piece] * (scores - self.knots[piece]))


class Link(NamedTuple):
    """One curve g for all classes, or one for each label of multilabel targets.

    Among several classes the logits are g of the scores. A score that stands alone has the
    logit sign(s)·g(|s|), and then g(0) = 0. Either way the best score stays the likeliest.
    """

    curves: tuple[Curve, ...]

    @classmethod
    def linear(cls, slope: float = 1.0) -> "Link":
        return cls((Curve(np.array([0.0, 1.0]), np.array([0.0, slope])),))

    @classmethod
    def from_state(cls, state: list[tuple[np.ndarray, ...]]) -> "Link":
        return cls(tuple(Curve(*arrays) for arrays in state))

    def state(self) -> list[tuple[np.ndarray, ...]]:
        return [tuple(curve) for curve in self.curves]

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if len(self.curves) == 1:
            return self.curves[0](scores)
        return np.column_stack([g(column) for g, column in zip(self.curves, scores.T, strict=True)])

    def probabilities(self, scores: np.ndarray, multilabel: bool, log: bool) -> np.ndarray:
        """The probabilities or their logarithms. A narrow win is never rounded to a tie."""
        each, jointly = (log_expit, log_softmax) if log else (expit, softmax)
        if scores.ndim == 2 and not multilabel:
            values: np.ndarray = jointly(self(scores), axis=1)
        else:
            logits = np.sign(scores) * self(np.abs(scores))
            if multilabel:
                above_half = np.maximum(each(logits), np.nextafter(each(0.0), 1))
                return np.where(scores > 0, above_half, each(logits))
            values = each(logits[:, None] * (-1.0, 1.0))
        best = winners(scores)
        if len(tied := (values.argmax(axis=1) != best).nonzero()[0]):
            values[tied, best[tied]] = np.nextafter(values[tied].max(axis=1), 1)
        return values
