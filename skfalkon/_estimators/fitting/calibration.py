"""Fits the link that turns the squared loss's scores into probabilities.

Such scores estimate 2p − 1, which is far from a logit near 0 and 1, so one factor on them
is too stiff. The link is piecewise linear, under a prior that keeps neighbouring slopes alike.
"""

import numpy as np
from scipy.special import log_softmax

from ..._data import ClassSample
from ..._model import Link

# The knots are at these quantiles of all scores, and again of the scores that decide the loss.
_LEVELS = (np.arange(7) + 0.5) / 7
# The precision of the prior on the step in log slope from one piece to the next.
_STIFFNESS = 5.0
# A far weaker prior on the log slopes themselves, for scores that say nothing.
_ANCHOR = 0.01
_MOST_STEPS = 60


def _knots(values: np.ndarray, decisive: np.ndarray, lowest: float) -> np.ndarray:
    order = np.argsort(values)
    values, mass = values[order], np.cumsum(decisive[order])
    inner = np.r_[np.quantile(values, _LEVELS), np.interp(_LEVELS * mass[-1], mass, values)]
    knots = np.sort(np.r_[lowest, inner, values[-1]])
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * (knots[-1] - lowest)]
    return knots if len(knots) > 1 else np.array([lowest, lowest + 1])


def fit_link(
    scores: np.ndarray, sample: ClassSample, multinomial: bool, n_copies: float = 1.0
) -> Link:
    """The link with the lowest log loss on the sample's held-out scores, given its prior.

    Each row is worth `n_copies` observations.
    """
    scores, shares = np.nan_to_num(scores, posinf=0, neginf=0), (sample.targets + 1) / 2
    weights = sample.weights * sample.copies / (sample.weights @ sample.copies)
    prior = weights @ shares
    # How many equally weighted rows would tell as much (Kish's effective sample size).
    surprise = weights * (np.square(shares - prior).sum(axis=1) + 1e-12)
    n_rows = n_copies * surprise.sum() / (weights @ surprise)
    # Softened as Platt's are, or rows that are all classified correctly would ask for certainty.
    prior = (n_rows * prior + 1) / (n_rows + (len(prior) if multinomial else 2))
    shares += 2 / (n_rows + 2) * (prior - shares)
    if multinomial:
        knots = _knots(scores.ravel(), (weights[:, None] * shares).ravel(), scores.min())
    else:
        # Each score is a problem of two classes: it is wrong, with a logit of 0, or right.
        right, sizes = np.where(scores > 0, shares, 1 - shares).ravel(), np.abs(scores).ravel()
        weights = np.repeat(weights, scores.shape[1])
        scores, shares = np.c_[np.zeros_like(sizes), sizes], np.c_[1 - right, right]
        knots = _knots(sizes, weights * shares[:, 0], 0.0)
    slopes = _best_slopes(knots, scores, shares, n_rows * weights)
    return Link(knots, np.r_[0, np.cumsum(slopes * np.diff(knots))])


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
