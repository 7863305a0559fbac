"""The order of the fall-backs, and when each is worth a try."""

import pytest
from torch import float32, float64

from skfalkon._solvers.strategies import Shortfall, Strategy, may_cure, strategy_order

ROUGH, PLAIN, WHITENED = (
    Strategy(t, False, w) for t, w in ((float32, 0), (float64, 0), (float64, 1))
)
ROUGH_DUAL, DUAL = Strategy(float32, True, False), Strategy(float64, True, False)


@pytest.mark.parametrize(
    ("dtype", "facts", "expected"),
    [
        (float32, "may_widen can_whiten", [ROUGH, PLAIN, WHITENED]),
        (float32, "may_widen", [ROUGH, PLAIN]),
        (float32, "can_whiten small", [ROUGH, Strategy(float32, False, True)]),
        (float32, "may_widen can_whiten dual", [ROUGH_DUAL, DUAL, WHITENED]),
        (float64, "may_widen can_whiten small", [WHITENED]),
        (float64, "dual", [DUAL, PLAIN]),
    ],
)
def test_the_order(dtype, facts, expected):
    names = "may_widen", "dual", "small", "can_whiten"
    assert strategy_order(dtype, **{name: name in facts for name in names}) == expected


@pytest.mark.parametrize(
    ("current", "following", "cured"),
    [
        (ROUGH, PLAIN, "NOISY_PREDICTIONS JITTER STALLED"),
        (PLAIN, WHITENED, "JITTER"),
        (ROUGH_DUAL, ROUGH, "JITTER"),
    ],
)
def test_what_a_fall_back_cures(current, following, cured):
    assert [s.name for s in Shortfall if may_cure(s, current, following)] == cured.split()
