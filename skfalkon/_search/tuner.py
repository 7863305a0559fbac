"""Tunes one estimator on one set of training rows."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.base import clone

from .._estimators import BaseFalkon
from .._estimators.resolve import Data, make_plan
from .._kernels import to_dense
from .._operators import LocalRows
from .._operators.reservoir import rarest_class
from .._runtime.devices import CPU
from .._solvers import largest_n_centers
from .batches import Batch, Batches
from .descent import NUMERICAL_ERRORS, Path, Step, descend
from .finish import Judge, finish
from .hyperparameters import Frame, Hyperparameters
from .objectives import OBJECTIVES, Holdout
from .optimizers import Optimizer, resolve_optimizer
from .splits import Structure, held_out_share

_BATCH_ROWS, _ROWS_PER_CENTER = 2400, 6
_LEARNED_CENTERS = _CENTERS_FOR_ALL_ROWS = 512
# The M×M matrices that the hungriest objective holds at once.
_MATRICES = 24
# Above this many kernel entries a step computes them again, so its memory stays bounded.
_KEPT_ENTRIES = 2**25
_POLISH_STEPS = 16
# The diagonal shape's steps when a full matrix continues from it.
_LEAD_IN_STEPS = 40
# Below these, for rows of weight 1, rounding would show in a step's gradient.
_LEAST_ALPHA = {torch.float32: 1e-4, torch.float64: 1e-6}
# Fewer rows than this cannot tell one alpha from another any better than the descent.
_FEWEST_TO_FINISH = 60


@dataclass(frozen=True)
class Method:
    """The search's parameters that say how to descend."""

    objective: str
    optimizer: Any
    learning_rate: float | str
    max_iter: int
    batch_size: int | str | None
    #: Whether the caller asked for a score other than the estimator's own.
    custom_scoring: bool = False


