"""`partial_fit`: starts a stream of chunks, extends it, and solves it when asked."""

import warnings
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning

from ...._data import LocalRows, Rows
from ...._model import Basis, KernelModel, Link
from ...._operators import Compute, make_operator
from ...._runtime import Budget, resolve_devices
from ...._solvers import DirectSolver, HeldOut
from ...input import Task
from ...prediction import Predictor
from ..parameters import Parameters
from ..plan import Plan, check_gaussian_process, make_plan
from ..size import automatic_n_centers
from ..training import Fit
from ..training_data import Data
from .earlier import Earlier
from .following import needs_new_centers, sample_size, sample_with
from .running_sums import N_MATRICES, RunningSums, check_sums
from .samples import SAMPLE_KINDS, StratifiedSample, StreamSample, UniformSample

# The sums depend on these, so they cannot change once there are any.
_FIXED = ("kernel", "gamma", "nu", "degree", "coef0", "n_centers", "centers", "fit_intercept")
_USERS_FRAME = 4
# The centres are checked again when the stream has grown by this factor.
_CHECKED_GROWTH = 1.01
#: The model without its coefficients, and its gamma.
Shown = tuple[KernelModel, Any]


def _fingerprint(value: Any) -> Any:
    """Tells a parameter from another value of it, also after saving and loading."""
    if value is None or np.isscalar(value):
        return value
    if callable(value):
        return "a function"
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    values = np.asarray(sp.csr_array(value).data if sp.issparse(value) else value)
    return zlib.crc32(values.astype("<f8").tobytes())


def _fixed_parameters(parameters: Parameters) -> dict[str, Any]:
    fixed = {name: _fingerprint(getattr(parameters, name)) for name in _FIXED}
    warp = None
    if parameters.warp is not None:
        warp = tuple(None if pair is None else _fingerprint(pair) for pair in parameters.warp)
    return {**fixed, "dtype": parameters.dtype == "float32", "warp": warp}


def _beside_sums(compute: Compute, n_centers: int) -> Compute:
    return replace(compute, budget=compute.budget.with_held_system(n_centers, N_MATRICES))


def _for_stream(parameters: Parameters) -> Parameters:
    """A stream cannot go back to its rows if float32 turns out not to suffice."""
    return replace(parameters, dtype=parameters.dtype.replace("auto", "float64"), solver="auto")


