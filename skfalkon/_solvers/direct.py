"""The direct solver: one pass for the normal equations, then a Cholesky factorisation."""

import torch
from torch import Tensor

from .._operators import Curvature, NormalEquations, Operator, Penalty
from .base import Attempt, HeldOut, Solution, Solver, equal_alphas, product_noise, unit_columns
from .cholesky import Cholesky


def _whitener(operator: Operator) -> Cholesky:
    return Cholesky.of_penalty(operator.penalty, torch.float64, operator.basis.size).factorise()


class NormalSystem:
    """H = ΦᵀWΦ + alpha·P, factorised for one alpha at a time.

    Forming ΦᵀWΦ squares the condition number of K_mm. With a `whitener`, the factor of
    K_mm, the equations are instead those of Φ·L⁻ᵀ, whose penalty is the identity.
    `noise` is the relative rounding of the products that H is to precondition.
    """

    def __init__(
        self,
        equations: NormalEquations,
        penalty: Penalty,
        whitener: Cholesky | None = None,
        noise: float = 0.0,
    ) -> None:
        self._noise = noise
        self._factor = Cholesky(equations.gram, compute=penalty.compute)
        self._rhs, self._squares = equations.rhs, equations.squares
        self._penalty, self._whitener = penalty, whitener

    @classmethod
    def of(cls, operator: Operator, whiten: bool) -> "NormalSystem":
        """Take the pass over the rows; whitening doubles its cost and the memory."""
        whitener = _whitener(operator) if whiten else None
        equations = operator.normal_equations(whitener.lower if whitener else None)
        return cls(equations, operator.penalty, whitener)

    @classmethod
    def sketched(
        cls, operator: Operator, n_rows: int, seed: int, whiten: bool, at: Curvature | None = None
    ) -> "NormalSystem":
        """H from a sketch of `n_rows` rows, to precondition with (Díaz et al. 2023).

        Its quality depends on the ratio of those rows to the centres, not on the data.
        """
        whitener = _whitener(operator) if whiten else None
        gram = operator.sketched_gram(
            n_rows / operator.n_rows, seed, at, whitener.lower if whitener else None
        )
        equations = NormalEquations(gram, gram[:, :0], gram[0, :0])
        return cls(equations, operator.penalty, whitener, product_noise(operator))

    def factorise(self, alpha: float) -> "NormalSystem":
        if self._whitener is None:
            self._factor.factorise(alpha=alpha, penalty=self._penalty, least_jitter=self._noise**2)
            return self
        n_centers = self._penalty.basis.n_centers
        # A centre that the others explain up to the jitter has a feature of pure rounding,
        # which a tiny alpha would go on to fit.
        redundant = self._whitener.jitter_shares() > 1e-3
        shift = torch.full_like(self._factor.diagonal, alpha)
        shift[redundant] += 1e-9 * self._factor.diagonal[:n_centers].sum()
        shift[n_centers:] = 0
        self._factor.factorise(shift)
        return self

    def _whiten(self, vectors: Tensor, transpose: bool = False) -> Tensor:
        return vectors if self._whitener is None else self._whitener.half_solve(vectors, transpose)

    def half_solve(self, vectors: Tensor) -> Tensor:
        """R·vectors, where RᵀR = H⁻¹."""
        return self._factor.half_solve(self._whiten(vectors))

    def solve(self, vectors: Tensor) -> Tensor:
        """H⁻¹·vectors."""
        return self._whiten(self._factor.solve(self._whiten(vectors)), transpose=True)

    def penalty_product(self, vectors: Tensor) -> Tensor:
        """P·vectors."""
        return self._penalty.matmul(vectors)

    def minimise(self) -> tuple[Tensor, Tensor, Tensor]:
        """The coefficients, their objective, and the part of it that is owed to jitter."""
        solution = self._factor.solve(self._rhs)
        objective = self._squares - (solution * self._rhs).sum(0)
        return self._whiten(solution, True), objective, self._owed_to_jitter(solution)

    def _owed_to_jitter(self, solution: Tensor) -> Tensor:
        return self._factor.half_solve(self._factor.jitter[:, None] * solution).square().sum(0)

    def hidden(self, coef: Tensor) -> Tensor:
        """How much of the objective at `coef` lies in directions that jitter dominates."""
        return self._owed_to_jitter(coef) * (self._whitener is None)


class DirectSolver(Solver):
    """Exact, unless the jitter shows in the objective: then it has not `converged`."""

    name = "cholesky"
    direct = leaves_one_out = True

    def __init__(self, system: NormalSystem, tol: float) -> None:
        self._system, self._tol = system, tol

    def solve(self, attempt: Attempt) -> Solution:
        groups = equal_alphas(attempt.alpha)
        results = self._system.factorise(groups[0][0]).minimise()
        for value, targets in groups[1:]:
            others = self._system.factorise(value).minimise()
            for result, other in zip(results, others, strict=True):
                result[..., targets] = other[..., targets]
        coef, objective, jittered = results
        converged = bool((jittered <= self._tol * objective.abs()).all())
        solution = Solution(coef, objective, converged=converged)
        if attempt.held_out is not None:
            solution.held_out_scores = self._leave_one_out(attempt.held_out, coef)
        return solution

    def _leave_one_out(self, held_out: HeldOut, coef: Tensor) -> Tensor:
        """Each row's score without it, and without the centre that it may be.

        A centre that lost its own row would be held in place by nothing, and swing wider than
        the model does at a new row.
        """
        rows, design = held_out.operator.rows, held_out.operator.design_matrix()
        targets, weights = (design.new_tensor(f()) for f in (rows.targets, rows.weights))
        halves = self._system.half_solve(design.T)
        spread = halves.square().sum(0)
        inflation = 1 / (1 - weights * spread).clamp(min=1e-12)
        residuals = (targets - design @ coef) * inflation[:, None]
        scores, own = targets - residuals, (held_out.centers >= 0).nonzero()[:, 0]
        if len(own):
            # Force that centre's coefficient to zero, in the fit without the row.
            centers = held_out.centers[own]
            units = self._system.half_solve(unit_columns(centers, len(coef)))
            overlap = (units * halves[:, own]).sum(0)
            weights = weights[own]
            inflation = inflation[own]
            variance = units.square().sum(0) + weights * inflation * overlap.square()
            left = coef[centers] - (weights * overlap)[:, None] * residuals[own]
            scores[own] -= (inflation * overlap / variance)[:, None] * left
        return scores
