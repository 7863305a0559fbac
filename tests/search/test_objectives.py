"""Values against dense formulas, gradients against differences, estimates against both."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.linalg import null_space
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._data import LocalRows
from skfalkon._data.structure import Structure
from skfalkon._kernels import InputMap, make_kernel
from skfalkon._losses import (
    AbsoluteLoss,
    HuberLoss,
    LogLoss,
    QuantileLoss,
    SquaredLoss,
    TweedieLoss,
)
from skfalkon._operators import Compute, LocalOperator
from skfalkon._runtime.budget import Budget
from skfalkon._runtime.devices import CPU
from skfalkon._tuning.descent import learnables
from skfalkon._tuning.descent.batches import Minibatch, Minibatches
from skfalkon._tuning.descent.hyperparameters import Hyperparameters
from skfalkon._tuning.descent.learnables import SearchSpace
from skfalkon._tuning.descent.warps import Warps
from skfalkon._tuning.objectives import OBJECTIVES, Holdout, holdout, probes
from skfalkon._tuning.objectives.exact import ExactSmoother
from skfalkon._tuning.optimizers import check_combination
from skfalkon._tuning.optimizers.base import flatten
from tests.reference import KERNELS, absolute, assert_close, curve, kernel_matrix, with_ones

pytestmark = pytest.mark.usefixtures("short_walks")

IN_SAMPLE = ["loo", "gcv", "evidence", "complexity"]
PROBED = ["gcv", "complexity"]
COMPUTE = Compute(backend="torch", reuse=True)
SQUARED, BINARY, MULTINOMIAL = SquaredLoss(), LogLoss(False), LogLoss(True)
OTHERS = [
    AbsoluteLoss(0.4),
    HuberLoss(0.3, 1.35),
    QuantileLoss(0.4, quantile=0.7),
    TweedieLoss(1),
    TweedieLoss(1.6),
]


@pytest.fixture(autouse=True)
def _as_in_a_search():
    with torch.no_grad():
        yield


class Warped(torch.nn.Module):
    """A kernel with parameters of its own, and a diagonal that depends on them."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(0.6 * torch.eye(3) + 0.1)

    def forward(self, A, B):
        A, B = (A @ self.weight).tanh(), (B @ self.weight).tanh()
        return (A @ B.T - 4 * (A[:, None] - B).square().sum(2)).exp()


def mixing_of(values):
    return [
        t for part in values.others if isinstance(part, learnables.Mixing) for t in part.tensors
    ]


def make_values(
    kernel="matern3", shape="full", learn=("gamma", "alpha"), intercept=True, centers=None, **more
):
    """Hyperparameters for three columns, away from any symmetric point."""
    params = {"nu": 1.5, "degree": 3, "coef0": 1.0} | KERNELS.get(kernel, {"kernel": Warped()})
    kernel = make_kernel(**params)
    start = InputMap.from_gamma(np.array(0.3), kernel.power, None, more.get("sparse", False))
    origin, unit = torch.tensor([[0.1, -0.2, 0.3], [1.0, 1.3, 0.8]], dtype=torch.float64)
    space = SearchSpace(kernel, start, origin, unit, intercept, (1e-6, 1e4), 1000)
    first = "isotropic" if shape == "isotropic" else "diagonal"
    centers = None if centers is None else torch.tensor(centers)
    warps = None
    if "warp" in learn:
        X, y = curve(30)
        X[:, 1] = X[:, 1].round()  # It gets fewer knots than the others.
        warps = Warps.to_learn(X, y[:, None], np.ones(30), None, CPU)
    alpha = more.get("alpha", 0.2)
    values = Hyperparameters.start(space, first, alpha, frozenset(learn), centers, warps)
    random = np.random.default_rng(0)
    values = values.with_mixing(random) if shape == "full" else values
    for leaf in [
        *values.scale.tensors,
        *mixing_of(values),
        *(values.others[-1].tensors if warps else ()),
    ]:
        leaf += torch.tensor(0.1 * random.standard_normal(leaf.shape))
    return values


