"""An estimator's parameters, as a fit reads them."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_random_state
from torch import Tensor

from ..._runtime import DeviceSpec


def draw_seed(random_state: Any) -> int:
    """One draw from the caller's generator; with None, the global one is left alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31 - 1))
    return int(check_random_state(random_state).randint(2**31 - 1))


@dataclass(frozen=True)
class Parameters:
    """The constructor's values that a fit depends on, apart from what they say of y."""

    alpha: Any
    kernel: Any
    gamma: Any
    nu: float
    degree: int
    coef0: float
    n_centers: int | str
    centers: Any
    fit_intercept: bool
    solver: str
    tol: float
    max_iter: int
    device: DeviceSpec
    backend: str
    dtype: str
    memory_limit: int | str | None
    random_state: Any
    warp: Any
    uncertainty: bool = False
    #: As a `Caller` says it.
    is_one_of_many: bool = False

    @classmethod
    def of(cls, estimator: Any) -> "Parameters":
        names = (field.name for field in fields(cls))  # An estimator may lack the last ones.
        return cls(*(getattr(estimator, name) for name in names if hasattr(estimator, name)))

    def alphas(self, n_targets: int) -> Tensor:
        alpha = np.array(self.alpha, dtype=np.float64)
        if (
            alpha.shape not in ((), (1,), (n_targets,))
            or not (np.isfinite(alpha) & (alpha >= 0)).all()
        ):
            raise ValueError(
                f"alpha must be a number, or one for each of the {n_targets} targets, "
                f"finite and not negative. Got {self.alpha!r}."
            )
        return torch.from_numpy(alpha).expand(n_targets)

    @property
    def centers_request(self) -> str:
        """What the centres are chosen by. A warm start keeps them while this stays the same."""
        return f"{self.centers} {self.n_centers}" if isinstance(self.centers, str) else "given"

    @property
    def all_rows(self) -> bool:
        """Whether every row is to be a centre. Centres that are given override `n_centers`."""
        return isinstance(self.centers, str) and self.n_centers == "all"
