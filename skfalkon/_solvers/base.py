"""What every solver takes and returns. Targets are standardised, or coded as ±1."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from .._data import LocalRows, positions_among
from .._losses import Loss, SquaredLoss
from .._model import Basis
from .._operators import Compute, LocalOperator, Operator, Without
from .._runtime import Budget

# Sees the coefficients after each iteration, and returns True to stop there.
Monitor = Callable[[Tensor], bool]
# One factorisation preconditions for the alphas within this factor of its own.
ALPHA_REACH = 3.5
# Rounding may keep a tight tol out of reach, but not this one.
LOOSE_TOL = 5e-3


@dataclass(frozen=True)
class Settings:
    """`method` is the `solver` parameter. `may_widen` allows a move to float64."""

    method: str = "auto"
    tol: float = 1e-3
    max_iter: int = 200
    seed: int = 0
    loss: Loss = field(default_factory=SquaredLoss)
    may_widen: bool = True

    @property
    def usable_tol(self) -> float:
        return min(max(self.tol, 1e-15), 0.5)


class HeldOut(NamedTuple):
    """Training rows that are to be scored as if the fit had never seen them.

    `centers` has, for each, the number of the centre that equals it, or −1. An iterative
    solver does without every `n_folds`-th row at a time.
    """

    operator: LocalOperator
    centers: Tensor
    n_folds: int = 1

    @classmethod
    def of(cls, rows: LocalRows, basis: Basis, compute: Compute, n_folds: int = 1) -> "HeldOut":
        centers = positions_among(rows.features(), basis.centers)
        operator = LocalOperator(rows, basis, replace(compute, reuse=False))
        return cls(
            operator, torch.from_numpy(centers).to(compute.device), min(n_folds, rows.n_rows)
        )

    def folds(self) -> list[LocalOperator]:
        whole, step = self.operator, self.n_folds
        parts = (whole.rows.take(slice(first, None, step)) for first in range(step))
        budget = Budget(whole.compute.budget.sample).shared_by(step)
        compute = replace(whole.compute, budget=budget, reuse=True)
        return [LocalOperator(part, whole.basis, compute) for part in parts]


class Attempt(NamedTuple):
    """What a solver is asked for: one alpha for each target, and coefficients to start from."""

    alpha: Tensor
    start: Tensor | None = None
    held_out: HeldOut | None = None
    monitor: Monitor | None = None


@dataclass
class Solution:
    """Coefficients, each target's objective there, and how far to trust them."""

    coef: Tensor
    objective: Tensor
    n_iter: int = 1
    converged: bool = True
    held_out_scores: Tensor | None = None
    #: The size of each target's errors, where the objective is no sum of their squares.
    error: Tensor | None = None


class Solver(ABC):
    """Keeps its set-up between solves, so another alpha costs less than the first."""

    name: ClassVar[str]
    #: Whether it factorises the problem, and so takes no iterations.
    direct: ClassVar[bool] = False
    #: Whether it scores each held-out row as if only that one were missing, and needs no folds.
    leaves_one_out: ClassVar[bool] = False

    @abstractmethod
    def solve(self, attempt: Attempt) -> Solution: ...


def noise_shows(noise: Tensor, solution: Solution, total_weight: float) -> bool:
    """Whether so much rounding in a prediction is more than a small part of its error.

    Errors add in quadrature, so a twentieth of the residual costs about 0.1% of it.
    """
    residual = (solution.objective.clamp(min=0) / total_weight).sqrt()
    residual = residual if solution.error is None else solution.error
    return not bool((noise <= (residual / 20).clamp(min=1e-4)).all())


def rounding_shows(operator: Operator | Without, solution: Solution, total_weight: float) -> bool:
    """The same for the rounding of an operator's kernel entries."""
    noise = operator.penalty.rounding_error(solution.coef, operator.compute.dtype)
    return noise_shows(noise, solution, total_weight)


def product_noise(operator: Operator) -> float:
    """A safe bound on the relative rounding in the operator's products.

    A preconditioner must not amplify directions weaker than this, or CG follows noise.
    """
    return 30 * torch.finfo(torch.float32).eps if operator.compute.dtype == torch.float32 else 1e-12


def equal_alphas(alpha: Tensor) -> list[tuple[float, Tensor]]:
    """Each distinct alpha, with the mask of the targets that have it."""
    return [(value, alpha == value) for value in sorted(set(alpha.tolist()))]


def alike_alphas(alpha: Tensor) -> list[Tensor]:
    """Masks of the targets that one preconditioner can serve, from the lowest alpha up."""
    masks, waiting = [], torch.ones_like(alpha, dtype=torch.bool)
    for value, _ in equal_alphas(alpha):
        if (targets := waiting & (alpha <= value * ALPHA_REACH**2)).any():
            masks.append(targets)
            waiting = waiting & ~targets
    return masks


def unit_columns(positions: Tensor, size: int) -> Tensor:
    """Those columns of the identity."""
    units = torch.zeros((size, len(positions)), dtype=torch.float64, device=positions.device)
    return units.scatter_(0, positions[None], 1.0)
