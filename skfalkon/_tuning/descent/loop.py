"""The loop that every objective and optimiser share."""

import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..clock import Clock
from ..optimizers import Optimizer
from ..optimizers.base import NUMERICAL_ERRORS, checked
from .batches import Minibatch
from .hyperparameters import Hyperparameters

# A gain of less than this in the logarithm of the watched loss is within its noise.
_LEAST_GAIN = 0.004
# Progress has ended after this many checks without a gain. A descent that has not yet gained on
# its start is less promising, so it gets the second number.
_PATIENCE, _FIRST_PATIENCE = 3, 2
# On this few rows, a descent that has never gained and has lost this much is overfitting. Smaller
# steps will not mend that, so it ends at once.
_MOST_ROWS_TO_OVERFIT, _OVERFITTED = 1000, 0.01
# Each failure makes the steps a third as long, so after this many they would no longer move.
_MOST_FAILURES = 8
# With more columns than this, the history would be large, so it keeps only the geometric mean of
# their length scales.
_MOST_COLUMNS_KEPT = 2048


class Step(NamedTuple):
    """A row of the history: the values after a step, and the objective that drove it."""

    objective: float
    seconds: float
    alpha: float
    shape: str
    length_scales: np.ndarray

    @classmethod
    def of(cls, values: Hyperparameters, objective: float, seconds: float) -> "Step":
        scales = values.length_scales()
        if len(scales) > _MOST_COLUMNS_KEPT:
            scales = np.exp(np.log(scales).mean(keepdims=True))
        return cls(objective, seconds, float(values.alpha), values.shape, scales)

    def for_columns(self, sources: np.ndarray) -> "Step":
        """The step for other columns: each is the old one in `sources`, or new if that is −1."""
        scales = self.length_scales
        typical = np.exp(np.log(scales).mean(keepdims=True))
        if len(sources) > _MOST_COLUMNS_KEPT:
            return self._replace(length_scales=typical)
        known = (sources >= 0) & (sources < len(scales))
        return self._replace(length_scales=np.where(known, scales[sources * known], typical))


@dataclass
class Path:
    """Hyperparameters, the steps that led to them, and their loss on unseen rows."""

    values: Hyperparameters
    loss: float = math.inf
    steps: list[Step] = field(default_factory=list)
    #: Whether some of its tuning was skipped, or ran out of time.
    cut_short: bool = False
    #: Whether its descent had stopped gaining when it ended.
    stalled: bool = False

    @property
    def moved(self) -> bool:
        """Whether any step improved on the start."""
        return len(self.steps) > 1

    def rescaled(self, gamma_factor: float = 1.0, alpha_factor: float = 1.0) -> "Path":
        return replace(self, values=self.values.rescaled(gamma_factor, alpha_factor))


class _Trail:
    """The steps of a descent. Reading a step waits for the device, so several may be `unread`."""

    def __init__(self, start: Path, report: Callable[[float], None]) -> None:
        #: The path up to the last step that was read, and up to the one before it.
        self.now = self._safe = Path(start.values, steps=start.steps)
        self._unread: list[tuple[Hyperparameters, float | Tensor, float]] = []
        self._report = report

    def add(self, values: Hyperparameters, objective: float | Tensor, seconds: float) -> None:
        self._unread.append((values.copy(), objective, seconds))

    def read(self) -> None:
        """Raises at the first step that has failed."""
        while self._unread:
            values, objective, seconds = self._unread.pop(0)
            step = Step.of(values, checked(objective), seconds)
            self._safe, self.now = self.now, Path(values, steps=[*self.now.steps, step])
            self._report(step.objective)

    def go_back(self) -> int:
        """Return to the last values that had a gradient, and count the steps after the failure."""
        n_wasted, self._unread, self.now = len(self._unread), [], self._safe
        return n_wasted


def descend(
    start: Path,
    make_optimizer: Callable[[Hyperparameters], Optimizer],
    draw: Callable[[], Minibatch],
    watch: Callable[[Hyperparameters], float] | None,
    max_iter: int,
    clock: Clock,
    damping: float = 1.0,
    rival: float = math.inf,
) -> Path:
    """Take up to `max_iter` steps along a cosine decay.

    `watch` gives the loss on rows that no gradient sees. When that stops falling, or stays above
    a simpler `rival`'s, the decay is cut short; and the result is the checkpoint where it was
    lowest. A step that leads to anything non-finite is undone, and later steps are smaller.
    Where the optimiser `runs_ahead`, the host waits for the device only at the checkpoints.
    """
    best, values, trail = start, start.values.copy(), _Trail(start, clock.tick)
    optimizer = make_optimizer(values)
    interval, n_values = optimizer.check_every, sum(leaf.numel() for leaf in optimizer.leaves)
    n_rows = values.space.n_rows
    if optimizer.fixed_batch:
        draw = itertools.repeat(draw()).__next__
    # `mark` is the loss at the last clear gain, and `n_idle` counts the checks since then.
    mark, n_idle, n_failures = min(start.loss, rival), 0, 0
    # The decay runs from `top` at step `first` to zero at step `last`.
    top, first, last, n_steps, decays_early = 1.0, 0, max_iter, 0, False

    while n_steps < last:
        began = clock.elapsed
        level = top * (1 + math.cos(math.pi * (n_steps - first) / (last - first))) / 2
        n_steps += 1
        try:
            objective = optimizer.step(draw, damping * level)
            values.project_()
            trail.add(values, objective, clock.elapsed - began)
            if optimizer.converged or clock.expired:
                last = n_steps
            if optimizer.runs_ahead and n_steps < last and n_steps % interval:
                continue
            trail.read()
            if n_steps < last and (watch is None or n_steps % interval):
                continue
            loss = watch(values) if watch else float(optimizer.objective(values, draw()))
            if not math.isfinite(loss):
                raise FloatingPointError("The loss is not finite.")
        except NUMERICAL_ERRORS as error:
            n_failures += 1
            if n_failures > _MOST_FAILURES:
                warnings.warn(
                    f"A descent was cut short after {n_failures} failed steps, and keeps its "
                    f"best values so far. Lower learning_rate. The last failure: {error}",
                    ConvergenceWarning,
                    stacklevel=2,
                )
            if n_failures > _MOST_FAILURES or clock.expired:
                break
            n_steps -= trail.go_back()
            values, damping = trail.now.values.copy(), damping / 3
            optimizer, last = make_optimizer(values), last + 1
            continue

        if watch is None or loss < best.loss:
            best = replace(trail.now, loss=loss)
        mark, n_idle = (loss, 0) if loss < mark - _LEAST_GAIN else (mark, n_idle + 1)
        overfits = n_rows <= _MOST_ROWS_TO_OVERFIT and loss > mark + _OVERFITTED
        # With only a width and an alpha to learn, the optimum is flat, and smaller steps would
        # gain nothing more.
        if watch and n_idle and n_values <= 2:
            break
        patience = _PATIENCE if mark < start.loss else _FIRST_PATIENCE
        if n_idle >= patience and not decays_early:
            decays_early = True
            top, first, last = level, n_steps, min(last, n_steps + max(interval, n_steps // 3))
            if overfits and mark == min(start.loss, rival):
                break
    return replace(best, stalled=decays_early or n_idle >= _FIRST_PATIENCE)
