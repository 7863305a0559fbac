"""The tiled routines and the streams, on CPU devices under a tiny budget."""

import numpy as np
import pytest
import torch

from skfalkon._data import LocalRows
from skfalkon._losses import LogLoss
from skfalkon._operators import Compute
from skfalkon._runtime.blocked import Tiling
from skfalkon._runtime.budget import Budget
from skfalkon._runtime.devices import CPU
from skfalkon._runtime.transfer import Uploader
from skfalkon._solvers import Problem, Settings
from tests.reference import assert_close, curve, make_basis

ROOT = torch.tensor(np.random.default_rng(0).standard_normal((130, 101)))
TILINGS = {
    "in core": Tiling((CPU,), 60_000, out_of_core=False),
    "out of core": Tiling((CPU,), 60_000, out_of_core=True),
    "shared": Tiling((CPU, CPU), 60_000, out_of_core=True),
}


@pytest.mark.parametrize("tiling", TILINGS.values(), ids=TILINGS)
def test_tiled_routines_equal_the_whole_ones(tiling):
    gram, matrix = ROOT.T @ ROOT, torch.zeros((101, 101), dtype=torch.float64)
    tiling.add_gram(matrix, ROOT)
    assert_close(matrix.triu(), gram.triu(), 1e-14)
    matrix = gram.tril() + torch.full_like(gram, 7).triu(1)
    assert tiling.cholesky_lower(matrix)
    factor = torch.linalg.cholesky(gram)
    assert_close(matrix, factor + torch.full_like(gram, 7).triu(1), 1e-13)
    for rhs in (ROOT.T[:, :1], ROOT.T):
        assert_close(factor @ tiling.solve_lower(matrix, rhs), rhs, 1e-12)
        assert_close(factor.T @ tiling.solve_lower(matrix, rhs, transpose=True), rhs, 1e-12)
    gram[-1, -1] = 0
    assert not tiling.cholesky_lower(gram)


@pytest.mark.parametrize("n_devices", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [Settings("cholesky"), Settings("cg", 1e-9), Settings(tol=1e-9, loss=LogLoss(False))],
    ids=["cholesky", "cg", "newton"],
)
def test_a_spilled_problem_equals_one_in_core(settings, n_devices, monkeypatch):
    X, y = curve(500, n_features=6)
    rows, basis = LocalRows(X, np.sign(y)), make_basis(X[:120], 0.5, "matern")
    used = set()
    for kind, name in ((Tiling, "cholesky_lower"), (Uploader, "__call__")):

        def spy(self, argument, original=getattr(kind, name)):  # noqa: B008
            used.add(type(self))
            return original(self, argument)

        monkeypatch.setattr(kind, name, spy)

    def scores(compute):
        problem = Problem(rows, basis, compute, settings, total_weight=500)
        return problem.operator.predict(problem.solve(torch.ones(1, dtype=torch.float64)).coef)

    expected = scores(Compute())
    assert not used
    assert_close(
        scores(Compute((CPU,) * n_devices, "numba", budget=Budget(140_000))), expected, 1e-4
    )
    assert used == {Tiling, Uploader}
