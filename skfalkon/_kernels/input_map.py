"""What happens to a row before the kernel sees it: a chain of stages, such as `gamma`'s."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .gamma import factorise_gamma
from .points import Matrix, Points, SparsePoints, to_dense
from .stages import Array, LowRankMix, Mix, Scale, Select, Shift, Stage
from .warp import Warp

Kind = TypeVar("Kind", bound=Stage)
_STAGES = {stage.name: stage for stage in (Warp, Shift, Scale, Select, Mix, LowRankMix)}


@dataclass(frozen=True)
class InputMap:
    """The stages in their order. With `keep_sparse`, rows are mapped as sparse ones."""

    stages: tuple[Stage, ...]
    keep_sparse: bool = False

    @classmethod
    def from_gamma(
        cls, gamma: np.ndarray, power: int, origin: np.ndarray | None, sparse: bool
    ) -> "InputMap":
        """The map under which a pairing of this homogeneous `power` has metric gamma."""
        stages: list[Stage] = []
        if gamma.ndim == 2:
            factors, root = factorise_gamma(gamma)
            stages, sparse = [Scale(factors), Mix(root)], False
        else:
            stages = [Scale(np.asarray(gamma ** (1 / power)))]
            if 0 < 2 * np.count_nonzero(gamma) <= gamma.size and not sparse:
                stages.append(Select(np.flatnonzero(gamma)))
        if origin is not None and not sparse:
            stages.insert(0, Shift(origin))
        return cls(tuple(stages), sparse).to(torch.device("cpu"))

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "InputMap":
        stages = (_STAGES[name](*arrays) for name, *arrays in state["stages"])
        return cls(tuple(stages), state["keep_sparse"])

    def state(self) -> dict[str, Any]:
        """The map of a fitted model, in plain types."""
        stages = [(stage.name, *stage.arrays) for stage in self.stages]
        return {"stages": stages, "keep_sparse": bool(self.keep_sparse)}

    def stage(self, kind: type[Kind]) -> Kind:
        return next(stage for stage in self.stages if isinstance(stage, kind))

    def after(self, warp: Warp | None) -> "InputMap":
        """This map, of rows that are warped first."""
        return self if warp is None else InputMap((warp, *self.stages))

    @property
    def linear(self) -> "InputMap":
        """Without its warp, and with every column."""
        kept = (stage for stage in self.stages if not isinstance(stage, Warp | Select))
        return replace(self, stages=tuple(kept))

    def with_stage(self, new: Stage) -> "InputMap":
        """With this stage in place of the one of its kind."""
        return replace(self, stages=tuple(new if s.name == new.name else s for s in self.stages))

    def width(self, n_columns: int) -> int:
        for stage in self.stages:
            n_columns = stage.width(n_columns)
        return n_columns

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What can be learned."""
        return tuple(getattr(stage, name) for stage in self.stages for name in stage.learnable)

    def with_tensors(self, tensors: tuple[Tensor, ...]) -> "InputMap":
        waiting = iter(tensors)
        stages = (
            replace(stage, **{name: next(waiting) for name in stage.learnable})  # type: ignore[type-var]
            for stage in self.stages
        )
        return replace(self, stages=tuple(stages))

    def _converted(self, convert: Callable[[Array], Array]) -> "InputMap":
        stages = tuple(type(stage)(*map(convert, stage.arrays)) for stage in self.stages)
        return InputMap(stages, self.keep_sparse)

    def to(self, device: torch.device) -> "InputMap":
        # Arrays are copied, because torch cannot wrap one that was loaded read-only.
        return self._converted(
            lambda a: (a if isinstance(a, Tensor) else torch.from_numpy(np.array(a))).to(device)
        )

    def numpy(self) -> "InputMap":
        return self._converted(lambda tensor: tensor.detach().cpu().numpy())

    def gamma(self, power: int) -> np.ndarray:
        """The metric that `from_gamma` makes this map of, in as few dimensions as it allows."""
        linear = [stage for stage in self.numpy().stages if not isinstance(stage, Warp | Shift)]
        if len(linear) == 1:
            return np.asarray(linear[0].arrays[0] ** power)
        root = InputMap(tuple(linear)).apply(np.eye(len(linear[0].arrays[0])))
        gamma: np.ndarray = root @ root.T
        return (gamma + gamma.T) / 2

    def column_gains(self) -> Tensor:
        """How far a mapped row moves when one of its columns changes by 1."""
        return torch.as_tensor(math.prod(stage.gains() for stage in self.stages))

    def apply(self, rows: Array) -> Array:
        """Map dense float64 rows, which are of the same kind of array as the stages."""
        for stage in self.stages:
            rows = stage(rows)
        return rows

    def __call__(self, X: Matrix, dtype: torch.dtype) -> Points:
        """Rows in the caller's units as a backend takes them, on the map's device."""
        device = self.stages[0].arrays[0].device
        if not self.keep_sparse:
            mapped: Tensor = self.apply(to_dense(X, device))
            return mapped.to(dtype).contiguous()
        points: Any = SparsePoints.from_csr(sp.csr_array(X), device)
        for stage in self.stages:
            points = stage.on_sparse(points)
        return points  # type: ignore[no-any-return]
