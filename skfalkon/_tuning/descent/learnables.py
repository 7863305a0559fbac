"""The things that the descent can move, in coordinates where one step size suits any data."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..._kernels import CustomKernel, InputMap, Kernel
from ..._kernels.kernels import OffsetKernel
from ..._kernels.stages import LowRankMix, Mix, Scale, Shift, Stage
from ..._model import Basis
from ..._runtime import CPU

Part = TypeVar("Part", bound="Learnable")
#: Adam's step in the logarithm of a length scale. The other rates are measured against it.
BASE_RATE = 0.12
# Above this many columns, a whole matrix is too much to learn and to multiply by at each step. A
# full metric is then a diagonal one with a correction of this rank.
_DENSE_UP_TO, _RANK = 128, 24


@dataclass(frozen=True)
class SearchSpace:
    """What stays fixed while tuning on some rows.

    `origin` and `unit` standardise the columns. `start` is the estimator's own linear map.
    Alpha is kept within `alpha_bounds`. Nothing says what a distance along the `constant`
    columns means, so a learned metric leaves them out.
    """

    kernel: Kernel
    start: InputMap
    origin: Tensor
    unit: Tensor
    intercept: bool
    alpha_bounds: tuple[float, float]
    n_rows: int
    constant: Tensor | None = None
    #: The origin and unit of the columns before the estimator's warp, if it has one.
    unwarped: tuple[Tensor, Tensor] | None = None

    @property
    def center_units(self) -> tuple[Tensor, Tensor]:
        return self.unwarped or (self.origin, self.unit)


@dataclass
class Learnable(ABC):
    """Some coordinates, and what they mean. They move only if they are `learned`."""

    tensors: list[Tensor]
    learned: bool

    #: Adam's step, which changes the model a little.
    rate: ClassVar[float] = BASE_RATE
    #: Whether the tensors are the weights of a linear layer, which K-FAC can make use of.
    is_layer: ClassVar[bool] = False

    @abstractmethod
    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        """The basis with these values in it, differentiably."""

    @abstractmethod
    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        """The estimator's parameters that it sets, given the basis of all the values."""

    def prior(self) -> Tensor | float:
        """Twice the negative log density."""
        return 0.0

    def project_(self, space: SearchSpace) -> None:  # noqa: B027  (most have no bounds)
        """Move the values back within their bounds."""

    def for_columns(self: Part, sources: Tensor) -> Part:
        """The values for other columns: each is the old one in `sources`, or new if that is −1."""
        return self

    def _with_new_tensors(self: Part) -> Part:
        return replace(self, tensors=[tensor.detach().clone() for tensor in self.tensors])

    def copy(self: Part) -> Part:
        """Fresh leaves with the same values."""
        result = self._with_new_tensors()
        for tensor in result.tensors if self.learned else ():
            tensor.requires_grad_().grad = None
        return result


class Width(Learnable):
    """The logarithm of one factor on the estimator's own map."""

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        factors = space.start.stage(Scale).factors * self.tensors[0].exp()
        return replace(basis, input_map=basis.input_map.with_stage(Scale(factors)))

    def gamma(self, basis: Basis, space: SearchSpace) -> np.ndarray:
        return basis.input_map.gamma(basis.kernel.power)

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        gamma = self.gamma(basis, space)
        return {"gamma": gamma if gamma.ndim else float(gamma)}


class ColumnScales(Width):
    """The logarithm of a factor on each standardised column."""

    @classmethod
    def start(cls, space: SearchSpace, learned: bool) -> "ColumnScales":
        """The estimator's own factors. If it has one for all, only its overall width is kept."""
        own, power = space.start.stage(Scale).factors, space.kernel.power
        factors = own * space.unit
        varying = factors if space.constant is None else factors[~space.constant]
        typical = (varying**power).mean() ** (1 / power)
        typical = typical if typical > 0 else typical + 1
        factors = factors if own.ndim else typical.expand_as(factors)
        return cls([factors.clamp(min=1e-3 * typical).log()], learned)

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        scale = Scale(self.tensors[0].exp() / space.unit)
        return replace(basis, input_map=_centred((scale,), space.start.keep_sparse, space))

    def gamma(self, basis: Basis, space: SearchSpace) -> np.ndarray:
        input_map = basis.input_map
        if space.constant is not None:
            input_map = input_map.with_stage(
                Scale(input_map.stage(Scale).factors * ~space.constant)
            )
        return input_map.gamma(basis.kernel.power)

    def for_columns(self, sources: Tensor) -> "ColumnScales":
        logs = self.tensors[0]
        return replace(self, tensors=[logs[sources].where(sources >= 0, logs.median())])

    def prior(self) -> Tensor:
        # This prior has heavy tails, so that a column that clearly does not matter can be dropped.
        logs = self.tensors[0]
        return 2 * (1 + (logs - logs.mean()).square() / 2).log().sum()


