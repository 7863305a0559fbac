"""From training rows to a fitted model. `fit` and the search's trials both go this way."""

import math
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..._data import ClassSample, LocalRows, Rows, positions_among, stack_rows
from ..._kernels import Matrix, ProfileKernel
from ..._model import KernelModel, Link, Spread
from ..._operators import make_operator
from ..._runtime import Budget
from ..._runtime.threads import threads_for
from ..._solvers import ExactProblem, HeldOut, Solution
from .calibration import fit_link
from .held_out import (
    MOST_CALIBRATION_ROWS,
    CalibrationRows,
    folds_without_copies,
    most_calibration_rows,
)
from .parameters import Parameters
from .plan import make_plan
from .progress import Caller, Progress
from .spread import fit_spread
from .training_data import Data

# With fewer rows, timing a part of a pass would be a noticeable part of the fit.
_FEWEST_TIMED = 20_000


@dataclass(frozen=True)
class Fit:
    """A model with its coefficients, and how they were found."""

    model: KernelModel
    n_iter: int
    solver: str
    backend: str
    #: What turns a classifier's scores into logits, unless they are logits already.
    link: Link | None = None
    validation_scores: np.ndarray | None = None
    spread: Spread | None = None
    #: The number of rows, their weight, and under the squared loss the alpha. A stream needs them.
    seen: tuple[int, float, np.ndarray | None] | None = None


