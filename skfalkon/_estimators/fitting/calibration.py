"""Fits the link that turns the squared loss's scores into probabilities.

Such scores estimate 2p − 1, which is far from a logit near 0 and 1, so one factor on them
is too stiff. The link is piecewise linear, under a prior that keeps neighbouring slopes alike.
"""

import math

import numpy as np
from scipy.special import log_softmax

from ..._data import ClassSample
from ..._model import Curve, Link
from ..._runtime import row_slices

# The knots are at these quantiles of all scores, and again of the scores that decide the loss.
_LEVELS = (np.arange(7) + 0.5) / 7
# The precision of the prior on the step in log slope from one piece to the next.
_STIFFNESS = 5.0
# A far weaker prior on the log slopes themselves, for scores that say nothing.
_ANCHOR = 0.01
_MOST_STEPS = 60
# However heavy a row is, it is one observation, and gets no more than this share of the weight.
_MOST_SHARE = 0.05


def _knots(values: np.ndarray, decisive: np.ndarray, lowest: float) -> np.ndarray:
    order = np.argsort(values)
    values, mass = values[order], np.cumsum(decisive[order])
    inner = np.r_[np.quantile(values, _LEVELS), np.interp(_LEVELS * mass[-1], mass, values)]
    knots = np.sort(np.r_[lowest, inner, values[-1]])
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * (knots[-1] - lowest)]
    return knots if len(knots) > 1 else np.array([lowest, lowest + 1])


def _capped(weights: np.ndarray) -> np.ndarray:
    """Weights that sum to 1, with the heaviest cut down to a small share each."""
    share = max(_MOST_SHARE, 4 / len(weights))
    # If the k heaviest are cut to c, then c = share·(k·c + the sum of the others).
    others = np.cumsum(np.sort(weights))[::-1][: math.ceil(1 / share - 1e-9)]
    weights = np.minimum(weights, np.min(share * others / (1 - share * np.arange(len(others)))))
    return np.asarray(weights / weights.sum())


def fit_link(
    scores: np.ndarray, sample: ClassSample, multinomial: bool, n_copies: float = 1.0
) -> Link:
    """The link with the lowest log loss on the sample's held-out scores, given its prior.

    Each row is worth `n_copies` observations.
    """
    scores, shares = np.nan_to_num(scores, posinf=0, neginf=0), (sample.targets + 1) / 2
    weights = _capped(sample.weights * sample.expansion)
    groups = [slice(None)] if multinomial else row_slices(scores.shape[1], 1)
    return Link(tuple(_fit_curve(scores[:, g], shares[:, g], weights, n_copies) for g in groups))


def _fit_curve(
    scores: np.ndarray, shares: np.ndarray, weights: np.ndarray, n_copies: float
) -> Curve:
    """For the scores of several classes, or for one column that stands alone."""
    overall, n_columns = weights @ shares, scores.shape[1]
    # How many equally weighted rows would tell as much: Σ w·r² / Σ w²·r², with r a row's
    # distance from the overall shares. That is Kish's effective size, for the rows that matter.
    terms = weights * (np.square(shares - overall).sum(axis=1) + 1e-12)
    n_rows = n_copies * terms.sum() / (weights @ terms)
    # Softened as Platt's are, or rows that are all classified correctly would ask for certainty.
    overall = (n_rows * overall + 1) / (n_rows + max(2, n_columns))
    shares = shares + 2 / (n_rows + 2) * (overall - shares)
    if n_columns > 1:
        knots = _knots(scores.ravel(), (weights[:, None] * shares).ravel(), scores.min())
    else:
        # A lone score is a problem of two classes: it is wrong, with a logit of 0, or right.
        right, sizes = np.where(scores > 0, shares, 1 - shares).ravel(), np.abs(scores).ravel()
        scores, shares = np.c_[np.zeros_like(sizes), sizes], np.c_[1 - right, right]
        knots = _knots(sizes, weights * shares[:, 0], 0.0)
    slopes = _best_slopes(knots, scores, shares, n_rows * weights)
    return Curve(knots, np.r_[0, np.cumsum(slopes * np.diff(knots))])


def _best_slopes(
    knots: np.ndarray, scores: np.ndarray, shares: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Gauss-Newton steps on the log slopes, for the softmax of each row's linked scores."""
    n_rows, widths, n_knots = len(scores), np.diff(knots), len(knots)
    # A logit is a mean of the images of two knots, with the share `upper` on the second.
    piece = np.searchsorted(knots[1:-1], scores)
    upper = (scores - knots[piece]) / widths[piece]
    cells = (piece + n_knots * np.arange(n_rows)[:, None]).ravel()

    def by_knot(values: np.ndarray) -> np.ndarray:
        """For each row and knot, the sum of the classes' values times their shares on it."""
        sums = np.bincount(cells, (values * (1 - upper)).ravel(), n_rows * n_knots)
        sums[1:] += np.bincount(cells, (values * upper).ravel(), n_rows * n_knots)[:-1]
        return sums.reshape(n_rows, n_knots)

    observed = weights @ by_knot(shares)
    images_of_slopes = np.tri(n_knots, len(widths), -1) * widths
    changes = np.diff(np.eye(len(widths)), axis=0)
    precision = _STIFFNESS * changes.T @ changes + _ANCHOR / len(widths) * np.eye(len(widths))
    start = np.log(4 / (knots[-1] - knots[0]))

    def evaluate(logs: np.ndarray) -> tuple[float, np.ndarray]:
        images = images_of_slopes @ np.exp(start + logs)
        log_p = log_softmax(images[piece] + upper * np.diff(images)[piece], axis=1)
        return logs @ precision @ logs / 2 - weights @ (shares * log_p).sum(axis=1), np.exp(log_p)

    logs = np.zeros(len(widths))
    loss, p = evaluate(logs)
    for _ in range(_MOST_STEPS):
        jacobian = images_of_slopes * np.exp(start + logs)
        means = by_knot(p)
        expected = weights @ means
        pull = jacobian.T @ (expected - observed)
        shared = np.bincount(
            piece.ravel(), (weights[:, None] * p * upper * (1 - upper)).ravel(), len(widths)
        )
        moments = np.diag(shared, 1) + np.diag(shared, -1)
        moments += np.diag(expected - moments.sum(axis=1))
        hessian = jacobian.T @ (moments - (weights * means.T) @ means) @ jacobian
        gradient = pull + precision @ logs
        step = np.linalg.solve(hessian + precision + np.diag(pull.clip(0)), -gradient)
        if -gradient @ step < 1e-9:
            break
        step /= max(1, np.abs(step).max() / 2)
        while not (trial := evaluate(logs + step))[0] <= loss and np.abs(step).max() > 1e-12:
            step /= 2
        logs, (loss, p) = logs + step, trial
    return np.asarray(np.exp(start + logs))