def make_batch(n_rows=50, n_centers=12, n_held=0, loss=SQUARED, duplicates=False, sparse=False):
    """Weighted rows with two targets, with classes, or with one target that is positive."""
    X, y = curve(n_rows + n_held)
    Y = np.c_[y, np.cos(X[:, 1]) + 0.3 * y]
    if loss in OTHERS:
        Y = np.exp(Y[:, :1])
    elif not loss.quadratic:
        classes = np.digitize(y, [-0.4, 0.4])[:, None]
        Y = np.where(classes == (np.arange(3) if loss.multinomial else 1), 1.0, -1.0)
    if duplicates:  # Among the centres, between them and the rows, and across the split.
        X[[1, n_rows - 1, -1]] = X[0]
    X = sp.csr_array(X * (np.abs(X) > 0.3)) if sparse else X
    rows = LocalRows(X, Y, np.random.default_rng(1).uniform(0.5, 3, len(Y)))
    held = rows.take(slice(n_rows, None)) if n_held else None
    return Minibatch(rows.take(slice(n_rows)), held, X[:n_centers])


def gradient(objective, values, batch):
    with torch.enable_grad():
        value = objective(values, batch)
    return flatten(torch.autograd.grad(value, values.flat_leaves()))


def assert_gradient_matches_differences(objective, values, batch, tol=1e-5):
    """Along a random direction in each leaf, so that no leaf hides behind another."""
    with torch.enable_grad():
        value = objective(values, batch)
    assert float(value) == pytest.approx(float(objective(values, batch)), abs=1e-9)
    random = np.random.default_rng(2)
    for place, slope in enumerate(torch.autograd.grad(value, values.flat_leaves())):
        direction, ends = torch.tensor(random.standard_normal(slope.shape)), []
        for length in (1e-5, -1e-5):
            moved = values.copy()
            moved.flat_leaves()[place].add_(direction, alpha=length)
            ends.append(float(objective(moved, batch)))
        expected = (ends[0] - ends[1]) / 2e-5
        assert abs(expected) > 1e-5
        assert float((slope * direction).sum()) == pytest.approx(expected, rel=tol, abs=tol / 100)


def dense_value(name, kernel, values, batch):
    rows, intercept, alpha = batch.fit, values.space.intercept, float(values.alpha)
    X, Y, w, n = rows.X, rows.y, rows.sample_weight, rows.n_rows
    Z, gamma = batch.centers, values.gamma()
    K, K_nm, K_mm = (
        kernel_matrix(*pair, gamma, **KERNELS[kernel]) for pair in ((X, X), (X, Z), (Z, Z))
    )
    Phi, P = with_ones(K_nm) if intercept else K_nm, np.pad(absolute(K_mm), (0, int(intercept)))

    def hat(w):
        return Phi @ np.linalg.solve((Phi.T * w) @ Phi + alpha * P, Phi.T * w)

    H, Q = hat(w), K_nm @ np.linalg.solve(K_mm, K_nm.T)
    T = w @ np.diag(K - Q)
    if name == "loo":
        left_out = np.array([hat(w * (np.arange(n) != i))[i] @ Y for i in range(n)])
        return math.log(np.average((Y - left_out) ** 2, 0, w).mean())
    if name == "gcv":
        return math.log(np.average((Y - H @ Y) ** 2, 0, w).mean() / (1 - np.trace(H) / n) ** 2)
    if name == "complexity":
        D = (w @ (Y * (Y - H @ Y))).mean() / w.mean()
        return math.log((np.trace(H) + D + T * D / (n * alpha)) / n)

    # The density of the contrasts, which do not see the intercept.
    C = null_space(np.ones((1, n))) if intercept else np.eye(n)
    covariance, m = C.T @ (Q + np.diag(alpha / w)) @ C, C.shape[1]

    def negative_bound(log_variance, y):
        density = multivariate_normal.logpdf(C.T @ y, cov=math.exp(log_variance) * covariance)
        return T / (2 * alpha) - density

    bound = np.mean([minimize_scalar(negative_bound, (-1, 0), args=(y,)).fun for y in Y.T])
    constant = m * math.log(2 * math.pi * math.e * w.sum() / m) - np.log(w).sum()
    return (2 * bound - constant - intercept * math.log(w.sum() / n)) / m


