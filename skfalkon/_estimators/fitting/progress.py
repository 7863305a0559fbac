"""Watches a fit: the progress bar, validation scores and early stopping."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from tqdm.auto import tqdm

# Iterations without a better validation score after which a fit stops.
PATIENCE = 5


class Caller(NamedTuple):
    """What a fit knows of who asked for it, which may be a search that makes many."""

    #: It is called at each iteration, to move the search's own progress bar.
    on_iteration: Callable[[], None] = lambda: None
    #: About how many fits like this one it will make.
    n_fits: int = 1
    #: The title of the fit's own progress bar, if it is to have one.
    title: str | None = None
    #: Whether its model is only to be scored, among so many that compiling pays for a small one.
    is_one_of_many: bool = False


class Bar(tqdm):  # type: ignore[misc]
    """A progress bar that leaves no thread behind."""

    monitor_interval = 0


class Progress:
    """A solver's monitor. `score` gives the validation score of some coefficients."""

    def __init__(self, caller: Caller, score: Callable[[Tensor], float] | None = None) -> None:
        self._bar = Bar(desc=caller.title, unit=" iterations") if caller.title else None
        self._score, self._caller = score, caller
        self.restart()

    def restart(self) -> None:
        """Forget a solve that was abandoned."""
        self.scores: list[float] = []
        self.best: Tensor | None = None
        self._best_at = 0

    def __call__(self, coef: Tensor) -> bool:
        self._caller.on_iteration()
        if self._score is not None:
            self.scores.append(self._score(coef))
            if not self.scores[-1] < self.scores[self._best_at]:
                self.best = coef  # Of equal scores, the later has the lower loss.
            if self.scores[-1] > self.scores[self._best_at]:
                self._best_at = len(self.scores) - 1
        if self._bar is not None:
            if self.scores:
                self._bar.set_postfix(validation=self.scores[-1], refresh=False)
            self._bar.update()
        return len(self.scores) - self._best_at > PATIENCE

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
