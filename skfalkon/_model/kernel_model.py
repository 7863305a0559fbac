"""The frozen result of a fit, which predicting, saving and the search's trials share."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from scipy.spatial.distance import cdist

from .._compat import cached_property
from .._kernels import InputMap, Kernel, Matrix, ProfileKernel, make_kernel
from .._runtime import CPU
from .basis import Basis
from .one_row import UsualRow

# Rows times centres times columns, up to which plain differences beat setting up an operator.
_FEW_VALUES = 2**18
_METRICS = {"sqeuclidean": "sqeuclidean", "manhattan": "cityblock"}


class KernelParameters(NamedTuple):
    """A kernel as an estimator's parameters give it: a name or a function, and its constants."""

    kernel: Any
    nu: float
    degree: int
    coef0: float

    @classmethod
    def of(cls, source: Any) -> "KernelParameters":
        return cls(source.kernel, float(source.nu), int(source.degree), float(source.coef0))

    def build(self) -> Kernel:
        return make_kernel(*self)


@dataclass(frozen=True, eq=False)
class KernelModel:
    """f(x) = Σⱼ dual_coef[j]·k(map(x), map(centers[j])) + intercept, in the caller's units.

    Its arrays are NumPy's, so it is tied to no device. `precision` is the type of its kernel
    entries. The coefficients are None until they have been solved for.
    """

    kernel: KernelParameters
    input_map: InputMap
    centers: Matrix
    precision: str
    dual_coef: np.ndarray | None = None
    intercept: np.ndarray | float | None = None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "KernelModel":
        kernel, input_map = KernelParameters(*state["kernel"]), state["input_map"]
        state = state | {"kernel": kernel, "input_map": InputMap.from_state(input_map)}
        return cls(**state)

    def state(self) -> dict[str, Any]:
        """The model in plain types, which open without trusting any class of ours."""
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        return state | {"kernel": tuple(self.kernel), "input_map": self.input_map.state()}

    def with_coef(self, coef: np.ndarray, origin: np.ndarray, flat: bool) -> "KernelModel":
        """From a solver's columns, which may end with an intercept, for targets less `origin`."""
        n_centers = self.centers.shape[0]
        dual, intercept = coef[:n_centers], coef[n_centers:].sum(axis=0) + origin
        dual = np.ascontiguousarray(dual[:, 0] if flat else dual)
        return replace(self, dual_coef=dual, intercept=float(intercept[0]) if flat else intercept)

    @property
    def dtype(self) -> torch.dtype:
        return {"float32": torch.float32, "float64": torch.float64}[self.precision]

    @property
    def flat(self) -> bool:
        """Whether it has one target, whose scores have one dimension."""
        return self.dual_coef is not None and self.dual_coef.ndim == 1

    @property
    def columns(self) -> np.ndarray:
        """`dual_coef` with a column for each target, even if there is only one."""
        assert self.dual_coef is not None
        return self.dual_coef.reshape(len(self.dual_coef), -1)

    def basis(self, intercept: bool = False) -> Basis:
        return Basis(self.kernel.build(), self.input_map.to(CPU), self.centers, intercept)

    @cached_property
    def _mapped_centers(self) -> np.ndarray:
        centers = self.centers.toarray() if sp.issparse(self.centers) else self.centers
        return np.asarray(self.input_map.apply(centers))

    @cached_property
    def _usual_row(self) -> UsualRow | None:
        kernel = self.kernel.build()
        if not isinstance(kernel, ProfileKernel) or sp.issparse(self.centers):
            return None
        return UsualRow.of(kernel, self.input_map, self.centers)

    def are_few(self, X: Matrix) -> bool:
        """Whether `entries` serves these rows, and is the fastest way to."""
        dense = isinstance(X, np.ndarray) and not self.input_map.keep_sparse
        if not dense or callable(self.kernel.kernel):
            return False
        return len(X) == 1 or X.size * self.centers.shape[0] <= _FEW_VALUES

    def entries(self, X: np.ndarray) -> np.ndarray:
        """k(X, centres) in float64, without an operator."""
        kernel, X = self.kernel.build(), X.astype(np.float64)
        assert isinstance(kernel, ProfileKernel)
        if len(X) == 1 and self._usual_row is not None:
            paired = self._usual_row(X)
        elif kernel.pairing == "dot":
            paired = self.input_map.apply(X) @ self._mapped_centers.T
        else:
            paired = cdist(self.input_map.apply(X), self._mapped_centers, _METRICS[kernel.pairing])
        return kernel.profile_(torch.from_numpy(paired)).numpy()
