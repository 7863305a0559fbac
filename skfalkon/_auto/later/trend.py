"""The slope of the target in time, as far as it has held up after earlier stretches."""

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
# A column moves with time if they correlate this closely, as a second date or a lagged total does.
_LEAST_CORRELATION = 0.9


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


def trend_of(
    X: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    place: int,
    stretches: np.ndarray,
    link: str,
) -> np.ndarray:
    """Each target's slope on the time at `place`, in the scores that go into the `link`.

    It is the slope in a ridge fit of all the columns. Each class is a target of zeros and ones.
    """
    some = np.random.default_rng(0).permutation(len(X))[:_MOST_ROWS]
    X, targets, weights = X[some], targets[some], weights[some] / weights.mean()
    stretches = np.unique(stretches[some], return_inverse=True)[1]
    if stretches.max() < 2:
        return np.zeros(targets.shape[1])
    mean = np.average(targets, 0, weights)
    units = abs(targets - mean).max(axis=0).clip(1e-300)
    targets, times = (targets - mean) / units, X[:, [place]]
    design = np.c_[times, _features(X - times * drift_of(X, place), targets)]
    coef = _ridge(design, targets, weights)
    share = _share_that_holds(design, targets, weights, stretches)
    if link == "identity":
        return np.asarray(units * coef[0] * share)
    slope = units * coef[0] * share.clip(max=1)  # The other links speed growth up by themselves.
    # A change of the score moves a count in proportion to its mean, and a probability in
    # proportion to the variance that is left.
    if link == "log":
        return np.asarray(slope / mean.clip(1e-300))
    variance = units**2 * np.average(np.square(targets - design @ coef), 0, weights)
    return np.asarray(slope * (1 - mean) / variance.clip(1e-3))
