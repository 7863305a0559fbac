"""Natural gradient for the hold-out objective, with Levenberg and Marquardt's damping."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, minres
from torch import Tensor

from ..descent.batches import Minibatch
from ..descent.hyperparameters import Hyperparameters
from ..objectives import Holdout
from .base import NUMERICAL_ERRORS, Optimizer, flatten, unflatten
from .gauss_newton import GaussNewton
from .kronecker import DiagonalBlock, KroneckerBlock

# The step is solved for one noisy batch, so by default only this share of it is taken.
_RATE = 0.7
# The first step has no earlier samples of the curvature to draw on, so it takes this many.
_FIRST_SAMPLES = 4
# The least damping keeps a batch's noise from moving what the loss hardly depends on.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 0.1, 0.01, 1e6


class NaturalGradient(Optimizer):
    """Solves (F + damping·I)·step = −g by MINRES, with each leaf in its own unit.

    It takes the share `learning_rate` of that step, unless that raises the batch's loss.
    """

    check_every = 4
    #: MINRES stops at this many products with F, or at this relative residual.
    n_products, rtol = 4, 0.01

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        # Products with F take differences of kernel entries, which needs their digits.
        compute = replace(self.objective.compute, dtype=torch.float64)
        self.objective: Holdout = Holdout(compute, self.objective.loss)
        self.damping = _FIRST_DAMPING
        self._blocks = [
            KroneckerBlock() if part.is_layer else DiagonalBlock()
            for part in self.values.learned
            for _ in part.tensors
        ]
        self._n_samples = _FIRST_SAMPLES

    def _in_units(self, vector: list[Tensor]) -> list[Tensor]:
        return [part * unit for part, unit in zip(vector, self.units, strict=True)]

    def solve(self, curvature: GaussNewton, gradients: list[Tensor], seed: int) -> list[Tensor]:
        """The full step, for the leaves."""
        generator = torch.Generator().manual_seed(seed)
        for _ in range(self._n_samples):
            sample = self._in_units(curvature.sample(generator))
            if not flatten(sample).isfinite().all():
                raise FloatingPointError("The curvature is not finite.")
            for block, part in zip(self._blocks, sample, strict=True):
                block.update(part)
        self._n_samples = 1
        rhs = -flatten(self._in_units(gradients))

        def parts(vector: np.ndarray) -> list[Tensor]:
            return unflatten(rhs.new_tensor(vector), self.leaves)

        def product(vector: np.ndarray) -> np.ndarray:
            image = self._in_units(curvature.product(self._in_units(parts(vector))))
            return np.asarray(flatten(image).cpu().numpy() + self.damping * vector)

        def precondition(vector: np.ndarray) -> np.ndarray:
            pairs = zip(self._blocks, parts(vector), strict=True)
            return flatten([block.solve(part, self.damping) for block, part in pairs]).cpu().numpy()

        A, M = (LinearOperator((len(rhs),) * 2, f, dtype=float) for f in (product, precondition))
        solution, _ = minres(A, rhs.cpu().numpy(), M=M, rtol=self.rtol, maxiter=self.n_products)
        return self._in_units(parts(solution))

    def _total(self, values: Hyperparameters, batch: Minibatch) -> float:
        with suppress(*NUMERICAL_ERRORS):
            return float(self.objective(values, batch) + values.shrinkage())
        return math.inf

    def step(self, draw: Callable[[], Minibatch], damping: float) -> float:
        batch = draw()
        curvature = GaussNewton(self.objective, self.values, batch)
        value, gradients = self.differentiate(curvature.value)
        gradients, trial = self.within_bounds(gradients), self.values.copy()
        full_step = self.solve(curvature, gradients, batch.seed)
        for leaf, part in zip(trial.flat_leaves(), full_step, strict=True):
            leaf.add_(part, alpha=damping * (self.learning_rate or _RATE))
        trial.project_()

        move = [new - old for new, old in zip(trial.flat_leaves(), self.leaves, strict=True)]
        predicted = -float(flatten(gradients) @ flatten(move)) - curvature.form(move) / 2
        actual = value + float(self.values.shrinkage()) - self._total(trial, batch)
        if actual > 0:
            for leaf, part in zip(self.leaves, trial.flat_leaves(), strict=True):
                leaf.copy_(part)
        if not actual > max(0, predicted / 4):
            self.damping = min(self.damping * 4, _MOST_DAMPING)
        elif actual > predicted * 3 / 4:
            self.damping = max(self.damping / 2, _LEAST_DAMPING)
        return value
