"""The Falkon method: preconditioned conjugate gradients on the normal equations."""

from enum import IntEnum
from typing import Literal

import torch
from torch import Tensor

from .._operators import Operator, Without
from .base import (
    ALPHA_REACH,
    LOOSE_TOL,
    Attempt,
    HeldOut,
    Monitor,
    Settings,
    Solution,
    Solver,
    alike_alphas,
    rounding_shows,
)
from .cg import ConjugateGradients
from .costs import Costs
from .direct import NormalSystem
from .preconditioner import CenterPreconditioner

# The first long steps leave rounding in CG's residual. It is recomputed each time its
# energy has fallen by this factor, before CG starts to fit that rounding.
_RESIDUAL_LIFE = {torch.float32: 1e-3, torch.float64: 1e-10}


class Strength(IntEnum):
    """The preconditioners, by rising cost."""

    CENTERS = 0
    SKETCH = 1
    WHITENED_SKETCH = 2


class FalkonSolver(Solver):
    """Starts with the preconditioner that should be cheapest in all.

    The centres can stand badly for the rows, and a sketch's Gram matrix can lose the
    directions that a tiny alpha needs. When the iterations still to come would cost more
    than the next stronger preconditioner, it switches. With `settings.may_widen` it gives
    up as soon as rounding shows, because the caller will go on in float64.
    """

    name = "cg"

    def __init__(
        self, operator: Operator, costs: Costs, settings: Settings, weight: float, can_whiten: bool
    ) -> None:
        self._operator, self._costs, self._total_weight = operator, costs, weight
        self._max_iter, self._seed = settings.max_iter, settings.seed
        self._stop_at_rounding = settings.may_widen
        self._preconditioner: CenterPreconditioner | NormalSystem | None = None
        self._strength = Strength.SKETCH if costs.prefers_sketch else Strength.CENTERS
        self._strongest = Strength.WHITENED_SKETCH if can_whiten else Strength.SKETCH
        self._factorised: float | None = None

    def _prepare(self, alpha: float) -> CenterPreconditioner | NormalSystem:
        if self._preconditioner is None:
            self._factorised = None
            if self._strength == Strength.CENTERS:
                self._preconditioner = CenterPreconditioner(
                    self._operator, self._costs, self._total_weight
                )
            else:
                whiten, n_rows = self._strength == Strength.WHITENED_SKETCH, self._costs.sketch_rows
                self._preconditioner = NormalSystem.sketched(
                    self._operator, n_rows, self._seed, whiten
                )
        known = self._factorised
        # The centres' preconditioner decides for itself when its factor is out of reach.
        reach = 1 if self._strength == Strength.CENTERS else ALPHA_REACH
        if known is None or not known / reach <= alpha <= known * reach:
            self._preconditioner.factorise(alpha)
            self._factorised = alpha
        return self._preconditioner

    def solve(self, attempt: Attempt) -> Solution:
        alpha, start, held_out, monitor = attempt
        if start is None:
            start = alpha.new_zeros((self._operator.basis.size, len(alpha)))
        state = Solution(start, torch.zeros_like(alpha), n_iter=0)
        tol, last_iter = self._costs.tol, self._max_iter
        if held_out is not None:
            state = self._rough_fit_without(held_out, alpha, start, monitor)

        for targets in alike_alphas(alpha):
            group = _TargetGroup(self._operator, alpha, targets, state, tol, self._total_weight)
            state.converged &= self._converge(group, last_iter, monitor)
            last_iter = state.n_iter + self._max_iter
        state.n_iter = max(1, state.n_iter)
        return state

    def _rough_fit_without(
        self, held_out: HeldOut, alpha: Tensor, start: Tensor, monitor: Monitor | None
    ) -> Solution:
        """Scores for each fold from a fit without it, and coefficients to continue from."""
        folds, n_folds = held_out.folds(), held_out.n_folds
        alphas, tol = alpha.repeat(n_folds), max(self._costs.tol, 0.01)
        if 2 * (held_out.centers >= 0).sum() > len(held_out.centers):
            # The preconditioner has the folds' rows. Where they are centres, CG takes its error for
            # smaller than it is, by up to alpha's share of a row's weight.
            tol *= min(1.0, float(alpha.min()) * self._operator.n_rows / self._total_weight)
        rough = Solution(start.repeat(1, n_folds), torch.zeros_like(alphas), n_iter=0)
        rest = Without(self._operator, *folds)
        group = _TargetGroup(rest, alphas, alphas >= 0, rough, tol, self._total_weight)
        self._iterate(group, group.start(self._prepare(group.middle)), self._max_iter // 2, monitor)
        coefs = torch.stack(rough.coef.chunk(n_folds, dim=1))
        scores = torch.empty(
            (held_out.operator.n_rows, len(alpha)), dtype=torch.float64, device="cpu"
        )
        for first, (fold, coef) in enumerate(zip(folds, coefs, strict=True)):
            scores[first::n_folds] = fold.predict(coef)
        return Solution(
            coefs.mean(0), torch.zeros_like(alpha), rough.n_iter, held_out_scores=scores
        )

    def _converge(self, group: "_TargetGroup", last_iter: int, monitor: Monitor | None) -> bool:
        """Run CG until the rows confirm that it has converged, or it cannot.

        CG tracks its residual and objective by recurrences, which rounding leads astray.
        So each run is checked against the rows, and restarted if it fell short; unless
        it was so short and its rounding so small that the check could show nothing new.
        """
        while True:
            outcome = self._iterate(
                group, group.start(self._prepare(group.middle)), last_iter, monitor
            )
            if outcome in ("stopped", "failed"):
                return outcome == "stopped"
            if outcome == "certain" and not group.is_blind(self._prepare(group.middle)):
                return True
            group.check()
            stalled = group.stalled()
            if outcome == "slow":
                self._strengthen()
                continue
            # The preconditioner is not put in a variable, which would keep its matrix alive
            # while a stronger one is built.
            energy = group.energy(self._prepare(group.middle))
            loose = group.allowed(max(group.tol, LOOSE_TOL))
            reached = energy <= 2 * torch.where(stalled, loose, group.allowed(group.tol))
            if reached.all() and not group.is_blind(self._prepare(group.middle)):
                return True
            if (reached | stalled).all():
                # In float32 no preconditioner may go below the operator's own rounding.
                rough = self._operator.compute.dtype == torch.float32
                if rough or self._strength == self._strongest:
                    return False
                self._strengthen()

    def _iterate(
        self, group: "_TargetGroup", cg: ConjugateGradients, last_iter: int, monitor: Monitor | None
    ) -> Literal["certain", "done", "slow", "stopped", "failed"]:
        state, costs, checked = group.state, self._costs, cg.energy
        life = _RESIDUAL_LIFE[self._operator.compute.dtype]
        while not (cg.gap() <= (allowed := group.allowed(group.tol))).all():
            if state.n_iter >= last_iter:
                return "failed"
            if self._strength < self._strongest:
                needed = cg.steps_until(allowed)
                too_slow = needed * costs.iteration > 1.5 * costs.with_sketch(costs.sketch_rows)
                if too_slow or needed > last_iter - state.n_iter >= 10:
                    return "slow"
            if (cg.energy < life * checked).any():
                group.check()
                cg.correct(*group.point())
                checked = cg.energy
            cg.step()
            group.record(cg)
            if monitor is not None and monitor(state.coef):
                return "stopped"
            if self._stop_at_rounding and state.n_iter % 4 == 0 and self._needs_float64(group):
                return "failed"
        fresh = bool((~cg.lost & (cg.energy >= life * checked)).all())
        return "certain" if fresh and (group.drift() <= allowed / 100).all() else "done"

    def _needs_float64(self, group: "_TargetGroup") -> bool:
        if rounding_shows(group.operator, group.state, self._total_weight):
            return True
        # Only late iterates are checked: early ones stray into directions that the
        # preconditioner cannot see, and then leave them again.
        return group.state.n_iter >= 32 and group.is_blind(self._prepare(group.middle))

    def _strengthen(self) -> None:
        self._strength, self._preconditioner = Strength(self._strength + 1), None


class _TargetGroup:
    """The columns `targets` of a solution, as CG improves them."""

    def __init__(
        self,
        operator: Operator | Without,
        alpha: Tensor,
        targets: Tensor,
        state: Solution,
        tol: float,
        total_weight: float,
    ) -> None:
        self.operator, self.state = operator, state
        self._alpha, self._targets, self._total_weight = alpha, targets, total_weight
        self.middle = float((alpha[targets].min() * alpha[targets].max()).sqrt())
        self._eps = torch.finfo(operator.compute.dtype).eps
        self.tol = max(tol, 10 * self._eps)
        # A noise-free target's objective is zero, which no fraction of it can reach.
        self._floor = max((100 * self._eps) ** 2, 1e-9 * self.tol) * total_weight
        # What the rows last confirmed. Zero coefficients have a known objective, and
        # stand in for a start that is worse than they are.
        self._coef = torch.zeros_like(state.coef)
        self._objective = torch.full_like(alpha, 2 * total_weight)
        self.check()

    def check(self) -> None:
        """Take the true objective, and undo what made it worse."""
        state = self.state
        for _ in range(2):
            gradient, squares = self.operator.residual_product(state.coef)
            penalised = torch.zeros_like(state.coef)
            if state.coef.any():
                penalised = self._alpha * self.operator.penalty.matmul(state.coef)
            state.objective = squares + (state.coef * penalised).sum(0)
            worse = ~(state.objective <= (1 + self.tol) * self._objective + self._floor)
            if not (worse & (state.coef != self._coef).any(0)).any():
                break
            state.coef = torch.where(worse, self._coef, state.coef)
        self._coef, self._objective = state.coef, state.objective.clone()
        self._residual = -(gradient + penalised)[:, self._targets]

    def drift(self) -> Tensor:
        """How much objective the rounding in the steps since the last check may be worth."""
        operator, moved = self.operator, (self.state.coef - self._coef)[:, self._targets]
        noise = operator.penalty.rounding_error(moved, operator.compute.dtype)
        return self._total_weight * noise.square()

    def stalled(self) -> Tensor:
        """The targets that the last run of CG did not really improve."""
        return (self._at_start - self._objective)[self._targets] <= self.allowed(self.tol)

    def point(self) -> tuple[Tensor, Tensor]:
        """The coefficients and their residual, as the rows last confirmed them."""
        return self._coef[:, self._targets], self._residual

    def allowed(self, tol: float) -> Tensor:
        """The gap that counts as converged; the recurrence knows no more digits than this."""
        objective = torch.maximum(self.state.objective, self._eps * self._objective)
        return tol * objective[self._targets] + self._floor

    def start(self, preconditioner: CenterPreconditioner | NormalSystem) -> ConjugateGradients:
        operator, alpha = self.operator, self._alpha[self._targets]

        def product(vectors: Tensor) -> Tensor:
            penalised = alpha * preconditioner.penalty_product(vectors)
            return operator.normal_product(vectors) + penalised

        self._at_start = self._objective
        return ConjugateGradients(product, preconditioner.solve, *self.point())

    def record(self, cg: ConjugateGradients) -> None:
        state = self.state
        state.n_iter += 1
        state.coef = state.coef.clone()
        state.coef[:, self._targets] = cg.x
        state.objective[self._targets] = self._objective[self._targets] - cg.decrease

    def energy(self, preconditioner: CenterPreconditioner | NormalSystem) -> Tensor:
        """The gap as the preconditioner sees it."""
        return (self._residual * preconditioner.solve(self._residual)).sum(0)

    def is_blind(self, preconditioner: CenterPreconditioner | NormalSystem) -> bool:
        """Whether the solution reaches into directions that the preconditioner cannot see."""
        hidden = preconditioner.hidden(self.state.coef[:, self._targets])
        return not bool((hidden <= self.allowed(max(self.tol, LOOSE_TOL))).all())
