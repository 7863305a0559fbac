"""One row of indicators is scored from its unusual columns, as exactly as from all of them."""

import numpy as np
import pytest

from skfalkon import FalkonRegressor
from tests.reference import KERNELS, assert_close, curve

NUMBERS, y = curve(100)
X = np.c_[NUMBERS + 1e6, np.eye(12)[np.arange(100) % 12], np.arange(100) % 9 > 0]
ROOT = np.random.default_rng(0).standard_normal((16, 5)) / 8


@pytest.mark.parametrize(
    ("kernel", "gamma", "skips"),
    [
        ("laplacian", np.linspace(0, 0.3, 16), True),
        ("rbf", 0.1, True),
        ("matern3", ROOT @ ROOT.T, True),
        ("matern1", 0.1, False),
        ("rbf", 1e3, False),
    ],
)
def test_a_row_alone_scores_as_among_others(kernel, gamma, skips):
    warp = [(1e6 + np.arange(3.0), [0, 1, 3]), *[None] * 15]
    model = FalkonRegressor(gamma=gamma, warp=warp, device="cpu", **KERNELS[kernel])
    model.fit(X[:60], y[:60])
    rows = np.r_[X, np.median(X[:60], axis=0)[None]]
    assert (model._model._usual_row is not None) == skips
    assert_close([model.predict(row[None])[0] for row in rows], model.predict(rows), 1e-9)