class Mixing(Learnable):
    """R, or its two thin factors, in the map I + R that follows the column scales."""

    is_layer = True

    @classmethod
    def start(cls, space: SearchSpace, random: np.random.Generator) -> "Mixing":
        """R = 0."""
        unit, n_features = space.unit, len(space.unit)
        if n_features <= _DENSE_UP_TO:
            return cls([unit.new_zeros((n_features, n_features))], True)
        directions = random.standard_normal((n_features, _RANK)) / math.sqrt(n_features)
        return cls([unit.new_zeros((n_features, _RANK)), unit.new_tensor(directions)], True)

    @property
    def rate(self) -> float:  # type: ignore[override]
        return 0.024 * min(1.0, math.sqrt(10 / len(self.tensors[0])))

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        R, *right = self.tensors
        identity = None if right else torch.eye(len(R), dtype=R.dtype, device=R.device)
        mix = LowRankMix(R, *right) if identity is None else Mix(R + identity)
        return replace(basis, input_map=_centred((basis.input_map.stage(Scale), mix), False, space))

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {}  # It is part of the gamma that the column scales give.

    def for_columns(self, sources: Tensor) -> "Mixing":
        known = sources >= 0
        tensors = [tensor[sources] * known[:, None] for tensor in self.tensors]
        return replace(
            self, tensors=tensors if len(tensors) == 2 else [tensors[0][:, sources] * known]
        )

    def prior(self) -> Tensor:
        return len(self.tensors[0]) * self.tensors[0].square().sum()


def _centred(stages: tuple[Stage, ...], sparse: bool, space: SearchSpace) -> InputMap:
    """A map of these stages, which first centres the rows if that changes no kernel entry."""
    shifted = space.kernel.stationary and not sparse
    return InputMap((Shift(space.origin), *stages) if shifted else stages, sparse)


class Alpha(Learnable):
    """The logarithm of the penalty."""

    rate = 0.16

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        return basis

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {"alpha": float(self.tensors[0].exp())}

    def project_(self, space: SearchSpace) -> None:
        self.tensors[0].clamp_(*map(math.log, space.alpha_bounds))


class Offset(Learnable):
    """`coef0`. A kernel that starts positive definite stays so."""

    rate = 0.05

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        assert isinstance(basis.kernel, OffsetKernel)
        return replace(basis, kernel=replace(basis.kernel, coef0=self.tensors[0]))

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {"coef0": float(self.tensors[0])}

    def project_(self, space: SearchSpace) -> None:
        if space.kernel.definite:
            self.tensors[0].clamp_(min=0)


@dataclass
class ModuleParameters(Learnable):
    """The parameters of the caller's own kernel. The tensors live in a copy of its module."""

    kernel: CustomKernel
    rate = 0.08

    def _with_new_tensors(self) -> "ModuleParameters":
        kernel = copy.deepcopy(self.kernel)
        return ModuleParameters(list(kernel.tensors), self.learned, kernel)

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        return replace(basis, kernel=self.kernel)

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {"kernel": self.copy().kernel.to(CPU, torch.float64).function}


class CenterPlaces(Learnable):
    """The centres, in standardised units."""

    rate = 0.1

    def apply(self, basis: Basis, space: SearchSpace) -> Basis:
        origin, unit = space.center_units
        return replace(basis, centers=origin + self.tensors[0] * unit)

    def constructor_values(self, basis: Basis, space: SearchSpace) -> dict[str, Any]:
        return {"centers": basis.centers.cpu().numpy()}

    def for_columns(self, sources: Tensor) -> "CenterPlaces":
        return replace(self, tensors=[self.tensors[0][:, sources] * (sources >= 0)])
