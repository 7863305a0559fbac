"""Walks from a descent's alpha and kernel width to the neighbours that do better at the real size.

A minibatch has fewer rows and centres than the real problem, so it prefers a wider kernel and
another alpha.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._kernels.kernels import Kernel, Matern
from .._validation import Verdict

#: What gamma and alpha are multiplied by.
Factors = tuple[float, float]
UNCHANGED: Factors = 1.0, 1.0
#: The verdict on a trial that failed, or that there was no time for.
FAILED = Verdict(-math.inf, math.inf)
#: On a few hundred test rows, a smaller share of the loss than this is often gained by chance.
CLEAR_GAIN = 0.02
# The loss is flat near its minimum, so it takes steps this large to change it clearly. Alpha's is
# within the reach of one preconditioner, and gamma's depends on the power of the distance.
_ALPHA_STEP, _GAMMA_STEPS = 3.4, {1: 2.0, 2: 2.5}
# This many steps change alpha 1500-fold, which is more than a descent is ever off by.
_MOST_MOVES = 6


def climb(
    judge: Callable[[int], Verdict],
    first: Verdict,
    least_gain: float = CLEAR_GAIN,
    least_far_down: float = 0.0,
    directions: tuple[int, ...] = (1, -1),
) -> tuple[float, Verdict]:
    """Walk from the place 0 while each step gains. Returns the best place and its verdict.

    Higher places are better conditioned, and so cheaper to fit. They are tried first, and win near
    ties. After the first step down, each further one must also gain `least_far_down`.
    """
    verdicts, gains, best = {0: first}, {0: 0.0}, 0
    for direction in directions:
        for place in range(direction, direction * (_MOST_MOVES + 1), direction):
            verdicts[place] = judge(place)
            gains[place] = verdicts[place].gain_over(first)
            needed = max(least_gain, least_far_down) if place < -1 else least_gain
            if not gains[place] > gains[best] + needed:
                break
            best = place
        # Unless a step up clearly loses, a step down will not gain.
        if gains.get(1, 0.0) >= -least_gain:
            break
    if gains.get(best + 1, -math.inf) >= gains[best]:
        best += 1
    left, right = gains.get(best - 1, math.nan), gains.get(best + 1, math.nan)
    bend = 2 * gains[best] - left - right
    if math.isfinite(bend) and bend > least_gain and left <= gains[best]:
        # This is the top of the parabola through the best place and its two neighbours.
        return best + (right - left) / (2 * bend), verdicts[best]
    return best, verdicts[best]


def alpha_power(kernel: Kernel) -> float:
    """A wide Matérn kernel depends only on gamma^nu / alpha, so alpha moves as this power."""
    return kernel.nu if isinstance(kernel, Matern) else 1.0


class Ways(NamedTuple):
    """The directions that a walk may take from its start, in the order in which it tries them."""

    alpha: tuple[int, ...] = (1, -1)
    gamma: tuple[int, ...] = (1, -1)


def best_factors(
    judge: Callable[[Factors], Verdict],
    kernel: Kernel,
    learn: frozenset[str],
    least_gain: float,
    ways: Ways,
) -> Factors:
    """The factors that `judge` prefers, on those of gamma and alpha that are in `learn`."""
    gamma_factor, alpha_factor, best = 1.0, 1.0, judge(UNCHANGED)
    if not (math.isfinite(best.score) or math.isfinite(best.loss)):
        return UNCHANGED
    if "alpha" in learn:
        place, best = climb(
            lambda k: judge((1.0, _ALPHA_STEP**k)), best, least_gain, 0.0, ways.alpha
        )
        alpha_factor = _ALPHA_STEP**place
    if "gamma" in learn:
        power, start = alpha_power(kernel) * ("alpha" in learn), alpha_factor
        step = _GAMMA_STEPS[kernel.power]
        # Ever wider kernels gain ever less, while their fits need more digits and more time.
        place, _ = climb(
            lambda k: judge((step**k, start * step ** (k * power))),
            best,
            least_gain,
            least_far_down=CLEAR_GAIN,
            directions=ways.gamma,
        )
        gamma_factor = step**place
        alpha_factor *= gamma_factor**power
    return gamma_factor, alpha_factor
