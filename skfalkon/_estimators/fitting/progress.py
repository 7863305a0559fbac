"""Watches a fit: the progress bar, validation scores and early stopping."""

from collections.abc import Callable
from contextvars import ContextVar

from torch import Tensor
from tqdm.auto import tqdm

# Iterations without a better validation score after which a fit stops.
PATIENCE = 5
#: Set by a caller that has a progress bar of its own, to be called at each iteration of a fit.
ON_ITERATION: ContextVar[Callable[[], None]] = ContextVar("ON_ITERATION", default=lambda: None)


class Bar(tqdm):  # type: ignore[misc]
    """A progress bar that leaves no thread behind."""

    monitor_interval = 0


class Progress:
    """A solver's monitor. `score` gives the validation score of some coefficients."""

    def __init__(self, name: str, verbose: bool, score: Callable[[Tensor], float] | None) -> None:
        self._bar = Bar(desc=name, unit=" iterations") if verbose else None
        self._score = score
        self.restart()

    def restart(self) -> None:
        """Forget a solve that was abandoned."""
        self.scores: list[float] = []
        self.best: Tensor | None = None
        self._best_at = 0

    def __call__(self, coef: Tensor) -> bool:
        ON_ITERATION.get()()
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
