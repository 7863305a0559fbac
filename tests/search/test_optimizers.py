"""Each optimiser against its definition, and the descent's way with failed steps."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.exceptions import ConvergenceWarning

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._tuning.clock import Clock
from skfalkon._tuning.descent.loop import Path, descend
from skfalkon._tuning.objectives import Holdout, Objective
from skfalkon._tuning.objectives.holdout import HoldoutFit
from skfalkon._tuning.optimizers import OPTIMIZERS, Optimizer, natural, resolve_optimizer
from skfalkon._tuning.optimizers.autosgd import Direction, best_shares
from skfalkon._tuning.optimizers.base import flatten, unflatten
from skfalkon._tuning.optimizers.gauss_newton import GaussNewton
from skfalkon._tuning.optimizers.kronecker import KroneckerBlock
from tests.reference import assert_close, curve
from tests.search.test_objectives import (
    BINARY,
    COMPUTE,
    MULTINOMIAL,
    SQUARED,
    _as_in_a_search,  # noqa: F401
    assert_found_the_relevant_columns,
    exact_newton,  # noqa: F401
    make_batch,
    make_values,
    search,
)

pytestmark = pytest.mark.usefixtures("short_walks")


class Bowl(Objective):
    """Least at alpha = e^`lowest`, and not a number above e^`cliff`."""

    def __init__(self, lowest=1.0, cliff=math.inf):
        self.lowest, self.cliff, self.seen = lowest, cliff, []

    def __call__(self, values, batch):
        place = values.penalty.tensors[0]
        self.seen.append((float(place.detach()), batch))
        return (place - self.lowest).square() * (1 if place <= self.cliff else math.nan)


def run(optimizer, objective, rate=None, max_iter=30, watch=None):
    """Descend on alpha alone, from 1."""
    start = Path(make_values(shape="isotropic", learn=["alpha"], alpha=1.0))
    optimizer = resolve_optimizer(optimizer) if not is_ours(optimizer) else optimizer

    def make(values):
        return optimizer(values, objective, rate)

    return descend(start, make, object, watch, max_iter, Clock())


def is_ours(optimizer):
    return isinstance(optimizer, type) and issubclass(optimizer, Optimizer)


def log_alpha(path):
    return math.log(path.values.alpha)


@pytest.mark.parametrize("optimizer", [*OPTIMIZERS, torch.optim.RMSprop])
def test_search_finds_the_relevant_columns(optimizer):
    rate = 0.4 if optimizer == "adam" else "auto"
    model = search(FalkonRegressor(), *curve(240, 5), optimizer=optimizer, learning_rate=rate)
    assert_found_the_relevant_columns(model)


@pytest.mark.parametrize("optimizer", ["lbfgs", "autosgd", "natural", "natural_cg"])
def test_full_metric_with_the_log_loss_finds_an_oblique_direction(optimizer):
    X = curve(300)[0]
    estimator = FalkonClassifier(loss="log_loss", n_centers=30)
    settings = {"gamma_shape": "full", "max_iter": 6, "learning_rate": "auto"}
    y = np.sin(2 * (X[:, 0] + X[:, 1])) > 0
    model = search(estimator, X, y, optimizer=optimizer, scoring="neg_log_loss", **settings)
    gamma = model.best_params_["gamma"]
    assert gamma[0, 1] > 0.3 * math.sqrt(gamma[0, 0] * gamma[1, 1])


@pytest.mark.parametrize("objective", ["loo", "complexity"])
def test_lbfgs_with_other_objectives_on_all_rows(objective):
    settings = {"optimizer": "lbfgs", "learning_rate": "auto", "batch_size": None}
    model = search(FalkonRegressor(n_centers=60), *curve(240, 5), objective=objective, **settings)
    assert_found_the_relevant_columns(model)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"optimizer": "natural", "objective": "gcv"}, "Use objective='holdout'"),
        ({"optimizer": "natural_cg", "objective": "loo"}, "Use objective='holdout'"),
        ({"optimizer": dict}, "subclass of torch.optim.Optimizer"),
        ({"optimizer": torch.optim.SparseAdam}, "SparseAdam cannot.*optimizer='adam'"),
    ],
)
def test_what_cannot_work_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        search(FalkonRegressor(), *curve(40), **params)


def test_a_step_that_goes_non_finite_is_undone_and_retried_smaller():
    objective = Bowl(lowest=1.0, cliff=1.5)
    start = make_values()
    path = run("adam", objective, rate=2 * start.scale.rate / start.penalty.rate)
    places = [place for place, _ in objective.seen]
    assert places[:4] == pytest.approx([0, 2, 0, 2 / 3], abs=0.03)
    assert max(step.alpha for step in path.steps) <= math.exp(1.5)
    assert np.isfinite([step.objective for step in path.steps]).all()
    assert log_alpha(path) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("optimizer", ["adam", "autosgd", torch.optim.SGD])
def test_a_last_step_that_goes_non_finite_is_never_returned(optimizer, watched):
    objective = Bowl(lowest=1.0, cliff=0.5)
    watch = (lambda values: float(objective(values, None))) if watched else None
    path = run(optimizer, objective, rate=1.0, max_iter=1, watch=watch)
    assert max(place for place, _ in objective.seen) > 0.5
    assert 0 < log_alpha(path) <= 0.5 and math.isfinite(path.loss)


def test_a_descent_that_keeps_failing_warns_and_returns_its_start():
    with pytest.warns(ConvergenceWarning, match=r"failed steps.*Lower learning_rate"):
        path = run("adam", Bowl(cliff=0.0))
    assert log_alpha(path) == 0 and not path.steps


def test_lbfgs_keeps_one_batch_evaluates_no_point_twice_and_stops_at_the_minimum():
    objective = Bowl(lowest=3.0)
    path = run("lbfgs", objective, max_iter=100)
    places, batches = zip(*objective.seen[:-1], strict=True)
    assert len(set(batches)) == 1 and len(set(places)) == len(places)
    assert log_alpha(path) == pytest.approx(3, abs=1e-6) and len(path.steps) < 8


def test_lbfgs_backs_away_from_non_finite_values():
    objective = Bowl(lowest=0.5, cliff=0.7)
    assert log_alpha(run("lbfgs", objective)) == pytest.approx(0.5, abs=1e-4)
    assert max(place for place, _ in objective.seen) > 0.7


def test_lbfgs_goes_on_along_a_bound():
    def slope(values, batch):
        return values.penalty.tensors[0] * 5 + (values.scale.tensors[0] - 2).square()

    values = make_values(shape="isotropic")
    optimizer = OPTIMIZERS["lbfgs"](values, slope, None)
    for _ in range(12):
        optimizer.step(object, 1.0)
    assert float(values.alpha) == pytest.approx(values.space.alpha_bounds[0])
    assert float(values.scale.tensors[0]) == pytest.approx(2, abs=1e-3)


def test_torch_adam_takes_the_steps_of_ours():
    class Adam(torch.optim.Adam):
        def __init__(self, params, lr):
            super().__init__(params, lr, betas=(0.8, 0.95))

    batch, ends = make_batch(n_held=25), []
    for name in ("adam", Adam):
        values = make_values()
        optimizer = resolve_optimizer(name)(values, Holdout(COMPUTE, SQUARED), 0.05)
        for damping in (1.0, 0.7, 0.2):
            optimizer.step(lambda: batch, damping)
        ends.append(flatten(values.flat_leaves()))
    assert not ends[0].equal(flatten(make_values().flat_leaves()))
    assert_close(*ends, 1e-5)


def test_torch_classes_may_call_the_closure_again_or_never():
    class Plain(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        def step(self, closure=None):
            for tensor in self.param_groups[0]["params"]:
                tensor.sub_(self.param_groups[0]["lr"] * tensor.grad)

    assert log_alpha(run(Plain, Bowl())) == pytest.approx(1, abs=1e-3)
    assert log_alpha(run(torch.optim.LBFGS, Bowl(), 1.0, max_iter=1)) == pytest.approx(1, abs=1e-3)


def test_autosgd_solves_for_its_shares():
    g, p = torch.tensor([[2.0, 0.0, 1.0], [1.0, 1.0, 0.0]], dtype=torch.float64)
    G = torch.stack([g, g - p], dim=1).numpy()
    expected = np.linalg.solve(G.T @ G, [0.5, 0.5])
    assert best_shares(g, p, 0.5) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("previous", "variance", "expected"),
    [
        ([1.0, 0.0], 1.0, 0.25),  # Singular.
        ([1.0, 0.1], 1.0, 0.25),  # A negative γ₁.
        ([-1.0, 0.1], 1.0, 0.25),  # A negative γ₂.
        ([0.0, 1.0], 50.0, 0.999),  # Nothing but noise.
    ],
)
def test_autosgd_falls_back_to_shrinking_alone(previous, variance, expected):
    shares = best_shares(torch.tensor([2.0, 0.0]), torch.tensor(previous), variance)
    assert shares == pytest.approx((expected, 0))


def test_autosgd_smooths_its_shares_and_mixes_in_the_last_direction():
    g, p, noise = torch.tensor([[2.0, 0, 1], [1, 1, 0], [0.5, 0.5, 0]], dtype=torch.float64)
    direction = Direction(p, (0.2, 0.4))
    direction.update(torch.stack([g + noise, g - noise]))
    first, second = 0.9 * np.array([0.2, 0.4]) + 0.1 * np.array(best_shares(g, p, 0.5))
    assert_close(direction.last, (1 - first - second) * g + second * p, 1e-12)


def dense_gauss_newton(objective, values, batch):
    """From central differences of refitted predictions, and autograd's Hessian of the loss."""

    def scores(vector):
        moved = values.copy()
        for leaf, part in zip(moved.flat_leaves(), unflatten(vector, leaves), strict=True):
            leaf += part
        model = HoldoutFit(objective, moved, batch)
        return model.validation.predict(model.coef).ravel()

    def loss(f):
        f, y, w = f.view(-1, held.n_targets), torch.tensor(held.y), torch.tensor(held.sample_weight)
        return objective.loss(f, y, w[:, None])

    leaves, held = values.flat_leaves(), batch.validation
    moves = 1e-4 * torch.eye(len(flatten(leaves)), dtype=torch.float64)
    J = torch.stack([(scores(move) - scores(-move)) / 2e-4 for move in moves], dim=1)
    at = scores(0 * moves[0])
    return J.T @ torch.autograd.functional.hessian(loss, at) @ J / loss(at)


