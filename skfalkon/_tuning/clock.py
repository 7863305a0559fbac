"""The time that a tuning has left, and its progress bar. No other part of it reads the time."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .._estimators.fitting.progress import Bar

_FORMAT = "{percentage:3.0f}%|{bar:12}| {n:.1f}/{total} [{elapsed}<{remaining}] {desc}{postfix}"


@dataclass
class _Stretch:
    """One task's part of the bar, which is `size` tasks long. The bar may be None."""

    bar: Bar | None = None
    label: str = ""
    size: float = 1.0
    #: The share of the task that is done, the share at which its phase ends, and its ticks.
    done: float = 0.0
    end: float = 0.0
    n_ticks: int = 1

    def move_to(self, done: float) -> None:
        if self.bar is not None:
            self.bar.update(min(self.size * (done - self.done), self.bar.total - self.bar.n))
        self.done = done


class Clock:
    """Starts when it is made, and runs out after so many seconds.

    A clock that is made from another has its own time, but moves the same bar.
    """

    def __init__(self, seconds: float = math.inf) -> None:
        self._began, self._seconds, self._stretch = time.monotonic(), seconds, _Stretch()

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
        clock._stretch = self._stretch
        return clock

    def share(self, share: float) -> "Clock":
        """A clock for this share of the time that is left."""
        return self.limit(share * self.left)

    def less(self, seconds: float) -> "Clock":
        """A clock that runs out so many seconds sooner, to keep them for later work."""
        return self.limit(self.left - seconds)

    @contextmanager
    def showing(self, n_tasks: int, verbose: int) -> Iterator[None]:
        """If `verbose`, show a bar for so many tasks while the block runs."""
        if not verbose:
            yield
            return
        # The time left comes from the mean rate, since the phases move at very different ones.
        with Bar(total=n_tasks, bar_format=_FORMAT, smoothing=0, miniters=0) as bar:
            self._stretch.bar = bar
            yield
            bar.update(n_tasks - bar.n)  # Some tasks may have been left out.

    @property
    def is_showing(self) -> bool:
        return self._stretch.bar is not None

    def task(self, label: str, size: float = 1.0) -> "Clock":
        """The same time, for work that has a part of the bar to itself."""
        clock = copy.copy(self)
        clock._stretch = _Stretch(self._stretch.bar, label, size)
        return clock

    @contextmanager
    def phase(self, name: str, share: float, n_ticks: int = 20) -> Iterator[None]:
        """A `share` of the task, in which `tick` is expected to be called about `n_ticks` times."""
        stretch = self._stretch
        stretch.end, stretch.n_ticks = min(1.0, stretch.done + share), n_ticks
        if stretch.bar is not None:
            stretch.bar.set_postfix_str("", refresh=False)
            stretch.bar.set_description_str(f"{stretch.label}: {name}")
        yield
        stretch.move_to(stretch.end)
        if stretch.bar is not None:  # A short phase may end before the bar has shown its loss.
            stretch.bar.refresh()

    def tick(self, log_loss: float | None = None) -> None:
        """Move a share of the rest of the phase, so that the bar never stops on extra ticks."""
        stretch = self._stretch
        if stretch.bar is not None and log_loss is not None:
            stretch.bar.set_postfix(loss=math.exp(min(log_loss, 700)), refresh=False)
        stretch.move_to(stretch.done + (stretch.end - stretch.done) * 2 / (stretch.n_ticks + 2))

    def close(self) -> None:
        """Mark the task as done."""
        self._stretch.move_to(1.0)
