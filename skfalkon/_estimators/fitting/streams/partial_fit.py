"""`partial_fit`: starts a stream of chunks, extends it, and solves it when asked."""

import warnings
import zlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.exceptions import ConvergenceWarning

from ...._data import LocalRows, Rows
from ...._model import KernelModel
from ...._operators import Compute, make_operator
from ...._runtime import Budget, resolve_devices
from ...._solvers import DirectSolver, HeldOut
from ...input import Task
from ...prediction import Predictor
from ..diagnostics import Drift, warn_if_outliers_set_gamma
from ..parameters import Parameters
from ..plan import Plan, check_gaussian_process, make_plan
from ..size import automatic_n_centers
from ..training import Fit
from ..training_data import Data
from .running_sums import N_MATRICES, RunningSums
from .samples import SAMPLE_KINDS, StratifiedSample, StreamSample, UniformSample

# The sums depend on these, so they cannot change once there are any.
_FIXED = ("kernel", "gamma", "nu", "degree", "coef0", "n_centers", "centers", "fit_intercept")
_USERS_FRAME = 4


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


@dataclass(frozen=True)
class Stream:
    """The sums so far, the last chunk's alpha, and the parameters that must not change."""

    sums: RunningSums
    alpha: np.ndarray
    fixed: dict[str, Any]
    sample: StreamSample | None = None
    drift: Drift = field(default_factory=Drift)
    #: Whether the last chunk asked for a spread.
    uncertainty: bool = False

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Stream":
        kind, *arrays = state["sample"] or [None]
        sample = kind and SAMPLE_KINDS[kind](*arrays)
        sums, drift = RunningSums(**state["sums"]), Drift(*state["drift"])
        return cls(sums, state["alpha"], state["fixed"], sample, drift, state["uncertainty"])

    def state(self) -> dict[str, Any]:
        """Dicts of arrays, which open without trusting any class of ours."""
        sample = self.sample and (self.sample.kind(), *self.sample)
        return vars(self) | {"sums": vars(self.sums), "sample": sample, "drift": tuple(self.drift)}

    @classmethod
    def empty(cls, parameters: Parameters, data: Data, plan: Plan) -> "Stream":
        compute = _beside_sums(plan.compute, plan.basis.n_centers)
        sums = RunningSums.empty(plan.basis, compute, data.standardise, plan.settings.seed)
        return cls(sums, np.empty(0), _fixed_parameters(parameters))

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

    def extended(
        self, parameters: Parameters, model: KernelModel, rows: Rows, task: Task
    ) -> tuple["Stream", str]:
        """The stream with these rows too, and the name of the backend that summed them."""
        alpha = parameters.alphas(rows.n_targets).numpy().copy()
        self._check_unchanged(parameters, rows)
        basis = model.basis(self.sums.intercept)
        devices = resolve_devices(parameters.device, rows.device)
        if parameters.uncertainty:
            check_gaussian_process(basis.kernel, alpha, task.loss)
            if self.sums.whitener is None:
                raise ValueError(
                    "uncertainty=True needs a stream's sums in float64. Start again with "
                    "dtype='auto'."
                )
        budget = Budget.of(parameters.memory_limit, devices, rows.n_targets)
        n_entries = (self.sums.n_rows + rows.n_rows) * basis.n_centers
        compute = Compute(devices, parameters.backend, model.dtype, budget, n_entries)
        rows = rows.reencoded(self.sums.standardise)
        operator = make_operator(rows, basis, _beside_sums(compute, basis.n_centers))
        sums, sample = self.sums.extended(rows, operator), self.sample
        if sample is not None:
            sample = sample.extended(rows, self.sums.n_rows, sums.seed)
        elif task.needs_link:
            sample = StratifiedSample.first(rows, sums.seed)
        drift = self.drift.after(rows, basis, operator.compute, _USERS_FRAME)
        stream = Stream(sums, alpha, self.fixed, sample, drift, parameters.uncertainty)
        return stream, operator.backend_name

    def solve(self, predictor: Predictor, task: Task, backend: str) -> Fit:
        """The model of the rows so far, solved for where it is about to predict."""
        model = predictor.model
        basis = model.basis(self.sums.intercept)
        compute = _beside_sums(predictor.compute(basis.n_centers), basis.n_centers)
        sample = held_out = link = None
        if self.sample is not None:
            sample = self.sample.to_score(basis, compute.budget, self.sums.seed)
            rows = LocalRows(sample.X, sample.targets, sample.weights)
            held_out = HeldOut.of(rows, basis, replace(compute, devices=(compute.device,)))
            if isinstance(sample, UniformSample):  # Format 1 left a row out, but not its centre.
                held_out.centers.fill_(-1)
        solution = self.sums.solve(self.alpha, basis, compute, held_out)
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
        spread = self.sums.spread(self.alpha, solution, compute) if self.uncertainty else None
        return Fit(model, 1, DirectSolver.name, backend, link, spread=spread)


def plan_stream(
    parameters: Parameters, rows: Rows, task: Task, earlier: tuple[KernelModel, Any] | None
) -> tuple[Data, Plan]:
    """The plan that a first chunk gives. `earlier` is the model and the gamma of a `fit`."""
    if not rows.moments()[1].weight:
        raise ValueError(
            "class_weight leaves no row of the first chunk a positive weight. Skip this chunk."
        )
    centers = None
    if earlier is not None:
        warnings.warn(
            "fit keeps no sums over its rows, so partial_fit starts a new stream on the same "
            "centres and forgets those rows. To keep them, pass them to partial_fit too.",
            stacklevel=_USERS_FRAME,
        )
        model, gamma = earlier
        centers = model.centers
        # A metric that was taken from all the rows of the fit beats one from a chunk.
        if isinstance(parameters.gamma, str) and parameters.kernel == model.kernel.kernel:
            parameters = replace(parameters, gamma=gamma)
    # A stream cannot go back to its rows if float32 turns out not to suffice.
    parameters = replace(
        parameters, dtype=parameters.dtype.replace("auto", "float64"), solver="auto"
    )
    data = Data.of(rows, task, parameters.fit_intercept)
    plan = make_plan(parameters, data, centers)
    drawn = centers is None and isinstance(parameters.centers, str)
    automatic = drawn and parameters.n_centers == "auto"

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
    elif drawn:
        wanted = automatic_n_centers(rows.n_rows) if automatic else int(parameters.n_centers)
        if n_centers < wanted:
            warnings.warn(
                f"The first chunk has only {n_centers} distinct rows, so the whole stream "
                f"has {n_centers} centres and not {wanted}. Start with a larger chunk, or "
                "pass centers.",
                stacklevel=_USERS_FRAME,
            )
    warn_if_outliers_set_gamma(parameters, data, plan, _USERS_FRAME)
    return data, plan
