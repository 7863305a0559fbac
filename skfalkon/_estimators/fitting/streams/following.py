"""Keeps a stream's centres and gamma up with its rows.

A stream keeps a sample of all its rows so far. That sample becomes the centres when it is larger
than they are, or lies clearly nearer to the latest rows. So a steady stream keeps its first ones.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin_min

from ...._data import LocalRows, Rows, stack_rows
from ...._data.duplicates import first_equal_row
from ...._kernels import Matrix, to_host
from ...._model import KernelModel
from ...._runtime.blas import serial_blas
from ...input import Task
from ..parameters import Parameters
from ..plan import Plan, make_plan
from ..training_data import Data

# Distances are compared on so many of the latest rows. Among many centres, they must shrink by
# this factor, which two samples of a steady stream seldom differ by.
_N_COMPARED, _CLEARLY_NEARER = 500, 1.15
# Sums carry over more exactly to the same kernel, so gamma stays until it is off by this factor.
_STALE_GAMMA = 2.0


def merged_sample(
    sample: Matrix, weight: float, pieces: Sequence[Rows], task: Task, size: int, seed: int
) -> Matrix:
    """Distinct rows from a `sample` that stands for this weight and from the new `pieces`.

    Each source gives rows in proportion to its weight. They come in an order in which every
    leading part is such a sample too, and in which rare classes come early.
    """
    sources = [(sample, weight)] if weight else []
    for place, rows in enumerate(pieces):
        targets = rows.moments()[1]
        if targets.weight:
            drawn = rows.distinct_sample(size, seed + place, task.class_weights(targets))
            sources.append((drawn, targets.weight))
    turns = np.concatenate([np.arange(X.shape[0]) / weight for X, weight in sources])
    X = stack_rows([X.astype(np.float64) for X, _ in sources])[np.argsort(turns, kind="stable")]
    return X[np.unique(first_equal_row(X))[:size]]


def serves_better(sample: Matrix, model: KernelModel, pieces: Sequence[Rows]) -> bool:
    """Whether the sample should replace the model's centres, given the latest rows."""
    if sample.shape[0] > (n_centers := model.centers.shape[0]):
        return True
    share, input_map = _N_COMPARED / sum(rows.n_rows for rows in pieces), model.basis().input_map
    latest = stack_rows(
        [rows.sample(math.ceil(share * rows.n_rows), 0).features() for rows in pieces]
    )
    points, *rivals = (
        to_host(input_map(X, torch.float64)) for X in (latest, model.centers, sample)
    )
    with serial_blas():
        old, new = (pairwise_distances_argmin_min(points, each)[1] for each in rivals)
    # A row that is in the sample says nothing of the others, and a few wild rows must not decide.
    others, farthest = new > 1e-6 * old, np.quantile(old, 0.95)
    old, new = (each[others].clip(max=farthest).sum() for each in (old, new))
    return bool(old > max(_CLEARLY_NEARER, 1 + 2 / math.sqrt(n_centers)) * new)


def plan_on(centers: Matrix, parameters: Parameters, like: Rows, task: Task, gamma: object) -> Plan:
    """The plan for these centres, which as a sample give "scale". An earlier `gamma` may stay."""
    rows = LocalRows(centers, np.zeros((centers.shape[0], like.n_targets)))
    data = Data.of(rows, task, parameters.fit_intercept, merge=False)
    plan = make_plan(parameters, data, centers)
    if gamma is None or not isinstance(parameters.gamma, str):
        return plan
    stale = not 1 / _STALE_GAMMA < plan.gamma / gamma < _STALE_GAMMA
    return plan if stale else make_plan(replace(parameters, gamma=gamma), data, centers)