@pytest.mark.parametrize("name", IN_SAMPLE)
@pytest.mark.parametrize(
    ("kernel", "intercept"), [("matern3", True), ("rbf", False), ("poly", True)]
)
def test_value_equals_the_dense_formula(name, kernel, intercept):
    values, batch = make_values(kernel, intercept=intercept), make_batch()
    value = float(OBJECTIVES[name](COMPUTE, SQUARED)(values, batch))
    assert value == pytest.approx(dense_value(name, kernel, values, batch), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("name", ["loo", "gcv"])
def test_value_with_an_indefinite_kernel(name):
    values, batch = make_values("sigmoid"), make_batch()
    value = float(OBJECTIVES[name](COMPUTE, SQUARED)(values, batch))
    assert value == pytest.approx(dense_value(name, "sigmoid", values, batch), abs=1e-6)


def probing(name, compute=COMPUTE, **settings):
    objective = OBJECTIVES[name](compute, SQUARED)
    vars(objective).update({"exact_up_to": 0, "tol": 1e-14} | settings)
    return objective


def make_objective(name, compute=COMPUTE):
    if name.startswith("probed "):
        return probing(name.removeprefix("probed "), compute, n_sampled=30)
    return OBJECTIVES[name](compute, SQUARED)


EVERY = ["holdout", *IN_SAMPLE, "probed gcv", "probed complexity"]
CASES = {
    "isotropic": {"shape": "isotropic"},
    "diagonal": {"shape": "diagonal", "kernel": "laplacian"},
    "full": {"intercept": False},
    "low rank": {},
    "alpha alone": {"shape": "isotropic", "learn": ["alpha"]},
    "coef0": {"kernel": "poly", "learn": ["gamma", "alpha", "coef0"]},
    "indefinite": {"kernel": "sigmoid", "learn": ["gamma", "alpha", "coef0"]},
    "centers": {"learn": ["gamma", "centers"], "centers": curve(12)[0]},
    "module": {"kernel": "module", "shape": "isotropic", "learn": ["kernel", "alpha"]},
    "duplicates": {"kernel": "matern1"},
    "warp": {"learn": ["gamma", "alpha", "warp", "centers"], "centers": curve(12, seed=3)[0]},
    "sparse": {"shape": "diagonal", "sparse": True},
}


def make_case(case, monkeypatch, loss=SQUARED):
    if case == "low rank":
        monkeypatch.setattr(learnables, "_DENSE_UP_TO", 2)
        monkeypatch.setattr(learnables, "_RANK", 2)
    values = make_values(**CASES[case])
    assert (len(mixing_of(values)) == 2) == (case == "low rank")
    return values, make_batch(50, 12, 25, loss, case == "duplicates", case == "sparse")


@pytest.mark.parametrize("name", EVERY)
@pytest.mark.parametrize("case", CASES)
def test_gradient_equals_finite_differences(name, case, monkeypatch):
    values, batch = make_case(case, monkeypatch)
    if case == "indefinite" and name.endswith(("evidence", "complexity")):
        with pytest.raises(ValueError, match=r"positive definite kernel.*objective='holdout'"):
            check_combination(name.split()[-1], "adam", SQUARED, values.basis().kernel.definite)
        return
    assert_gradient_matches_differences(make_objective(name), values, batch)


@pytest.fixture
def exact_newton(monkeypatch):
    """Differences need the fits solved to the last digits."""

    class Polished:
        def solve(self, attempt):
            solution, alpha = super().solve(attempt), attempt.alpha
            for _ in range(2):
                _, slope, penalised = self._evaluate(solution.coef)
                rhs = -(slope + alpha * penalised)
                solution.coef += self.solve_hessian(solution.coef, float(alpha[0]), rhs, 1e-10).x
            return solution

    for name in ("NewtonSolver", "CountSolver"):
        monkeypatch.setattr(holdout, name, type(name, (Polished, getattr(holdout, name)), {}))
    monkeypatch.setattr(Holdout, "tol", 1e-13)


@pytest.mark.usefixtures("exact_newton")
@pytest.mark.parametrize(
    ("loss", "case"),
    [
        *((BINARY, case) for case in CASES),
        (MULTINOMIAL, "full"),
        *((loss, case) for loss in OTHERS for case in ("full", "warp")),
    ],
)
def test_gradient_under_another_loss_equals_finite_differences(loss, case, monkeypatch):
    values, batch = make_case(case, monkeypatch, loss)
    assert_gradient_matches_differences(Holdout(COMPUTE, loss), values, batch)


@pytest.mark.parametrize("name", EVERY)
def test_scaling_the_weights_with_alpha_changes_nothing(name):
    values, batch = make_values(), make_batch(n_held=25)
    light = replace(batch, fit=replace(batch.fit, sample_weight=batch.fit.sample_weight / 500))
    scaled = make_objective(name)(values.rescaled(alpha_factor=1 / 500), light)
    assert float(scaled) == pytest.approx(float(make_objective(name)(values, batch)), abs=1e-8)


@pytest.mark.parametrize("name", EVERY)
def test_every_device_takes_part_and_small_blocks_change_nothing(name, monkeypatch):
    values, batch = make_values(), make_batch(200, n_held=50)
    expected = gradient(make_objective(name), values, batch)
    heights, pullback = [], LocalOperator._pullback

    def recorded(self, X, *factors):
        heights.append((self.compute.device.index, len(X)))
        return pullback(self, X, *factors)

    monkeypatch.setattr(LocalOperator, "_pullback", recorded)
    compute = replace(COMPUTE, devices=(CPU, torch.device("cpu", 1)), budget=Budget(80_000))
    assert_close(gradient(make_objective(name, compute), values, batch), expected, 1e-5)
    assert {device for device, _ in heights} == {None, 1}
    assert max(height for _, height in heights) < batch.fit.n_rows / 2


@pytest.mark.parametrize("name", ["loo", "complexity"])
def test_no_tensor_grows_with_rows_times_centres(name):
    class Largest(torch.overrides.TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.size = max(self.size, result.numel())
            return result

    sizes, objective = [], OBJECTIVES[name](Compute(backend="torch", budget=Budget(2**22)), SQUARED)
    for n_rows in (6500, 13_000):
        with Largest() as largest:
            gradient(objective, make_values(), make_batch(n_rows, 100))
        sizes.append(largest.size)
    assert 100**2 < sizes[1] <= sizes[0] < 6500 * 100 / 4


@pytest.mark.parametrize("name", PROBED)
def test_probes_that_span_the_rows_give_the_exact_value_and_gradient(name):
    values, batch, objective = make_values(), make_batch(), probing(name)
    objective.probes = probes.Probes(batch.fit, math.sqrt(50) * np.eye(50))
    exact = OBJECTIVES[name](COMPUTE, SQUARED)
    assert float(objective(values, batch)) == pytest.approx(float(exact(values, batch)), abs=1e-8)
    assert_close(gradient(objective, values, batch), gradient(exact, values, batch), 1e-5)


@pytest.mark.parametrize("name", PROBED)
def test_default_estimates_in_float32_are_near_the_exact_ones(name):
    values, batch = make_values(), make_batch(7000, 100)
    objective = OBJECTIVES[name](replace(COMPUTE, dtype=torch.float32), None)
    estimated, exact = objective.smoother(values, batch), ExactSmoother(values, batch, COMPUTE)
    assert isinstance(estimated, probes.ProbedSmoother)
    assert not objective.in_float64
    assert_close(estimated.data_fit(), exact.data_fit(), 1e-4)
    assert_close(estimated.squared_error(), exact.squared_error(), 1e-4)
    # Hutchinson's variance is at most 2·tr H for each probe.
    freedom = float(exact.degrees_of_freedom())
    assert abs(estimated.degrees_of_freedom() - freedom) < 3 * math.sqrt(2 * freedom / 20)
    assert_close(estimated.lost_variance(), exact.lost_variance(), 0.2)
    expected = gradient(probing(name, exact_up_to=math.inf), values, batch)
    assert_close(gradient(objective, values, batch), expected, 0.1)


@pytest.mark.parametrize("name", PROBED)
def test_warm_starts_save_passes_and_belong_to_one_objective(name, monkeypatch):
    passes, product = [], LocalOperator.normal_product
    monkeypatch.setattr(LocalOperator, "normal_product", lambda *a: passes.append(1) or product(*a))

    def run(objective, values):
        passes.clear()
        return float(objective(values, batch)), len(passes)

    values, batch, objective = make_values(), make_batch(600, 30), probing(name, tol=1e-7)
    run(objective, values)
    warm, cold = (run(o, values.rescaled(1.01)) for o in (objective, probing(name, tol=1e-7)))
    assert warm[0] == pytest.approx(cold[0], abs=1e-5)
    assert warm[1] < cold[1]
    # Solutions for a very different kernel are dropped, not trusted.
    run(objective, values.rescaled(1e-3, 1e-5))
    assert run(objective, values.rescaled(1.01)) == cold


def test_probes_move_to_float64_when_float32_cannot_solve_them():
    values, batch = make_values("rbf", alpha=1e-6).rescaled(0.03), make_batch(600, 60)
    objective = probing("gcv", replace(COMPUTE, dtype=torch.float32), tol=1e-5)
    error = objective.smoother(values, batch).squared_error()
    assert objective.in_float64
    assert_close(error, ExactSmoother(values, batch, COMPUTE).squared_error(), 0.02)


def test_probes_that_do_not_converge_raise(monkeypatch):
    monkeypatch.setattr(probes, "_MOST_ITERATIONS", 1)
    with pytest.raises(np.linalg.LinAlgError, match=r"did not converge.*batch_size"):
        probing("gcv")(make_values(), make_batch(600, 30))


def test_batches_of_all_rows_do_not_copy_them():
    X, y = curve(2000, 500)
    batches = Minibatches(
        LocalRows(X, y), Structure(2000), np.arange(2000), None, 10, np.random.default_rng(0)
    )
    tracemalloc.start()
    first, second, split = batches.draw_unsplit(), batches.draw_unsplit(), batches.draw()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10
    assert first.fit.n_rows == 2000 and first.validation is None
    assert first.fit is second.fit and first.centers is second.centers
    assert first.seed != second.seed
    assert sorted([*split.fit.index, *split.validation.index]) == list(range(2000))


def search(estimator, X, y, weights=None, **params):
    # It also tests on the first row, since a split that runs forward would mean time order.
    split = [(np.arange(1, len(X) * 3 // 4), np.r_[0, len(X) * 3 // 4 : len(X)])]
    params = {"gamma_shape": "diagonal", "error_score": "raise"} | params
    params = {"max_iter": 12, "learning_rate": 0.4} | params
    model = GradientKernelSearchCV(estimator, cv=split, random_state=0, **params)
    return model.fit(X, y, sample_weight=weights)


def assert_found_the_relevant_columns(model):
    untuned, tuned = model.cv_results_["mean_test_score"]
    assert 1 - tuned < (1 - untuned) / 2
    assert model.feature_importances_[1:-1].sum() < 0.15


@pytest.mark.parametrize("batch_size", [100, None])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_search_finds_the_relevant_columns(name, batch_size):
    X, y = curve(240, 5)
    estimator, weights = FalkonRegressor(n_centers=60), np.linspace(0.5, 2, 240)
    Y = np.c_[y, X[:, 0] ** 2]
    model = search(estimator, X, Y, weights, objective=name, batch_size=batch_size)
    assert_found_the_relevant_columns(model)


@pytest.mark.parametrize("name", PROBED)
def test_search_on_probes_is_repeatable(name, monkeypatch):
    monkeypatch.setattr(probes.ProbingObjective, "exact_up_to", 0)
    first, second = (
        search(FalkonRegressor(n_centers=40), *curve(240, 5), objective=name, batch_size=None)
        for _ in range(2)
    )
    assert_found_the_relevant_columns(first)
    np.testing.assert_array_equal(first.history_["objective"], second.history_["objective"])


@pytest.mark.parametrize("name", IN_SAMPLE)
def test_other_losses_are_refused(name):
    X, y = curve(40)
    with pytest.raises(ValueError, match=r"squared loss.*objective='holdout'"):
        search(FalkonClassifier(loss="log_loss"), X, y > 0, objective=name)
    with pytest.raises(ValueError, match=r"squared loss.*objective='holdout'"):
        search(FalkonRegressor(loss="huber"), X, y, objective=name)


@pytest.mark.parametrize("name", ["evidence", "complexity"])
def test_an_indefinite_kernel_is_refused(name):
    with pytest.raises(ValueError, match=r"positive definite kernel.*objective='holdout'"):
        search(FalkonRegressor(kernel="sigmoid"), *curve(40), objective=name, error_score=np.nan)