class Tuner:
    """Descends on minibatches, watches rows that no gradient sees, and finishes on those.

    `structure` describes the rows of X, and `report` is told each step's objective.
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
        report: Callable[[float], None],
    ) -> None:
        self._learn, self._method, self._report = learn, method, report
        self._random, self._seed = np.random.default_rng(seed), seed
        self._optimizer = resolve_optimizer(method.optimizer)
        self._model = model = clone(estimator).set_params(verbose=0, warm_start=False)
        model._validate_params()
        rows = model._read(X, y, sample_weight)
        assert isinstance(rows, LocalRows)
        if rows.n_rows != structure.n_rows:  # A pipeline step resampled them.
            structure = Structure(rows.n_rows)
        self._positions = np.flatnonzero(rows.weights(slice(None)))
        self._rows = rows.take(self._positions)
        self.data = data = Data.of(model, self._rows, merge=False)
        assert isinstance(data.rows, LocalRows)
        self._standardised = data.rows
        self._structure = replace(structure.take(self._positions), classes=self._classes())
        self._alphas = model._alphas(rows.n_targets).numpy()

        n_rows = self._rows.n_rows
        self._split = self._structure.hold_out(min(held_out_share(n_rows), 0.2), self._random)
        self._set_up()
        pool, groups = self._split[0], self._structure.groups
        if groups is not None and np.ptp(groups) and not np.ptp(groups[pool]):
            pool = np.arange(n_rows)  # A minibatch needs both groups, to keep them apart.
        self._batches = self._batches_from(pool)
        self._watched = self._batches.against(self._split[1])

    def _classes(self) -> np.ndarray | None:
        if (weights := self.data.class_weights) is None:
            return None
        rows = self._rows
        return np.concatenate([rarest_class(rows.targets(part), weights) for part in rows.blocks()])

    def _set_up(self) -> None:
        """Fix the frame, the size of a batch, and how a step is computed."""
        model, data, method = self._model, self.data, self._method
        n_fit = (
            _BATCH_ROWS
            if method.batch_size == "auto"
            else int(method.batch_size or data.rows.n_rows)
        )
        if method.batch_size == "auto" and data.loss is not None:
            n_fit //= 2  # Each step solves a logistic regression.
        n_centers = max(int(n_fit / _ROWS_PER_CENTER), min(n_fit, 50))
        if method.batch_size == "auto":
            n_fit *= self._optimizer.batch_factor
        elif method.batch_size is None:
            n_centers = _CENTERS_FOR_ALL_ROWS if model.n_centers == "auto" else n_fit
        own_centers = "centers" in self._learn or not isinstance(model.centers, str)
        if "centers" in self._learn:
            n_centers = _LEARNED_CENTERS if model.n_centers == "auto" else int(model.n_centers)
        elif model.n_centers != "auto":
            n_centers = min(n_centers, int(model.n_centers))
        sized = clone(model).set_params(n_centers=n_centers if own_centers else 1)
        plan = make_plan(sized, data)
        basis, device = plan.basis, plan.compute.device
        self._centers = None
        if "centers" in self._learn and basis.input_map.keep_sparse:
            raise ValueError(
                "learn='centers' would make sparse centres dense. Leave it out, or reduce X "
                "first, with TruncatedSVD for example."
            )
        # Given centres are used in the steps too, unless they are too many.
        if (
            own_centers
            and ("centers" in self._learn or basis.n_centers <= 2 * n_centers)
            and not basis.input_map.keep_sparse
        ):
            self._centers, n_centers = to_dense(basis.centers, device), basis.n_centers
            n_fit = max(n_fit, 4 * n_centers) if method.batch_size == "auto" else n_fit
        elif method.batch_size != "auto":
            n_centers = max(1, min(n_centers, largest_n_centers(plan.compute.memory, _MATRICES)))
        self._n_fit, self._n_centers = n_fit, n_centers

        n_rows = data.rows.n_rows
        step_entries = min(n_rows, 1.5 * n_fit) * min(n_rows, n_centers)
        single = model.dtype == "float32" or (model.dtype == "auto" and n_rows > 1.5 * n_fit)
        dtype = torch.float32 if single else torch.float64
        # The compiler pays over some hundred steps, unless each is mostly overhead.
        n_entries = step_entries * min(method.max_iter, 50)
        reuse = step_entries <= _KEPT_ENTRIES
        compute = replace(plan.compute, dtype=dtype, n_entries=n_entries, reuse=reuse)
        self._objective = OBJECTIVES[method.objective](compute, data.loss)
        if self._optimizer.fixed_batch:  # With no noise to hide in, inexact solves would show.
            self._objective.tol = 1e-5
        self._holdout = Holdout(compute, data.loss)

        weight = data.features.weight / n_rows
        least = _LEAST_ALPHA[dtype] * weight
        bounds = least, (1e4 if basis.kernel.stationary else 1e12) * weight
        origin, unit = (torch.tensor(a, device=device) for a in (data.features.mean, self._units()))
        start, idle = basis.input_map.to(device), (data.features.variance == 0)
        constant = torch.tensor(idle & basis.kernel.stationary & ~idle.all(), device=device)
        self.frame = Frame(
            basis.kernel, start, origin, unit, basis.intercept, bounds, n_rows, constant
        )
        self.sparse = basis.input_map.keep_sparse

    def _units(self) -> np.ndarray:
        """Each column's standard deviation; for one with two values, half their distance.

        Standardising a rare indicator would put its few rows far from all the others.
        """
        units = self.data.features.spread
        sample = self._rows.sample(
            min(20_000, 2**22 // max(1, int(self._rows.width(False)))), 0
        ).features(slice(None))
        if sp.issparse(sample):
            largest = abs(sample).max(axis=0).toarray().ravel().astype(float)
            return np.maximum(units, largest / 2)
        low, high = sample.min(axis=0), sample.max(axis=0)
        two_valued = ((sample == low) | (sample == high)).all(axis=0)
        return np.maximum(units, two_valued * (high.astype(float) - low) / 2)

    def _batches_from(self, pool: np.ndarray) -> Batches:
        sizes = None if self._method.batch_size is None else self._n_fit, self._n_centers
        return Batches(self._standardised, self._structure, pool, *sizes, self._random, self._seed)

    def _draw_from(self, batches: Batches) -> Callable[[], Batch]:
        return batches.draw if self._objective.validates else batches.draw_unsplit

    def _watch(self, values: Hyperparameters) -> float:
        return float(self._holdout(values, self._watched))

    def _initial(self, shape: str) -> Hyperparameters:
        alpha = math.exp(np.log(self._alphas.clip(self.frame.alpha_bounds[0] / 100)).mean())
        return Hyperparameters.start(self.frame, shape, alpha, self._learn, self._centers)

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
            spreads = np.sqrt(self.data.features.variance) / self.frame.unit.cpu().numpy()
            width = np.sum((spreads / start.length_scales()) ** start.kernel.power)
            for wanted in (0.2, 1, 5) if 0 < width < math.inf else ():
                consider(start.rescaled(wanted / width))
        if "alpha" in self._learn:
            around, weight = best.values, self.data.features.weight / self.frame.n_rows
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

    def descend(self, shapes: list[str], deadline: float) -> Iterator[tuple[str, Path]]:
        """A path for each shape, in an equal share of the time. Full continues from diagonal."""
        stages = list(shapes)
        if "full" in shapes and "diagonal" not in shapes:
            stages.insert(stages.index("full"), "diagonal")
        for position, shape in enumerate(stages):
            if shape != "full":
                path = self._scan(shape)
            else:
                path = replace(path, values=path.values.with_mixing(self._random))
            now = time.monotonic()
            until = now + (deadline - now) / (len(stages) - position)
            draw, max_iter = self._draw_from(self._batches), self._method.max_iter
            if shape == "diagonal" and "full" in stages:
                max_iter = min(max_iter, _LEAD_IN_STEPS)
            path = descend(
                path, self._make_optimizer, draw, self._watch, max_iter, until, self._report
            )
            if shape in shapes:
                yield shape, path

    def polish(self, path: Path, deadline: float) -> Path:
        """Continue a path from some of these rows with a few small steps on all of them."""
        start = replace(path, values=replace(path.values, frame=self.frame))
        draw = self._draw_from(self._batches_from(np.arange(self._rows.n_rows)))
        n_steps = min(self._method.max_iter, _POLISH_STEPS)
        return descend(
            start, self._make_optimizer, draw, None, n_steps, deadline, self._report, 0.15
        )

    def finish(self, values: Hyperparameters, judge: Judge, deadline: float) -> tuple[float, float]:
        """The factors on gamma and alpha that `judge` prefers at the real size."""
        n_rows, splits = self._rows.n_rows, [self._split]
        # With nearly every row a centre in the steps, they were at the real size already.
        settled = n_rows <= 2 * self._n_centers and not self._method.custom_scoring
        if settled or n_rows < _FEWEST_TO_FINISH or not values.learned & {"scale", "alpha"}:
            return 1.0, 1.0
        if n_rows < 1000 and not self._structure.ordered:
            splits = self._structure.folds(4, self._random)
        return finish(
            values,
            self.constructor_values,
            self._model,
            self._rows,
            splits,
            lambda model, rows: judge(model, self._positions[rows]),
            deadline,
        )

    def constructor_values(self, values: Hyperparameters) -> dict[str, Any]:
        params = values.constructor_values()
        if "centers" not in self._learn:
            params.pop("centers", None)
        if "alpha" in params and np.ndim(self._model.alpha) and self._alphas.all():
            params["alpha"] *= self._alphas / np.exp(np.log(self._alphas).mean())
        return params

    def fingerprint(self, rows: np.ndarray) -> np.ndarray | None:
        """Some rows in standard units, to tell whether two tuners see the same columns."""
        places = np.searchsorted(self._positions, rows).clip(max=len(self._positions) - 1)
        if self._rows.shape[1] > 2**13 or (self._positions[places] != rows).any():
            return None
        X = to_dense(self._rows.features(places), CPU).numpy()
        result: np.ndarray = (X - self.data.features.mean) / self.frame.unit.cpu().numpy()
        return result

    def first_rows(self) -> np.ndarray:
        """The rows that a fingerprint is taken of."""
        return self._positions[:: max(1, len(self._positions) // 200)]