@dataclass(frozen=True)
class Stream:
    """The sums so far, the last chunk's alpha, and the parameters that must not change."""

    sums: RunningSums
    alpha: np.ndarray
    fixed: dict[str, Any]
    sample: StreamSample | None = None
    #: Whether the last chunk asked for a spread.
    uncertainty: bool = False
    #: The number of centres that the stream may draw, or 0 if they stay as they are.
    n_drawn: int = 0
    #: The features, targets and weights of a sample of the rows, which new centres come from.
    kept: tuple[Any, ...] | None = None
    #: The number of rows when the centres were last checked.
    n_checked: int = 0
    #: If the sums are not yet those of the present centres, the number of rows when these came.
    stale_since: int | None = None
    #: After a classifier's `fit`, its link and its number of rows.
    fitted: tuple[Any, int] | None = None

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Stream":
        kind, *arrays = state["sample"] or [None]
        sample = kind and SAMPLE_KINDS[kind](*arrays)
        state = state | {"sums": RunningSums(**state["sums"]), "sample": sample}
        return cls(**state)

    def state(self) -> dict[str, Any]:
        """Dicts of arrays, which open without trusting any class of ours."""
        sample = self.sample and (self.sample.kind(), *self.sample)
        return vars(self) | {"sums": vars(self.sums), "sample": sample}

    @classmethod
    def start(
        cls, parameters: Parameters, data: Data, plan: Plan, earlier: Earlier | None
    ) -> "Stream":
        """A stream that has no rows yet, or those that an `earlier` fit stands for."""
        basis, compute = plan.basis, _beside_sums(plan.compute, plan.basis.n_centers)
        sums = RunningSums.empty(basis, compute, data.standardise, plan.settings.seed)
        n_drawn = automatic_n_centers(0) if parameters.n_centers == "auto" else parameters.n_centers
        n_drawn = max(
            basis.n_centers, min(int(n_drawn), plan.compute.budget.most_centers(N_MATRICES))
        )
        n_drawn *= isinstance(parameters.centers, str)
        stream = cls(sums, np.empty(0), _fixed_parameters(parameters), n_drawn=n_drawn)
        if earlier is None:
            return stream
        fitted = earlier.link and (earlier.link.state(), earlier.n_rows)
        sums, stand_ins = earlier.summed(sums, basis, compute)
        kept = (stand_ins.X, stand_ins.y, stand_ins.sample_weight) if n_drawn else None
        return replace(stream, sums=sums, fitted=fitted, kept=kept)

    def _check_unchanged(self, parameters: Parameters, rows: Rows) -> None:
        now = _fixed_parameters(parameters)
        if changed := [name for name, value in self.fixed.items() if now[name] != value]:
            raise ValueError(
                f"{' and '.join(changed)} changed since the first call to partial_fit, and the "
                "rows so far cannot be summed again. Set it back, or start again with a clone."
            )
        if rows.n_targets != len(self.sums.mean):
            raise ValueError(
                f"y has {rows.n_targets} columns, but the earlier chunks had "
                f"{len(self.sums.mean)}. Give every chunk the same targets."
            )

    def _sums_on(self, basis: Basis, compute: Compute) -> RunningSums:
        """The sums, or if they are stale those of the kept rows."""
        if self.stale_since is None or self.kept is None:
            return self.sums
        rows = LocalRows(*self.kept).reencoded(standardise := self.sums.standardise)
        empty = RunningSums.empty(basis, compute, standardise, self.sums.seed)
        sums = empty.extended(rows, make_operator(rows, basis, compute))
        return replace(sums, n_rows=self.sums.n_rows)

    def _followed(
        self, parameters: Parameters, shown: Shown, kept: LocalRows, n_rows: int, task: Task
    ) -> tuple["Stream", Shown]:
        """The stream and the model for a sample of so many rows. It does not take them in."""
        model, seed = shown[0], self.sums.seed
        full = model.centers.shape[0] >= self.n_drawn
        if not self.sums.n_rows or (full and n_rows < _CHECKED_GROWTH * self.n_checked):
            return self, shown
        if not needs_new_centers(model, kept, self.n_drawn, kept.n_rows == n_rows, seed):
            return replace(self, n_checked=n_rows), shown
        parameters = replace(_for_stream(parameters), n_centers=self.n_drawn, random_state=seed)
        few = kept.n_rows <= self.n_drawn
        plan = make_plan(parameters, Data.of(kept, task, parameters.fit_intercept, merge=few))
        stream = replace(self, n_checked=n_rows, stale_since=self.sums.n_rows)
        return stream, (plan.model(model.dtype), plan.gamma)

    def extended(
        self, parameters: Parameters, shown: Shown, rows: Rows, task: Task
    ) -> tuple["Stream", Shown, str]:
        """The stream with these rows too, its model and gamma, and the name of its backend."""
        alpha = parameters.alphas(rows.n_targets).numpy().copy()
        self._check_unchanged(parameters, rows)
        devices = resolve_devices(parameters.device, rows.device)
        if parameters.uncertainty:
            check_gaussian_process(shown[0].kernel.build(), alpha, task.loss)
            if self.sums.whitener is None:
                raise ValueError(
                    "uncertainty=True needs a stream's sums in float64. Start again with "
                    "dtype='auto'."
                )
        sample, seed, n_before = self.sample, self.sums.seed, self.sums.n_rows
        stream, n_rows, size = self, n_before + rows.n_rows, sample_size(self.n_drawn, rows)
        if self.n_drawn:
            kept = sample_with(
                LocalRows(*self.kept) if self.kept else None, rows, size, seed + n_before
            )
            stream, shown = self._followed(parameters, shown, kept, n_rows, task)
        basis = shown[0].basis(self.sums.intercept)
        budget = Budget.of(parameters.memory_limit, devices, rows.n_targets)
        n_entries, coded = n_rows * basis.n_centers, rows.reencoded(self.sums.standardise)
        compute = Compute(devices, parameters.backend, shown[0].dtype, budget, n_entries)
        compute = _beside_sums(compute, basis.n_centers)
        operator = make_operator(coded, basis, compute)
        # Summing the kept rows again takes long, so that waits until the centres have settled.
        if stream.stale_since is not None and n_rows - stream.stale_since < size / 2:
            ones = torch.ones((basis.size, rows.n_targets), dtype=torch.float64, device=devices[0])
            check_sums(*(each.cpu().numpy() for each in operator.residual_product(ones)))
            stream = replace(stream, sums=replace(self.sums, n_rows=n_rows))
        else:
            sums = stream._sums_on(basis, compute).extended(coded, operator)
            stream = replace(stream, sums=sums, stale_since=None)
        if self.n_drawn:
            stream = replace(stream, kept=(kept.X, kept.y, kept.sample_weight))
        if sample is not None:
            sample = sample.extended(rows, n_before, seed)
        elif task.needs_link:
            sample = StratifiedSample.first(rows, seed)
        stream = replace(stream, alpha=alpha, sample=sample, uncertainty=parameters.uncertainty)
        return stream, shown, operator.backend_name

    def _fitted_link(self, n_rows: int) -> Link | None:
        """The link of an earlier fit, until the stream has brought more rows and every class."""
        if self.fitted is None or not isinstance(self.sample, StratifiedSample):
            return None
        outgrown = n_rows > 2 * self.fitted[1] and self.sample.counts().all()
        return None if outgrown else Link.from_state(self.fitted[0])

    def solve(self, predictor: Predictor, task: Task, backend: str) -> Fit:
        """The model of the rows so far, solved for where it is about to predict."""
        model = predictor.model
        basis, compute = model.basis(self.sums.intercept), predictor.compute(model.centers.shape[0])
        compute = _beside_sums(compute, basis.n_centers)
        sums, link = self._sums_on(basis, compute), self._fitted_link(self.sums.n_rows)
        sample = held_out = None
        if self.sample is not None and link is None:
            sample = self.sample.to_score(basis, compute.budget, self.sums.seed)
            rows = LocalRows(sample.X, sample.targets, sample.weights)
            held_out = HeldOut.of(rows, basis, replace(compute, devices=(compute.device,)))
            if isinstance(sample, UniformSample):  # Format 1 left a row out, but not its centre.
                held_out.centers.fill_(-1)
        solution = sums.solve(self.alpha, basis, compute, held_out)
        if sample is not None and solution.held_out_scores is not None:
            link = sample.link(solution.held_out_scores.cpu().numpy(), task.multinomial)
        if not solution.converged:
            remedy = "Use dtype='auto', or raise" if model.precision == "float32" else "Raise"
            warnings.warn(
                f"Rounding in {model.precision} limits the accuracy of this model. "
                f"{remedy} alpha or gamma.",
                ConvergenceWarning,
                stacklevel=2,
            )
        coef = solution.coef.cpu().numpy() * self.sums.scale
        model = model.with_coef(coef, self.sums.mean, task.flat)
        spread = sums.spread(self.alpha, solution, compute) if self.uncertainty else None
        return Fit(model, 1, DirectSolver.name, backend, link, spread=spread)


