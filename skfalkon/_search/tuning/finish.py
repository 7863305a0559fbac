"""Corrects alpha and the kernel's width at the estimator's real size.

A minibatch has fewer rows and centres than the real problem, so it prefers a wider
kernel and another alpha.
"""

import copy
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._data import LocalRows
from ..._estimators import BaseFalkon, fitted_copy
from ..._estimators.fitting import Data, Parameters, Training
from ..._estimators.input import Task
from ..._kernels.kernels import Matern
from .hyperparameters import Hyperparameters
from .splits import Split

# Scores a fitted model on some of the rows; higher is better.
Judge = Callable[[BaseFalkon, np.ndarray], float]
_ALPHA_STEP, _GAMMA_STEP = 4.0, 2.5
_MOST_MOVES = 6
_TRIAL_TOL = 4e-3


class _Trials:
    """Real fits on one split. Those that differ only in alpha share their set-up."""

    def __init__(
        self, model: BaseFalkon, rows: LocalRows, task: Task, split: Split, judge: Judge
    ) -> None:
        self._model, self._judge, self._test = copy.copy(model), judge, split[1]
        self._model.set_params(tol=max(model.tol, _TRIAL_TOL))
        self._data = Data.of(rows.take(split[0]), task, model.fit_intercept)
        self._test_rows = rows.take(split[1])
        self._training: Training | None = None

    def score(self, values: dict[str, Any], same_kernel: bool) -> float:
        parameters = Parameters.of(self._model.set_params(**values))
        if self._training is None or not same_kernel:
            self._training = None  # Frees its matrices before the next are made.
            self._training = Training(parameters, self._data)
        fit = self._training.trial(parameters.alphas(self._data.rows.n_targets), self._test_rows)
        return self._judge(fitted_copy(self._model, self._training, fit), self._test)


def _climb(score: Callable[[int], float], first: float) -> tuple[float, float]:
    """Walk from 0 while that gains something. Returns the best place and its score.

    Higher places are better conditioned, and so cheaper to fit: they win near ties.
    """
    scores, best = {0: first}, 0
    # A gain counts from a fiftieth of the distance to a perfect score, which is 1 for
    # scores such as accuracy and 0 for negated losses.
    margin = 0.02 * (1 - first if 0 < first <= 1 else abs(first))
    for direction in (1, -1):
        for place in range(direction, direction * (_MOST_MOVES + 1), direction):
            scores[place] = score(place)
            if not scores[place] > scores[best] + margin:
                break
            best = place
        if scores[1] >= first - margin:  # Flat or rising: the other way has nothing.
            break
    if scores.get(best + 1, -math.inf) >= scores[best]:
        best += 1
    left, right = scores.get(best - 1, math.nan), scores.get(best + 1, math.nan)
    bend = 2 * scores[best] - left - right
    if math.isfinite(bend) and bend > margin and left <= scores[best]:  # The top of their parabola.
        return best + (right - left) / (2 * bend), scores[best]
    return best, scores[best]


def finish(
    values: Hyperparameters,
    as_params: Callable[[Hyperparameters], dict[str, Any]],
    model: BaseFalkon,
    rows: LocalRows,
    task: Task,
    splits: list[Split],
    judge: Judge,
    deadline: float,
) -> tuple[float, float]:
    """The factors on gamma and on alpha that score best."""
    trials = [_Trials(model, rows, task, split, judge) for split in splits]
    current = math.nan

    def score(gamma_factor: float, alpha_factor: float) -> float:
        nonlocal current
        if time.monotonic() >= deadline:
            return -math.inf
        params = as_params(values.rescaled(gamma_factor, alpha_factor))
        same_kernel, current = gamma_factor == current, gamma_factor
        try:
            scores = [trial.score(params, same_kernel) for trial in trials]
        except (FloatingPointError, np.linalg.LinAlgError):
            current = math.nan
            return -math.inf
        scores = [each for each in scores if not math.isnan(each)]
        return float(np.mean(scores)) if scores else math.nan

    gamma_factor, alpha_factor, best = 1.0, 1.0, score(1.0, 1.0)
    if not math.isfinite(best):
        return 1.0, 1.0
    if values.penalty.learned:
        place, best = _climb(lambda k: score(1.0, _ALPHA_STEP**k), best)
        alpha_factor = _ALPHA_STEP**place
    if values.scale.learned:
        # A wide Matérn kernel depends on gamma^nu / alpha alone, so follow that ridge.
        follows = values.penalty.learned
        power = follows * (
            values.space.kernel.nu if isinstance(values.space.kernel, Matern) else 1.0
        )
        start = alpha_factor
        place, _ = _climb(lambda k: score(_GAMMA_STEP**k, start * _GAMMA_STEP ** (k * power)), best)
        gamma_factor = _GAMMA_STEP**place
        alpha_factor *= gamma_factor**power
    return gamma_factor, alpha_factor
