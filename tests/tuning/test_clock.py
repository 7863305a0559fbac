"""A clock shares out its time, and moves one bar for all its tasks."""

import math
from types import SimpleNamespace

import pytest

from skfalkon._tuning import clock as module
from skfalkon._tuning.clock import Clock


@pytest.fixture
def now(monkeypatch):
    """The time, which moves only when a test sets it."""
    now = SimpleNamespace(seconds=100.0)
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def test_shares_are_of_the_time_that_is_left(now):
    whole = Clock(10)
    now.seconds += 2
    half, early = whole.share(0.5), whole.less(3)
    assert (whole.left, half.left, early.left) == (8, 4, 5)
    now.seconds += 4
    assert half.expired and not whole.expired and (whole.elapsed, half.elapsed) == (6, 4)
    assert whole.allows(4) and not whole.allows(4.5)


def test_without_a_limit_no_share_runs_out(now):
    part = Clock().share(0.01).less(1e9)
    now.seconds += 1e9
    assert part.left == math.inf and not part.expired


def test_a_phase_shows_its_loss_however_short_it_is(capsys):
    clock = Clock()
    with clock.showing(verbose=1), (task := clock.task("fold 1")).phase("descent", 0.25):
        for _ in range(100):  # More ticks than it expected must not pass the phase's end.
            task.share(0.5).tick(math.log(3))
    shown = capsys.readouterr().err.split("\r")
    assert any(" 25%" in line and "fold 1: descent, loss=3" in line for line in shown)
    assert "100%" in shown[-1]


def test_the_time_left_follows_the_work_that_is_expected(now, capsys):
    def shown():
        with clock.task("", 0).phase("", 0):
            return capsys.readouterr().err.split("\r")[-1]

    clock = Clock(100)
    with clock.showing(verbose=1):
        first, second = clock.task("first", 1), clock.task("second", 3)
        assert "<?]" in shown()
        with first.phase("", 1.0):
            now.seconds += 10
        assert shown().startswith(" 25%") and "<00:30]" in shown()
        second.expect(7)  # More work makes it wait longer, but does not move it back.
        with second.phase("", 1 / 7):
            now.seconds += 10
        assert shown().startswith(" 36%") and "<01:00]" in shown()
        second.expect(1000)
        with second.phase("", 0.1):
            now.seconds += 60
        assert "<00:20]" in shown()  # It never promises more than the limit leaves.
