"""How a descent takes its steps: their size, their precision, their objective and their threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._estimators.fitting import Plan
from ..._kernels import ProfileKernel, to_dense
from ..._losses import RobustLoss
from ..._operators import Compute
from ..._runtime import CPU
from ..._runtime.threads import own_threads
from ..objectives import OBJECTIVES, DirectHoldout, Holdout, Objective
from ..optimizers import Optimizer, resolve_optimizer
from .batches import Minibatch, Minibatches
from .hyperparameters import Hyperparameters
from .learnables import BASE_RATE
from .rows import TuningRows

# A step of this size takes some tens of milliseconds, and smaller ones learn a worse metric.
_BATCH_ROWS, _ROWS_PER_CENTER = 2400, 6
# However small a batch is, fewer centres than this would say too little of the kernel.
_FEWEST_CENTERS = 50
# Where a step moves the centres or takes all rows, this many centres keep it affordable.
_AFFORDABLE_CENTERS = 512
# Up to this many rows, a step is cheapest with each of its fitting rows a centre.
_ALL_CENTERS_UP_TO = 1300
# The objective that needs the most memory holds this many M×M matrices at once.
_MATRICES = 24
# Above this many kernel entries a step computes them again, so that its memory stays bounded.
_KEPT_ENTRIES = 2**25
# With fewer kernel entries than this, a step is mostly Python, at which threads must take turns.
_FEWEST_FOR_THREADS = 150_000
# Up to this many entries, a step is many small calls, which OpenMP and BLAS threads slow down.
_MOST_IN_A_SHORT_STEP = 4_000_000
# Of the usual `max_iter`, the default method takes so many steps on so many rows. Few rows have
# little to teach, and more steps would learn their noise. A higher `max_iter` raises them all.
_ROWS, _STEPS, _USUAL_MAX_ITER = (800, 4000, 25_000), (32, 72, 112), 200
# Fewer steps are longer, by this power of the factor. Longer ones still would end in their noise.
_LENGTHENING = 0.3
# A descent takes about this many steps, and a tuning has about this many descents.
_USUAL_STEPS, _USUAL_DESCENTS = 40, 15
# On a fixed batch, no noise hides the error of an inexact solve, so the solves must be tighter.
_FIXED_BATCH_TOL = 1e-5


@dataclass(frozen=True)
class Method:
    """How to descend. The fields are the search's parameters of the same names."""

    objective: str
    optimizer: Any
    learning_rate: float | str
    max_iter: int
    batch_size: int | str | None
    #: Whether even few rows get the steps of a few thousand.
    thorough: bool = False

    def n_steps(self, n_rows: int) -> int:
        """The most steps of a descent on so many rows."""
        if (self.objective, self.optimizer, self.learning_rate) != ("holdout", "adam", "auto"):
            return self.max_iter
        n_rows = max(n_rows, _ROWS[1] * self.thorough)
        planned = np.interp(n_rows, _ROWS, _STEPS) * max(1, self.max_iter / _USUAL_MAX_ITER)
        return min(self.max_iter, round(planned))

    def rate(self, n_rows: int) -> float | None:
        """The learning rate, or None for the optimiser's own. Fewer steps are longer."""
        if not isinstance(self.learning_rate, str):
            return self.learning_rate
        shortened = min(self.max_iter, _USUAL_MAX_ITER) / self.n_steps(n_rows)
        return BASE_RATE * float(shortened**_LENGTHENING) if shortened > 1 else None


class StepSize(NamedTuple):
    """The rows that a step fits on, and its centres: how many, and which if they stay the same."""

    n_fit: int
    n_centers: int
    centers: Tensor | None = None

    def n_entries(self, n_rows: int) -> float:
        """The kernel entries of a step, which validates on half as many rows again as it fits."""
        return min(n_rows, 1.5 * self.n_fit) * min(n_rows, self.n_centers)


