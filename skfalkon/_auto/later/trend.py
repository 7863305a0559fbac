"""How the target's level moves in time: its slope, and how long its past tells of its future."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

# A slope is a single number, so this many rows fix it, and this many features remove enough noise.
_MOST_ROWS, _MOST_FEATURES = 20_000, 300
# A column with many values gets a ramp from each of these quantiles, so that its effect may bend.
_BENDS = np.arange(1, 8) / 8
# The penalty for each row. The slope is spared it, and so takes what columns share with time.
_PENALTY = 1e-3
# The slope is tried from these shares of the stretches, on the second share of them that follows.
_ORIGINS, _AHEAD = (0.5, 0.6, 0.7, 0.8, 0.9), 0.25
# The level that a trial starts from is that of this share of the stretches before it.
_RECENT = 0.12
# A slope may be raised by up to this factor, where all the trials agree that growth is speeding up.
_STEEPEST = 2.0
# A level is predicted by the mean of one of these shares of the stretches before it, and for this
# many stretches ahead.
MEMORIES, _N_PREDICTED = (0.5, 0.25, 0.12, 0.04), 3
# A column moves with time if they correlate this closely, as a second date or a lagged total does.
_LEAST_CORRELATION = 0.9


class Trend(NamedTuple):
    #: Each target's slope, in the scores that go into the link.
    slope: np.ndarray
    #: The share of the training span whose mean says most of what comes after it.
    memory: float


def drift_of(X: np.ndarray, place: int) -> np.ndarray:
    """How far each column moves when the time at `place` moves by 1. For most that is 0."""
    times = X[:, place] - X[:, place].mean()
    slopes = times @ X / (times @ times or 1)
    moves = abs(slopes) * times.std() > _LEAST_CORRELATION * X.std(axis=0)
    return np.where(moves & (np.ptp(X, axis=0) > 0), slopes, 0)


def _features(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The columns, and ramps of them, starting with those that go with the targets most."""
    X = X[:, X.std(axis=0) > 1e-9]
    strength = np.square(targets.T @ ((X - X.mean(axis=0)) / X.std(axis=0))).sum(axis=0)
    X = X[:, np.argsort(-strength)[:_MOST_FEATURES]]
    blocks, room = [np.ones((len(X), 1)), X], _MOST_FEATURES - X.shape[1]
    for column in X.T:
        bends = np.setdiff1d(np.quantile(column, _BENDS), [column.min(), column.max()])
        if (room := room - len(bends)) < 0:
            break
        blocks.append(np.maximum(column[:, None] - bends, 0))
    return np.hstack(blocks)


def _ridge(design: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The coefficients. The first two, of the time and the constant, are all but unpenalised."""
    penalties = np.full(design.shape[1], _PENALTY * weights.sum())
    penalties[:2] *= 1e-6
    weighted = design.T * weights
    factor = scipy.linalg.cho_factor(weighted @ design + np.diag(penalties))
    return np.asarray(scipy.linalg.cho_solve(factor, weighted @ targets))


def _share_that_holds(
    design: np.ndarray, targets: np.ndarray, weights: np.ndarray, stretches: np.ndarray
) -> np.ndarray:
    """For each target, the share of the change that earlier slopes promised which then came."""
    count, promised, came = stretches.max() + 1, [], []
    for origin in np.unique(np.clip(np.round(np.multiply(_ORIGINS, count)), 2, count - 1)):
        past, recent = stretches < origin, stretches >= origin - max(1, _RECENT * count)
        ahead = ~past & (stretches < origin + _AHEAD * count)
        coef = _ridge(design[past], targets[past], weights[past])
        levels = np.c_[design[:, 0], targets - design[:, 1:] @ coef[1:]]
        changes = levels[ahead] - np.average(levels[past & recent], 0, weights[past & recent])
        promise, shares = changes[:, :1] * coef[0], weights[ahead, None] / weights.sum()
        promised.append((shares * promise**2).sum(axis=0))
        came.append((shares * promise * changes[:, 1:]).sum(axis=0))
    total = np.sum(promised, axis=0) + 1e-300
    share = np.sum(came, axis=0) / total
    # The more the origins disagree, the less of that share is believed (James and Stein).
    variance = np.square((np.array(came) - share * promised) / total).sum(axis=0)
    believed = np.clip(share - variance / np.maximum(share, 1e-9), 0, 1)
    return np.asarray(np.maximum(believed, np.minimum(share - 2 * np.sqrt(variance), _STEEPEST)))


def _memory_of(residuals: np.ndarray, weights: np.ndarray, stretches: np.ndarray) -> float:
    """It is long if the stretches' levels are noise, and short if a change of level lasts."""
    sums = [np.bincount(stretches, weights * column) for column in residuals.T]
    levels = np.transpose(sums / np.bincount(stretches, weights))

    def error(memory: float) -> float:
        n_past = max(1, round(memory * len(levels)))
        return sum(
            np.square(levels[k : k + _N_PREDICTED] - levels[max(0, k - n_past) : k].mean(0)).sum()
            for k in range(1, len(levels))
        )

    return min(MEMORIES, key=error)


def trend_of(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    place: int,
    stretches: np.ndarray,
    link: str,
) -> Trend:
    """The slope on the time at `place` is that in a ridge fit of all the columns.

    Each class is a target of zeros and ones.
    """
    some = np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS]
    X, targets, weights = X[some], targets[some], weights[some] / weights.mean()
    stretches = np.unique(stretches[some], return_inverse=True)[1]
    if stretches.max() < 2:
        return Trend(np.zeros(targets.shape[1]), MEMORIES[-1])
    mean = np.average(targets, 0, weights)
    units = abs(targets - mean).max(axis=0).clip(1e-300)
    targets, times = (targets - mean) / units, X[:, [place]]
    design = np.c_[times, _features(X - times * drift_of(X, place), targets)]
    coef = _ridge(design, targets, weights)
    share, residuals = (
        _share_that_holds(design, targets, weights, stretches),
        targets - design @ coef,
    )
    slope = units * coef[0] * share
    if link == "log":  # A change of the score moves a count in proportion to its level.
        recent = stretches >= (1 - _RECENT) * stretches.max()
        level = mean + units * np.average(targets[recent], 0, weights[recent]).clip(0)
        slope /= level.clip(1e-300)
    elif link == "logit":  # It moves a probability in proportion to the variance that is left.
        variance = units**2 * np.average(np.square(residuals), 0, weights)
        slope *= (1 - mean) / variance.clip(1e-3) / share.clip(min=1)
    return Trend(slope, _memory_of(residuals + times * coef[0] * (1 - share), weights, stretches))