class Training:
    """Rows and a plan for them. Fits that differ only in alpha share its set-up."""

    def __init__(self, parameters: Parameters, data: Data, centers: Matrix = None) -> None:
        self.data, self.plan = data, make_plan(parameters, data, centers)
        self._parameters = parameters
        self._problem = self.plan.problem(data)
        self._last_trial: Tensor | None = None

    def threads(self) -> AbstractContextManager[None]:
        """One thread for a small fit. What a caller's own kernel costs is not known."""
        rows, basis = self.data.rows, self.plan.basis
        per_entry = basis.n_centers / 3 + rows.width(dense=False) + 20 * rows.n_targets
        known = isinstance(basis.kernel, ProfileKernel) and isinstance(rows, LocalRows)
        return threads_for(rows.n_rows * basis.n_centers * per_entry if known else math.inf)

    def _fit_of(self, solution: Solution, alphas: Tensor, link: Link | None) -> Fit:
        problem, standardise = self._problem, self.data.standardise
        coef = solution.coef.cpu().numpy() * standardise.scale
        model = self.plan.model(problem.precision(solution))
        model = model.with_coef(coef, standardise.mean, self.data.task.flat)
        alpha = alphas.numpy().copy() if self.data.task.loss.quadratic else None
        seen = self.data.given.n_rows, self.data.features.weight, alpha
        return Fit(
            model, solution.n_iter, problem.solver.name, problem.backend_name, link, seen=seen
        )

    def _link_without_copies(self, alphas: Tensor) -> Link:
        """The link for scores from other fits, which lack a row and all of its copies.

        A solver leaves out single rows much sooner, but their copies would give their labels away.
        """
        data, plan, samples, scores = self.data, self.plan, [], []
        parameters = replace(self._parameters, gamma=plan.gamma)
        most = most_calibration_rows(plan.compute.budget, plan.basis.size, data.rows.n_targets)
        for rest, sample in folds_without_copies(data, most, plan.settings.seed):
            own = Training(parameters, Data.of(rest, data.task, plan.basis.intercept, merge=False))
            coef = own._problem.solve(alphas, warn=False).coef
            samples.append(sample)
            scores.append(own._scores(LocalRows(sample.X), coef).numpy())
            del own  # This frees its matrices before the next ones are made.
        X, *arrays = zip(*samples, strict=True)
        whole = ClassSample(stack_rows(list(X)), *map(np.concatenate, arrays))
        return fit_link(np.concatenate(scores), whole, data.task.multinomial)

    def _link_on(self, rows: Rows, coef: Tensor, n_copies: float = 1.0) -> Link | None:
        """The link for rows whose scores under `coef` are as good as held out."""
        if not self.data.task.needs_link:
            return None
        budget, size = self._problem.compute.budget, self.plan.basis.size
        size = min(MOST_CALIBRATION_ROWS, most_calibration_rows(budget, size, rows.n_targets))
        sample = rows.class_sample(size, self.plan.settings.seed)
        scores = self._scores(LocalRows(sample.X), coef).numpy()
        return fit_link(scores, sample, self.data.task.multinomial, n_copies)

    def _scores(self, rows: LocalRows, coef: Tensor) -> Tensor:
        compute = self._problem.compute
        compute = replace(compute, budget=Budget(compute.budget.sample), reuse=False)
        return make_operator(rows, self.plan.basis, compute).predict(coef)

    def _score(self, rows: LocalRows, coef: Tensor) -> float:
        """The estimator's `score`. Accuracy is a mean, so classes are taken a block at a time."""
        data = self.data
        parts = [slice(0, rows.n_rows)] if data.class_weights is None else rows.blocks()
        total = 0.0
        for part in parts:
            scores, targets = self._scores(rows.take(part), coef), rows.targets(part)
            share = len(targets) / rows.n_rows
            total += share * data.task.score(scores.numpy(), data.standardise(targets))
        return total

    def _start_from(self, earlier: KernelModel) -> Tensor | None:
        """An earlier model's coefficients as a solver would have them, if they suit the rows."""
        coef, standardise, basis = earlier.columns, self.data.standardise, self.plan.basis
        if self.plan.size.matrix_free:
            # The rows may have changed. Those that are new start from zero.
            places = positions_among(basis.centers, earlier.centers)
            coef = np.where(places[:, None] >= 0, coef[places], 0.0)
        if coef.shape != (basis.n_centers, self.data.rows.n_targets):
            return None
        if basis.intercept:
            coef = np.vstack([coef, earlier.intercept - standardise.mean])
        return torch.from_numpy(coef / standardise.scale)

    def fit(
        self,
        alphas: Tensor,
        caller: Caller,
        earlier: KernelModel | None = None,
        validation: LocalRows | None = None,
        warn: bool = True,
    ) -> Fit:
        """Solve, perhaps from an earlier model."""
        data = self.data
        score = None if validation is None else partial(self._score, validation)
        drawn: CalibrationRows | None = None

        def hold_out() -> HeldOut:
            nonlocal drawn
            basis, compute = self.plan.basis, self._problem.compute
            singly, seed = self._problem.solver.leaves_one_out, self.plan.settings.seed
            drawn = CalibrationRows.draw(data, basis, compute.budget, singly, seed)
            return drawn.for_solver(basis, compute)

        holds_out = data.task.needs_link and validation is None and not data.recurs_by_nature
        link = None
        if holds_out and data.copies is not None:
            link, holds_out = self._link_without_copies(alphas), False
        start = None if earlier is None else self._start_from(earlier)
        with closing(Progress(caller, score)) as progress:
            solution = self._problem.solve(
                alphas, start, hold_out if holds_out else None, progress, warn, progress.restart
            )
            if validation is not None and not progress.scores:  # It started at the solution.
                progress(solution.coef)
        self._objective = solution.objective
        if validation is not None and progress.best is not None:
            solution.n_iter = len(progress.scores)
            if not self.plan.size.matrix_free:  # That solver is never stopped early.
                solution.coef = progress.best
            fit = self._fit_of(solution, alphas, self._link_on(validation, solution.coef))
            return replace(fit, validation_scores=np.array(progress.scores))
        if drawn is not None and solution.held_out_scores is not None:
            link = drawn.link(
                solution.held_out_scores, partial(self._scores, coef=solution.coef), data
            )
        return self._fit_of(
            solution, alphas, link or self._link_on(data.rows, solution.coef, data.n_copies)
        )

    def with_spread(self, fit: Fit, alphas: Tensor) -> Fit:
        """The last `fit` with its spread. That needs the solver's memory, so no fit may follow."""
        del self._problem
        objective = self._objective.cpu().numpy()
        return replace(
            fit, spread=fit_spread(self.plan, self.data, alphas.numpy().copy(), objective)
        )

    def estimated_seconds(self) -> float:
        """For one fit whose time grows as the square of the rows; for any other, 0."""
        problem = self._problem
        large = self.data.rows.n_rows > _FEWEST_TIMED
        return problem.estimated_seconds() if large and isinstance(problem, ExactProblem) else 0.0

    def trial(self, alphas: Tensor, test_rows: LocalRows | None, caller: Caller) -> Fit:
        """A fit that is only to be scored on `test_rows`. It starts from the last trial.

        It does not warn, since a poor trial simply loses. Its probabilities are calibrated on
        the test rows, which favours no trial over another but flatters them all. Without those
        they are calibrated as in any fit.
        """
        with self.threads():
            if test_rows is None and self.data.task.needs_link:
                return self.fit(alphas, caller, warn=False)
            watcher = Progress(caller)
            solution = self._problem.solve(alphas, self._last_trial, monitor=watcher, warn=False)
            self._last_trial = solution.coef
            link = None if test_rows is None else self._link_on(test_rows, solution.coef)
            return self._fit_of(solution, alphas, link)