def usual_entries(n_rows: int) -> float:
    """About the kernel entries of a default step."""
    return StepSize(_BATCH_ROWS, _BATCH_ROWS // _ROWS_PER_CENTER).n_entries(n_rows)


def _has_direct_loss(method: Method, rows: TuningRows) -> bool:
    """Whether the loss lets a step fit by a few factorisations, and so afford more rows."""
    loss = rows.data.task.loss
    # A line search needs the exact gradient, which a direct step has only for the squared loss.
    exact = loss.quadratic or not resolve_optimizer(method.optimizer).fixed_batch
    return exact and DirectHoldout.takes(loss, rows.usable.n_targets)


def wanted_size(method: Method, rows: TuningRows, learns_centers: bool) -> StepSize:
    """The size that the parameters ask for."""
    automatic, direct = method.batch_size == "auto", _has_direct_loss(method, rows)
    n_rows = rows.n_rows
    n_centers = "auto" if rows.model.n_centers == "all" else rows.model.n_centers
    n_fit = _BATCH_ROWS // (1 if direct else 2) if automatic else int(method.batch_size or n_rows)
    if learns_centers:
        wanted = _AFFORDABLE_CENTERS if n_centers == "auto" else int(n_centers)
    else:
        wanted = max(n_fit // _ROWS_PER_CENTER, min(n_fit, _FEWEST_CENTERS))
        if method.batch_size is None:
            wanted = _AFFORDABLE_CENTERS if n_centers == "auto" else n_fit
        elif direct and method.objective == "holdout" and n_rows <= _ALL_CENTERS_UP_TO:
            wanted = n_fit if automatic else wanted
        wanted = wanted if n_centers == "auto" else min(wanted, int(n_centers))
    factor = resolve_optimizer(method.optimizer).batch_factor if automatic else 1
    return StepSize(n_fit * factor, wanted)


def final_size(
    size: StepSize, method: Method, plan: Plan, learns_centers: bool, given: bool
) -> StepSize:
    """That size, once the plan's centres and memory are known. `given` centres are the caller's."""
    basis, automatic = plan.basis, method.batch_size == "auto"
    if learns_centers and basis.input_map.keep_sparse:
        raise ValueError(
            "learn='centers' would make sparse centres dense. Leave it out, or reduce X "
            "first, with TruncatedSVD for example."
        )
    # Given centres are used in the steps too, unless they are too many.
    usable = given and basis.n_centers <= 2 * size.n_centers and not basis.input_map.keep_sparse
    if learns_centers or usable:
        n_fit = max(size.n_fit, 4 * basis.n_centers) if automatic else size.n_fit
        return StepSize(n_fit, basis.n_centers, to_dense(basis.centers, plan.compute.device))
    most = size.n_centers if automatic else plan.compute.budget.most_centers(_MATRICES)
    return StepSize(size.n_fit, max(1, min(size.n_centers, most)))


def _step_compute(compute: Compute, size: StepSize, rows: TuningRows, max_iter: int) -> Compute:
    """How a step's kernel entries are computed."""
    n_entries, dtype = size.n_entries(rows.n_rows), rows.model.dtype
    # Only a small, smooth regression wants an alpha so low that a step needs float64.
    rough = rows.n_rows > 1.5 * size.n_fit or rows.structure.classes is not None
    single = dtype == "float32" or (dtype == "auto" and rough)
    return replace(
        compute,
        dtype=torch.float32 if single else torch.float64,
        # Compiling pays over many steps, but not if each is so small that it is mostly overhead.
        n_entries=n_entries * min(max_iter, _USUAL_STEPS) * _USUAL_DESCENTS,
        reuse=n_entries <= _KEPT_ENTRIES,
    )


@dataclass(frozen=True)
class Stepper:
    """The `objective` that steps descend on, and the `holdout` that judges the watched rows."""

    method: Method
    size: StepSize
    objective: Objective
    holdout: Holdout
    #: Whether the steps are so short that OpenMP and BLAS are held at one thread for them.
    short: bool
    #: Whether its descents gain from running beside others, each on one thread.
    threadable: bool

    @classmethod
    def of(cls, method: Method, size: StepSize, rows: TuningRows, plan: Plan) -> "Stepper":
        compute = _step_compute(plan.compute, size, rows, method.n_steps(rows.n_rows))
        loss, n_entries = rows.data.task.loss, int(size.n_entries(rows.n_rows))
        direct = _has_direct_loss(method, rows)
        direct = direct and DirectHoldout.serves(compute, plan.basis, n_entries)
        holdout = (DirectHoldout if direct else Holdout)(compute, loss)
        if method.objective != "holdout":
            objective = OBJECTIVES[method.objective](compute, loss)
        elif direct or isinstance(loss, RobustLoss):
            objective = holdout  # The two must share the scratch arrays, or the loss's smoothing.
        else:
            objective = Holdout(compute, loss)
        if resolve_optimizer(method.optimizer).fixed_batch:
            objective.tol = _FIXED_BATCH_TOL
        short = n_entries <= _MOST_IN_A_SHORT_STEP and isinstance(plan.basis.kernel, ProfileKernel)
        threadable = short and compute.devices == (CPU,) and n_entries > _FEWEST_FOR_THREADS
        return cls(method, size, objective, holdout, short, threadable)

    def make_optimizer(self, values: Hyperparameters) -> Optimizer:
        kind = resolve_optimizer(self.method.optimizer)
        return kind(values, self.objective, self.method.rate(values.space.n_rows))

    def draw_from(self, batches: Minibatches) -> Callable[[], Minibatch]:
        return batches.draw if self.objective.validates else batches.draw_unsplit

    @contextmanager
    def running(self) -> Iterator[None]:
        """Steps are taken within this. Their scratch arrays are freed afterwards."""
        with own_threads() if self.short else nullcontext():
            yield
        self.holdout.release()
