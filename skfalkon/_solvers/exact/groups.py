"""Orders the rows into landmarks and groups of near rows, and finds each group's neighbours."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._kernels import Matrix, Points, to_host
from ..._operators import KernelBlocks
from .sizes import Sizes

_POWER_STEPS = 4
# A group is judged near by this many of its rows, and its rows are then looked at one by one.
_N_SCOUTS, _N_NEAR_GROUPS = 8, 32
# A row's distances are measured against the mean of so many smallest ones.
_N_NEAREST = 4


def _along_longest_axis(X: Matrix, random: np.random.Generator) -> np.ndarray:
    """Each row's place on about the first principal axis. X may be sparse."""
    places = random.standard_normal(X.shape[0]).astype(X.dtype)
    for _ in range(_POWER_STEPS):
        places = X @ (X.T @ (places - places.mean()))
        places /= np.abs(places).max() or 1
    return places


def _bisected(X: Matrix, rows: np.ndarray, size: int, random: np.random.Generator) -> np.ndarray:
    """The rows, whose number is a multiple of `size`, in groups that are compact in X."""
    if len(rows) <= size:
        return rows.reshape(-1, size)
    rows = rows[_along_longest_axis(X[rows], random).argsort(kind="stable")]
    halves = np.split(rows, [len(rows) // size // 2 * size])
    return np.concatenate([_bisected(X, half, size, random) for half in halves])


class Groups(NamedTuple):
    """`order` lists the landmarks, and then the other rows a group at a time.

    `members` has for each group its neighbours, and then its own rows, as places among those other
    rows. Neighbours come before the group; the first groups, which have too few, repeat a row of
    their own instead.
    """

    order: Tensor
    members: Tensor
    size: int

    @property
    def n_landmarks(self) -> int:
        return len(self.order) - len(self.members) * self.size

    @classmethod
    def of(cls, blocks: KernelBlocks, weights: Tensor, sizes: Sizes) -> "Groups":
        n_rows, device, random = len(weights), weights.device, np.random.default_rng(0)
        # Landmarks are drawn by weight, and take in the rows that would not fill a group.
        drawn = np.argsort(random.standard_exponential(n_rows) / weights.cpu().numpy())
        n_groups = max(0, n_rows - sizes.n_landmarks) // sizes.group
        landmarks, others = np.split(drawn, [n_rows - n_groups * sizes.group])
        groups = _bisected(to_host(blocks.centers), others, sizes.group, random)
        # In a random order, the early groups are spread over all of the data.
        others = random.permuted(random.permutation(groups), axis=1).ravel()
        order = torch.from_numpy(np.concatenate([landmarks, others])).to(device)
        points = blocks.centers[order[len(landmarks) :]]
        places = torch.arange(len(others), device=device).view(n_groups, sizes.group)
        members = places.new_empty((n_groups, sizes.n_neighbours + sizes.group))
        members[:, : sizes.n_neighbours], members[:, sizes.n_neighbours :] = places[:, :1], places

        def find(part: slice) -> None:
            for number in range(n_groups)[part]:
                found = _neighbours(blocks, points, places[: number + 1], sizes.n_neighbours)
                members[number, : len(found)] = found

        n_compared = max(_N_SCOUTS * n_groups, _N_NEAR_GROUPS * sizes.group)
        blocks.compute.map_batches(find, n_groups, 16 * sizes.group * n_compared)
        return cls(order, members, sizes.group)


def _neighbours(blocks: KernelBlocks, points: Points, groups: Tensor, count: int) -> Tensor:
    """The rows of earlier groups that are nearest to the last one.

    Each row of that group gets about as many, whether it lies in a crowd or on its own.
    """
    own, earlier = points[groups[-1]], groups[:-1]
    if earlier.numel() <= count:
        return earlier.flatten()

    def nearness(rows: Tensor) -> Tensor:
        distances = blocks(own, points[rows.flatten()]).neg_().add_(1).clamp_(min=1e-7)
        usual = distances.topk(_N_NEAREST, largest=False, sorted=False).values.mean(1, keepdim=True)
        return distances.reciprocal_().mul_(usual).square_().square_().sum(0).view(rows.shape)

    if len(earlier) > _N_NEAR_GROUPS:
        earlier = earlier[nearness(earlier[:, :_N_SCOUTS]).sum(1).topk(_N_NEAR_GROUPS).indices]
    return earlier.flatten()[nearness(earlier).flatten().topk(count).indices]