@pytest.mark.usefixtures("exact_newton")
@pytest.mark.parametrize("loss", [SQUARED, BINARY, MULTINOMIAL])
def test_gauss_newton_products_and_samples_equal_the_dense_matrix(loss, monkeypatch):
    values, batch = make_values(shape="diagonal"), make_batch(n_held=8, loss=loss)
    objective = Holdout(COMPUTE, loss)
    F = dense_gauss_newton(objective, values, batch)
    curvature = GaussNewton(objective, values, batch)
    vector = torch.tensor([1.0, -2.0, 0.5, 3.0], dtype=torch.float64)
    parts = unflatten(vector, values.flat_leaves())
    assert_close(flatten(curvature.product(parts)), F @ vector, 1e-4)
    assert curvature.form(parts) == pytest.approx(float(vector @ F @ vector), rel=1e-4)

    # A basis in place of the noise makes the samples' second moment exact.
    basis = list(torch.eye(8 * batch.fit.n_targets, dtype=torch.float64))
    monkeypatch.setattr(torch, "randn", lambda shape, **_: basis.pop().view(shape))
    samples = torch.stack([flatten(curvature.sample(None)) for _ in range(len(basis))])
    assert_close(samples.T @ samples, F, 1e-4)


def test_natural_step_solves_the_damped_system():
    values, batch = make_values(), make_batch(n_held=25)
    optimizer = natural.NaturalGradient(values, Holdout(COMPUTE, SQUARED), None)
    optimizer.n_products, optimizer.rtol = 30, 1e-8
    curvature = GaussNewton(optimizer.objective, values, batch)
    gradients = optimizer.differentiate(curvature.value)[1]
    pairs = zip(optimizer.leaves, optimizer.units, strict=True)
    units = flatten([torch.full_like(leaf, unit) for leaf, unit in pairs])
    F = dense_gauss_newton(optimizer.objective, values, batch)
    expected = torch.linalg.solve(F + torch.diag(optimizer.damping / units**2), -flatten(gradients))
    assert_close(flatten(optimizer.solve(curvature, gradients, 0)), expected, 1e-3)


