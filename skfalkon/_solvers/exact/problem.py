"""The problem whose centres are its rows, when their kernel matrix is not to be held."""

import time
from dataclasses import replace

import torch
from torch import Tensor

from ..._data import LocalRows
from ..._operators import make_operator
from ..base import Solution, rounding_shows
from ..problem import Problem
from ..strategies import Shortfall, Strategy
from .sizes import Room
from .solver import ExactSolver

# About what a fit takes, with its set-up.
_USUAL_PASSES = 25
# So many entries are timed to tell how long a pass takes.
_TIMED_ENTRIES = {"cpu": 2**24, "cuda": 2**30}


class ExactProblem(Problem):
    """Its strategies differ only in the precision of the passes."""

    solver: ExactSolver

    def _strategies(self) -> list[Strategy]:
        wider = [torch.float64] * self._settings.may_widen
        return [
            Strategy(dtype, True, False) for dtype in dict.fromkeys([self._compute.dtype, *wider])
        ]

    def _set_up(self) -> None:
        rows, basis, settings, dtype = self._rows, self._basis, self._settings, self._strategy.dtype
        assert isinstance(rows, LocalRows)
        self._release()
        budget, width = self._compute.budget, rows.width(dense=not basis.input_map.keep_sparse)
        room = Room.of(budget, rows.n_rows, width, dtype.itemsize)
        n_bytes = rows.n_rows * (room.other_bytes + room.ladder[-1].row_bytes(dtype.itemsize))
        compute = replace(self._compute, dtype=dtype, budget=budget.setting_aside(n_bytes))
        self.operator = make_operator(rows, basis, compute)
        tol, may_widen = min(max(settings.tol, 1e-15), 0.5), bool(self._fallbacks)
        self.solver = ExactSolver(rows, basis, compute, room, tol, settings.max_iter, may_widen)

    def _get_ready(self, alpha: Tensor) -> None:
        """The rounding of K's entries moves its eigenvalues, and must not outweigh alpha."""
        n_rows = self._rows.n_rows
        rounding = torch.finfo(self._strategy.dtype).eps * n_rows**0.5 / 2
        if alpha.min() * n_rows / self._total_weight < rounding:
            self._fall_back(Shortfall.STALLED)

    def precision(self, solution: Solution) -> torch.dtype:
        """The solver checks in float64, so the coefficients need not change along with it."""
        if not self._fallbacks:
            return self._strategy.dtype
        noise = self.operator.penalty.rounding_error(solution.coef, self._strategy.dtype)
        within_tol = self._total_weight * noise.square() <= self._settings.tol * solution.objective
        hidden = within_tol.all() and not rounding_shows(
            self.operator, solution, self._total_weight
        )
        return self._strategy.dtype if hidden else torch.float64

    def _shortfall(self, solution: Solution) -> Shortfall | None:
        shortfall = super()._shortfall(solution)
        if shortfall == Shortfall.NOISY_PREDICTIONS and self._fallbacks:
            return None
        exhausted = not solution.converged and solution.n_iter >= self._settings.max_iter
        return Shortfall.OUT_OF_ITERATIONS if exhausted else shortfall

    def estimated_seconds(self) -> float:
        """For one solve, from the time that a small part of a pass takes."""
        blocks, n_rows = self.solver.product.blocks, self._rows.n_rows
        backend = blocks.backend(blocks.centers[:1024])
        rows = blocks.centers[: _TIMED_ENTRIES[backend.device.type] // len(backend.centers)]
        right, left = (
            torch.ones(
                (len(side), self._rows.n_targets), dtype=backend.dtype, device=backend.device
            )
            for side in (backend.centers, rows)
        )
        for _ in range(2):  # The first time may compile.
            began = time.perf_counter()
            backend.both_products(rows, right, left)[1].cpu()
            seconds = (time.perf_counter() - began) / (len(rows) * len(right))
        return _USUAL_PASSES * seconds * n_rows**2 / (2 * len(set(self._compute.devices)))
