"""Lets a stream go on from a `fit`, which keeps no sums over its rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ...._data import LocalRows
from ...._model import Basis, KernelModel, Link
from ...._operators import Compute, make_operator
from ...._runtime.linalg import solve_lower
from .running_sums import RunningSums


class Earlier(NamedTuple):
    """What is known of a fit. Its `alpha` is None if its loss was not the squared one."""

    model: KernelModel
    gamma: Any
    link: Link | None
    noise_variance: Any
    n_rows: int
    weight: float
    alpha: Any

    def summed(
        self, empty: RunningSums, basis: Basis, compute: Compute
    ) -> tuple[RunningSums, LocalRows]:
        """Sums that alone give the fitted model again, and the rows that stand in for the fit's.

        The centres are a sample of the rows, so they stand in for them, with equal shares of
        their weight and with the model's values as targets. The residuals' part of the sums is
        known exactly, since it balanced the penalty. If every row was a centre of equal weight,
        these are the true sums.
        """
        model, coef = self.model, self.model.columns
        if self.alpha is None or coef.shape[1] != len(empty.mean):
            raise ValueError(
                "partial_fit goes on from fit only under the squared loss, and with as many "
                "targets. To start afresh, use a clone."
            )
        rows, dual = LocalRows(model.centers), compute.tensor(np.array(coef))
        values = make_operator(rows, model.basis(), compute).predict(dual).numpy()
        weights = np.full(len(coef), self.weight / len(coef))
        rows = LocalRows(model.centers, values + model.intercept, weights)
        operator = make_operator(coded := rows.reencoded(empty.standardise), basis, compute)
        sums = replace(empty.extended(coded, operator), n_rows=self.n_rows)
        dual = torch.nn.functional.pad(dual, (0, 0, 0, basis.intercept))
        if not np.allclose(operator.predict(dual), values, 0, 1e-2 * np.abs(values).max()):
            return sums, rows  # The kernel has been changed since, so its penalty says nothing.
        dual = dual / compute.tensor(np.array(empty.scale))
        pull = (operator.penalty.matmul(dual) * compute.tensor(np.array(self.alpha, float))).cpu()
        minimum = self.n_rows * self.noise_variance / empty.scale**2
        squares = sums.squares + (dual.cpu() * pull).sum(0).numpy() + minimum
        pull = pull if sums.whitener is None else solve_lower(torch.from_numpy(sums.whitener), pull)
        if self.n_rows == len(coef):  # A row's residual is then in proportion to its coefficient.
            rows = replace(rows, y=rows.y + self.alpha * coef / weights[0])
        return replace(sums, rhs=sums.rhs + pull.numpy(), squares=squares), rows
