"""Chooses a solver and a precision, and takes a better one when they do not suffice."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import torch
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from .._data import LocalRows, Rows
from .._losses import LogLoss
from .._model import Basis
from .._operators import Compute, make_operator
from .._operators.backends import Work, is_fused
from .._operators.rates import rates_of
from .._runtime.memory import is_out_of_memory
from .._runtime.threads import Result
from .base import Attempt, HeldOut, Monitor, Settings, Solution, Solver, rounding_shows
from .costs import Costs, is_small
from .direct import DirectSolver, NormalSystem
from .dual import DualSolver
from .falkon import FalkonSolver
from .newton import NewtonSolver, TargetwiseSolver
from .strategies import Shortfall, Strategy, may_cure, strategy_order

_MOST_HALVINGS = 5


class Problem:
    """Rows and a basis, to be solved for one alpha after another.

    `rows_are_centers` says that the centres are exactly the rows, in their order.
    """

    solver: Solver
    # Whether the next strategy goes on from a failed solution. With the normal equations, starting
    # from zero is faster than undoing its rounding.
    _resumes = False

    def __init__(
        self,
        rows: Rows,
        basis: Basis,
        compute: Compute,
        settings: Settings,
        total_weight: float,
        rows_are_centers: bool = False,
    ) -> None:
        self._rows, self._basis, self._compute = rows, basis, compute
        self._settings, self._total_weight = settings, total_weight
        self._rows_are_centers = rows_are_centers
        self._can_whiten = basis.n_centers <= compute.budget.most_centers(2)
        self._strategy, *self._fallbacks = self._strategies()
        self._set_up_within_memory()

    def _strategies(self) -> list[Strategy]:
        settings, basis = self._settings, self._basis
        may_factorise = settings.loss.quadratic and settings.method != "cg"
        return strategy_order(
            self._compute.dtype,
            settings.may_widen,
            dual=may_factorise and self._rows_are_centers and basis.kernel.definite,
            small=is_small(self._rows.n_rows * basis.n_centers, settings.tol),
            can_whiten=self._can_whiten,
        )

    def _release(self) -> None:
        """Free the solver's and the operator's matrices, before new ones are made."""
        for old in ("solver", "operator"):
            self.__dict__.pop(old, None)

    @property
    def compute(self) -> Compute:
        """The settings of the passes under the current strategy."""
        return self.operator.compute

    @property
    def backend_name(self) -> str:
        return self.operator.backend_name

    @property
    def _solver_settings(self) -> Settings:
        """A solver may count on float64 only while that is left to fall back on."""
        widens = any(each.dtype != self._strategy.dtype for each in self._fallbacks)
        return replace(self._settings, may_widen=widens)

    def _get_ready(self, alpha: Tensor) -> None:
        """Skip the strategies that are known to fail at this alpha."""

    def precision(self, solution: Solution) -> torch.dtype:
        """The type of the kernel entries that the solution is to predict with."""
        return self._strategy.dtype

    def _shrinking(self, work: Callable[[], Result], set_up: bool = False) -> Result:
        """If a device runs out of memory between the passes, start again on half the budget."""
        for _ in range(_MOST_HALVINGS):
            try:
                if set_up:
                    self._set_up()
                return work()
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                self._compute = replace(self._compute, budget=self._compute.budget.halved())
                set_up = True
        raise MemoryError(
            f"{self._compute.device} ran out of memory, even on a small share of it. "
            "Free some of it, or lower n_centers or memory_limit."
        )

    def _set_up_within_memory(self) -> None:
        self._shrinking(lambda: None, set_up=True)

    def _costs(self, compute: Compute, n_matrices: int) -> Costs:
        rows, basis, itemsize = self._rows, self._basis, compute.dtype.itemsize
        dense = not basis.input_map.keep_sparse
        width = basis.input_map.width(rows.shape[1]) if dense else None
        work = Work(compute.dtype, width, rows.n_targets)
        fused = is_fused(compute.backend, basis.kernel, compute.device, compute.n_entries, work)
        return Costs(
            rows.n_rows,
            basis.n_centers,
            rows.n_targets,
            rows.cost_of_entry(dense),
            itemsize,
            storable=rows.n_rows * basis.n_centers * itemsize <= compute.budget.kept,
            tol=self._settings.usable_tol,
            rates=rates_of(compute.device, fused),
            budget=compute.budget,
            n_matrices=n_matrices,
        )

    def _set_up(self) -> None:
        """Make the operator and the solver for the current strategy."""
        rows, basis, settings, strategy = self._rows, self._basis, self._settings, self._strategy
        self._release()
        # Whitening gains nothing in float32, where the entries' own rounding is larger.
        may_whiten = strategy.whiten or (self._can_whiten and strategy.dtype == torch.float64)
        budget, roomy = self._compute.budget, replace(self._compute.budget, iterative=True)
        # Newton's method factorises a part of K for each column, and can use more room for that.
        many_cores = isinstance(settings.loss, LogLoss) and rows.n_targets > 1
        n_matrices = 1 + (may_whiten or (many_cores and basis.n_centers <= roomy.most_centers(8)))
        sizes = basis.n_centers, n_matrices, strategy.dtype.itemsize
        # With many targets there may be room only for a direct solver's few vectors.
        crowded = roomy.most_centers() < basis.n_centers <= budget.most_centers()
        budget = budget if crowded or strategy.dual or settings.method == "cholesky" else roomy
        compute = replace(self._compute, dtype=strategy.dtype, budget=budget.with_system(*sizes))
        if many_cores and compute.device.type == "cpu":
            # So many passes, and torch's slow narrow products, repay compiling much sooner.
            compute = replace(compute, n_entries=5 * compute.n_entries)
        costs = self._costs(compute, n_matrices)
        cheapest = settings.method == "auto" and (strategy.dual or crowded or costs.prefers_direct)
        direct = settings.loss.quadratic and (settings.method == "cholesky" or cheapest)
        self.operator = operator = make_operator(rows, basis, replace(compute, reuse=not direct))
        common = operator, costs, self._solver_settings, self._total_weight
        # A direct solver must be all but exact, as long as whitening is left to fall back on.
        exact = min(costs.tol, 1e-3) if self._can_whiten and not strategy.whiten else 1e-2
        if not settings.loss.quadratic:
            newton = NewtonSolver if isinstance(settings.loss, LogLoss) else TargetwiseSolver
            self.solver = newton(*common, strategy.whiten)
        elif strategy.dual:
            assert isinstance(rows, LocalRows)
            everything = rows.targets(), rows.weights()
            targets, weights = map(torch.from_numpy, everything)
            self.solver = DualSolver(operator.penalty, targets, weights, exact)
        elif direct:
            self.solver = DirectSolver(NormalSystem.of(operator, strategy.whiten), exact)
        else:
            self.solver = FalkonSolver(*common, may_whiten)

    def _shortfall(self, solution: Solution) -> Shortfall | None:
        noisy = rounding_shows(self.operator, solution, self._total_weight)
        if solution.converged:
            return Shortfall.NOISY_PREDICTIONS if noisy else None
        if self.solver.direct:
            return Shortfall.JITTER
        exhausted = solution.n_iter >= self._settings.max_iter and not noisy
        return Shortfall.OUT_OF_ITERATIONS if exhausted else Shortfall.STALLED

    def _fall_back(self, shortfall: Shortfall) -> bool:
        """Move to the next strategy, if there is one and it may help."""
        if not (self._fallbacks and may_cure(shortfall, self._strategy, self._fallbacks[0])):
            return False
        self._strategy = self._fallbacks.pop(0)
        self._set_up_within_memory()
        return True

    def solve(
        self,
        alpha: Tensor,
        start: Tensor | None = None,
        hold_out: Callable[[], HeldOut] | None = None,
        monitor: Monitor | None = None,
        warn: bool = True,
        on_start: Callable[[], None] = lambda: None,
    ) -> Solution:
        """Solve, and warn if the result cannot be trusted. It may take several starts.

        `hold_out` is asked at each start for the rows whose held-out scores are wanted.
        """
        self._get_ready(alpha)
        alpha = alpha.to(self._compute.device)
        start = None if start is None else start.to(self._compute.device)

        def attempt() -> Solution:
            on_start()
            held_out = hold_out() if hold_out else None
            return self.solver.solve(Attempt(alpha, start, held_out, monitor))

        n_earlier = 0
        while True:
            solution = self._shrinking(attempt)
            shortfall = self._shortfall(solution)
            solution.n_iter += n_earlier
            if shortfall is None or not self._fall_back(shortfall):
                break
            start, n_earlier = (solution.coef, solution.n_iter) if self._resumes else (None, 0)
        if not solution.coef.isfinite().all():
            raise FloatingPointError(
                "The solution is not finite. Scale the features, raise alpha, "
                "or set dtype='float64'."
            )
        if self.solver.direct and monitor is not None:
            monitor(solution.coef)
        if warn and shortfall is not None:
            warnings.warn(self._explain(shortfall), ConvergenceWarning, stacklevel=4)
        return solution

    def _explain(self, shortfall: Shortfall) -> str:
        if shortfall == Shortfall.OUT_OF_ITERATIONS:
            return (
                f"The solver stopped at max_iter={self._settings.max_iter} before it reached "
                f"tol={self._settings.tol}. Raise max_iter or alpha."
            )
        if self._strategy.dtype == torch.float32:
            return (
                "Rounding in float32 limits the accuracy of this model. "
                "Use dtype='auto' or 'float64', or raise alpha or gamma."
            )
        return (
            "The problem is so ill-conditioned that rounding limits the accuracy of this "
            "model even in float64. Raise alpha or gamma."
        )
