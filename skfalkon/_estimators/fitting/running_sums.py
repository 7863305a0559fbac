"""The normal equations of rows that arrive in chunks and are not kept."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..._data import LocalRows, Rows, is_among, stack_rows
from ..._kernels import Matrix
from ..._model import Basis
from ..._operators import Compute, LocalOperator, NormalEquations, Operator, Penalty
from ..._solvers import DirectSolver, NormalSystem, Solution
from ..._solvers.base import rounding_shows
from ..._solvers.cholesky import Cholesky
from ..input import Standardise

# The whitener, the Gram matrix, and a chunk's term or the factor.
N_MATRICES = 3


def _tensor(array: np.ndarray, compute: Compute) -> Tensor:
    # joblib may have loaded the array as a read-only map, which torch cannot wrap.
    return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(compute.device)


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
    # Features, standardised targets and weights of a uniform sample of the rows.
    sample: tuple[Matrix, np.ndarray, np.ndarray] | None = None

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

    def extended(self, rows: Rows, operator: Operator, n_sampled: int) -> "RunningSums":
        """The sums with these standardised rows too, and a sample of up to `n_sampled`."""
        weight, compute = self.weight + rows.moments()[1].weight, operator.compute
        whitener = None if self.whitener is None else _tensor(self.whitener, compute)
        terms = operator.normal_equations(whitener)
        gram, rhs, squares = (term.cpu().numpy() for term in terms)
        gram += self.gram
        rhs, squares = rhs + self.rhs, squares + self.squares
        if not all(np.isfinite(sums).all() for sums in (gram.diagonal(), rhs, squares)):
            raise ValueError(
                "The kernel or the targets overflowed on this chunk, so it was not added. "
                "Clip its values, or scale them as the first chunk's were."
            )
        return replace(
            self,
            gram=gram,
            rhs=rhs,
            squares=squares,
            n_rows=self.n_rows + rows.n_rows,
            weight=weight,
            sample=self._resampled(rows, n_sampled) if n_sampled else None,
        )

    def _resampled(self, rows: Rows, size: int) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """Draw from all rows so far. Any part of the old sample is a sample of the old rows."""
        random = np.random.default_rng([self.seed, self.n_rows])
        n_rows = self.n_rows + rows.n_rows
        n_old = int(np.sum(random.choice(n_rows, min(size, n_rows), replace=False) < self.n_rows))
        pieces = []
        if self.sample is not None and n_old:
            pieces.append(LocalRows(*self.sample).sample(n_old, int(random.integers(2**31))))
        if n_new := min(size, n_rows) - n_old:
            pieces.append(rows.sample(n_new, int(random.integers(2**31))))
        everything = slice(None)
        return (
            stack_rows([piece.features(everything) for piece in pieces]),
            np.concatenate([piece.targets(everything) for piece in pieces]),
            np.concatenate([piece.weights(everything) for piece in pieces]),
        )

    def solve(self, alpha: np.ndarray, basis: Basis, compute: Compute) -> Solution:
        """The coefficients, with leave-one-out scores for the sample if there is one."""
        whitener = None
        if self.whitener is not None and self.jitter is not None:
            whitener = Cholesky(_tensor(self.whitener, compute))
            whitener.jitter = _tensor(self.jitter, compute)
        sums = self.gram.copy(), self.rhs, self.squares
        equations = NormalEquations(*(_tensor(array, compute) for array in sums))
        compute = replace(compute, devices=(compute.device,))
        operator = LocalOperator(self._calibration_rows(basis, compute), basis, compute)
        solver = DirectSolver(NormalSystem(equations, operator.penalty, whitener), tol=1e-2)
        held_out = None if self.sample is None else operator
        solution = solver.solve(_tensor(alpha, compute), held_out=held_out)
        solution.converged &= not rounding_shows(operator, solution, self.weight)
        return solution

    def _calibration_rows(self, basis: Basis, compute: Compute) -> LocalRows:
        """The sample, less the centres if enough rows remain: those are not like new rows."""
        if self.sample is None:
            return LocalRows(basis.centers)
        rows = LocalRows(*self.sample)
        others = np.flatnonzero(~is_among(rows.X, basis.centers))
        rows = rows if len(others) < rows.n_rows / 10 else rows.take(others)
        return rows.sample(max(1, compute.budget.sample // (8 * basis.size)), self.seed)
