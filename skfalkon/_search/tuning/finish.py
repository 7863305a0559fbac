"""Corrects alpha and the kernel's width at the estimator's real size.

A minibatch has fewer rows and centres than the real problem, so it prefers a wider
kernel and another alpha.
"""

import copy
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._data import LocalRows, Rows
from ..._data.structure import Split
from ..._estimators import BaseFalkon, fitted_copy
from ..._estimators.fitting import Data, Parameters, Training
from ..._estimators.input import Task
from ..._kernels.kernels import Kernel, Matern
from .hyperparameters import Hyperparameters


class Verdict(NamedTuple):
    """The caller's score, where higher is better, and a smooth loss for when that cannot tell.

    Scores that are no further apart than `resolution` count as equal.
    """

    score: float
    loss: float = math.nan
    resolution: float = 0.0

    def gain_over(self, first: "Verdict") -> float:
        """The share of the way to a perfect score, which is 1, or 0 for a negated loss."""
        if abs(self.score - first.score) > first.resolution:
            room = 1 - first.score if 0 < first.score <= 1 else abs(first.score)
            return (self.score - first.score) / max(room, first.resolution, 1e-300)
        return 1 - self.loss / first.loss if first.loss > 0 else 0.0


# Judges a fitted model on some of the rows.
Judge = Callable[[BaseFalkon, np.ndarray], Verdict]
# What gamma and alpha are multiplied by.
Factors = tuple[float, float]
FAILED = Verdict(-math.inf, math.inf)
_LEAST_GAIN = 0.02
_ALPHA_STEP, _GAMMA_STEP = 4.0, 2.5
_MOST_MOVES = 6
_TRIAL_TOL = 4e-3


class RealFits:
    """Fits of a model to some rows. Those that differ only in alpha share their set-up."""

    def __init__(self, model: BaseFalkon, rows: Rows, task: Task) -> None:
        self._model = copy.copy(model).set_params(tol=max(model.tol, _TRIAL_TOL))
        self._data = Data.of(
            rows, task, model.fit_intercept, all_rows=Parameters.of(model).all_rows
        )
        self._training: Training | None = None
        self._gamma_factor = math.nan

    def release(self) -> None:
        """Free the matrices."""
        self._training = None

    def fit(
        self, values: dict[str, Any], gamma_factor: float, test_rows: LocalRows | None = None
    ) -> BaseFalkon:
        """The model under these values, whose kernel is the last one's if `gamma_factor` is.

        See `Training.trial` for `test_rows`.
        """
        parameters = Parameters.of(self._model.set_params(**values))
        training, self._training = self._training, None  # After a failure, it starts afresh.
        if training is None or gamma_factor != self._gamma_factor:
            del training  # Frees its matrices before the next are made.
            training = Training(parameters, self._data)
        fit = training.trial(parameters.alphas(self._data.rows.n_targets), test_rows)
        self._training, self._gamma_factor = training, gamma_factor
        return fitted_copy(self._model, training, fit)


def _climb(
    judge: Callable[[int], Verdict],
    first: Verdict,
    least_gain: float = _LEAST_GAIN,
    least_far_down: float = 0.0,
    directions: tuple[int, ...] = (1, -1),
) -> tuple[float, Verdict]:
    """Walk from 0 while that gains something. Returns the best place and its verdict.

    Higher places are better conditioned, and so cheaper to fit: they win near ties. Past the first
    step down, each must also gain `least_far_down`.
    """
    verdicts, gains, best = {0: first}, {0: 0.0}, 0
    for direction in directions:
        for place in range(direction, direction * (_MOST_MOVES + 1), direction):
            verdicts[place] = judge(place)
            gains[place] = verdicts[place].gain_over(first)
            if not gains[place] > gains[best] + max(least_gain, least_far_down * (place < -1)):
                break
            best = place
        if gains[1] >= -least_gain:  # Flat or rising: the other way has nothing.
            break
    if gains.get(best + 1, -math.inf) >= gains[best]:
        best += 1
    left, right = gains.get(best - 1, math.nan), gains.get(best + 1, math.nan)
    bend = 2 * gains[best] - left - right
    if math.isfinite(bend) and bend > least_gain and left <= gains[best]:
        return best + (right - left) / (2 * bend), verdicts[best]  # The top of their parabola.
    return best, verdicts[best]


def _mean(verdicts: list[Verdict]) -> Verdict:
    """Over the splits that could be scored. A row counts for less in a mean over several."""
    scored = [verdict for verdict in verdicts if not math.isnan(verdict.score)] or verdicts
    score, loss, resolution = np.mean(scored, axis=0).tolist()
    return Verdict(score, loss, resolution / len(scored))


def best_factors(
    score: Callable[[float, float], Verdict],
    kernel: Kernel,
    of_gamma: bool,
    of_alpha: bool,
    least_gain: float = _LEAST_GAIN,
    all_rows: bool = False,
) -> Factors:
    """The factors that `score` prefers, on gamma and on alpha if those may move.

    A wider kernel helps a few centres to reach the rows between them. With `all_rows` as centres,
    where each trial is dear, it is not tried.
    """
    gamma_factor, alpha_factor, best = 1.0, 1.0, score(1.0, 1.0)
    if not (math.isfinite(best.score) or math.isfinite(best.loss)):
        return 1.0, 1.0
    if of_alpha:
        place, best = _climb(lambda k: score(1.0, _ALPHA_STEP**k), best, least_gain)
        alpha_factor = _ALPHA_STEP**place
    if of_gamma:
        # A wide Matérn kernel depends on gamma^nu / alpha alone, so follow that ridge.
        power, start = of_alpha * (kernel.nu if isinstance(kernel, Matern) else 1.0), alpha_factor
        # Far down that ridge the gains fade, while every fit needs more digits and time.
        place, _ = _climb(
            lambda k: score(_GAMMA_STEP**k, start * _GAMMA_STEP ** (k * power)),
            best,
            least_gain,
            least_far_down=_LEAST_GAIN,
            directions=(1,) if all_rows else (1, -1),
        )
        gamma_factor = _GAMMA_STEP**place
        alpha_factor *= gamma_factor**power
    return gamma_factor, alpha_factor


def finish(
    values: Hyperparameters,
    as_params: Callable[[Hyperparameters], dict[str, Any]],
    model: BaseFalkon,
    rows: LocalRows,
    task: Task,
    splits: list[Split],
    judge: Judge,
    deadline: float,
) -> Factors:
    """The factors on gamma and on alpha that score best."""
    trials = [(RealFits(model, rows.take(train), task), test) for train, test in splits]

    def score(gamma_factor: float, alpha_factor: float) -> Verdict:
        if time.monotonic() >= deadline:
            return FAILED
        params = as_params(values.rescaled(gamma_factor, alpha_factor))
        try:
            return _mean(
                [
                    judge(fits.fit(params, gamma_factor, rows.take(test)), test)
                    for fits, test in trials
                ]
            )
        except (FloatingPointError, np.linalg.LinAlgError):
            return FAILED

    moving = values.scale.learned, values.penalty.learned
    return best_factors(score, values.space.kernel, *moving, all_rows=Parameters.of(model).all_rows)
