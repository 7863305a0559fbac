"""An approximate inverse of K + D, for a diagonal D, with a global and a local part.

The landmarks are eliminated exactly, as in the adaptive factorised Nyström method (Zhao et al.
2023). What they leave, R = K − F·Fᵀ + D, is large only between near rows. So each group of rows
is regressed on its neighbours alone, which is Vecchia's approximation R⁻¹ ≈ Gᵀ·G. A group's rows
share one factorisation, and G is dense blocks. That is quicker to build than a factor for each row
from its own 32 neighbours, and takes well under half the iterations.
"""

import numpy as np
import torch
from torch import Tensor

from ..._operators import KernelBlocks
from ..._runtime import row_slices
from ..._runtime.devices import exact_dtype
from ..._runtime.gram import row_grams
from .groups import Groups

# D is raised to this multiple of the rounding in an entry, since R is a difference of such.
_LEAST_NOISE = 100
# What makes the rows that pad the first groups' neighbours count for nothing.
_NOISE_OF_PADDING = 1e12


def _solve(lower: Tensor, rhs: Tensor, transpose: bool = False) -> Tensor:
    solution: Tensor = torch.linalg.solve_triangular(
        lower.mT if transpose else lower, rhs, upper=transpose
    )
    return solution


class NeighbourPreconditioner:
    """`noise` is the diagonal of D."""

    def __init__(self, blocks: KernelBlocks, groups: Groups, noise: Tensor) -> None:
        self._blocks, self._groups, compute = blocks, groups, blocks.compute
        self._dtype = exact_dtype(compute.dtype, compute.device)
        self._points, n_landmarks = blocks.centers[groups.order], groups.n_landmarks
        n_groups, n_members = groups.members.shape
        self._features = noise.new_empty((n_groups * groups.size, n_landmarks), dtype=self._dtype)
        self._local = self._features.new_empty((n_groups, groups.size, n_members))
        least = _LEAST_NOISE * torch.finfo(compute.dtype).eps
        while not self._factorise(noise[groups.order].clamp(min=least)):
            if (least := 30 * least) > 1:
                raise np.linalg.LinAlgError(
                    "The kernel's values are not numbers. Scale the features, or lower gamma."
                )
        del self._points

    def _factorise(self, noise: Tensor) -> bool:
        """Fill in F and G, and tell whether every factorisation succeeded."""
        blocks, groups, n_landmarks = self._blocks, self._groups, self._groups.n_landmarks
        (n_groups, n_members), itemsize = groups.members.shape, self._dtype.itemsize
        landmarks, others = self._points[:n_landmarks], self._points[n_landmarks:]
        corner = blocks(landmarks, landmarks).double()
        corner.diagonal().add_(noise[:n_landmarks])
        self._lower, failed = torch.linalg.cholesky_ex(corner)
        lower, noise = self._lower.to(self._dtype), noise[n_landmarks:].to(self._dtype)
        units = torch.eye(n_members, dtype=self._dtype, device=noise.device)[:, -groups.size :]

        def fill_features(part: slice) -> None:
            entries = blocks(others[part], landmarks).to(self._dtype)
            self._features[part] = _solve(lower, entries.T).T

        def fill_local(part: slice) -> Tensor:
            members = groups.members[part]
            matrices = row_grams(self._features[members]).neg_()
            matrices += blocks.stack(others, members, members)
            own, neighbours = noise[members], slice(n_members - groups.size)
            is_padding = members[:, neighbours] == members[:, neighbours.stop, None]
            own[:, neighbours].masked_fill_(is_padding, _NOISE_OF_PADDING)
            matrices.diagonal(dim1=1, dim2=2).add_(own)
            factors, failures = torch.linalg.cholesky_ex(matrices)
            # G's block is the last rows of the factor's inverse.
            self._local[part] = _solve(factors, units, transpose=True).mT
            return failures.any()  # type: ignore[no-any-return]

        blocks.compute.map_batches(fill_features, len(others), 3 * itemsize * n_landmarks)
        group_bytes = itemsize * n_members * (n_landmarks + 3 * n_members)
        group_bytes += blocks.stack_bytes(n_members, n_members)
        failures = blocks.compute.map_batches(fill_local, n_groups, group_bytes)
        return not torch.stack([failed != 0, *failures]).any()

    def _local_solve(self, vectors: Tensor) -> Tensor:
        """Gᵀ·G·vectors."""
        members, total = self._groups.members, torch.zeros_like(vectors, dtype=torch.float64)
        group_bytes = 24 * members.shape[1] * vectors.shape[1]
        for part in row_slices(len(members), self._blocks.compute.budget.tiles // group_bytes):
            rows, local = members[part], self._local[part]
            terms = ((local @ vectors[rows]).mT @ local).mT.flatten(0, 1)
            # Unlike `index_add_`, this adds in the same order each time on a GPU.
            total.index_put_((rows.flatten(),), terms.double(), accumulate=True)
        return total

    def __call__(self, residual: Tensor) -> Tensor:
        order, n_landmarks, features = self._groups.order, self._groups.n_landmarks, self._features
        ordered = residual[order]
        whitened = _solve(self._lower, ordered[:n_landmarks])
        left = ordered[n_landmarks:].to(self._dtype) - features @ whitened.to(self._dtype)
        of_others = self._local_solve(left)
        explained = (of_others.to(self._dtype).T @ features).T
        result = torch.empty_like(residual)
        result[order] = torch.cat([_solve(self._lower, whitened - explained, True), of_others])
        return result
