"""Where to cut the probability of the second of two classes, for a score of labels such as F1.

The best cut for the held-out rows' own labels is mostly luck. So those labels only calibrate the
probabilities, and the cut is the best one for labels that follow the calibrated probabilities.
"""

import warnings
from functools import cache

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from ..._data.structure import Split
from ..._validation import Scorer
from ..._validation.folds import quietly

# A probability is kept this far from 0 and 1, so that its logit is finite.
_NEAREST = 1e-9
# The prior's precision for the calibration's shift, and for the change in its slope. It takes a few
# dozen rows of the rarer class to outweigh that.
_PRECISION = 10.0
# The made-up rows have this many of the rarer class, within these bounds on all of them.
_N_RARER, _FEWEST_ROWS, _MOST_ROWS = 500, 2000, 50_000
# The search tries this many logits, and then halves its step this often.
_N_COARSE, _N_HALVINGS = 9, 5


def _score(
    scorer: Scorer, probabilities: np.ndarray, rows: np.ndarray, y: np.ndarray, threshold: float
) -> float:
    """The caller's score of made-up predictions, of whose faults the caller need not hear."""
    with quietly():
        return float(
            np.nan_to_num(scorer.ask(probabilities, rows, y, None, threshold), nan=-np.inf)
        )


def wants_threshold(scorer: Scorer) -> bool:
    """Whether the caller's score is worse both for too low a cut and for too high a one."""
    if scorer.scoring is None or scorer.classes is None or len(scorer.classes) != 2:
        return False
    rows, truth = np.arange(scorer.rows.n_rows), scorer.as_outputs(scorer.rows.y)[:, 1]
    # A cut at 0.5 gets every row right. A low or a high one gets every second row of a class wrong.
    every_second = np.where(truth, truth.cumsum(), (1 - truth).cumsum()) % 2
    positive = 0.5 + (2 * truth - 1) * (0.4 - 0.2 * every_second)
    probabilities, y = np.c_[1 - positive, positive], scorer.rows.y
    low, right, high = (_score(scorer, probabilities, rows, y, cut) for cut in (0.2, 0.5, 0.8))
    if (low < right) != (high < right) and np.ptp(truth):
        warnings.warn(
            f"scoring={scorer.scoring!r} counts only one kind of error, so a cut at an extreme "
            "would be best. predict gives the likeliest class instead. To have a threshold "
            "chosen, use a score that weighs both kinds, such as 'f1' or fbeta_score.",
            stacklevel=5,
        )
    return bool(low < right and high < right)


def _calibrated(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The shift, and the change in slope, that make the logits fit the labels (Platt 1999)."""
    features, weights = np.c_[np.ones(len(logits)), logits], weights / weights.mean()

    def loss_and_gradient(change: np.ndarray) -> tuple[float, np.ndarray]:
        scores, pull = logits + features @ change, _PRECISION * change
        loss = pull @ change / 2 - weights @ log_expit((2 * truth - 1) * scores)
        return loss, pull + (weights * (expit(scores) - truth)) @ features

    return np.asarray(minimize(loss_and_gradient, np.zeros(2), jac=True).x)


def best_threshold(scorer: Scorer, predictions: np.ndarray, part: np.ndarray) -> float:
    """From some of the held-out rows. Of equally good cuts it takes the nearest to a half."""
    assert scorer.classes is not None
    truth = scorer.as_outputs(scorer.rows.y)[:, 1]
    if not len(part) or not np.ptp(truth[part]):
        return 0.5
    part = part[np.argsort(-predictions[part, 1], kind="stable")]
    logits, truth = logit(predictions[part, 1].clip(_NEAREST, 1 - _NEAREST)), truth[part]
    weights = scorer.callers_weights
    weights = np.ones(len(part)) if weights is None else weights[part]
    # Class weights have raised the odds by a known factor.
    in_fits = np.ones(len(part)) if scorer.rows.weights is None else scorer.rows.weights[part]
    known = logit(share := np.average(truth, weights=weights))
    known -= logit(np.average(truth, weights=in_fits))
    shift, steeper = _calibrated(logits + known, truth, weights)

    # Each made-up row stands for an equal share of the weight.
    n_rows = int(np.clip(_N_RARER / min(share, 1 - share), _FEWEST_ROWS, _MOST_ROWS))
    shares, levels = weights / weights.sum(), (np.arange(n_rows) + 0.5) / n_rows
    rows = part[shares.cumsum().searchsorted(levels)]
    logits = np.interp(levels, shares.cumsum() - shares / 2, logits)
    calibrated = expit(shift + (1 + steeper) * (logits + known))
    # A row is positive whenever the expected number of positives has grown by another one.
    labels = np.diff(calibrated.cumsum().round(), prepend=0)
    y, probabilities = scorer.classes[labels.astype(int)], expit(np.c_[-logits, logits])

    @cache
    def merit(cut: float) -> tuple[float, float]:
        return _score(scorer, probabilities, rows, y, expit(cut)), -abs(cut)

    cuts, step = np.linspace(logits[-1] - 1, logits[0] + 1, _N_COARSE, retstep=True)
    best = max([0.0, *cuts], key=merit)
    for move in step / 2.0 ** np.arange(1, _N_HALVINGS + 1):
        best = max(best, best - move, best + move, key=merit)
    return float(expit(best))


def crossed_thresholds(scorer: Scorer, predictions: np.ndarray, choices: list[Split]) -> np.ndarray:
    """A threshold for each held-out row, which other rows have chosen."""
    thresholds = np.empty(len(predictions))
    for others, own in choices:
        thresholds[own] = best_threshold(scorer, predictions, others)
    return thresholds
