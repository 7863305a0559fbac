"""The progress of a search, whose bar counts tasks: a grid point on a split is one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..._estimators.fitting.progress import ON_ITERATION, Bar

_FORMAT = "{percentage:3.0f}%|{bar:12}| {n:.1f}/{total} [{elapsed}<{remaining}] {desc}{postfix}"


def task_bar(n_tasks: int) -> Bar:
    # The time left comes from the mean rate, since the phases move at very different ones.
    return Bar(total=n_tasks, bar_format=_FORMAT, smoothing=0, miniters=0)


class Tracker:
    """Moves a bar through one task of this `size`, which `label` names. The bar may be None."""

    def __init__(self, bar: Bar | None = None, label: str = "", size: float = 1.0) -> None:
        self._bar, self._label, self._size = bar, label, size
        # The task's share that is done, where the phase ends, and the ticks that it expects.
        self._done, self._end, self._n_ticks = 0.0, 0.0, 1

    def _move_to(self, done: float) -> None:
        if self._bar is not None:
            self._bar.update(min(self._size * (done - self._done), self._bar.total - self._bar.n))
        self._done = done

    @contextmanager
    def phase(self, name: str, share: float, n_ticks: int = 20) -> Iterator[None]:
        """A `share` of the task. Each iteration of a fit in it is a tick."""
        self._end, self._n_ticks = min(1.0, self._done + share), n_ticks
        if self._bar is not None:
            self._bar.set_postfix_str("", refresh=False)
            self._bar.set_description_str(f"{self._label}: {name}")
        token = ON_ITERATION.set(self.tick)
        try:
            yield
        finally:
            ON_ITERATION.reset(token)
        self._move_to(self._end)

    def tick(self, objective: float | None = None) -> None:
        """A part of the way that is left, so that more ticks than expected still move the bar."""
        if self._bar is not None and objective is not None:
            self._bar.set_postfix(loss=math.exp(min(objective, 700)), refresh=False)
        self._move_to(self._done + (self._end - self._done) * 2 / (self._n_ticks + 2))

    def close(self) -> None:
        self._move_to(1.0)
