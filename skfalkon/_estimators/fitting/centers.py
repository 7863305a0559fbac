"""Ways to choose the centres."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.metrics import pairwise_distances_argmin

from ..._data import stack_rows
from ..._kernels import InputMap, Kernel, Matrix, to_host
from ..._operators.backends import choose_backend
from ..._runtime import CPU, Budget
from ..._runtime.blas import serial_blas
from ..._runtime.memory import is_out_of_memory
from .training_data import Data

CENTER_METHODS = ("uniform", "rpcholesky", "kmeans")
_LLOYD_STEPS = 8


class CenterSpace(NamedTuple):
    """The kernel that centres are chosen for, and the means that the host has for choosing them."""

    kernel: Kernel
    input_map: InputMap
    budget: Budget
    backend: str


def choose_centers(
    method: str, data: Data, n_centers: int, space: CenterSpace, seed: int
) -> Matrix:
    """Up to `n_centers` distinct centres, among them a row of every class.

    The informed methods work on a uniform pool, so their cost does not grow with the rows.
    """
    rows, class_weights, budget, size = data.rows, data.class_weights, space.budget, n_centers
    if method == "kmeans":
        width = rows.width(not space.input_map.keep_sparse)
        size = min(10 * n_centers, int(budget.sample / (8 * width + 2)))
    elif method == "rpcholesky":
        size = min(4 * n_centers, budget.kept // (8 * n_centers))
    pool = rows.distinct_sample(max(size, n_centers), seed, class_weights)
    # The pool starts with one row of each class.
    n_fixed = 0 if class_weights is None else min(int(np.sum(class_weights > 0)), n_centers)
    while pool.shape[0] > n_centers:
        try:
            if method == "kmeans":
                return _k_means(pool.astype(np.float64), n_centers, n_fixed, space.input_map)
            return pool[_random_pivots(pool, n_centers, n_fixed, space, seed)]
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        # The budget was too hopeful. Use the smaller pool that a lower one would have given.
        pool = pool[: max(n_centers, pool.shape[0] // 2)]
    return pool


def _k_means(pool: Matrix, n_centers: int, n_fixed: int, input_map: InputMap) -> Matrix:
    """Lloyd's steps in the kernel's metric. scikit-learn's would make sparse centres dense."""

    def mapped(X: Matrix) -> Matrix:
        return to_host(input_map(X, torch.float64))

    points, centers = mapped(pool), pool[:n_centers]
    for _ in range(_LLOYD_STEPS):
        # scikit-learn lowers BLAS's limit here and puts back what it found, which would be
        # for good if it found the limit of a fit in another thread that has ended since.
        with serial_blas():
            nearest = pairwise_distances_argmin(points, mapped(centers))
        counts = np.bincount(nearest, minlength=n_centers)
        stays = (counts == 0) | (np.arange(n_centers) < n_fixed)
        shares = np.where(stays[nearest], 0, 1 / counts[nearest])
        means = sp.csr_array(
            (shares, (nearest, np.arange(len(nearest)))), (n_centers, len(nearest))
        )
        means.eliminate_zeros()
        centers = sp.hstack([means, sp.diags_array(1.0 * stays)], format="csr") @ stack_rows(
            [pool, centers]
        )
    if sp.issparse(centers):
        centers.eliminate_zeros()
        centers.sum_duplicates()
    return centers


def _random_pivots(
    pool: Matrix, n_centers: int, n_fixed: int, space: CenterSpace, seed: int
) -> np.ndarray:
    """Randomly pivoted Cholesky: draw rows by how badly the centres so far explain them.

    Pivots are proposed in blocks and thinned by rejection, which keeps the distribution
    of the one-by-one method at the speed of matrix products (Epperly et al. 2024).
    """
    kernel, input_map, budget, backend_name = space
    if not kernel.definite:
        raise ValueError(
            "centers='rpcholesky' needs a positive semi-definite kernel, which this is "
            "not. Use centers='uniform' or 'kmeans'."
        )
    n_rows, random = pool.shape[0], np.random.default_rng(seed)
    points = input_map(pool, torch.float64)
    # This runs on the host, which a GPU's backend cannot serve.
    on_host = "torch" if backend_name == "torch" else "auto"
    backend = choose_backend(on_host, kernel, CPU, n_rows * n_centers)(
        kernel, points, torch.float64, budget.tiles
    )
    tiles = (points[start : start + 128] for start in range(0, n_rows, 128))
    residual = torch.cat([kernel.block(tile, tile).diagonal() for tile in tiles]).numpy()
    noise = 1e-12 * residual
    factor, pivots = np.empty((n_centers, n_rows)), list(range(n_fixed))
    proposals, rank = np.arange(n_fixed), 0

    while len(pivots) < n_centers and (weights := np.where(residual > noise, residual, 0)).any():
        forced = bool(proposals.size)
        if not forced:
            proposals = random.choice(n_rows, 128, p=weights / weights.sum())
        # torch does the large products, because a fork in another thread can hang for good
        # while NumPy's OpenBLAS has its threads at work.
        known = torch.from_numpy(factor)[:rank]
        entries = backend.matrix(input_map(pool[proposals], torch.float64))
        columns = entries.addmm_(known[:, proposals].T, known, alpha=-1).numpy()
        bars = np.maximum(
            noise[proposals], (not forced) * random.random(len(proposals)) * residual[proposals]
        )
        kept, lower = _thin(columns[:, proposals], bars, n_centers - len(pivots) + forced * n_fixed)
        if kept:
            system = map(torch.from_numpy, (lower, columns[kept]))
            added = torch.linalg.solve_triangular(*system, upper=False).numpy()
            factor[rank : (rank := rank + len(kept))] = added
            residual -= np.einsum("ij,ij->j", added, added)
        if not forced:
            pivots += list(proposals[kept])
        residual[proposals[kept] if kept and not forced else proposals] = 0
        proposals = proposals[:0]
    # Past the kernel's numerical rank, any other rows will do.
    return np.append(pivots, np.setdiff1d(np.arange(n_rows), pivots))[:n_centers].astype(int)


def _thin(block: np.ndarray, bars: np.ndarray, most: int) -> tuple[list[int], np.ndarray]:
    """Eliminate in order the pivots that are still above their bars, and give their factor."""
    kept: list[int] = []
    lower = np.zeros_like(block)
    for i in range(len(block)):
        if block[i, i] > bars[i] and len(kept) < most:
            lower[i:, i] = block[i:, i] / np.sqrt(block[i, i])
            block[i:, i:] -= np.outer(lower[i:, i], lower[i:, i])
            kept.append(i)
    return kept, lower[np.ix_(kept, kept)]
