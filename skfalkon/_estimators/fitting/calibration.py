"""Turns the squared loss's scores into probabilities."""

import math

import numpy as np
import torch
from scipy.optimize import brentq
from scipy.special import expit, log_expit, log_softmax, softmax
from torch import Tensor

from ..._losses import LogLoss
from ..._operators import LocalOperator, Operator
from ..._solvers import HeldOut
from ..input import Classification
from ..input.tasks import winners
from .training_data import Data

_BOUNDS = math.log(1e-2), math.log(1e3)
# From this many copies of each distinct row, on average, a new row is most likely another.
MANY_COPIES = 10
_MOST_ROWS = 4000


def n_calibration_rows(n_rows: int) -> int:
    """Enough to fix one number, and few enough to cost a small part of the fit."""
    return min(n_rows, max(400, min(n_rows // 10, _MOST_ROWS)))


def scores_of_copies(operator: Operator, data: Data, coef: Tensor) -> HeldOut:
    """The fitted scores, for rows with so many copies that leaving one out changes nothing.

    Leaving out all copies would measure how well the model guesses a pattern that it never saw.
    """
    sample = LocalOperator(data.rows.sample(_MOST_ROWS, 0), operator.basis, operator.compute)
    n_copies = min(int(data.n_copies), _MOST_ROWS // sample.n_rows)
    parts = HeldOut.of(sample.rows, sample.predict(coef))
    return HeldOut(*(part.repeat_interleave(n_copies, dim=0) for part in parts))


def fit_sharpness(loss: LogLoss, held_out: HeldOut) -> float:
    """The positive factor on held-out scores that minimises their log loss.

    With no offset it keeps the sign and the argmax, so probabilities agree with
    `predict`. The targets are softened as Platt's are, or rows that are all classified
    correctly would drive it to infinity.
    """
    scores, targets, weights = held_out
    doubt = 2 / (len(scores) + 2)
    neutral = 2 / scores.shape[1] - 1 if loss.multinomial else 0.0
    targets = (1 - doubt) * targets + doubt * neutral
    shares = weights[:, None] / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
    scores = scores.nan_to_num(0.0)

    def slope(log_factor: float) -> float:
        errors = loss.gradient(math.exp(log_factor) * scores, targets)
        return float((shares * errors * scores).sum())

    # The loss is convex in the factor, and a root is found to more digits than a minimum.
    if slope(_BOUNDS[0]) >= 0 or slope(_BOUNDS[1]) <= 0:
        return math.exp(_BOUNDS[slope(_BOUNDS[0]) < 0])
    return math.exp(brentq(slope, *_BOUNDS))


def probabilities(
    task: Classification, sharpness: float, log: bool, scores: np.ndarray
) -> np.ndarray:
    """Apply the link, and undo any tie that rounding made of a narrow win."""
    each, jointly = (log_expit, log_softmax) if log else (expit, softmax)
    logits = sharpness * scores
    if task.multilabel:
        return np.where(
            scores > 0, np.maximum(each(logits), np.nextafter(each(0.0), 1)), each(logits)
        )
    values: np.ndarray = (
        each(np.c_[-logits, logits]) if scores.ndim == 1 else jointly(logits, axis=1)
    )
    best = winners(scores)
    tied = np.flatnonzero(values.argmax(axis=1) != best)
    values[tied, best[tied]] = np.nextafter(values[tied].max(axis=1), 1)
    return values
