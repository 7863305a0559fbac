"""What every solver takes and returns. Targets are standardised, or coded as ±1."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from .._data import LocalRows
from .._operators import LocalOperator, Operator

# Sees the coefficients after each iteration, and returns True to stop there.
Monitor = Callable[[Tensor], bool]


class HeldOut(NamedTuple):
    """Scores of some training rows by a model that did not see their targets."""

    scores: Tensor
    targets: Tensor
    weights: Tensor

    @classmethod
    def of(cls, rows: LocalRows, scores: Tensor) -> "HeldOut":
        targets, weights = rows.targets(slice(None)), rows.weights(slice(None))
        return cls(scores.cpu(), torch.from_numpy(targets), torch.from_numpy(weights))


@dataclass
class Solution:
    """Coefficients, each target's objective there, and how far to trust them."""

    coef: Tensor
    objective: Tensor
    n_iter: int = 1
    converged: bool = True
    held_out: HeldOut | None = None


class Solver(ABC):
    """Keeps its set-up between solves, so another alpha costs less than the first."""

    name: ClassVar[str]
    #: Whether it factorises the problem, and so takes no iterations.
    direct: ClassVar[bool] = False

    @abstractmethod
    def solve(
        self,
        alpha: Tensor,
        start: Tensor | None = None,
        held_out: LocalOperator | None = None,
        monitor: Monitor | None = None,
    ) -> Solution:
        """Solve with one alpha for each target.

        `held_out` has a sample of the rows, which are to be scored as if the fit lacked them.
        """


def rounding_shows(operator: Operator, solution: Solution, total_weight: float) -> bool:
    """Whether the rounding in a prediction is more than a small part of its error.

    Errors add in quadrature, so a twentieth of the residual costs about 0.1% of it.
    """
    noise = operator.penalty.rounding_error(solution.coef, operator.compute.dtype)
    residual = (solution.objective.clamp(min=0) / total_weight).sqrt()
    return not bool((noise <= (residual / 20).clamp(min=1e-4)).all())


def product_noise(operator: Operator) -> float:
    """A safe bound on the relative rounding in the operator's products.

    A preconditioner must not amplify directions weaker than this, or CG follows noise.
    """
    return 30 * torch.finfo(torch.float32).eps if operator.compute.dtype == torch.float32 else 1e-12


def equal_alphas(alpha: Tensor) -> list[tuple[float, Tensor]]:
    """Each distinct alpha, with the mask of the targets that have it."""
    return [(value, alpha == value) for value in sorted(set(alpha.tolist()))]
