"""The variance of f under the Gaussian process whose mean a ridge fit is, for a prior of k itself.

With L·Lᵀ the kernel matrix of some centres, f(x) = ψ(x)·u + b + g(x). The features are
ψ(x) = L⁻¹·k(centres, x), u is standard normal, the intercept b has a flat prior, and g has the
covariance that the centres leave unexplained.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._kernels import Points
from .._model import Basis
from .._operators import Compute, KernelBlocks
from .._runtime import row_slices
from .._runtime.gram import row_grams
from .._runtime.linalg import solve_lower
from .cholesky import Cholesky

_N_LANDMARKS, _N_NEIGHBOURS = 256, 128
# Less noise than this, against the prior's variance, would let rounding show.
_LEAST_NOISE = 1e-10
# A row with this many times the noise of the heaviest, and of the prior, counts for nothing.
_MOST_NOISE = 1e12


def noise_of(alpha: Tensor | float, weights: Tensor) -> Tensor:
    """alpha / weights, against a prior variance of 1. It stays finite for vanishing weights."""
    return (alpha / weights).minimum(_MOST_NOISE * (alpha / weights.max()).clamp(min=1))


def precision_factor(gram: Cholesky, n_centers: int, alpha: float) -> Tensor:
    """The Cholesky factor of the precision of [u, b], from the weighted Gram matrix of [ψ, 1]."""
    shift = torch.zeros_like(gram.diagonal)
    shift[:n_centers] = alpha
    return gram.factorise(shift).lower.tril().div_(alpha**0.5)


@dataclass(frozen=True)
class Posterior:
    """The sparse model's, in which the rows tell nothing of g.

    `whitener` is L, of the centres `landmarks`, and `factor` is from `precision_factor`.
    """

    blocks: KernelBlocks
    landmarks: Points
    whitener: Tensor
    factor: Tensor

    def _features(self, points: Points) -> Tensor:
        """[ψ, 1] for each row, or ψ alone if there is no intercept."""
        size, landmarks = len(self.whitener), self.landmarks
        features = self.whitener.new_ones((len(points), len(self.factor)))
        height = min(2**22, self.blocks.compute.budget.tiles // 24) // size
        for part in row_slices(len(points), height):
            features[part, :size] = solve_lower(
                self.whitener, self.blocks(points[part], landmarks).T
            ).T
        return features

    def _unexplained(self, points: Points, features: Tensor) -> Tensor:
        """The prior variance of g."""
        explained = features[:, : len(self.whitener)].square().sum(1)
        return (self.blocks.diagonal(points) - explained).clamp(min=0)

    def _lot_size(self) -> int:
        return min(2**22, self.blocks.compute.budget.block // 32) // len(self.factor)

    def _parts(self, points: Points) -> tuple[Tensor, Tensor]:
        """The variance of g, and what f owes to [u, b]."""
        features = self._features(points)
        return self._unexplained(points, features), features

    def variances(self, points: Points) -> Tensor:
        """Those of f at mapped rows."""
        found = []
        for lot in row_slices(len(points), self._lot_size()):
            of_rest, owed = self._parts(points[lot])
            found.append(of_rest + solve_lower(self.factor, owed.T).square().sum(0))
        return torch.cat(found)


@dataclass(frozen=True)
class LocalPosterior(Posterior):
    """About the exact model's, whose centres are the rows, each with its `noise`.

    A row's nearest neighbours tell of g there. All rows tell of u and b, as if their values of g
    were independent.
    """

    noise: Tensor

    @classmethod
    def of(cls, basis: Basis, compute: Compute, noise: Tensor) -> "LocalPosterior":
        """The first centres are the landmarks, so their order must be random."""
        blocks = KernelBlocks(basis, replace(compute, dtype=torch.float64))
        landmarks = blocks.centers[:_N_LANDMARKS]
        corner = Cholesky(blocks(landmarks, landmarks), symmetric=True)
        whitener = corner.factorise(least_jitter=_LEAST_NOISE).lower.tril()
        gram = whitener.new_zeros([len(whitener) + basis.intercept] * 2)
        prior = Posterior(blocks, landmarks, whitener, gram)
        for part in row_slices(len(noise), prior._lot_size()):
            unexplained, features = prior._parts(blocks.centers[part])
            gram.addmm_(features.T / (unexplained + noise[part] + _LEAST_NOISE), features)
        factor = precision_factor(Cholesky(gram), len(whitener), 1.0)
        return cls(blocks, landmarks, whitener, factor, noise)

    def _lot_size(self) -> int:
        """A lot needs the features of all its rows' neighbours."""
        n_held = self.blocks.compute.budget.kept // (8 * len(self.factor))
        most = min(super()._lot_size(), 2**13)
        return most if n_held >= len(self.noise) else min(most, n_held // _N_NEIGHBOURS)

    def _nearest(self, points: Points) -> Tensor:
        """For each row, its neighbours among the centres."""
        compute, n_centers = self.blocks.compute, len(self.noise)
        backend = self.blocks.backend(self.blocks.centers)
        count = min(_N_NEIGHBOURS, n_centers)
        n_entries = min(2**22 if compute.device.type == "cpu" else 2**26, compute.budget.tiles // 8)
        found = []
        for part in row_slices(len(points), n_entries // n_centers):
            # Half the variance of the difference, negated: a noisy row is as if farther away.
            nearness = backend.matrix(points[part]).sub_(self.noise, alpha=0.5)
            found.append(nearness.topk(count, sorted=False).indices)
        return torch.cat(found)

    def _parts(self, points: Points) -> tuple[Tensor, Tensor]:
        """The same, given the neighbours' targets."""
        blocks, size, nearest = self.blocks, len(self.whitener), self._nearest(points)
        used, places = nearest.unique(return_inverse=True)
        of_used = self._features(blocks.centers[used])
        variances, features = super()._parts(points)

        def condition(part: slice) -> None:
            around, mine = of_used[places[part]], features[part, :size, None]
            among = row_grams(around[..., :size]).neg_()
            towards = (around[..., :size] @ mine).neg_()
            for i, rows in enumerate(nearest[part]):
                backend, row = blocks.backend(blocks.centers[rows]), part.start + i
                among[i] += backend.matrix(backend.centers)
                towards[i] += backend.matrix(points[row : row + 1]).T
            among.diagonal(dim1=1, dim2=2).add_(self.noise[nearest[part]] + _LEAST_NOISE)
            shares = torch.cholesky_solve(towards, torch.linalg.cholesky(among))
            variances[part] -= (shares * towards).sum((1, 2))
            features[part] -= (shares.mT @ around)[:, 0]

        row_bytes = 8 * _N_NEIGHBOURS * (2 * len(self.factor) + 3 * _N_NEIGHBOURS)
        blocks.compute.map_batches(condition, len(points), row_bytes)
        return variances.clamp(min=0), features
