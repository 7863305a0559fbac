"""Learns each recipe's warps, gamma and alpha on each fold, with the search's tuner."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from ..._estimators import BaseFalkon
from ..._runtime import own_torch_state
from ..._search.tuning.set_up import Method
from ..._search.tuning.side_by_side import Descents, Job, side_by_side
from ..._search.tuning.tracker import Tracker
from ..._search.tuning.tuner import Tuner
from .folds import Labelled
from .recipes import Recipe

_METHOD = Method("holdout", "adam", "auto", 150, "auto")
_LEARN = frozenset({"gamma", "alpha", "warp"})
# The log loss bends about this much less than the squared loss, and its alpha is as much lower.
_ALPHA_FOR_LOG_LOSS = 0.4
# Constructor values.
Values = dict[str, Any]


class Descent(NamedTuple):
    """A recipe on a fold's training rows."""

    recipe: Recipe
    rows: Labelled
    seed: int
    tracker: Tracker


def _job(model: BaseFalkon, seconds: float, descent: Descent, values: Values) -> Job:
    """Fill in the values."""
    recipe, rows, seed, tracker = descent
    if recipe.shape == "untuned":
        values.update(gamma=1 / (rows.X.var(axis=0).sum() or 1), alpha=0.1, warp=None)
        return
    model = clone(model).set_params(kernel=recipe.kernel)
    with own_torch_state():
        tuner = Tuner(
            model, rows.X, rows.y, rows.weights, rows.structure, _LEARN, _METHOD, seed, tracker
        )
    paths, _ = yield Descents(
        lambda: tuner.descend([recipe.shape], time.monotonic() + seconds), tuner.threadable
    )
    values.update({"warp": None} | tuner.constructor_values(paths[recipe.shape].values))
    if recipe.loss == "log_loss":
        values["alpha"] *= _ALPHA_FOR_LOG_LOSS
    tracker.close()


def _together(model: BaseFalkon, seconds: float, descents: list[Descent]) -> list[Values]:
    found: list[Values] = [{} for _ in descents]
    side_by_side(list(map(partial(_job, model, seconds), descents, found)))
    return found


def descend_all(
    model: BaseFalkon, descents: list[Descent], seconds: float, n_jobs: int | None
) -> list[Values]:
    """The values that each descent learns, in about so many seconds for them all."""
    if (n_workers := effective_n_jobs(n_jobs)) == 1:
        return _together(model, seconds / len(descents), descents)
    each = seconds / math.ceil(len(descents) / n_workers)
    lots = ([descent._replace(tracker=Tracker())] for descent in descents)
    found = Parallel(n_jobs)(delayed(_together)(model, each, lot) for lot in lots)
    for descent in descents:
        descent.tracker.close()
    return [values for (values,) in found]
