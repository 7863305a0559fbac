"""A profile that is added in one file is right on every backend, or left to torch."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from skfalkon._kernels import FormulaKernel, ProfileKernel
from skfalkon._kernels.formulas import Exponential, Power, Radial, Tanh
from skfalkon._kernels.kernels import RBF
from skfalkon._operators.backends import Work, choice, choose_backend
from tests.conftest import interpret_quickly, require_on_cpu
from tests.operators.test_products import BACKENDS, Case, check_gradients
from tests.reference import assert_close, with_ones

UNUSUAL = Radial(3.0, 0.9, 0.4, 0.2)


class InverseQuadratic(ProfileKernel):
    """The manual's example."""

    pairing = "sqeuclidean"
    stationary = True

    def profile_(self, s):
        return s.add_(1).reciprocal_()

    def slope_(self, s):
        return self.profile_(s).square_().neg_()


class Overriding(RBF):
    """Inherits a formula that no longer describes it."""

    profile_, slope_ = InverseQuadratic.profile_, InverseQuadratic.slope_


@dataclass(frozen=True)
class Unusual(FormulaKernel):
    pairing = "sqeuclidean"
    stationary = True
    formula = UNUSUAL


def case_of(kernel, profile):
    case = Case("rbf")
    case.basis = replace(case.basis, kernel=kernel)
    case.design = with_ones(profile(cdist(case.X, case.Z, "sqeuclidean", w=case.gamma)))
    return case


@pytest.mark.parametrize("kernel", [InverseQuadratic(), Overriding()], ids=["new", "subclass"])
def test_a_profile_without_a_formula_goes_to_torch(kernel):
    case = case_of(kernel, lambda s: 1 / (1 + s))
    assert Case().operator(n_entries=1e9).backend_name == "numba"
    operator = case.operator(n_entries=1e9)
    assert operator.backend_name == "torch"
    case.check(operator)
    check_gradients(case, n_entries=1e9)
    work = Work(torch.float32, 5)
    assert choice._preferences("auto", kernel, torch.device("cuda:0"), 1e12, work) == []
    for name in ("numba", "triton", "keops"):
        with pytest.raises(ValueError, match="only the built-in kernels"):
            choose_backend(name, kernel, torch.device("cpu"), 0, work)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_new_formula_is_compiled_by_every_backend(backend, monkeypatch):
    require_on_cpu(backend)
    if backend == "triton":
        interpret_quickly(monkeypatch)
    case = case_of(
        Unusual(), lambda s: (0.9 + 0.4 * np.sqrt(3 * s) + 0.6 * s) / np.exp(np.sqrt(3 * s))
    )
    operator = case.operator(backend=backend)
    assert operator.backend_name == backend
    assert_close(operator.design_matrix(), case.design, 1e-11)
    check_gradients(case, backend=backend)


@pytest.mark.parametrize("formula", [Exponential(2.0), UNUSUAL, Power(3, 0.5), Tanh()], ids=str)
def test_a_slope_is_the_derivative(formula):
    s = torch.linspace(0.1, 4, 20, dtype=torch.float64)
    difference = (formula.apply_(s + 1e-6) - formula.apply_(s - 1e-6)) / 2e-6
    assert_close(formula.slope().apply_(s), difference, 1e-8)
