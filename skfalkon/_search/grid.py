"""What there is to learn at a point of the grid, and which shapes of gamma to try."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from .._compat import validate_params
from .._kernels import Kernel
from .._kernels.kernels import OffsetKernel
from .._model import KernelParameters
from .._tuning.descent.hyperparameters import SHAPES
from .._tuning.descent.learnables import SearchSpace
from .._tuning.descent.start import Impossible
from .._validation import Chain

#: The recipes, the simplest first. "fixed" learns something other than gamma.
RECIPES = ("untuned", "fixed", *SHAPES)
_LEARNABLE = ("gamma", "alpha", "centers", "coef0", "kernel", "warp")
# A full metric of more columns than this makes every fit and prediction slow. "auto" stops here,
# and one that is asked for may be four times as wide.
_WIDEST_MATRIX = 2048
# These are what users of SVC and of the Falkon library leave in their grids.
_RENAMED = {
    "C": "FalkonClassifier and FalkonRegressor call the penalty alpha, which is about 1 / C",
    "sigma": "the width is gamma, which is 1 / (2 * sigma**2)",
    "penalty": "the penalty is alpha, which is penalty * n_samples",
}


@dataclass(frozen=True)
class GridPoint:
    """The estimator with `params` set and a seed, and what to learn for it."""

    params: dict[str, Any]
    estimator: Any
    learn: frozenset[str]
    #: The seed given to an unseeded model, under its parameter's full name.
    seeded: dict[str, int]


def _learnable(kernel: Kernel) -> set[str]:
    names = {"alpha", "centers", "warp"} | ({"gamma"} if kernel.has_metric else set())
    if kernel.tensors:
        names.add("coef0" if isinstance(kernel, OffsetKernel) else "kernel")
    return names


def _configure(estimator: Any, params: dict[str, Any]) -> Any:
    try:
        return clone(estimator).set_params(**clone(params, safe=False))
    except ValueError as error:
        for name in params:
            if advice := _RENAMED.get(name.rpartition("__")[2]):
                raise ValueError(
                    f"param_grid has {name!r}, but {advice}. The search learns alpha and gamma "
                    "by itself, so delete both from the grid, and keep only choices such as "
                    "kernel or nu."
                ) from error
        raise


def grid_points(
    estimator: Any, param_grid: Any, learn: Any, gamma_shape: str, seed: int
) -> list[GridPoint]:
    """Every point of the grid, checked before any work starts."""
    automatic = isinstance(learn, str) and learn == "auto"
    asked = set() if automatic else {learn} if isinstance(learn, str) else set(learn)
    if unknown := asked - set(_LEARNABLE):
        raise ValueError(f"learn takes 'auto', or any of {_LEARNABLE}. Got {sorted(unknown)}.")
    points, possible, matrix_allowed = [], set(), False
    for params in ParameterGrid(param_grid or {}):
        configured = _configure(estimator, params)
        chain = Chain.of_falkon(configured)
        prefix, model = chain.prefix, chain.model
        validate_params(model)
        seeded = {f"{prefix}random_state": seed} if model.random_state is None else {}
        kernel = KernelParameters.of(model).build()
        names = _learnable(kernel)
        possible |= names
        matrix_allowed |= kernel.power == 2
        if automatic:
            # A grid of modules says which to use, not that their parameters are fixed.
            fixed = {name.removeprefix(prefix) for name in params if name.startswith(prefix)}
            names -= (fixed - {"kernel"}) | {"centers", "warp"}
        else:
            names &= asked
        points.append(GridPoint(params, configured.set_params(**seeded), frozenset(names), seeded))
    if lacking := asked - possible:
        raise ValueError(
            f"learn has {sorted(lacking)}, which this kernel lacks; it can learn "
            f"{sorted(possible)}. 'coef0' needs kernel='poly' or 'sigmoid', 'kernel' a "
            "torch.nn.Module with parameters, and 'gamma' a built-in kernel other than 'linear'."
        )
    if gamma_shape == "full" and not matrix_allowed:
        raise ValueError(
            "kernel='laplacian' takes no matrix as gamma. Use gamma_shape='diagonal', or "
            "kernel='matern' with nu=0.5."
        )
    return points


def shapes_to_try(
    gamma_shape: str, learn: Iterable[str], space: SearchSpace, n_rows: int
) -> list[str]:
    """The tuned recipes for data of this size."""
    kernel, n_features = space.kernel, len(space.unit)
    if "gamma" not in learn:
        return ["fixed"] if learn else []
    if gamma_shape == "full" and n_features > 4 * _WIDEST_MATRIX:
        raise Impossible(
            f"gamma_shape='full' needs a {n_features} × {n_features} matrix. Use 'diagonal' "
            "or 'isotropic', or reduce X first, with TruncatedSVD for example."
        )
    if gamma_shape != "auto":
        return ["diagonal" if gamma_shape == "full" and kernel.power != 2 else gamma_shape]
    diagonal = 1 < n_features <= n_rows / 2
    mixes = kernel.power == 2 and not space.start.keep_sparse
    full = diagonal and mixes and n_features <= min(_WIDEST_MATRIX, n_rows / 20)
    # With this many rows for each column, a diagonal metric cannot do worse by overfitting.
    isotropic = not diagonal or n_rows < max(2500, 50 * n_features)
    return [
        shape for shape, wanted in zip(SHAPES, (isotropic, diagonal, full), strict=True) if wanted
    ]
