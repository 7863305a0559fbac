"""The smoother's terms on many rows, from random probes and conjugate gradients."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ..._data import LocalRows, stack_rows
from ..._kernels import to_dense
from ..._operators import Penalty, make_operator
from ..._solvers import NormalSystem
from ..._solvers.base import LOOSE_TOL
from ..._solvers.cg import ConjugateGradients
from ..._solvers.cholesky import Cholesky
from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from .base import Objective, with_gradient_of
from .exact import JITTER, ExactSmoother
from .smoother import Smoother

# A sketch with this many rows for each centre preconditions well enough for a few iterations.
_SKETCH_ROWS_PER_CENTER = 6
# The rows that estimate T are added up into this many columns, which makes their products cheap.
_SAMPLE_COLUMNS = 64
# A solve that needs more iterations than this is held back by rounding, and will not converge.
_MOST_ITERATIONS = 50


@dataclass
class Probes:
    """Random signs for each of `rows`, and the last solutions with them, to start from."""

    rows: LocalRows
    signs: np.ndarray
    solutions: Tensor | None = None
    adjoints: Tensor | None = None
    mean_weight: float = field(init=False)

    def __post_init__(self) -> None:
        self.mean_weight = float(self.rows.weights().mean())

    def _columns(self, positions: np.ndarray) -> np.ndarray:
        scale = np.sqrt(self.mean_weight / self.rows.weights(positions))
        return np.hstack([self.rows.targets(positions), self.signs[positions] * scale[:, None]])

    def as_targets(self) -> LocalRows:
        """The rows with a further target u for each probe, such that E[uᵀWHu] ∝ tr H."""
        return replace(self.rows, y=np.arange(self.rows.n_rows), encoders=(self._columns,))


class ProbingObjective(Objective):
    """An objective that needs no determinant or diagonal of H, so probes can serve it."""

    #: With more rows than this, the traces are estimated.
    exact_up_to = 6000
    n_probes = 20
    #: The rows that T is a mean over.
    n_sampled = 512
    tol = 1e-4
    probes: Probes | None = None
    #: Once float32 has failed, this brings float64 and a preconditioner that suits a tiny alpha.
    in_float64 = False

    def smoother(self, values: Hyperparameters, batch: Minibatch) -> Smoother:
        rows = batch.fit
        if rows.n_rows <= self.exact_up_to:
            return ExactSmoother(values, batch, self.compute)
        if self.probes is None or self.probes.rows is not rows:
            shape = rows.n_rows, self.n_probes
            bits = np.random.default_rng(batch.seed).integers(2, size=shape, dtype=np.int8)
            self.probes = Probes(rows, 2 * bits - 1)
        if not self.in_float64:
            with suppress(np.linalg.LinAlgError):
                return ProbedSmoother(self, values, batch)
            self.in_float64 = True
        return ProbedSmoother(self, values, batch)


@dataclass(frozen=True)
class _RidgeSurrogate:
    """Σ w·(shares·r² + r·Φv), from the scores of the solutions and then the adjoints v."""

    shares: Tensor

    def __call__(self, scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
        residuals, adjoint = scores[:, : len(self.shares)] - targets, scores[:, len(self.shares) :]
        squares = (weights * residuals.square()).sum(0) @ self.shares.to(scores.device)
        return squares + (weights * residuals[:, : adjoint.shape[1]] * adjoint).sum()


class ProbedSmoother(Smoother):
    """Hutchinson's estimate of tr H, whose probes are solved together with the targets.

    For each column u, uᵀW(I − H)u is the least value of the ridge loss on u. So its
    gradient is that of the loss at the fixed solution, and an inexact solution spoils
    its value in the second order only.
    """

    def __init__(
        self, objective: ProbingObjective, values: Hyperparameters, batch: Minibatch
    ) -> None:
        super().__init__(values, batch.fit)
        probes, in_float64, compute = objective.probes, objective.in_float64, objective.compute
        assert probes is not None
        self._objective, self._batch, self._probes = objective, batch, probes
        compute = replace(compute, dtype=torch.float64) if in_float64 else compute
        self._operator = make_operator(probes.as_targets(), values.basis(batch.centers), compute)
        self._penalty = self._operator.penalty  # Built outside `no_grad`, for its graph.
        self._alpha = float(self.alpha.detach())
        self._floor = (100 * torch.finfo(compute.dtype).eps) ** 2 * self.weight
        with torch.no_grad():
            n_sketched = _SKETCH_ROWS_PER_CENTER * self._operator.basis.size
            system = NormalSystem.sketched(self._operator, n_sketched, batch.seed, in_float64)
            self._precondition = system.factorise(self._alpha).solve
            self._fit()
        self._minima.requires_grad_(torch.is_grad_enabled())
        self._error: Tensor | None = None

    def _product(self, vectors: Tensor) -> Tensor:
        return self._operator.normal_product(vectors) + self._alpha * self._penalty.matmul(vectors)

    def _improve(self, x: Tensor, residual: Tensor, size: Callable[[Tensor], Tensor]) -> Tensor:
        """Run CG until its gap is small against `size`, a function of its decrease."""
        cg = ConjugateGradients(self._product, self._precondition, x, residual)
        for _ in range(_MOST_ITERATIONS):
            if (cg.gap() <= self._objective.tol * size(cg.decrease) + self._floor).all():
                break
            cg.step()
        return cg.x

    def _measure(self, solutions: Tensor) -> None:
        """Take the losses and the residuals of the normal equations from the rows."""
        gradient, self._squares = self._operator.residual_product(solutions)
        self._solutions, self._pull = solutions, self._alpha * self._penalty.matmul(solutions)
        self._minima = self._squares + (solutions * self._pull).sum(0)
        self._residual = -(gradient + self._pull)

    def _sizes(self, minima: Tensor) -> Tensor:
        """What each column is solved for: a target's loss, and what a probe's has lost."""
        explained = (self.weight - minima[self.n_targets :]).clamp(min=self._probes.mean_weight)
        return torch.cat([minima[: self.n_targets], explained])

    def _fit(self) -> None:
        shape = self._operator.basis.size, self.n_targets + self._probes.signs.shape[1]
        zeros, start = self.alpha.new_zeros(shape), self._probes.solutions
        self._measure(zeros if start is None else start)
        # After a long step the old solutions can be far worse than none.
        if start is not None and not (self._minima <= 2 * self.weight).all():
            self._probes.adjoints = None
            self._measure(zeros)
        before = self._minima
        self._measure(
            self._improve(self._solutions, self._residual, lambda gain: self._sizes(before - gain))
        )
        gap = (self._residual * self._precondition(self._residual)).sum(0)
        if not (gap <= LOOSE_TOL * self._sizes(self._minima) + self._floor).all():
            raise np.linalg.LinAlgError(
                "Conjugate gradients did not converge on the probes. Raise alpha, or use a "
                f"batch_size of at most {self._objective.exact_up_to}, which needs none."
            )
        self._probes.solutions = self._solutions

    def data_fit(self) -> Tensor:
        return self._minima[: self.n_targets]

    def squared_error(self) -> Tensor:
        """Its slope in the coefficients c is −2·alpha·P·c, which takes one more solve."""
        own, start = slice(self.n_targets), self._probes.adjoints
        with torch.no_grad():
            rhs = 2 * self._pull[:, own]
            residual = rhs if start is None else rhs - self._product(start)
            start = torch.zeros_like(rhs) if start is None else start
            self._probes.adjoints = self._improve(start, residual, lambda _: self._minima[own])
            # The adjoints also tell, to the first order, what the inexact c has cost.
            excess = (self._probes.adjoints * self._residual[:, own]).sum()
            error = self._squares[own].sum() - excess
        self._error = error.requires_grad_(torch.is_grad_enabled())
        return self._error

    def degrees_of_freedom(self) -> Tensor:
        return (self.weight - self._minima[self.n_targets :].mean()) / self._probes.mean_weight

    def lost_variance(self) -> Tensor:
        """From a sample of the rows, added up with random signs into a few columns z.

        Probes would estimate tr Q with an error larger than its small gap to tr K. But
        zᵀ(K − Q)z is itself small and positive. It is the least value over v of the form
        of [−v, z] on the centres and the sample together, so v can be held fixed.
        """
        objective, seed, basis = self._objective, self._batch.seed, self._operator.basis
        sample = self._batch.fit.sample(objective.n_sampled, seed)
        rows, n_centers = np.arange(sample.n_rows), basis.n_centers
        mixing = np.zeros((n_centers + len(rows), min(len(rows), _SAMPLE_COLUMNS)))
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], len(rows))
        mixing[n_centers + rows, rows % _SAMPLE_COLUMNS] = signs * np.sqrt(sample.weights(rows))

        points = sample.features(rows)
        if isinstance(basis.centers, Tensor):
            points = torch.cat([basis.centers, to_dense(points, basis.centers.device)])
        else:
            points = stack_rows([basis.centers, points])
        together = Penalty(replace(basis, centers=points, intercept=False), self._operator.compute)
        vectors = self.alpha.new_tensor(mixing)
        with torch.no_grad():
            root = Cholesky.of_penalty(self._penalty, torch.float64, n_centers)
            explained = together.matmul(vectors)[:n_centers]
            vectors[:n_centers] = -root.factorise(least_jitter=JITTER).solve(explained)
        return together.form(vectors, vectors).clamp(min=0) * (self.n_rows / sample.n_rows)

    def differentiable(self, value: Tensor) -> Tensor:
        if not value.requires_grad:
            return value
        terms = [self._minima] if self._error is None else [self._minima, self._error]
        shares, *of_error = torch.autograd.grad(value, terms, retain_graph=True)
        coef, own = self._solutions, slice(self.n_targets)
        against = coef * shares
        if of_error:
            assert self._probes.adjoints is not None
            adjoints = of_error[0] * self._probes.adjoints
            against[:, own] += adjoints
            shares[own] += of_error[0]
            coef = torch.cat([coef, adjoints], dim=1)
        surrogate = self._operator.row_sum(_RidgeSurrogate(shares), coef)
        surrogate = surrogate + self.alpha * self._penalty.form(against, self._solutions)
        return with_gradient_of(surrogate, value)
