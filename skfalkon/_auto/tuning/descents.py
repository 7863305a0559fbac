"""Learns each recipe's warps, gamma and alpha on each fold, with the search's tuner."""

import math
import time
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from ..._data import Moments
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


def untuned_values(rows: Labelled) -> Values:
    """The estimators' defaults, as if the encoder's scales had counted the rows' weights."""
    plain = Moments.of(rows.X, np.ones(len(rows.X))).variance
    gamma = 1 / (plain.sum() or 1)
    if rows.weights is not None:
        gamma *= plain / Moments.of(rows.X, rows.weights).spread ** 2
    return {"alpha": 0.1, "gamma": gamma}


def _job(model: BaseFalkon, seconds: float, descent: Descent, values: Values) -> Job:
    """Fill in the values."""
    recipe, rows, seed, tracker = descent
    if recipe.shape == "untuned":
        values.update(untuned_values(rows))
        return
    model = clone(model).set_params(
        **recipe.params if recipe.log_steps else {"kernel": recipe.kernel}
    )
    with own_torch_state():
        tuner = Tuner(
            model, rows.X, rows.y, rows.weights, rows.structure, _LEARN, _METHOD, seed, tracker
        )
    paths, _ = yield Descents(
        lambda: tuner.descend([recipe.shape], time.monotonic() + seconds), tuner.threadable
    )
    values.update({"warp": None} | tuner.constructor_values(paths[recipe.shape].values))
    if recipe.loss == "log_loss" and not recipe.log_steps:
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
