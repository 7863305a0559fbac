"""Fits of one model at its real size on one fold, which share what they can."""

import copy
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from .._data import LocalRows, Rows
from .._estimators import BaseFalkon, Caller, fitted_copy
from .._estimators.fitting import Data, Parameters, Training
from .._estimators.fitting.size import MOST_FACTORISED
from .._estimators.input import Task
from .._losses import Loss, RobustLoss
from .._runtime import resolve_devices
from .neighbours import Factors

#: Values for an estimator's constructor.
Values = dict[str, Any]
#: What a candidate proposes on a fold: its values under any factors.
Proposal = Callable[[Factors], Values]
# A trial is only compared with others, so it may stop sooner than a fit that is delivered.
_TRIAL_TOL = 4e-3
# On many rows that are all centres, a robust loss goes on falling long after the predictions have
# settled. So it gets this many times the tolerance. With fewer centres that would stop too soon.
_LOOSER_IF_ROBUST = 7.5


def rough_tol(tol: float, model: BaseFalkon, loss: Loss, n_rows: int) -> float:
    """The model's tolerance for a fit that is as rough as least squares with this `tol`."""
    many = (
        Parameters.of(model).all_rows
        and n_rows > MOST_FACTORISED[resolve_devices(model.device)[0].type]
    )
    return max(model.tol, tol * (_LOOSER_IF_ROBUST if many and isinstance(loss, RobustLoss) else 1))


def rescaled(values: Values, factors: Factors) -> Values:
    return values | {"gamma": values["gamma"] * factors[0], "alpha": values["alpha"] * factors[1]}


class ReadRows(NamedTuple):
    """Training rows that the `model` has validated and coded already."""

    model: BaseFalkon
    rows: Rows
    task: Task
    #: Other rows to calibrate a classifier on, which spares it holding out some of its own.
    calibration: LocalRows | None = None

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows


class RealFits:
    """Fits that differ only in alpha share their matrices, and each starts from the last."""

    def __init__(self, read: ReadRows) -> None:
        model, rows, task, self._calibration = read
        tol = rough_tol(_TRIAL_TOL, model, task.loss, rows.n_rows)
        self._model = copy.copy(model).set_params(tol=tol)
        all_rows = Parameters.of(model).all_rows
        self._data = Data.of(rows, task, model.fit_intercept, all_rows=all_rows)
        self._training: Training | None = None
        self._gamma_factor = math.nan

    def release(self) -> None:
        """Free the matrices."""
        self._training = None

    def fit(self, proposal: Proposal, factors: Factors, caller: Caller) -> BaseFalkon:
        """The model under these factors. Every call must have the same proposal."""
        parameters = Parameters.of(self._model.set_params(**proposal(factors)))
        parameters = replace(parameters, is_one_of_many=True)
        training, self._training = self._training, None  # After a failure, the next starts afresh.
        if training is None or factors[0] != self._gamma_factor:
            del training  # This frees its matrices before the next ones are made.
            training = Training(parameters, self._data)
        alphas = parameters.alphas(self._data.rows.n_targets)
        fit = training.trial(alphas, self._calibration, caller)
        self._training, self._gamma_factor = training, factors[0]
        return fitted_copy(self._model, training, fit)
