"""One point of the descent: all its learnables together."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._kernels import CustomKernel, Matrix
from ..._kernels.kernels import OffsetKernel
from ..._model import Basis
from .learnables import (
    Alpha,
    CenterPlaces,
    ColumnScales,
    Learnable,
    Mixing,
    ModuleParameters,
    Offset,
    SearchSpace,
    Width,
)
from .warps import Warps

SHAPES = ("isotropic", "diagonal", "full")


@dataclass
class Hyperparameters:
    """A metric's `scale`, the penalty, and whatever else there is to learn.

    `shape` is the name of the recipe, for the history.
    """

    space: SearchSpace
    shape: str
    scale: Width
    penalty: Alpha
    others: tuple[Learnable, ...] = ()

    @classmethod
    def start(
        cls,
        space: SearchSpace,
        shape: str,
        alpha: float,
        learn: frozenset[str],
        centers: Tensor | None,
        warps: Warps | None = None,
    ) -> "Hyperparameters":
        """The estimator's own values. `learn` has the names that the search's parameter takes."""
        scale = Width([space.unit.new_zeros(())], "gamma" in learn)
        if shape == "diagonal":
            scale = ColumnScales.start(space, scale.learned)
        penalty = Alpha([space.unit.new_tensor(math.log(alpha))], "alpha" in learn)
        others: list[Learnable] = []
        kernel = space.kernel.to(space.unit.device, torch.float64)
        if isinstance(kernel, OffsetKernel):
            others.append(Offset([kernel.coef0], "coef0" in learn))
        elif isinstance(kernel, CustomKernel):
            others.append(ModuleParameters(list(kernel.tensors), "kernel" in learn, kernel))
        if centers is not None:
            origin, unit = space.center_units
            others.append(CenterPlaces([(centers - origin) / unit], "centers" in learn))
        if warps is not None:
            others.append(warps)
        return cls(space, shape, scale, penalty, tuple(others)).copy()

    def copy(self) -> "Hyperparameters":
        """Fresh leaves with the same values."""
        others = tuple(part.copy() for part in self.others)
        return Hyperparameters(
            self.space, self.shape, self.scale.copy(), self.penalty.copy(), others
        )

    def with_mixing(self, random: np.random.Generator) -> "Hyperparameters":
        """The same diagonal metric as a full one."""
        others = Mixing.start(self.space, random), *self.others  # A warp must be applied last.
        return replace(self, shape="full", others=others).copy()

    def moved_to(self, space: SearchSpace, sources: np.ndarray) -> "Hyperparameters":
        """The same values in another space, whose columns are those in `sources` or new (−1)."""
        index = torch.from_numpy(sources).to(space.unit.device)
        others = tuple(part.for_columns(index) for part in self.others)
        return replace(self, space=space, scale=self.scale.for_columns(index), others=others).copy()

    def rescaled(self, gamma_factor: float = 1.0, alpha_factor: float = 1.0) -> "Hyperparameters":
        result = self.copy()
        with torch.no_grad():
            result.scale.tensors[0] += math.log(gamma_factor) / self.space.kernel.power
            result.penalty.tensors[0] += math.log(alpha_factor)
        return result

    @property
    def parts(self) -> tuple[Learnable, ...]:
        return self.scale, self.penalty, *self.others

    @property
    def learned(self) -> list[Learnable]:
        return [part for part in self.parts if part.learned]

    def flat_leaves(self) -> list[Tensor]:
        return [leaf for part in self.learned for leaf in part.tensors]

    @torch.no_grad()
    def project_(self) -> None:
        """Move the values back to where they are valid."""
        for part in self.learned:
            part.project_(self.space)

    @property
    def alpha(self) -> Tensor:
        return self.penalty.tensors[0].exp()

    def basis(self, centers: Matrix = None) -> Basis:
        """The differentiable basis on these centres, unless it has centres of its own."""
        space = self.space
        basis = Basis(space.kernel, space.start, centers, space.intercept)
        for part in self.parts:
            basis = part.apply(basis, space)
        return basis

    def shrinkage(self) -> Tensor:
        """The priors, which keep the metric simple, on the scale of a log mean loss.

        Their weight falls with the number of rows, so only small data feels them.
        """
        zero = self.space.unit.new_zeros(())
        return (zero + sum(part.prior() for part in self.parts)) / self.space.n_rows

    @torch.no_grad()
    def gamma(self) -> np.ndarray:
        """The metric in the caller's units, with as few dimensions as its shape allows."""
        return self.scale.gamma(self.basis(), self.space)

    @torch.no_grad()
    def length_scales(self) -> np.ndarray:
        """For each column, the distance in its own `unit` over which the kernel changes."""
        linear = replace(self, others=tuple(p for p in self.others if isinstance(p, Mixing)))
        return (1 / (linear.basis().input_map.column_gains() * self.space.unit)).cpu().numpy()

    @torch.no_grad()
    def constructor_values(self) -> dict[str, Any]:
        """What was learned, as an estimator takes it."""
        basis = self.basis()
        values: dict[str, Any] = {}
        for part in self.learned:
            values |= part.constructor_values(basis, self.space)
        return values
