"""Orders the rows into landmarks and groups of near rows, and finds each group's neighbours."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._kernels import Points, values_of
from ..._operators import KernelBlocks
from .sizes import Sizes

_POWER_STEPS = 4
# A group is judged near by this many of its rows, and its rows are then looked at one by one.
_N_SCOUTS, _N_NEAR_GROUPS = 8, 16
# A row's distances are measured against the mean of the smallest in each of so many parts of them.
_N_NEAREST = 4


def _sums(values: Tensor, labels: Tensor, n_labels: int) -> Tensor:
    """For each of the values, the sum of all that have its label."""
    total = values.new_zeros((n_labels, *values.shape[1:]), dtype=torch.float64)
    # Only this way, and in float64, does torch add in the same order each time on any device.
    return total.index_put_((labels,), values.double(), accumulate=True)[labels].to(values.dtype)


def _along_longest_axes(X: Points, parts: Tensor, places: Tensor) -> Tensor:
    """Each row's place, within ±1, on about the first principal axis of its part. X may be sparse.

    `parts` has each group's part, and `places` a row of random numbers for each group.
    """
    n_groups, size = places.shape

    def of_parts(values: Tensor) -> Tensor:
        return _sums(values, parts, n_groups)

    if not isinstance(X, Tensor):
        used, cells = (parts[X.rows // size] * X.n_columns + X.columns).unique(return_inverse=True)
    counts = of_parts(torch.full_like(places[:, :1], size))
    for _ in range(_POWER_STEPS):
        places = places - of_parts(places.sum(1, keepdim=True)) / counts
        if isinstance(X, Tensor):
            stack = X.view(n_groups, size, -1)
            places = (of_parts(places[:, None] @ stack) @ stack.mT)[:, 0]
        else:
            axes = _sums(X.values * places.flatten()[X.rows], cells, len(used))
            places = X.row_sums(X.values * axes).view(n_groups, size)
        places = (places / of_parts(places.abs().amax(1, keepdim=True))).nan_to_num_(0, 0, 0)
    return places


def _bisected(points: Points, groups: Tensor, random: np.random.Generator) -> Tensor:
    """The same rows in other groups, which are compact. Each round halves all parts at once."""
    like, bounds = values_of(points), np.array([0, len(groups)])
    while (lengths := np.diff(bounds)).max() > 1:
        parts = groups.new_tensor(np.arange(len(lengths)).repeat(lengths))
        start = like.new_tensor(random.standard_normal(tuple(groups.shape)))
        keys = _along_longest_axes(points[groups.flatten()], parts, start).double()
        order = (keys + 3 * parts[:, None]).flatten().argsort(stable=True)
        groups = groups.flatten()[order].view_as(groups)
        bounds = np.union1d(bounds, bounds[:-1] + lengths // 2)
    return groups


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
        groups = torch.from_numpy(others.reshape(n_groups, sizes.group)).to(device)
        # In a random order, the early groups are spread over all of the data.
        places = np.arange(len(others)).reshape(n_groups, sizes.group)
        shuffled = groups.new_tensor(random.permuted(random.permutation(places), axis=1).ravel())
        grouped = _bisected(blocks.centers, groups, random).flatten()[shuffled]
        order = torch.cat([groups.new_tensor(landmarks), grouped])
        members = _members(blocks, blocks.centers[grouped], groups.new_tensor(places), sizes)
        return cls(order, members, sizes.group)


def _nearness(entries: Tensor) -> Tensor:
    """From a kernel block for each group, how near each column is to it. This overwrites them.

    Each row of a group counts about as much, whether it lies in a crowd or on its own.
    """
    distances = entries.neg_().add_(1).clamp_(min=1e-7)
    usual = distances.unflatten(-1, (_N_NEAREST, -1)).amin(-1).mean(-1, keepdim=True)
    return distances.reciprocal_().mul_(usual).square_().square_().sum(-2)


def _members(blocks: KernelBlocks, points: Points, groups: Tensor, sizes: Sizes) -> Tensor:
    """For each group, the nearest rows of the earlier groups, and then its own."""
    n_groups, size = groups.shape
    members = torch.cat([groups[:, :1].expand(-1, sizes.n_neighbours), groups], dim=1)
    scouts, numbers = points[groups[:, :_N_SCOUTS].flatten()], groups[:, 0] // size

    def near_groups(part: slice) -> Tensor:
        own = points[part.start * size : part.stop * size]
        entries = blocks(own, scouts[: part.stop * _N_SCOUTS]).view(-1, size, part.stop, _N_SCOUTS)
        too_late = numbers[: part.stop] >= numbers[part, None]
        entries[:, :, part].masked_fill_(too_late[:, None, part, None], 0)
        nearness = _nearness(entries.flatten(2)).view(-1, part.stop, _N_SCOUTS).sum(2)
        return nearness.masked_fill_(too_late, -1).topk(min(part.stop, _N_NEAR_GROUPS)).indices

    def find(part: slice) -> None:
        rows, first = groups[near_groups(part)].flatten(1), groups[part, :1]
        too_late = rows >= first
        entries = blocks.stack(points, groups[part], rows).masked_fill_(too_late[:, None], 0)
        count = min(rows.shape[1], sizes.n_neighbours)
        nearest = _nearness(entries).masked_fill_(too_late, -1).topk(count).indices
        members[part, :count] = rows.gather(1, nearest).minimum(first)

    n_rows = _N_NEAR_GROUPS * size
    group_bytes = max(16 * size * _N_SCOUTS * n_groups, blocks.stack_bytes(size, n_rows))
    blocks.compute.map_batches(find, n_groups, group_bytes)
    return members
