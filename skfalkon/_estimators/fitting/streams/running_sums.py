"""The normal equations of rows that arrive in chunks and are not kept."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ...._data import LocalRows, Rows
from ...._model import Basis, Spread
from ...._operators import Compute, LocalOperator, NormalEquations, Operator, Penalty
from ...._solvers import Attempt, DirectSolver, HeldOut, NormalSystem, Solution
from ...._solvers.base import rounding_shows
from ...._solvers.cholesky import Cholesky
from ...input import Standardise
from ..spread import precision_factors

# The whitener, the Gram matrix, and a chunk's term or the factor.
N_MATRICES = 3


def check_sums(*sums: np.ndarray) -> None:
    if not all(np.isfinite(each).all() for each in sums):
        raise ValueError(
            "The kernel or the targets overflowed on this chunk, so it was not added. "
            "Clip its values, or scale them as the first chunk's were."
        )


@dataclass(frozen=True)
class RunningSums:
    """Sums over the rows so far, as plain arrays. None is ever changed in place.

    `fit` can take another pass when it finds that the Gram matrix has lost digits. A
    stream cannot, so in float64 it always sums the better conditioned equations of
    Φ·L⁻ᵀ. They hold only for this very L, the `whitener`, which is why that is saved too.
    """

    gram: np.ndarray
    rhs: np.ndarray
    squares: np.ndarray
    whitener: np.ndarray | None
    jitter: np.ndarray | None
    # The first chunk's standardisation of the targets. Any other gives the same model.
    mean: np.ndarray
    scale: np.ndarray
    intercept: bool
    seed: int
    n_rows: int = 0
    weight: float = 0.0

    @classmethod
    def empty(
        cls, basis: Basis, compute: Compute, standardise: Standardise, seed: int
    ) -> "RunningSums":
        whitener = jitter = None
        if compute.dtype == torch.float64:
            penalty = Penalty(basis, compute)
            factor = Cholesky.of_penalty(penalty, torch.float64, basis.size).factorise()
            whitener, jitter = factor.lower.cpu().numpy(), factor.jitter.cpu().numpy()
        n_targets = len(standardise.mean)
        gram, rhs = np.zeros((basis.size, basis.size)), np.zeros((basis.size, n_targets))
        squares, mean, scale = np.zeros(n_targets), standardise.mean, standardise.scale
        return cls(gram, rhs, squares, whitener, jitter, mean, scale, basis.intercept, seed)

    @property
    def standardise(self) -> Standardise:
        return Standardise(self.mean, self.scale)

    def extended(self, rows: Rows, operator: Operator) -> "RunningSums":
        """The sums with these standardised rows too."""
        weight, compute = self.weight + rows.moments()[1].weight, operator.compute
        whitener = None if self.whitener is None else compute.tensor(self.whitener)
        terms = operator.normal_equations(whitener)
        gram, rhs, squares = (term.cpu().numpy() for term in terms)
        gram += self.gram
        rhs, squares = rhs + self.rhs, squares + self.squares
        check_sums(gram.diagonal(), rhs, squares)
        n_rows = self.n_rows + rows.n_rows
        return replace(self, gram=gram, rhs=rhs, squares=squares, n_rows=n_rows, weight=weight)

    def solve(
        self, alpha: np.ndarray, basis: Basis, compute: Compute, held_out: HeldOut | None
    ) -> Solution:
        """The coefficients, with leave-one-out scores if they are asked for."""
        whitener = None
        if self.whitener is not None and self.jitter is not None:
            whitener = Cholesky(compute.tensor(self.whitener))
            whitener.jitter = compute.tensor(self.jitter)
        sums = self.gram.copy(), self.rhs, self.squares
        equations = NormalEquations(*(compute.tensor(array) for array in sums))
        compute = replace(compute, devices=(compute.device,))
        operator = LocalOperator(LocalRows(basis.centers), basis, compute)
        solver = DirectSolver(NormalSystem(equations, operator.penalty, whitener), tol=1e-2)
        solution = solver.solve(Attempt(compute.tensor(alpha), held_out=held_out))
        solution.converged &= not rounding_shows(operator, solution, self.weight)
        return solution

    def spread(self, alpha: np.ndarray, solution: Solution, compute: Compute) -> Spread:
        """That of the model which `solve` gave for this alpha."""
        assert self.whitener is not None
        n_centers = len(self.gram) - self.intercept
        factors = precision_factors(compute.tensor(self.gram.copy()), n_centers, alpha)
        noise = solution.objective.cpu().numpy().clip(0) * self.scale**2 / self.n_rows
        return Spread(np.tril(self.whitener[:n_centers, :n_centers]), factors, alpha, noise)
