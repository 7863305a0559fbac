"""The fits of the recipes on all rows, which are the models that are delivered."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from sklearn.base import clone

from .._estimators import BaseFalkon, Caller, fit_for
from .._runtime import CPU, resolve_devices
from .._runtime.memory import parse_size
from .._runtime.threads import Result
from .._tuning import Candidate, Clock
from .._tuning.fits import Values, rough_tol
from .._tuning.side_by_side import Job, side_by_side
from .._validation import Dataset
from .growth import FIRST_CENTERS

#: A fit moves the bar at each iteration, and has about this many.
USUAL_ITERATIONS = 8
# A fit of more seconds than this shares its own work well among the threads.
_MOST_WORK_TOGETHER = 1.5
# A close fit under a kinked loss can need more than the usual 200, which the user cannot raise.
_MAX_ITER = 1000
# Tighter fits predict no better, and only on a few rows are they as quick.
_TOL = 2e-3


def fit_together(recipes: list[Candidate], sizes: list[int]) -> bool:
    """Whether the recipes' memory limit holds a fit of each on each of these numbers of rows."""
    n_bytes = sum(recipe.n_bytes(n_rows) for recipe in recipes for n_rows in sizes)
    limits = (recipe.model.memory_limit for recipe in recipes)
    return all(limit is None or n_bytes <= parse_size(limit) for limit in limits)


def on_each(
    work: Callable[[Candidate, Clock], Result],
    clocks: dict[Candidate, Clock],
    n_rows: int,
    seconds: float = math.inf,
) -> list[Result]:
    """Work on the recipes, whose fits have so many rows, within so many seconds.

    Quick fits are mostly short calls, so on a CPU each recipe gets a thread. They take turns
    if the memory cannot hold them all.
    """
    together = fit_together(list(clocks), [n_rows]) and all(
        resolve_devices(recipe.model.device) == (CPU,)
        and recipe.work(n_rows) <= _MOST_WORK_TOGETHER
        for recipe in clocks
    )
    jobs = [Job(partial(work, recipe), together, clock) for recipe, clock in clocks.items()]
    return [done.result() for done in side_by_side(jobs, seconds)]


def last_fits(recipes: dict[Candidate, Values], rows: Dataset, clock: Clock) -> list[BaseFalkon]:
    """A model of the encoded rows for each recipe, with these values."""

    def fitted(recipe: Candidate, clock: Clock) -> BaseFalkon:
        model: BaseFalkon = clone(recipe.model).set_params(**recipes[recipe], max_iter=_MAX_ITER)
        if rows.n_rows > FIRST_CENTERS:
            model.tol = rough_tol(_TOL, recipe.model, recipe.seconds.loss, rows.n_rows)
        caller = Caller(clock.tick)
        fit = partial(fit_for, caller, model, rows.X, rows.y, sample_weight=rows.weights)
        with clock.phase(recipe.name, 1.0, USUAL_ITERATIONS):
            with suppress(MemoryError):
                return fit()
            model.n_centers = "auto"  # That is lowered to the centres that fit.
            return fit()

    clocks = {recipe: clock.task("all rows", recipe.work(rows.n_rows)) for recipe in recipes}
    return on_each(fitted, clocks, rows.n_rows)
