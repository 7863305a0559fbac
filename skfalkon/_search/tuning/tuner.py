"""Tunes one estimator on one set of training rows."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._data import LocalRows
from ..._data.outliers import wild_rows
from ..._data.structure import Structure
from ..._estimators import BaseFalkon
from ..._estimators.fitting import Data, Parameters, make_plan
from ..._estimators.input import Measure, read
from ..._kernels import ProfileKernel, to_dense
from ..._losses import Loss, RobustLoss
from ..._runtime import CPU
from ..._runtime.threads import own_threads
from .batches import Minibatch, Minibatches
from .descent import NUMERICAL_ERRORS, Path, Step, descend
from .finish import Judge, finish
from .hyperparameters import Hyperparameters
from .objectives import OBJECTIVES, DirectHoldout, Holdout
from .optimizers import Optimizer, resolve_optimizer
from .set_up import (
    Method,
    final_size,
    row_curvature,
    search_space,
    starting_warps,
    step_compute,
    wanted_size,
)
from .splits import held_out_share
from .tracker import Tracker

_POLISH_STEPS = 16
_LEAD_IN_STEPS = 40
# A shape whose watched loss is this far behind the leader's, in its logarithm, gets no more work.
_HOPELESS_GAP = 0.05
# Fewer rows than this cannot tell one alpha from another any better than the descent.
_FEWEST_TO_FINISH = 60
# In kernel entries. Below the first, a step is mostly Python, which threads must take turns at.
_FEWEST_FOR_THREADS, _MOST_IN_A_SHORT_STEP = 150_000, 4_000_000


def hopeless(path: Path, rivals: Iterable[Path]) -> bool:
    return path.loss > min(rival.loss for rival in rivals) + _HOPELESS_GAP


def _tamed(rows: LocalRows, loss: Loss) -> LocalRows:
    """Under a robust loss, with wild targets moved in."""
    fences = Measure(loss).fences(*rows.target_sample()) if isinstance(loss, RobustLoss) else None
    if fences is None:
        return rows
    return replace(rows, y=np.asarray(rows.y, np.float64).reshape(rows.n_rows, -1).clip(*fences))


class Tuner:
    """Descends on minibatches, watches rows that no gradient sees, and finishes on those.

    `structure` describes the rows of X.
    """

    def __init__(
        self,
        estimator: BaseFalkon,
        X: Any,
        y: Any,
        sample_weight: Any,
        structure: Structure,
        learn: frozenset[str],
        method: Method,
        seed: int,
        tracker: Tracker | None = None,
    ) -> None:
        self._learn, self._method, self.tracker = learn, method, tracker or Tracker()
        self._random, self._seed = np.random.default_rng(seed), seed
        self._optimizer = resolve_optimizer(method.optimizer)
        self._model = model = clone(estimator).set_params(verbose=0, warm_start=False)
        rows, task = read(model, X, y, sample_weight)
        parameters = Parameters.of(model)
        assert isinstance(rows, LocalRows)
        if rows.n_rows != structure.n_rows:  # A pipeline step resampled them.
            structure = Structure(rows.n_rows)
        self._positions = np.flatnonzero(rows.weights(slice(None)))
        # A wild row would set the columns' units, and swamp a gradient with its rounding.
        self._positions = self._positions[~wild_rows(rows.take(self._positions))]
        self._rows = rows.take(self._positions)
        self.data = data = Data.of(
            _tamed(self._rows, task.loss), task, model.fit_intercept, merge=False
        )
        assert isinstance(data.rows, LocalRows)
        self._standardised = data.rows
        classes = None if data.class_weights is None else self._rows.classes(data.class_weights)
        self._structure = replace(structure.take(self._positions), classes=classes)
        self._alphas = parameters.alphas(rows.n_targets).numpy()

        n_rows = self._rows.n_rows
        if n_rows < 2:
            raise ValueError(
                "A training split has only 1 sample of weight above zero, and the search needs one "
                "to fit on and one to validate on. Use larger splits, or fit the estimator itself."
            )
        self._split = self._structure.hold_out(min(held_out_share(n_rows), 0.2), self._random)
        learns_centers, given = "centers" in learn, not isinstance(model.centers, str)
        # A line search needs the very gradient, which only the squared loss's direct step gives.
        exact = task.loss.quadratic or not self._optimizer.fixed_batch
        direct = exact and DirectHoldout.takes(task.loss, rows.n_targets)
        size = wanted_size(method, n_rows, model.n_centers, direct, learns_centers)
        # Unless they are learned or given, each minibatch brings centres of its own.
        plan = make_plan(
            replace(parameters, n_centers=size.n_centers if learns_centers else 1), data
        )
        self._size = final_size(size, method, plan, learns_centers, given)
        compute = step_compute(
            plan.compute, self._size, n_rows, model.dtype, method.max_iter, classes is not None
        )
        self.space = search_space(data, plan, compute)
        #: The moments of the columns that gamma applies to.
        self.features = plan.features
        self._warps = starting_warps(self._standardised.take(self._split[0]), plan, "warp" in learn)
        n_entries = int(min(n_rows, 1.5 * self._size.n_fit) * min(n_rows, self._size.n_centers))
        direct = direct and DirectHoldout.serves(compute, plan.basis, n_entries)
        holdout = DirectHoldout if direct else Holdout
        objective = holdout if method.objective == "holdout" else OBJECTIVES[method.objective]
        self._objective = objective(compute, task.loss)
        # A short step is many small calls, which the libraries' own threads only slow down.
        short = n_entries <= _MOST_IN_A_SHORT_STEP and isinstance(plan.basis.kernel, ProfileKernel)
        self._threads = own_threads if short else nullcontext
        #: Whether its descents gain from running beside others, each on one thread.
        self.threadable = short and compute.devices == (CPU,) and n_entries > _FEWEST_FOR_THREADS
        if self._optimizer.fixed_batch:  # No minibatch noise hides the error of inexact solves.
            self._objective.tol = 1e-5
        # One object serves both, so that they share its scratch arrays or its smoothing.
        shared = direct or isinstance(task.loss, RobustLoss)
        self._holdout = (
            self._objective
            if shared and isinstance(self._objective, Holdout)
            else holdout(compute, task.loss)
        )

        pool, groups = self._split[0], self._structure.groups
        # A minibatch fits on one row or group and validates on another, so it needs two.
        if len(pool) < 2 or (groups is not None and np.ptp(groups) and not np.ptp(groups[pool])):
            pool = np.arange(n_rows)
        self._batches = self._batches_from(pool)
        self._watched = self._batches.against(self._split[1])

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        with self._threads():
            yield
        self._holdout.release()

    def _batches_from(self, pool: np.ndarray) -> Minibatches:
        sizes = None if self._method.batch_size is None else self._size.n_fit, self._size.n_centers
        return Minibatches(
            self._standardised, self._structure, pool, *sizes, self._random, self._seed
        )

    def _draw_from(self, batches: Minibatches) -> Callable[[], Minibatch]:
        return batches.draw if self._objective.validates else batches.draw_unsplit

    def _watch(self, values: Hyperparameters, narrow: bool = True) -> float:
        return self._holdout.watch(values, self._watched, narrow)

    def _initial(self, shape: str) -> Hyperparameters:
        alpha = math.exp(np.log(self._alphas.clip(self.space.alpha_bounds[0] / 100)).mean())
        return Hyperparameters.start(
            self.space, shape, alpha, self._learn, self._size.centers, self._warps
        )

    def untuned(self) -> Path:
        """The estimator's own values, as a path of one row."""
        values = self._initial("untuned")
        try:
            loss = self._watch(values)
        except NUMERICAL_ERRORS:
            loss = math.inf
        return Path(values, loss, [Step.of(values, loss, 0.0)])

    def _scan(self, shape: str) -> Path:
        """The best of a few widths and alphas: far from those, the gradient is flat."""
        began, start = time.monotonic(), self._initial(shape)
        best = Path(start)

        def consider(values: Hyperparameters) -> None:
            nonlocal best
            values.project_()
            try:
                if (loss := self._watch(values)) < best.loss:
                    best = Path(values, loss)
            except NUMERICAL_ERRORS:
                pass

        consider(start)
        if "gamma" in self._learn:
            spreads = np.sqrt(self.features.variance) / self.space.unit.cpu().numpy()
            width = np.sum((spreads / start.length_scales()) ** self.space.kernel.power)
            for wanted in (0.2, 1, 5) if 0 < width < math.inf else ():
                consider(start.rescaled(wanted / width))
        if "alpha" in self._learn:
            around, weight = best.values, row_curvature(self.data)
            for alpha in (0.01, 0.1, 2):
                consider(around.rescaled(alpha_factor=alpha * weight / float(around.alpha)))
        if best.loss == math.inf:
            self._watch(start)  # Raises the reason, if there is one.
            raise FloatingPointError(
                "The loss is not finite at the start. Scale X, or lower gamma."
            )
        best.steps = [Step.of(best.values, best.loss, time.monotonic() - began)]
        return best

    def _make_optimizer(self, values: Hyperparameters) -> Optimizer:
        rate = self._method.learning_rate
        return self._optimizer(values, self._objective, None if isinstance(rate, str) else rate)

    def _descend(
        self, start: Path, max_iter: int, deadline: float, rival: float = math.inf
    ) -> Path:
        if not start.values.learned:  # Only warps were asked for, and no column can have one.
            return start
        # A line search needs an objective that stays the same.
        watch = partial(self._watch, narrow=not self._optimizer.fixed_batch)
        draw = self._draw_from(self._batches)
        with self.tracker.phase(f"{start.values.shape}, descent", 0.12, max_iter), self._stepping():
            path = descend(
                start,
                self._make_optimizer,
                draw,
                watch,
                max_iter,
                deadline,
                self.tracker.tick,
                rival=rival,
            )
        return replace(path, cut_short=time.monotonic() >= deadline)

    def descend(self, shapes: list[str], deadline: float, complete: bool = True) -> dict[str, Path]:
        """A path for each shape, in an equal share of the time.

        The full shape starts from a short diagonal descent, the lead-in. The diagonal shape then
        gets a whole descent, as it would alone, unless it has stalled, is `hopeless`, or
        `complete` is False.
        """
        max_iter, stages = self._method.max_iter, list(shapes)
        paths: dict[str, Path] = {}
        if "full" in shapes and "diagonal" not in shapes:
            stages.insert(stages.index("full"), "diagonal")
        short = "full" in shapes or not complete
        again = short and complete and "diagonal" in shapes and max_iter > _LEAD_IN_STEPS
        for position, shape in enumerate(stages):
            if shape == "full":
                lead_in = paths["diagonal"]
                start = replace(lead_in, values=lead_in.values.with_mixing(self._random))
            else:
                with self._stepping():
                    start = scanned = self._scan(shape)
            now = time.monotonic()
            until = now + (deadline - now) / (len(stages) + again - position)
            n_steps = min(max_iter, _LEAD_IN_STEPS) if shape == "diagonal" and short else max_iter
            rival = min((path.loss for path in paths.values()), default=math.inf)
            paths[shape] = self._descend(start, n_steps, until, rival)
        if again and not (paths["diagonal"].stalled or hopeless(paths["diagonal"], paths.values())):
            in_time = time.monotonic() < deadline
            whole = self._descend(scanned, max_iter, deadline) if in_time else paths["diagonal"]
            paths["diagonal"] = replace(whole, cut_short=whole.cut_short or not in_time)
        return {shape: paths[shape] for shape in shapes}

    def polish(self, path: Path, deadline: float) -> Path:
        """Continue a path, which is in this tuner's space, with a few small steps on all rows."""
        if not path.values.learned:
            return path
        if isinstance(self._holdout.loss, RobustLoss):  # This settles its smoothing.
            for _ in range(2):
                with suppress(*NUMERICAL_ERRORS):
                    self._watch(path.values)
        draw = self._draw_from(self._batches_from(np.arange(self._rows.n_rows)))
        n_steps = min(self._method.max_iter, _POLISH_STEPS)
        with self.tracker.phase(f"{path.values.shape}, descent", 0.2, n_steps), self._stepping():
            return descend(
                path, self._make_optimizer, draw, None, n_steps, deadline, self.tracker.tick, 0.15
            )

    def finish(self, values: Hyperparameters, judge: Judge, deadline: float) -> tuple[float, float]:
        """The factors on gamma and alpha that `judge` prefers at the real size."""
        n_rows, splits = self._rows.n_rows, [self._split]
        # With nearly every row a centre in the steps, they were at the real size already.
        settled = n_rows <= 2 * self._size.n_centers and not self._method.custom_scoring
        if (
            settled
            or n_rows < _FEWEST_TO_FINISH
            or not (values.scale.learned or values.penalty.learned)
        ):
            return 1.0, 1.0
        if n_rows < 1000 and not self._structure.ordered:
            splits = self._structure.folds(4, self._random)
        return finish(
            values,
            self.constructor_values,
            self._model,
            self._rows,
            self.data.task,
            splits,
            lambda model, rows: judge(model, self._positions[rows]),
            deadline,
        )

    def constructor_values(self, values: Hyperparameters) -> dict[str, Any]:
        params = values.constructor_values()
        if "alpha" in params and np.ndim(self._model.alpha) and self._alphas.all():
            params["alpha"] *= self._alphas / np.exp(np.log(self._alphas).mean())
        return params

    def standardised(self, rows: np.ndarray) -> np.ndarray | None:
        """Some rows in standard units, with NaN for those that this tuner leaves out."""
        if self._rows.shape[1] > 2**13:
            return None
        places = np.searchsorted(self._positions, rows).clip(max=len(self._positions) - 1)
        X = to_dense(self._rows.features(places), CPU).numpy()
        X[self._positions[places] != rows] = np.nan
        origin, unit = (part.cpu().numpy() for part in self.space.center_units)
        return np.asarray((X - origin) / unit)
