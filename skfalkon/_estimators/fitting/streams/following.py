"""Keeps a stream's centres and gamma up with its rows.

A stream keeps a weighted sample of all its rows so far. When centres from that sample would be
more than it has, or clearly nearer to the rows, it takes them, and the sample stands in for the
rows that were summed on the old ones. So a steady stream keeps its first centres and exact sums.
"""

import math

import numpy as np
import torch
from sklearn.metrics import pairwise_distances_argmin_min

from ...._data import LocalRows, Rows, stack_rows
from ...._kernels import to_host
from ...._model import KernelModel
from ...._runtime.blas import serial_blas

# The sample has as many values as a matrix of the centres, within so many rows for each centre.
# A fit on the upper number loses at most a twentieth of the noise's variance.
_FEWEST_FOR_A_CENTER, _MOST_FOR_A_CENTER, _FEWEST_ROWS = 4, 20, 4000
# Distances are compared on so many rows. Among many centres they must shrink by this factor, which
# two draws from a steady stream seldom differ by.
_N_COMPARED, _CLEARLY_NEARER = 1000, 1.2
# No row counts as more than this many times farther from one set than from the other, so that
# a few wild rows do not decide.
_FARTHEST = 10


def sample_size(n_centers: int, rows: Rows) -> int:
    each = n_centers / (rows.width(dense=False) + rows.n_targets)
    return max(
        _FEWEST_ROWS, int(n_centers * np.clip(each, _FEWEST_FOR_A_CENTER, _MOST_FOR_A_CENTER))
    )


def sample_with(sample: LocalRows | None, rows: Rows, size: int, seed: int) -> LocalRows:
    """Up to `size` rows whose weighted sums estimate those of the `sample` and the `rows`.

    This is priority sampling (Duffield et al. 2007).
    """
    new = rows.sample(size, seed)
    new = LocalRows(new.features(), new.targets(), new.weights() * rows.n_rows / new.n_rows)
    parts = [new] if sample is None else [sample, new]
    X = stack_rows([part.X for part in parts])
    targets, weights = (
        np.concatenate(each) for each in zip(*((p.y, p.weights()) for p in parts), strict=True)
    )
    if len(weights) <= size:
        return LocalRows(X, targets, weights)
    priorities = weights / (1 - np.random.default_rng(seed).random(len(weights)))
    kept = np.flatnonzero(priorities > (bar := np.partition(priorities, -size - 1)[-size - 1]))
    return LocalRows(X[kept], targets[kept], np.maximum(weights[kept], bar))


def needs_new_centers(
    model: KernelModel, sample: LocalRows, n_centers: int, whole: bool, seed: int
) -> bool:
    """Whether so many centres from the sample would serve it clearly better than the model's.

    If the sample is the `whole` stream, new centres lose nothing, so less of a gain will do.
    """
    drawn = sample.distinct_sample(n_centers, seed)
    if drawn.shape[0] > model.centers.shape[0]:
        return True
    some, input_map = sample.sample(_N_COMPARED, seed + 1), model.basis().input_map
    points, *rivals = (
        to_host(input_map(X, torch.float64)) for X in (some.features(), model.centers, drawn)
    )
    with serial_blas():
        old, new = (pairwise_distances_argmin_min(points, each)[1] for each in rivals)
    # A row that was drawn says nothing of the others.
    if not (others := new > 1e-6 * old).any():
        return False
    units = np.minimum(old, new).clip(min=np.median(new[others]))
    old, new = (
        (some.weights() * others) @ (each / units).clip(max=_FARTHEST) for each in (old, new)
    )
    by_chance = 1 + 2 / math.sqrt(n_centers)
    return bool(old > new * (by_chance if whole else max(by_chance, _CLEARLY_NEARER)))
