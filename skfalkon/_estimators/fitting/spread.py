"""The spread of a fit with `uncertainty=True`."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..._data import LocalRows
from ..._model import Spread
from ..._operators import make_operator
from ..._solvers.cholesky import Cholesky
from ..._solvers.posterior import LocalPosterior, noise_of, precision_factor
from .plan import Plan
from .size import spread_matrices
from .training_data import Data


def precision_factors(gram: Tensor, n_centers: int, alphas: np.ndarray) -> list[np.ndarray]:
    """One for each distinct alpha. It overwrites `gram`, that of the whitened features."""
    matrix = Cholesky(gram)
    return [precision_factor(matrix, n_centers, alpha).cpu().numpy() for alpha in np.unique(alphas)]


def _count_weighted(scores: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return weights.count_nonzero()


def fit_spread(plan: Plan, data: Data, alphas: np.ndarray, objective: np.ndarray) -> Spread:
    """`objective` is each standardised target's minimum, which makes its noise the likeliest."""
    squares = objective.clip(0) * data.standardise.scale**2 + data.merged_away()
    basis = plan.basis
    compute = replace(plan.compute, dtype=torch.float64)
    n_rows = data.given.n_rows
    if plan.size.local_spread:
        assert isinstance(data.rows, LocalRows)
        weights = data.rows.weights()
        factors = []
        for alpha in np.unique(alphas):
            noise = noise_of(float(alpha), torch.from_numpy(weights).to(compute.device))
            posterior = LocalPosterior.of(basis, compute, noise)
            factors.append(posterior.factor.cpu().numpy())
        return Spread(posterior.whitener.cpu().numpy(), factors, alphas, squares / n_rows, weights)
    budget = compute.budget.with_held_system(basis.n_centers, spread_matrices(alphas))
    operator = make_operator(data.rows, basis, replace(compute, budget=budget))
    if not isinstance(data.given, LocalRows):  # It still has its rows of weight zero.
        nothing = torch.zeros((basis.size, len(alphas)), dtype=torch.float64, device=compute.device)
        n_rows = int(operator.row_sum(_count_weighted, nothing))
    whitener = Cholesky.of_penalty(operator.penalty, torch.float64, basis.size).factorise().lower
    size = basis.n_centers
    factors = precision_factors(operator.normal_equations(whitener).gram, size, alphas)
    return Spread(whitener[:size, :size].tril().cpu().numpy(), factors, alphas, squares / n_rows)
