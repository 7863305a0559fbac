"""A fitted model's scores, on the devices and within the memory that the caller allows."""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._data import LocalRows
from .._data.gpu_array import view_rows
from .._kernels import Matrix
from .._model import KernelModel, Spread
from .._operators import Compute, KernelBlocks, make_operator
from .._runtime import CPU, Budget, DeviceSpec, own_torch_state, resolve_devices, row_slices
from .._runtime.threads import threads_for
from .._solvers.posterior import LocalPosterior, Posterior, noise_of

# Turns a block of scores into labels or probabilities.
Finish = Callable[[np.ndarray], np.ndarray]
_FEW_SCORES, _MOST_SCORES = 2**18, 2**24
# What an entry's profile costs, in the multiply-adds of a matrix product.
_PROFILE_COST = 100


@dataclass(frozen=True)
class Predictor:
    """A model and where to run it. It is all that a Dask worker needs."""

    model: KernelModel
    device: DeviceSpec
    backend: str
    memory_limit: int | str | None

    def compute(self, n_rows: int) -> Compute:
        try:
            devices, backend = resolve_devices(self.device), self.backend
        except ValueError as error:
            warnings.warn(f"Predicting on the CPU, because {error}", stacklevel=7)
            devices, backend = (CPU,), "torch" if self.backend == "torch" else "auto"
        n_entries = n_rows * self.model.centers.shape[0]
        # Asking the system for its free memory takes longer than a few predictions do.
        tiny = n_entries < 2**20 and self.memory_limit is None
        budget = Budget(2**28) if tiny else Budget.of(self.memory_limit, devices)
        return Compute(devices, backend, self.model.dtype, budget, n_entries)

    def are_few(self, X: Matrix) -> bool:
        return self.backend == "auto" and self.device == "cpu" and self.model.are_few(X)

    def _by_operator(self, X: Matrix) -> np.ndarray:
        rows, coef = LocalRows(X), self.model.columns
        # Coefficients of order 1 neither overflow nor underflow in float32.
        unit = np.ldexp(1.0, np.frexp(np.abs(coef).max(axis=0))[1])
        with own_torch_state():
            operator = make_operator(rows, self.model.basis(), self.compute(rows.n_rows))
            scores = operator.predict(torch.from_numpy(coef / unit)).numpy()
        scores *= unit
        return scores

    def scores(self, X: Matrix) -> np.ndarray:
        """f(X) in float64, for validated rows."""
        model = self.model
        per_entry = math.inf if callable(model.kernel.kernel) else X.shape[1] + _PROFILE_COST
        # One row is too little for any library to share out.
        work = X.shape[0] * model.centers.shape[0] * per_entry
        with threads_for(work) if X.shape[0] > 1 else nullcontext():
            scores = model.entries(X) @ model.columns if self.are_few(X) else self._by_operator(X)
        scores += model.intercept
        if not np.isfinite(scores).all():
            raise ValueError(
                "The kernel overflowed on some rows of X, which lie far outside the "
                "training data. Clip them, or scale X as it was scaled for the fit."
            )
        return scores[:, 0] if model.flat else scores

    def output(self, finish: Finish, X: Matrix) -> np.ndarray:
        """`finish` of the scores. With many targets, only some rows' scores exist at a time."""
        n_rows, n_targets = X.shape[0], self.model.columns.shape[1]
        if n_targets == 1 or n_rows * n_targets <= _FEW_SCORES:
            return finish(self.scores(X))
        # A link holds a few arrays the size of the scores.
        height = min(_MOST_SCORES, self.compute(n_rows).budget.sample // 64) // n_targets
        result = None
        for part in row_slices(n_rows, height):
            block = finish(self.scores(view_rows(X, part)))
            result = np.empty((n_rows, *block.shape[1:]), block.dtype) if result is None else result
            result[part] = block
        assert result is not None
        return result

    def deviations(self, spread: Spread, X: Matrix) -> np.ndarray:
        """The posterior standard deviation of f, in the shape of the scores."""
        rows, compute = LocalRows(X), replace(self.compute(X.shape[0]), dtype=torch.float64)
        compute = replace(compute, devices=(compute.device,))
        result = np.empty((rows.n_rows, len(spread.alphas)))

        with own_torch_state():
            blocks = KernelBlocks(self.model.basis(), compute)
            whitener = compute.tensor(spread.whitener)
            for alpha, factor in zip(np.unique(spread.alphas), spread.factors, strict=True):
                shared = blocks, blocks.centers[: len(whitener)], whitener, compute.tensor(factor)
                if spread.weights is None:
                    posterior = Posterior(*shared)
                else:
                    noise = noise_of(float(alpha), compute.tensor(spread.weights))
                    posterior = LocalPosterior(*shared, noise)
                for part in rows.blocks():
                    variances = posterior.variances(blocks.mapped(rows.features(part)))
                    result[part, spread.alphas == alpha] = variances.cpu().numpy()[:, None]
        result = np.sqrt(result * (spread.noise_variances / spread.alphas))
        return result[:, 0] if self.model.flat else result
