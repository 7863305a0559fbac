"""The steps from a model's scores to its predictions or probabilities."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from .._estimators.input import Classification, Task
from .._kernels import Warp
from .._kernels.stages import Array, Mix
from .._losses import LogLoss
from .._model import Curve, Link

#: A `Stage`, or a function that has no arrays of its own, such as the link of a loss.
Step: TypeAlias = Callable[[Array], Array]


def link_steps(task: Task, link: Link | None) -> tuple[Step, ...]:
    if isinstance(task, Classification) and link is not None:
        return _to_probabilities(task, link.curves)
    # A regressor predicts the link of its loss. That is exported as it stands, if it keeps to the
    # tensor methods that `onnx.graph.Symbol` has too, such as `scores.exp()`.
    return (task.loss.link,)


def _to_probabilities(task: Classification, curves: tuple[Curve, ...]) -> tuple[Step, ...]:
    """`Link.probabilities`. A curve is piecewise linear, so it is a warp of the scores."""
    if not task.multinomial:
        curves = tuple(map(_mirrored, curves))
    n_scores = 1 if task.flat else len(task.classes)
    logits = Warp.of(list(curves * n_scores if len(curves) == 1 else curves))
    assert logits is not None
    both_classes = [Mix(np.array([[-1.0, 1.0]]))] if task.flat else []
    return (logits, *both_classes, LogLoss(task.multinomial).link)


def _mirrored(curve: Curve) -> Curve:
    """sign(s)·g(|s|), for a curve g that starts at the origin."""
    return Curve(*(np.r_[-values[:0:-1], values] for values in curve))
