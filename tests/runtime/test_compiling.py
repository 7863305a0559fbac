"""Nothing is compiled against the caller's wish, or that a fit does not use."""

import numpy as np
import pytest
import torch

from skfalkon import FalkonRegressor
from skfalkon._kernels import make_kernel
from skfalkon._kernels.formulas import Exponential
from skfalkon._operators.backends import choice
from skfalkon._operators.backends.numba import compiler
from tests.reference import curve


def test_a_dense_fit_compiles_only_what_it_uses_and_repeats_bit_for_bit(monkeypatch):
    monkeypatch.setattr(compiler, "_routines", {})
    monkeypatch.setitem(choice._WORTH_COMPILING, "cpu", 0)
    X, y = curve(500)
    model = FalkonRegressor(kernel="laplacian", n_centers=50, solver="cg", device="cpu")
    first = model.set_params(random_state=0).fit(X, y).dual_coef_
    used = dict(compiler._routines)
    assert {key[2] for key in used if key[0].__name__ == "fill_tile"} == {
        ("manhattan", Exponential())
    }
    np.testing.assert_array_equal(model.fit(X, y).dual_coef_, first)
    assert compiler._routines == used


@pytest.mark.parametrize(
    ("kernel", "width", "n_entries", "expected"),
    [
        ("rbf", 4, 1e7, []),
        ("rbf", 4, 3e7, ["numba"]),
        ("rbf", 200, 1e7, []),
        ("laplacian", 4, 5e6, []),
        ("laplacian", 200, 5e5, []),
        ("laplacian", 200, 5e6, ["numba"]),
        ("laplacian", None, 5e6, []),
    ],
)
def test_only_a_job_that_repays_it_compiles(kernel, width, n_entries, expected):
    kernel, work = make_kernel(kernel, 1.5, 3, 0), choice.Work(torch.float32, width)
    assert choice._preferences("auto", kernel, torch.device("cpu"), n_entries, work) == expected


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("centers", ["uniform", "rpcholesky", "kmeans"])
def test_the_torch_backend_compiles_nothing(centers, method, monkeypatch):
    monkeypatch.setitem(choice._WORTH_COMPILING, "cpu", 0)
    monkeypatch.setattr(choice, "_load_numba", lambda: pytest.fail("Numba was loaded"))
    X, y = curve(500)
    model = FalkonRegressor(n_centers=50, centers=centers, backend="torch", device="cpu")
    getattr(model, method)(X, y).predict(X)
    with pytest.warns(UserWarning, match="Predicting on the CPU"):
        model.set_params(device="cuda:99").predict(X)
