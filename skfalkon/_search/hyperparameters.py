"""The values that the descent moves, in coordinates where one step size suits any data."""

import copy
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._kernels import CustomKernel, InputMap, Kernel, Matrix
from .._kernels.kernels import OffsetKernel
from .._operators import Basis

SHAPES = ("isotropic", "diagonal", "full")
# Above this many columns, a full metric is a diagonal one with a low-rank correction.
_DENSE_UP_TO, _RANK = 128, 24
# Adam's step sizes.
_RATES = {"scale": 0.12, "alpha": 0.16, "coef0": 0.05, "kernel": 0.08, "centers": 0.1}
_MIXING_RATE = 0.024


@dataclass(frozen=True)
class Frame:
    """What stays fixed while tuning on some rows.

    `origin` and `unit` standardise the columns. `start` is the estimator's own map.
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


@dataclass
class Hyperparameters:
    """Γ = A·Aᵀ, alpha, the kernel's own parameters and perhaps the centres.

    A is e^s times the estimator's own map for the isotropic shape, diag(e^s / unit) for
    the diagonal one, and that times I + R for the full one. `groups` maps the names
    "scale" (s), "mixing" (R, or its two thin factors), "alpha" (its logarithm), "coef0",
    "kernel" and "centers" (standardised) to tensors. Those in `learned` are moved.
    """

    frame: Frame
    shape: str
    groups: dict[str, list[Tensor]]
    learned: frozenset[str]
    kernel: Kernel = field(repr=False)

    @classmethod
    def start(
        cls, frame: Frame, shape: str, alpha: float, learn: frozenset[str], centers: Tensor | None
    ) -> "Hyperparameters":
        """The estimator's own values; a diagonal shape takes over their overall width."""
        device = frame.unit.device
        kernel = frame.kernel.to(device, torch.float64)
        scale = frame.unit.new_zeros(())
        if shape == "diagonal":
            scale = frame.start.scale * frame.unit
            varying = scale if frame.constant is None else scale[~frame.constant]
            typical = (varying**kernel.power).mean() ** (1 / kernel.power)
            typical = typical if typical > 0 else typical + 1
            scale = (
                (scale if frame.start.scale.ndim else typical.expand_as(scale))
                .clamp(min=1e-3 * typical)
                .log()
            )
        groups = {"scale": [scale], "alpha": [scale.new_tensor(math.log(alpha))]}
        if kernel.tensors:
            groups["coef0" if isinstance(kernel, OffsetKernel) else "kernel"] = list(kernel.tensors)
        if centers is not None:
            groups["centers"] = [(centers - frame.origin) / frame.unit]
        learned = frozenset("scale" if name == "gamma" else name for name in learn)
        return cls(frame, shape, groups, learned, kernel).copy()

    def copy(self) -> "Hyperparameters":
        """Fresh leaves with the same values."""
        groups = {name: [t.detach().clone() for t in group] for name, group in self.groups.items()}
        kernel = self.kernel
        if isinstance(kernel, OffsetKernel):
            kernel = replace(kernel, coef0=groups["coef0"][0])
        elif "kernel" in groups:
            kernel = copy.deepcopy(kernel)
            groups["kernel"] = list(kernel.tensors)
        for name in self.learned:
            for tensor in groups[name]:
                tensor.requires_grad_().grad = None
        return replace(self, groups=groups, kernel=kernel)

    def with_mixing(self, random: np.random.Generator) -> "Hyperparameters":
        """The same diagonal metric as a full one."""
        unit = self.frame.unit
        n_features = len(unit)
        mixing = [unit.new_zeros((n_features, n_features if n_features <= _DENSE_UP_TO else _RANK))]
        if n_features > _DENSE_UP_TO:
            directions = random.standard_normal((n_features, _RANK)) / math.sqrt(n_features)
            mixing.append(unit.new_tensor(directions))
        groups, learned = {**self.groups, "mixing": mixing}, self.learned | {"mixing"}
        return replace(self, shape="full", groups=groups, learned=learned).copy()

    def rescaled(self, gamma_factor: float = 1.0, alpha_factor: float = 1.0) -> "Hyperparameters":
        result = self.copy()
        with torch.no_grad():
            result.groups["scale"][0] += math.log(gamma_factor) / self.kernel.power
            result.groups["alpha"][0] += math.log(alpha_factor)
        return result

    def leaves(self) -> dict[str, list[Tensor]]:
        return {name: group for name, group in self.groups.items() if name in self.learned}

    def flat_leaves(self) -> list[Tensor]:
        return [leaf for group in self.leaves().values() for leaf in group]

    def rate(self, name: str) -> float:
        """A step for this group's coordinates that changes the model a little."""
        if name == "mixing":
            return _MIXING_RATE * min(1.0, math.sqrt(10 / len(self.frame.unit)))
        return _RATES[name]

    @torch.no_grad()
    def project_(self) -> None:
        """Move the values back to where they are valid."""
        if "alpha" in self.learned:
            self.groups["alpha"][0].clamp_(*map(math.log, self.frame.alpha_bounds))
        if "coef0" in self.learned and self.frame.kernel.definite:
            self.groups["coef0"][0].clamp_(min=0)

    @property
    def alpha(self) -> Tensor:
        return self.groups["alpha"][0].exp()

    def input_map(self) -> InputMap:
        frame, factors = self.frame, self.groups["scale"][0].exp()
        if self.shape not in ("diagonal", "full"):
            return replace(frame.start, scale=frame.start.scale * factors)
        mixing = tuple(self.groups.get("mixing", ()))
        if len(mixing) == 1:
            mixing = (
                mixing[0] + torch.eye(len(factors), dtype=factors.dtype, device=factors.device),
            )
        sparse = frame.start.keep_sparse and not mixing
        shift = frame.origin if self.kernel.stationary and not sparse else None
        return InputMap(factors / frame.unit, mixing, shift, sparse)

    def centers(self) -> Tensor | None:
        if "centers" not in self.groups:
            return None
        return self.frame.origin + self.groups["centers"][0] * self.frame.unit

    def basis(self, centers: Matrix) -> Basis:
        """The differentiable basis on these centres, unless it has centres of its own."""
        own = self.centers()
        return Basis(
            self.kernel, self.input_map(), centers if own is None else own, self.frame.intercept
        )

    def shrinkage(self) -> Tensor:
        """A prior that keeps the metric simple, on the scale of a log mean loss.

        Its weight falls with the number of rows, so only small data feels it.
        """
        scale = self.groups["scale"][0]
        # Heavy tails: a column that clearly does not matter is let go.
        total = 2 * (1 + (scale - scale.mean()).square() / 2).log().sum()
        for factor in self.groups.get("mixing", ())[:1]:
            total = total + len(factor) * factor.square().sum()
        return total / self.frame.n_rows

    @torch.no_grad()
    def gamma(self) -> np.ndarray:
        """The metric in the caller's units, with as few dimensions as its shape allows."""
        input_map = self.input_map()
        if self.frame.constant is not None and self.shape in ("diagonal", "full"):
            input_map = replace(input_map, scale=input_map.scale * ~self.frame.constant)
        if not input_map.mixing:
            return (input_map.scale**self.kernel.power).cpu().numpy()
        root = input_map.mixing[0]
        if len(input_map.mixing) == 2:
            root = root @ input_map.mixing[1].T
            root.diagonal().add_(1)
        root = input_map.scale[:, None] * root
        gamma = (root @ root.T).cpu().numpy()
        return (gamma + gamma.T) / 2

    @torch.no_grad()
    def length_scales(self) -> np.ndarray:
        """For each column, the distance in its own `unit` over which the kernel changes."""
        input_map = self.input_map()
        rates = input_map.scale * self.frame.unit
        if len(input_map.mixing) == 1:
            rates = rates * input_map.mixing[0].norm(dim=1)
        elif input_map.mixing:
            P, Q = input_map.mixing
            rates = rates * (1 + ((2 * Q + P @ (Q.T @ Q)) * P).sum(1)).sqrt()
        return (1 / rates).cpu().numpy()

    @torch.no_grad()
    def constructor_values(self) -> dict[str, Any]:
        """What was learned, as an estimator takes it."""
        values: dict[str, Any] = {}
        if "scale" in self.learned:
            gamma = self.gamma()
            values["gamma"] = gamma if gamma.ndim else float(gamma)
        if "alpha" in self.learned:
            values["alpha"] = float(self.alpha)
        if "coef0" in self.learned:
            values["coef0"] = float(self.groups["coef0"][0])
        if "kernel" in self.learned:
            assert isinstance(self.kernel, CustomKernel)
            values["kernel"] = self.copy().kernel.to(torch.device("cpu"), torch.float64).function  # type: ignore[attr-defined]
        if (centers := self.centers()) is not None:
            values["centers"] = centers.cpu().numpy()
        return values
