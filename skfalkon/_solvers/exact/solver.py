"""Conjugate gradients on (K + alpha·W⁻¹)·c + b = y, with Σc = 0 if there is an intercept b.

For a residual r of those equations, the objective at c exceeds a lower bound on its minimum by
Σ w·r². So `tol` is checked against that gap, and not against an estimate.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ..._data import LocalRows
from ..._model import Basis
from ..._operators import Compute, KernelBlocks, SymmetricOperator
from ..._runtime import row_slices
from ..base import (
    ALPHA_REACH,
    LOOSE_TOL,
    Attempt,
    Monitor,
    Settings,
    Solution,
    Solver,
    alike_alphas,
)
from ..cg import ConjugateGradients
from ..posterior import noise_of
from .groups import Groups
from .preconditioner import NeighbourPreconditioner
from .sizes import Room, targets_in, usual_sizes

# The rows at which the residual that CG keeps track of is compared with the true one.
_N_CHECKED = 256
# A run of CG ends when its gap has fallen by this factor, since what is left is rounding.
_RUN_LIFE = {torch.float32: 1e-10, torch.float64: 1e-26}
# With more steps than this still to come, a stronger preconditioner pays.
_MANY_STEPS = 50
# A probe has one in about so many rows. Its solution may be off by the root of this tolerance.
_PROBE_SPACING, _FEWEST_PROBES, _PROBE_TOL = 128, 3, 1e-3


class ExactSolver(Solver):
    """The rows are the basis's centres. Products are in `compute.dtype`, and checked in float64.

    With `settings.may_widen` the caller goes on in float64, so what float32 cannot reach has not
    converged. A monitor cannot stop it: unlike Falkon's, its early iterates are no smoother.
    """

    name = "cg"
    leaves_one_out = True

    def __init__(
        self, rows: LocalRows, basis: Basis, compute: Compute, room: Room, settings: Settings
    ) -> None:
        self._basis, self._compute, self._room = basis, compute, room
        self._tol, self._max_iter = settings.usable_tol, settings.max_iter
        self._may_widen, self._loss = settings.may_widen, settings.loss
        self._entry_cost = rows.cost_of_entry(dense=not basis.input_map.keep_sparse)
        self._targets, self._weights = (
            torch.from_numpy(read()).to(compute.device) for read in (rows.targets, rows.weights)
        )
        # A noise-free target's objective is zero, which no fraction of it can reach.
        self._floor = max(1e-24, 1e-9 * self._tol) * float(self._weights.sum())
        self.product = self._product_in(replace(compute, reuse=True))
        self._sizes = min(usual_sizes(rows.n_rows), room.ladder[-1])
        self._groups: Groups | None = None
        self._inverse: NeighbourPreconditioner | None = None
        self._prepared_for = 0.0

    def _product_in(self, compute: Compute) -> SymmetricOperator:
        return SymmetricOperator(self._basis, compute, self._room.n_at_once, self._entry_cost)

    def _exact_product(self, vectors: Tensor) -> Tensor:
        """In float64. That is seldom needed, so its copy of the rows is not kept."""
        if self._compute.dtype == torch.float64:
            return self.product(vectors)
        return self._product_in(replace(self._compute, dtype=torch.float64))(vectors)

    def _exact_at_checked(self, vectors: Tensor) -> Tensor:
        """The first rows of the same."""
        centers, compute = self._basis.centers, replace(self._compute, dtype=torch.float64)
        blocks = KernelBlocks(replace(self._basis, centers=centers[:_N_CHECKED]), compute)
        backend = blocks.backend(blocks.centers)
        terms = (
            backend.rmatmul(blocks.mapped(centers[part]), vectors[part].contiguous())
            for part in blocks.parts(centers)
        )
        return reduce(torch.add, terms)

    def rounding_error(self, coef: Tensor) -> Tensor:
        """Each target's RMS error in a prediction in the precision of the passes."""
        blocks, dual = self.product.blocks, coef[: len(self._weights)]
        backend = blocks.backend(blocks.centers)
        rough = backend.matmul(blocks.centers[:_N_CHECKED], dual.to(backend.dtype))
        return (rough - self._exact_at_checked(dual)).square().mean(0).sqrt()

    def _prepare(self, alpha: float) -> None:
        known, blocks = self._prepared_for, self.product.blocks
        if self._inverse is not None and known / ALPHA_REACH <= alpha <= known * ALPHA_REACH:
            return
        self._inverse = None  # Frees its factors before the next are made.
        self._groups = self._groups or Groups.of(blocks, self._weights, self._sizes)
        inverse = NeighbourPreconditioner(blocks, self._groups, noise_of(alpha, self._weights))
        self._level = inverse(torch.ones_like(self._weights)[:, None])
        self._inverse, self._prepared_for = inverse, alpha

    def _strengthen(self, alpha: float) -> None:
        self._sizes = self._room.ladder[self._room.ladder.index(self._sizes) + 1]
        self._groups = self._inverse = None
        self._prepare(alpha)

    def _intercept(self, residual: Tensor) -> Tensor:
        """The best one for each column of y − (K + alpha·W⁻¹)·c, as a row."""
        return (self._weights @ residual)[None] * (self._basis.intercept / self._weights.sum())

    def _gap(self, residual: Tensor) -> Tensor:
        return self._weights @ (residual - self._intercept(residual)).square()

    def _balanced(self, dual: Tensor) -> Tensor:
        """The nearest coefficients that add up to zero, if they must."""
        if not self._basis.intercept:
            return dual
        return dual - self._level * (dual.sum(0) / self._level.sum())

    def _precondition(self, residual: Tensor) -> Tensor:
        assert self._inverse is not None
        return self._balanced(self._inverse(residual - self._intercept(residual)))

    def _iteration(self, noise: Tensor, dual: Tensor, residual: Tensor) -> ConjugateGradients:
        def product(vectors: Tensor) -> Tensor:
            return self.product(vectors).addcmul_(noise, vectors)

        return ConjugateGradients(product, self._precondition, dual, residual)

    def _drift(self, cg: ConjugateGradients, targets: Tensor, noise: Tensor) -> Tensor:
        """What rounding adds to the gap, judged by some rows."""
        some = slice(_N_CHECKED)
        true = targets[some] - self._exact_at_checked(cg.x) - noise[some] * cg.x[some]
        return self._weights[some] @ (true - cg.residual[some]).square() * (len(noise) / len(true))

    def _start(self, dual: Tensor, targets: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The best multiple of some coefficients, which is no worse than zero, and its residual."""
        if not dual.any():
            return dual, targets
        dual = self._balanced(dual)
        image = self.product(dual) + noise * dual
        factor = ((dual * targets).sum(0) / (dual * image).sum(0)).nan_to_num(0.0, 0.0, 0.0)
        return factor * dual, targets - factor * image

    def _converge(
        self, state: Solution, columns: Tensor, alpha: Tensor, monitor: Monitor | None
    ) -> bool:
        """Solve for some columns of the state. Each run of CG goes on from a true residual."""
        n_rows, last_iter = len(self._targets), state.n_iter + self._max_iter
        middle, life = float((alpha.min() * alpha.max()).sqrt()), _RUN_LIFE[self._compute.dtype]
        targets, noise = self._targets[:, columns], noise_of(alpha, self._weights[:, None])
        self._prepare(middle)
        dual, residual = self._start(state.coef[:n_rows, columns], targets, noise)

        def record(dual: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
            """Put a point into the state, and give its gap and the bound on the minimum."""
            gap, bound = self._gap(residual), alpha * (dual * (targets + residual)).sum(0)
            state.coef = state.coef.clone()
            state.coef[:, columns] = torch.cat([dual, self._intercept(residual)])[: len(state.coef)]
            state.objective[columns] = bound + gap
            return gap, bound.clamp(min=0)

        gap, bound = record(dual, residual)
        while True:
            first, slow = gap, False
            cg = self._iteration(noise, dual, residual)
            while not slow and state.n_iter < last_iter:
                allowed = self._tol * bound + self._floor
                if ((gap <= torch.maximum(0.8 * allowed, life * first)) | cg.lost).all():
                    break
                cg.step()
                state.n_iter += 1
                gap, bound = record(cg.x, cg.residual)
                if monitor is not None:
                    monitor(state.coef)
                slow = self._sizes < self._room.ladder[-1] and (
                    cg.steps_until(cg.gap() * allowed / gap) > _MANY_STEPS
                )
            if (gap + self._drift(cg, targets, noise) <= self._tol * bound + self._floor).all():
                return True
            dual = cg.x
            residual = targets - self._exact_product(dual) - noise * dual
            gap, bound = record(dual, residual)
            waiting = ~(gap <= self._tol * bound + self._floor)
            if not waiting.any() or state.n_iter >= last_iter:
                return not waiting.any()
            if slow:
                self._strengthen(middle)
            elif not (waiting & (gap < first / 2)).any():
                loose = max(self._tol, LOOSE_TOL) * bound + self._floor
                return not self._may_widen and bool((gap <= loose).all())

    def solve(self, attempt: Attempt) -> Solution:
        alpha, start, held_out, monitor = attempt
        coef = alpha.new_zeros((self._basis.size, len(alpha))) if start is None else start
        state = Solution(coef, torch.zeros_like(alpha), n_iter=0)
        for targets in alike_alphas(alpha):
            alike = targets.nonzero()[:, 0]
            for part in row_slices(len(alike), self._room.n_at_once):
                state.converged &= self._converge(state, alike[part], alpha[alike[part]], monitor)
        state.n_iter = max(1, state.n_iter)
        if held_out is not None:
            state.held_out_scores = self._leave_one_out(
                held_out.centers, state.coef, float(alpha[0])
            )
        return state

    def _leave_one_out(self, rows: Tensor, coef: Tensor, alpha: float) -> Tensor:
        """A row's residual when left out is its coefficient over the inverse's diagonal.

        That diagonal is read off the solutions for a few probes, each with random signs at some of
        the rows. Near rows would disturb each other, so a group's rows go to different probes.
        A row's neighbours alone would overrate its variance, and make probabilities too timid.
        """
        assert self._groups is not None
        n_rows, noise = len(self._weights), noise_of(alpha, self._weights[:, None])
        n_probes = min(len(rows), max(_FEWEST_PROBES, _PROBE_SPACING * len(rows) // n_rows))
        probe_of = self._groups.order.argsort()[rows].argsort().argsort() % n_probes
        signs = noise.new_tensor(np.random.default_rng(0).choice([-1.0, 1.0], len(rows)))
        diagonal = torch.empty_like(signs)
        n_at_once = max(self._room.n_at_once, targets_in(self._compute.budget.batches, n_rows))
        for part in row_slices(n_probes, n_at_once):
            chosen = ((probe_of >= part.start) & (probe_of < part.stop)).nonzero()[:, 0]
            places = rows[chosen], probe_of[chosen] - part.start
            probes = noise.new_zeros((n_rows, part.stop - part.start)).index_put_(
                places, signs[chosen]
            )
            cg = self._iteration(noise, torch.zeros_like(probes), probes)
            while cg.n_steps < self._max_iter and (cg.gap() > _PROBE_TOL * cg.decrease).any():
                cg.step()
            diagonal[chosen] = signs[chosen] * cg.x[places]
        # A row's variance is at least its noise, and at most that of its difference from another.
        variances = diagonal.clamp(min=1e-300).reciprocal()[:, None]
        return self._targets[rows] - coef[rows] * variances.clamp(noise[rows], 2 + 2 * noise[rows])
