"""From training rows to a fitted model. `fit` and the search's trials both go this way."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ..._data import LocalRows
from ..._kernels import Matrix
from ..._model import KernelModel
from ..._operators import make_operator
from ..._runtime import Budget
from ..._solvers import HeldOut, Solution
from ..input import Standardise, Task
from .calibration import MANY_COPIES, fit_sharpness, n_calibration_rows, scores_of_copies
from .plan import Parameters, make_plan
from .progress import Progress
from .training_data import Data


@dataclass(frozen=True)
class Fit:
    """A model with its coefficients, and how they were found."""

    model: KernelModel
    n_iter: int
    solver: str
    backend: str
    #: The factor that turns a classifier's scores into logits.
    sharpness: float = 1.0
    validation_scores: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        model: KernelModel,
        task: Task,
        standardise: Standardise,
        solution: Solution,
        solver: str,
        backend: str,
    ) -> "Fit":
        """A solver's result, back in the units of y."""
        coef = solution.coef.cpu().numpy() * standardise.scale
        fit = cls(
            model.with_coef(coef, standardise.mean, task.flat), solution.n_iter, solver, backend
        )
        if task.calibrated_by is None or solution.held_out is None:
            return fit
        return replace(fit, sharpness=fit_sharpness(task.calibrated_by, solution.held_out))


class Training:
    """Rows and a plan for them. Fits that differ only in alpha share its set-up."""

    def __init__(self, parameters: Parameters, data: Data, centers: Matrix = None) -> None:
        self.data, self.plan = data, make_plan(parameters, data, centers)
        self._problem = self.plan.problem(data)
        self._last_trial: Tensor | None = None

    def _fit_of(self, solution: Solution) -> Fit:
        data, operator, solver = self.data, self._problem.operator, self._problem.solver
        model = self.plan.model(operator.compute.dtype)
        return Fit.of(
            model, data.task, data.standardise, solution, solver.name, operator.backend_name
        )

    def _scores(self, rows: LocalRows, coef: Tensor) -> Tensor:
        operator = self._problem.operator
        compute = replace(
            operator.compute, budget=Budget(operator.compute.budget.sample), reuse=False
        )
        return make_operator(rows, operator.basis, compute).predict(coef)

    def _start_from(self, earlier: KernelModel) -> Tensor | None:
        """An earlier model's coefficients as a solver would have them, if they suit the rows."""
        coef, standardise, basis = earlier.columns, self.data.standardise, self.plan.basis
        if coef.shape != (basis.n_centers, self.data.rows.n_targets):
            return None
        if basis.intercept:
            coef = np.vstack([coef, earlier.intercept - standardise.mean])
        return torch.from_numpy(coef / standardise.scale)

    def fit(
        self,
        alphas: Tensor,
        earlier: KernelModel | None,
        validation: LocalRows | None,
        title: str | None,
    ) -> Fit:
        """Solve, perhaps from an earlier model. With a `title` there is a progress bar."""
        data, score, n_held_out = self.data, None, 0
        if validation is not None:
            targets = data.standardise(validation.targets(slice(None)))

            def score(coef: Tensor) -> float:
                return data.task.score(self._scores(validation, coef).numpy(), targets)

        elif data.task.calibrated_by is not None:
            n_held_out = n_calibration_rows(data.rows.n_rows)

        start = None if earlier is None else self._start_from(earlier)
        with closing(Progress(title or "", bool(title), score)) as progress:
            solution = self._problem.solve(
                alphas, start, n_held_out, progress, on_start=progress.restart
            )
            if validation is not None and not progress.scores:  # It started at the solution.
                progress(solution.coef)
        if validation is not None and progress.best is not None:
            solution.coef, solution.n_iter = progress.best, len(progress.scores)
            solution.held_out = HeldOut.of(validation, self._scores(validation, solution.coef))
            return replace(self._fit_of(solution), validation_scores=np.array(progress.scores))
        if n_held_out and data.n_copies >= MANY_COPIES:
            solution.held_out = scores_of_copies(self._problem.operator, data, solution.coef)
        return self._fit_of(solution)

    def trial(self, alphas: Tensor, test_rows: LocalRows) -> Fit:
        """A fit that is only to be scored on `test_rows`. It starts from the last trial.

        It does not warn, since a poor trial simply loses. Its probabilities are calibrated on
        the test rows, which favours no trial over another.
        """
        solution = self._problem.solve(alphas, self._last_trial, warn=False)
        self._last_trial = solution.coef
        if self.data.task.calibrated_by is not None:
            solution.held_out = HeldOut.of(test_rows, self._scores(test_rows, solution.coef))
        return self._fit_of(solution)