def plan_stream(
    parameters: Parameters, rows: Rows, task: Task, earlier: Earlier | None
) -> tuple[Data, Plan]:
    """The plan that a first chunk gives, or an `earlier` fit."""
    if not rows.moments()[1].weight:
        raise ValueError(
            "class_weight leaves no row of the first chunk a positive weight. Skip this chunk."
        )
    centers = None
    if earlier is not None:
        centers = earlier.model.centers
        # A metric that was taken from all the rows of the fit beats one from a chunk.
        if isinstance(parameters.gamma, str) and parameters.kernel == earlier.model.kernel.kernel:
            parameters = replace(parameters, gamma=earlier.gamma)
    parameters = _for_stream(parameters)
    data = Data.of(rows, task, parameters.fit_intercept)
    plan = make_plan(parameters, data, centers)
    automatic = centers is None and parameters.centers_request.endswith("auto")

    n_centers, most = plan.basis.n_centers, plan.compute.budget.most_centers(N_MATRICES)
    if n_centers > most:
        cause = (
            f"A stream with {n_centers} centres does not fit in the "
            f"{plan.compute.budget} of memory available"
        )
        if not automatic or most < 1:
            raise MemoryError(f"{cause}. Use at most {most} centres, or raise memory_limit.")
        warnings.warn(f"{cause}, so n_centers='auto' uses {most}.", stacklevel=_USERS_FRAME)
        plan = make_plan(parameters, data, plan.basis.centers[:most])
    return data, plan
