"""Settles all that stays fixed during the descents on some rows, before any step is taken."""

from dataclasses import replace

import numpy as np

from ..._estimators import BaseFalkon
from ..._estimators.fitting import Parameters, make_plan
from ..._losses import RobustLoss
from ..._runtime import own_torch_state
from ..._validation import Dataset
from .batches import Minibatches
from .descender import Descender
from .rows import TuningRows
from .start import Impossible, Start
from .steps import Method, Stepper, final_size, wanted_size


@own_torch_state()
def set_up(
    estimator: BaseFalkon, given: Dataset, learn: frozenset[str], method: Method, seed: int
) -> Descender:
    random, learns_centers = np.random.default_rng(seed), "centers" in learn
    if learns_centers and estimator.n_centers == "all":
        raise Impossible(
            "learn='centers' moves a few centres, but n_centers='all' keeps one at every row. "
            "Leave 'centers' out, or give a number of them."
        )
    rows = TuningRows.of(estimator, given, random)
    # Few rows pull on a robust loss's gradient, so it is noisy.
    if isinstance(rows.data.task.loss, RobustLoss):
        method = replace(method, thorough=True)
    size = wanted_size(method, rows, learns_centers)
    # Unless the centres are learned or given, each minibatch brings its own.
    n_centers = size.n_centers if learns_centers else 1
    plan = make_plan(replace(Parameters.of(rows.model), n_centers=n_centers), rows.data)
    size = final_size(size, method, plan, learns_centers, not isinstance(estimator.centers, str))
    stepper = Stepper.of(method, size, rows, plan)
    start = Start.of(rows, learn, plan, stepper)
    n_fit = None if method.batch_size is None else size.n_fit
    batches = Minibatches(
        rows.standardised, rows.structure, rows.pool, n_fit, size.n_centers, random, seed
    )
    return Descender(rows, start, stepper, batches, batches.against(rows.split[1]), random)