@pytest.mark.parametrize("n_rows", [3, 300])
def test_kronecker_block_inverts_a_kronecker_product(n_rows):
    random = np.random.default_rng(0)
    # A side too long for a dense factor is exact only if its factor is diagonal.
    a = random.standard_normal(n_rows) if n_rows == 3 else 2.0 * (np.arange(n_rows) == 7)
    sample, vector = np.outer(a, [1.0, -2.0]), random.standard_normal((n_rows, 2))
    block = KroneckerBlock()
    for factor in (1, 3):
        block.update(torch.tensor(factor * sample))
    F = 5 * np.outer(sample, sample) + 0.3 * np.eye(sample.size)
    expected = np.linalg.solve(F, vector.ravel()).reshape(vector.shape)
    assert_close(block.solve(torch.tensor(vector), 0.3), expected, 1e-10)


def test_natural_rejects_a_step_that_raises_the_loss_and_adapts_its_damping():
    values, batch = make_values(), make_batch(n_held=25)
    objective = Holdout(replace(COMPUTE, dtype=torch.float32), SQUARED)
    optimizer = natural.NaturalGradient(values, objective, 1.0)
    start, damping = flatten(optimizer.leaves), optimizer.damping
    first = optimizer.step(lambda: batch, -0.1)  # Uphill.
    assert flatten(optimizer.leaves).equal(start) and optimizer.damping > damping
    damping = optimizer.damping
    optimizer.step(lambda: batch, 0.1)
    assert objective(values, batch) < first and optimizer.damping < damping


def test_natural_cg_steps_to_the_models_minimum_in_its_plane(monkeypatch):
    values, batch = make_values(), make_batch(n_held=25)
    optimizer = OPTIMIZERS["natural_cg"](values, Holdout(COMPUTE, SQUARED), None)
    start = flatten(optimizer.leaves)
    optimizer.step(lambda: batch, 1.0)
    last = flatten(optimizer.leaves) - start
    curvature = GaussNewton(optimizer.objective, values, batch)
    gradients = optimizer.differentiate(curvature.value)[1]
    monkeypatch.setattr(natural.NaturalGradient, "solve", lambda self, _, g, seed: g)
    step = optimizer.solve(curvature, gradients, 0)

    plane = torch.stack([flatten(gradients), last])
    assert torch.linalg.matrix_rank(torch.vstack([plane, flatten(step)]), rtol=1e-9) == 2
    damped = [optimizer.damping * s / u**2 for s, u in zip(step, optimizer.units, strict=True)]
    curved = flatten(curvature.product(step)) + flatten(damped)
    assert_close(plane @ curved, -plane @ flatten(gradients), 1e-3)
