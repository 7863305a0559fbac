"""A loss's derivatives are those of its value, and only some losses let rows be merged."""

import numpy as np
import pytest
import torch

from skfalkon._data import LocalRows
from skfalkon._estimators.fitting.training_data import Data
from skfalkon._estimators.input.tasks import Regression
from skfalkon._losses import (
    AbsoluteLoss,
    HuberLoss,
    LogLoss,
    QuantileLoss,
    SquaredLoss,
    TweedieLoss,
)
from tests.reference import assert_close

TWEEDIE = [TweedieLoss(1), TweedieLoss(1.3), TweedieLoss(2)]
ROBUST = [AbsoluteLoss(0.7), HuberLoss(0.7, 1.35), QuantileLoss(0.7, quantile=0.8)]


@pytest.mark.parametrize(
    "loss", [SquaredLoss(), LogLoss(False), LogLoss(True), *TWEEDIE, *ROBUST], ids=str
)
def test_gradient_and_curvature(loss):
    random = np.random.default_rng(0)
    scores, targets, vectors = torch.tensor(random.standard_normal((3, 6, 4)))
    targets, weights = 2 * targets.softmax(1) - 1, torch.tensor(random.random((6, 1)))
    targets = targets + isinstance(loss, TweedieLoss)

    def total(scores):
        return loss(scores, targets, weights)

    gradient = torch.autograd.functional.jacobian(total, scores)
    assert_close(weights * loss.gradient(scores, targets), gradient, 1e-12)
    expected = torch.autograd.functional.hessian(total, scores).reshape(24, 24)
    hessian = loss.curvature(scores, targets, weights)
    assert_close(hessian.times(vectors).ravel(), expected @ vectors.ravel(), 1e-12)
    assert_close(hessian.diagonal().expand(6, 4).ravel(), expected.diagonal(), 1e-12)
    units = torch.eye(24, dtype=torch.float64).view(24, 6, 4)
    root = torch.stack([hessian.root_times(unit).ravel() for unit in units])
    assert_close(root.T @ root, expected, 1e-12)


def test_equal_rows_stay_apart_unless_the_loss_lets_their_targets_be_averaged():
    rows = LocalRows(np.zeros((3, 1)), np.array([1.0, 2.0, 9.0]))
    for loss, expected in ((SquaredLoss(), [4]), (TWEEDIE[1], [4]), (AbsoluteLoss(), [1, 2, 9])):
        data = Data.of(rows, Regression(loss, flat=True), intercept=False)
        assert_close(data.rows.targets(slice(None))[:, 0] * data.standardise.scale, expected, 1e-12)
