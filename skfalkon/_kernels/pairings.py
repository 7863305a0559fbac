"""The number s(a, b) that a kernel is a function of: a distance or a dot product."""

from typing import Literal

import torch
from torch import Tensor

from .points import Points, SparsePoints

Pairing = Literal["sqeuclidean", "manhattan", "dot"]

# ‖a‖² + ‖b‖² − 2a·b is off by about eps·‖a‖². Where that shows, squared distances
# under NEAR·‖a‖² are recomputed from differences.
NEAR = 1 / 64
# On a GPU, `cdist` gives each pair a block of threads, which only wider rows keep busy.
_WIDEST_DIFFERENCES = 256


def largest_safe_norm(dtype: torch.dtype, rough: bool) -> float:
    """The ‖a‖² up to which the expanded squared distance is accurate enough.

    A rough kernel takes a square root with no zero slope to hide the error.
    """
    if rough:
        return 0.0
    return 32.0 if dtype == torch.float32 else 1e3


def pair(pairing: Pairing, A: Points, B: Points) -> Tensor:
    """The differentiable (len(A), len(B)) block of a pairing. Dense points may come in stacks."""
    if isinstance(A, SparsePoints) and isinstance(B, SparsePoints):
        return _pair_sparse(pairing, A, B)
    assert isinstance(A, Tensor) and isinstance(B, Tensor)
    if pairing == "dot":
        return A @ B.mT
    if pairing == "manhattan":
        by_pairs = A.device.type == "cpu" or A.shape[-1] > _WIDEST_DIFFERENCES
        return torch.cdist(A, B, p=1) if by_pairs else _sum_of_differences(A, B)
    return _less_products(B.square().sum(-1), A, B).add_(A.square().sum(-1, keepdim=True))


def _less_products(of_b: Tensor, A: Tensor, B: Tensor) -> Tensor:
    """A number for each b, less 2a·b."""
    multiply = torch.addmm if A.ndim == 2 else torch.baddbmm
    return multiply(of_b[..., None, :], A, B.mT, alpha=-2)


@torch.no_grad()
def pull_products(pairing: Pairing, A: Tensor, B: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients for A and B of Σ weights ∘ s, for a pairing that is a matrix product."""
    if pairing == "dot":
        return weights @ B, weights.T @ A
    return (
        torch.addmm(weights.sum(1)[:, None] * A, weights, B, beta=2, alpha=-2),
        torch.addmm(weights.sum(0)[:, None] * B, weights.T, A, beta=2, alpha=-2),
    )


def _sum_of_differences(A: Tensor, B: Tensor) -> Tensor:
    """Manhattan distances, from no more differences at a time than twice the result's size."""
    rows, columns = (X.movedim(-1, 0).contiguous() for X in (A, B))
    parts = rows[..., None].split(max(1, 2 * A.shape[-2] // A.shape[-1]), dim=-2)
    blocks = [torch.linalg.vector_norm(part - columns[..., None, :], 1, dim=0) for part in parts]
    return torch.cat(blocks, dim=-2)


def refine_(squared: Tensor, A: Tensor, B: Tensor, rough: bool) -> Tensor:
    """Recompute, in place, the squared distances that lost their digits."""
    norms = A.square().sum(1, keepdim=True)
    unsafe = norms > largest_safe_norm(A.dtype, rough)
    if unsafe.any():
        near = (squared < torch.where(unsafe, NEAR * norms, -torch.inf)).nonzero()
        for pairs in near.split(max(1, squared.numel() // A.shape[1])):
            i, j = pairs.T
            squared[i, j] = (A[i] - B[j]).square_().sum(1)
    return squared


def _on_lattice(points: Tensor) -> Tensor:
    """Float64 rows with so few bits that the expansion for two near ones is exact.

    Each row has a spacing of its own, so that a far one costs the others no digits.
    """
    bits = (51 - points.shape[-1].bit_length()) // 2
    largest = points.abs().amax(-1, keepdim=True).clamp_(min=1e-100)
    # A number over its mantissa is the next power of two.
    spacing = largest / torch.frexp(largest).mantissa * 2.0**-bits
    return (points / spacing).round_().mul_(spacing)


def distances_by_parts(A: Tensor, B: Tensor) -> Tensor:
    """Accurate squared distances for a GPU, where `refine_` would wait to count its pairs.

    Float32 rows are expanded in float64. Float64 rows are split into a part on a lattice,
    whose expansion is exact, and a remainder so small that its rounding does not show.
    """
    dtype, A, B = A.dtype, A.double(), B.double()
    if dtype == torch.float32:
        squared, size = pair("sqeuclidean", A, B), A.square().sum(-1, keepdim=True)
    else:
        coarse_a, coarse_b = _on_lattice(A), _on_lattice(B)
        fine_a, fine_b = A - coarse_a, B - coarse_b
        # The terms of ‖a‖² − ‖coarse a‖².
        terms = fine_a * (A + coarse_a)
        left, right = torch.cat([coarse_a, fine_a], -1), torch.cat([fine_b, B], -1)
        rest = _less_products((fine_b * (B + coarse_b)).sum(-1), left, right)
        rest.add_(terms.sum(-1, keepdim=True))
        squared = pair("sqeuclidean", coarse_a, coarse_b).add_(rest)
        size = terms.abs().sum(-1, keepdim=True)
    # What is left of a zero distance is rounding, which a rough kernel's slope would magnify.
    return squared.masked_fill_(squared < 1e-14 * size, 0.0).clamp_(min=0).to(dtype)


def matches(A: SparsePoints, B: SparsePoints) -> tuple[Tensor, Tensor]:
    """For each value of A, where its column starts in `B.by_column`, and how many values it has."""
    columns = B.by_column[0]
    first = torch.searchsorted(columns, A.columns)
    return first, torch.searchsorted(columns, A.columns, right=True) - first


def _pair_sparse(pairing: Pairing, A: SparsePoints, B: SparsePoints) -> Tensor:
    """Sum over the columns in which both rows hold a value; norms cover the rest."""
    (first, counts), positions = matches(A, B), B.by_column[1]
    in_a = torch.repeat_interleave(counts)
    rank = torch.arange(len(in_a), device=in_a.device) - (counts.cumsum(0) - counts)[in_a]
    in_b = positions[first[in_a] + rank]
    a, b = A.values[in_a], B.values[in_b]

    if pairing == "manhattan":
        shared, power = (a - b).abs() - a.abs() - b.abs(), 1
    else:
        shared, power = (a * b if pairing == "dot" else -2 * a * b), 2
    cells = A.rows[in_a] * len(B) + B.rows[in_b]
    block = a.new_zeros(len(A) * len(B)).index_add_(0, cells, shared).view(len(A), -1)
    if pairing == "dot":
        return block
    norms = A.row_sums(A.values.abs() ** power)[:, None]
    block = block + norms + B.row_sums(B.values.abs() ** power)
    return block.masked_fill_(block <= SPARSE_ZERO * norms, 0.0)


# A sparse distance this small against the row's norm is rounding, and becomes zero.
SPARSE_ZERO = 1e-14
