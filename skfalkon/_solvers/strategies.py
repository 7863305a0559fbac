"""The ways to solve a problem, in the order in which they are tried."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import torch


@dataclass(frozen=True)
class Strategy:
    """The precision of the kernel entries, and the form of the equations.

    `dual` solves with K + alpha·W⁻¹, which needs every row to be a centre. `whiten` takes the
    normal equations of better conditioned features, at twice the cost.
    """

    dtype: torch.dtype
    dual: bool
    whiten: bool


class Shortfall(Enum):
    """Why a solution cannot be trusted."""

    OUT_OF_ITERATIONS = auto()
    #: The coefficients are right, but so large that rounding shows in the predictions.
    NOISY_PREDICTIONS = auto()
    #: A factorisation needed so much jitter that it shows in the objective.
    JITTER = auto()
    #: Rounding kept the iterations from converging.
    STALLED = auto()


def strategy_order(
    dtype: torch.dtype, may_widen: bool, dual: bool, small: bool, can_whiten: bool
) -> list[Strategy]:
    """From the cheapest strategy to the most robust: float64 comes next, and whitening last."""
    order = [Strategy(dtype, dual, small and can_whiten and dtype == torch.float64)]
    if may_widen:
        order.append(replace(order[-1], dtype=torch.float64))
    order.append(replace(order[-1], dual=False, whiten=can_whiten))
    return list(dict.fromkeys(order))


def may_cure(shortfall: Shortfall, current: Strategy, following: Strategy) -> bool:
    """Whether the next strategy is worth a try."""
    if following.dtype != current.dtype:
        return shortfall != Shortfall.OUT_OF_ITERATIONS
    # Where K is singular, the dual's coefficients are huge and the normal equations' are not.
    return shortfall == Shortfall.JITTER or (current.dual and current.dtype == torch.float64)
