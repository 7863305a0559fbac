"""The time that a tuning has left, and its progress bar. No other part of it reads the time."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._estimators.fitting.progress import Bar

_FORMAT = "{percentage:3.0f}%|{bar:12}| [{elapsed}<{unit}] {desc}{postfix}"
# The first moments are mostly set-up. So the time left is shown once this share of work is done.
_ENOUGH_TO_TELL = 0.04


class _Progress:
    """The work that is done and the work that is expected, in any one unit, and their bar."""

    def __init__(self, bar: Bar, whole: "Clock") -> None:
        self.bar, self._whole, self._stopwatch = bar, whole, Clock()
        self._done = self.expected = 0.0

    def advance(self, work: float) -> None:
        """Move by the work's share of what is expected, so that new work never moves it back."""
        share = work / self.expected if work < self.expected else float(work > 0)
        self._done, self.expected = self._done + work, self.expected - work
        if self._done > _ENOUGH_TO_TELL * (self._done + self.expected):
            seconds = self._stopwatch.elapsed * self.expected / self._done
            self.bar.unit = self.bar.format_interval(max(0, min(seconds, self._whole.left)))
        self.bar.update(share * (self.bar.total - self.bar.n))


@dataclass
class _Task:
    """One task's part of the work, which is `size` units. Without a bar there is no `progress`."""

    progress: _Progress | None = None
    label: str = ""
    size: float = 0.0
    #: The share of the task that is done, the share at which its phase ends, and a tick's share.
    done: float = 0.0
    end: float = 0.0
    tick: float = 0.0

    def move_to(self, done: float) -> None:
        if self.progress is not None:
            self.progress.advance(self.size * (done - self.done))
        self.done = done


class Clock:
    """Starts when it is made, and runs out after so many seconds.

    A clock that is made from another has its own time, but moves the same bar.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self._began, self._seconds, self._task = time.monotonic(), seconds, _Task()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        """It is infinite without a limit, and negative once the limit has passed."""
        return self._seconds - self.elapsed

    @property
    def expired(self) -> bool:
        return self.left <= 0

    def allows(self, seconds: float) -> bool:
        """Whether work of so many seconds would end in time."""
        return seconds <= self.left

    def limit(self, seconds: float) -> "Clock":
        """A clock for so many seconds from now."""
        clock = Clock(seconds)
        clock._task = self._task
        return clock

    def share(self, share: float) -> "Clock":
        """A clock for this share of the time that is left."""
        return self.limit(share * self.left)

    def less(self, seconds: float) -> "Clock":
        """A clock that runs out so many seconds sooner, to keep them for later work."""
        return self.limit(self.left - seconds)

    @contextmanager
    def showing(self, verbose: int) -> Iterator[None]:
        """If `verbose`, show a bar while the block runs. It covers the tasks made within."""
        if not verbose:
            yield
            return
        with Bar(total=100, bar_format=_FORMAT, unit="?", miniters=0) as bar:
            self._task.progress = _Progress(bar, self)
            yield
            bar.unit = bar.format_interval(0)
            bar.update(bar.total - bar.n)

    @property
    def is_showing(self) -> bool:
        return self._task.progress is not None

    def task(self, label: str, size: float = 1.0) -> "Clock":
        """The same time, for work of this size. The bar expects it from now on."""
        clock = copy.copy(self)
        clock._task = _Task(self._task.progress, label)
        clock.expect(size)
        return clock

    def expect(self, size: float) -> None:
        """Say how much work the task has left. The shares of later phases are shares of that."""
        task = self._task
        if task.progress is not None:
            task.progress.expected += size - task.size * (1 - task.done)
        task.size, task.done, task.end = size, 0.0, 0.0

    @contextmanager
    def phase(self, name: str, share: float, n_ticks: int = 20) -> Iterator[None]:
        """A `share` of the task, in which `tick` is expected to be called about `n_ticks` times."""
        task = self._task
        task.end, task.tick = min(1.0, task.done + share), share / n_ticks
        if task.progress is not None:
            task.progress.bar.set_postfix_str("", refresh=False)
            task.progress.bar.set_description_str(f"{task.label}: {name}")
        yield
        task.move_to(task.end)
        if task.progress is not None:  # A short phase may end before the bar has shown its loss.
            task.progress.bar.refresh()

    def tick(self, log_loss: float | None = None) -> None:
        """Move on. Near the phase's end the moves shrink, so that extra ticks still show."""
        task = self._task
        if task.progress is not None and log_loss is not None:
            task.progress.bar.set_postfix(loss=math.exp(min(log_loss, 700)), refresh=False)
        task.move_to(task.done + min(task.tick, (task.end - task.done) / 4))

    def close(self) -> None:
        """Mark the task as done."""
        self._task.move_to(1.0)
