"""The problem whose centres are its rows, when their kernel matrix is not to be held."""

from dataclasses import replace

import torch
from torch import Tensor

from ..._data import LocalRows
from ..._operators import Compute
from ..base import Solution, noise_shows
from ..problem import Problem
from ..strategies import Shortfall, Strategy
from .reweighted import ReweightedSolver
from .sizes import Room
from .solver import ExactSolver

# About what a fit takes, with its set-up.
_USUAL_PASSES = 25


class ExactProblem(Problem):
    """Its strategies differ only in the precision of the passes."""

    solver: ExactSolver
    _resumes = True

    def _strategies(self) -> list[Strategy]:
        wider = [torch.float64] * self._settings.may_widen
        return [
            Strategy(dtype, True, False) for dtype in dict.fromkeys([self._compute.dtype, *wider])
        ]

    def _set_up(self) -> None:
        rows, basis, dtype = self._rows, self._basis, self._strategy.dtype
        assert isinstance(rows, LocalRows)
        self._release()
        budget, width = self._compute.budget, rows.width(dense=not basis.input_map.keep_sparse)
        room = Room.of(budget, rows.n_rows, width, dtype.itemsize)
        n_bytes = rows.n_rows * (room.other_bytes + room.ladder[-1].row_bytes(dtype.itemsize))
        compute = replace(self._compute, dtype=dtype, budget=budget.setting_aside(n_bytes))
        kind = ExactSolver if self._settings.loss.quadratic else ReweightedSolver
        self.solver = kind(rows, basis, compute, room, self._solver_settings)

    @property
    def compute(self) -> Compute:
        return self.solver.product.compute

    @property
    def backend_name(self) -> str:
        blocks = self.solver.product.blocks
        return blocks.backend(blocks.centers[:1]).name

    def _get_ready(self, alpha: Tensor) -> None:
        """Rounding moves K's eigenvalues, and must not outweigh the least noise."""
        n_rows, kind = self._rows.n_rows, torch.finfo(self._strategy.dtype)
        assert isinstance(self._rows, LocalRows)
        noise = alpha / self._rows.weights().max()
        if noise.min() < kind.eps * n_rows**0.5 / 2 or noise.max() > kind.max**0.5:
            self._fall_back(Shortfall.STALLED)

    def precision(self, solution: Solution) -> torch.dtype:
        """The solver checks in float64, so the coefficients need not change along with it."""
        if not self._fallbacks:
            return self._strategy.dtype
        noise = self.solver.rounding_error(solution.coef)
        within_tol = self._total_weight * noise.square() <= self._settings.tol * solution.objective
        shows = noise_shows(noise, solution, self._total_weight)
        return self._strategy.dtype if within_tol.all() and not shows else torch.float64

    def _shortfall(self, solution: Solution) -> Shortfall | None:
        if not solution.converged:
            exhausted = solution.n_iter >= self._settings.max_iter
            return Shortfall.OUT_OF_ITERATIONS if exhausted else Shortfall.STALLED
        if self._fallbacks or self._strategy.dtype == torch.float64:
            return None
        noisy = noise_shows(self.solver.rounding_error(solution.coef), solution, self._total_weight)
        return Shortfall.NOISY_PREDICTIONS if noisy else None

    def estimated_seconds(self) -> float:
        """For one solve."""
        return _USUAL_PASSES * self.solver.product.estimated_seconds(self._rows.n_targets)
