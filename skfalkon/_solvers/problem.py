"""Chooses a solver and a precision, and takes a better one when they do not suffice."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from .._losses import LogLoss
from .._operators import Basis, Compute, LocalOperator, LocalRows, Rows
from .._operators.backends import Work, is_fused
from .._operators.duplicates import is_among
from .._runtime.threads import Result
from .base import Monitor, Solution, Solver, rounding_shows
from .costs import (
    SMALL_PROBLEM,
    Costs,
    largest_n_centers,
    rates_of,
    spilled_system_bytes,
    system_bytes,
)
from .direct import DirectSolver, NormalSystem
from .dual import DualSolver
from .falkon import FalkonSolver
from .newton import NewtonSolver

_MOST_HALVINGS = 5


@dataclass(frozen=True)
class Settings:
    """`loss` is None for the squared loss. `may_widen` allows a move to float64."""

    method: str = "auto"
    tol: float = 1e-3
    max_iter: int = 200
    seed: int = 0
    loss: LogLoss | None = None
    may_widen: bool = True


class Problem:
    """Rows and a basis, to be solved for one alpha after another.

    `compute.memory` is the whole budget. `rows_are_centers` says that the centres are
    exactly the rows, in their order.
    """

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        compute: Compute,
        settings: Settings,
        total_weight: float,
        rows_are_centers: bool = False,
    ) -> None:
        self._rows, self._basis, self.compute = rows, basis, compute
        self._settings, self._total_weight = settings, total_weight
        self._dual = rows_are_centers and basis.kernel.definite
        self._can_whiten = basis.n_centers <= largest_n_centers(compute.memory, 2)
        small = rows.n_rows * basis.n_centers <= SMALL_PROBLEM
        self._whiten = small and self._can_whiten and compute.dtype == torch.float64
        self._shrinking(lambda: None, set_up=True)

    def _shrinking(self, work: Callable[[], Result], set_up: bool = False) -> Result:
        """If a device runs out of memory between the passes, start again on half the budget."""
        for _ in range(_MOST_HALVINGS):
            try:
                if set_up:
                    self._set_up()
                return work()
            except torch.cuda.OutOfMemoryError:
                self.compute, set_up = replace(self.compute, memory=self.compute.memory // 2), True
        raise MemoryError(
            f"{self.compute.device} ran out of memory, even on a small share of it. "
            "Free some of it, or lower n_centers or memory_limit."
        )

    def _for_operator(self, n_matrices: int) -> Compute:
        """The budget, less what the M×M matrices or their tiles take."""
        compute, n_centers = self.compute, self._basis.n_centers
        if n_centers <= largest_n_centers(compute.memory):
            return replace(compute, memory=compute.memory - system_bytes(n_centers, n_matrices))
        set_aside = spilled_system_bytes(n_centers, compute.memory, compute.dtype.itemsize)
        return replace(compute, memory=compute.memory - set_aside, system_memory=set_aside)

    def _set_up(self) -> None:
        rows, basis, settings = self._rows, self._basis, self._settings
        for old in ("solver", "operator"):  # Their matrices go before new ones come.
            self.__dict__.pop(old, None)
        # In float32 the rounding of the entries hides what whitening would save.
        may_whiten = self._whiten or (self._can_whiten and self.compute.dtype == torch.float64)
        compute = self._for_operator(1 + may_whiten)
        itemsize, dense = compute.dtype.itemsize, not basis.input_map.keep_sparse
        work = Work(compute.dtype, rows.shape[1] if dense else None, rows.n_targets)
        fused = is_fused(compute.backend, basis.kernel, compute.device, compute.n_entries, work)
        costs = Costs(
            rows.n_rows,
            basis.n_centers,
            rows.n_targets,
            rows.cost_of_entry(dense),
            itemsize,
            storable=rows.n_rows * basis.n_centers * itemsize <= compute.memory // 2,
            tol=min(max(settings.tol, 1e-15), 0.5),
            rates=rates_of(compute.device, fused),
            system_memory=compute.system_memory,
        )
        direct = settings.loss is None and (
            settings.method == "cholesky"
            or (settings.method == "auto" and (self._dual or costs.prefers_direct))
        )
        self._dual &= direct
        self.operator = operator = rows.operator(basis, replace(compute, reuse=not direct))
        common = costs, self._total_weight, settings.max_iter, settings.seed
        # A direct solver is asked to be exact, not merely within `tol`.
        exact = min(costs.tol, 1e-3) if self._can_whiten and not self._whiten else 1e-2
        self.solver: Solver
        if settings.loss is not None:
            self.solver = NewtonSolver(operator, settings.loss, *common, self._whiten)
        elif self._dual:
            assert isinstance(rows, LocalRows)
            everything = rows.targets(slice(None)), rows.weights(slice(None))
            targets, weights = map(torch.from_numpy, everything)
            self.solver = DualSolver(operator.penalty, targets, weights, exact)
        elif direct:
            self.solver = DirectSolver(NormalSystem.of(operator, self._whiten), exact)
        else:
            self.solver = FalkonSolver(operator, *common, self._can_widen, may_whiten)

    @property
    def _can_widen(self) -> bool:
        return self._settings.may_widen and self.compute.dtype == torch.float32

    def _escalate(self, solution: Solution, noisy: bool) -> bool:
        """Change to a more accurate way of solving, if there is one that would help."""
        out_of_iterations = solution.n_iter >= self._settings.max_iter and not noisy
        if self._can_widen and (self.solver.name == "cholesky" or not out_of_iterations):
            self.compute = replace(self.compute, dtype=torch.float64)
            if self._dual and solution.converged:  # It solved in float64 anyway.
                self.operator = self._rows.operator(self._basis, self._for_operator(1))
                return True
        elif self._dual and (not solution.converged or self.compute.dtype == torch.float64):
            self._dual, self._whiten = False, self._can_whiten
        elif (
            isinstance(self.solver, DirectSolver)
            and not solution.converged
            and self._can_whiten
            and not self._whiten
        ):
            self._whiten = True
        else:
            return False
        self._set_up()
        return True

    def _probe(self, size: int) -> LocalOperator:
        """Rows to hold out, which are not centres if enough others exist.

        A centre whose own row is left out has nothing to pin it down, so the score there
        is wilder than at a new row.
        """
        n_rows, basis = self._rows.n_rows, self._basis
        # Only a direct solver can leave rows out without losing them.
        most = n_rows // (1 if self.solver.name == "cholesky" else 5)
        size = max(1, min(size, most, self.operator.compute.memory // (32 * basis.size)))
        n_drawn = size * min(10, -(-n_rows // max(1, n_rows - basis.n_centers)))
        sample = self._rows.sample(n_drawn, self._settings.seed)
        usable = np.flatnonzero(~is_among(sample.features(slice(None)), basis.centers))
        if len(usable) < sample.n_rows / 10:
            usable = np.arange(sample.n_rows)
        spread = np.linspace(0, len(usable) - 1, min(size, len(usable))).round().astype(int)
        compute = replace(self.operator.compute, reuse=False)
        return LocalOperator(sample.take(usable[spread]), basis, compute)

    def solve(
        self,
        alpha: Tensor,
        start: Tensor | None = None,
        n_held_out: int = 0,
        monitor: Monitor | None = None,
        warn: bool = True,
        on_start: Callable[[], None] = lambda: None,
    ) -> Solution:
        """Solve, and warn if the result cannot be trusted. It may take several starts."""
        alpha = alpha.to(self.compute.device)
        start = None if start is None else start.to(self.compute.device)

        def attempt() -> Solution:
            on_start()
            probe = self._probe(n_held_out) if n_held_out else None
            return self.solver.solve(alpha, start, probe, monitor)

        while True:
            solution = self._shrinking(attempt)
            noisy = rounding_shows(self.operator, solution, self._total_weight)
            if (solution.converged and not noisy) or not self._escalate(solution, noisy):
                break
            # What float32 left in the weakest directions takes longer to undo than to redo.
            start = None
        if not solution.coef.isfinite().all():
            raise FloatingPointError(
                "The solution is not finite. Scale the features, raise alpha, "
                "or set dtype='float64'."
            )
        if self.solver.name == "cholesky" and monitor is not None:
            monitor(solution.coef)
        if warn and (noisy or not solution.converged):
            warnings.warn(self._explain(solution, noisy), ConvergenceWarning, stacklevel=4)
        return solution

    def _explain(self, solution: Solution, noisy: bool) -> str:
        max_iter = self._settings.max_iter
        if self.solver.name != "cholesky" and solution.n_iter >= max_iter and not noisy:
            return (
                f"The solver stopped at max_iter={max_iter} before it reached "
                f"tol={self._settings.tol}. Raise max_iter or alpha."
            )
        if self.compute.dtype == torch.float32:
            return (
                "Rounding in float32 limits the accuracy of this model. "
                "Use dtype='auto' or 'float64', or raise alpha or gamma."
            )
        return (
            "The problem is so ill-conditioned that rounding limits the accuracy of this "
            "model even in float64. Raise alpha or gamma."
        )
