"""The routes for what a table estimator adds to its blend: later rows, recalled ones and a link."""

import operator

import numpy as np

from .._auto.aims import Aim
from .._auto.later import Horizon
from .._auto.predicting import NEARNESS, Recall
from .._kernels import Warp
from .._kernels.stages import Array, Mix, Scale, Shift
from .._model import Curve
from .routes import Branches, Route, added


def _curves(*curves: Curve) -> Warp:
    """A curve for each column."""
    warp = Warp.of(list(curves))
    assert warp is not None
    return warp


def _mixed(first: Array, second: Array, share: Array) -> Array:
    return first + share * (second - first)


def _times_exp(values: Array, exponents: Array) -> Array:
    return values * exponents.exp()


def _tilted(probabilities: Array, logits: Array) -> Array:
    tilted = _times_exp(probabilities, logits)
    return tilted / tilted.sum(1, keepdim=True)


def _recalled(output: Array, targets: Array, share: Array) -> Array:
    """A recalled row keeps the gradient that the rows around it have."""
    return output + (share * (targets - output)).detach()


def _expm1(values: Array) -> Array:
    return values.exp() - 1.0


def _floored(values: Array) -> Array:
    return values.clamp(min=0.0)


def outer(aim: Aim) -> Route:
    """`Aim.outer`. Under any other loss, the models keep to the floor by themselves."""
    return (_expm1, *[_floored] * aim.floored) if aim.logarithmic else ()


def _time(horizon: Horizon) -> Mix:
    return Mix(np.eye(len(horizon.drift), 1, -horizon.place))


def far_out(horizon: Horizon, member: Route, detrended: bool) -> Route:
    """`Horizon.far_out`."""
    time, drift = _time(horizon), Mix(horizon.drift[None])
    moves = [added([(), (time, _curves(move), drift)]) for move in horizon.moves]
    held = Scale(1.0 * np.isnan(horizon.held)), Shift(-np.nan_to_num(horizon.held))
    mean = *held, added([(move, *member) for move in moves]), Scale(np.asarray(1 / len(moves)))
    carried = _curves(horizon.carried(detrended))
    trend = time, carried, Mix(horizon.slope[None]), Shift(-horizon.offset)
    join = {"identity": operator.add, "log": _times_exp, "logit": _tilted}[horizon.link]
    return (Branches(join, [mean, trend]),)


def between(horizon: Horizon, among: Route, later: Route) -> Route:
    """`Horizon.between`."""
    return (Branches(_mixed, [among, later, (_time(horizon), *map(_curves, horizon.share))]),)


def with_recall(recall: Recall, blend: Route) -> Route:
    """`Recall`, with curves of the first key in place of its search."""
    first, second = (Mix(direction[:, None]) for direction in recall.directions.T)

    def nearest(table: np.ndarray) -> Route:
        curves = (Curve(recall.steps, column.repeat(2)) for column in table.T)
        return first, Mix(np.ones((1, table.shape[1]))), _curves(*curves)

    difference = added([(second,), nearest(-recall.keys[:, 1:])])
    share = difference, _curves(NEARNESS), Scale(np.asarray(recall.trust))
    return (Branches(_recalled, [blend, nearest(recall.outputs), share]),)
