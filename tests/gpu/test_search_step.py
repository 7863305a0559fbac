"""The search's step on CUDA tensors: it waits for nothing, and a failure is found later."""

import math
import warnings
from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV
from skfalkon._operators.backends.choice import _missing
from skfalkon._tuning.objectives import DirectHoldout
from skfalkon._tuning.optimizers import Adam
from tests.reference import assert_close, curve

X, y = curve(600, n_features=6)
COUNTS = np.digitize(y, [-0.5, 0.5])
EVERYTHING = ["gamma", "alpha", "warp"]
CASES = {
    "matern": (FalkonRegressor(n_centers=30), EVERYTHING),
    "float32": (FalkonRegressor(n_centers=30, dtype="float32"), "auto"),
    "laplacian": (FalkonRegressor(n_centers=30, kernel="laplacian"), EVERYTHING),
    "every row": (FalkonRegressor(), "auto"),
    "centres": (FalkonRegressor(n_centers=30), ["gamma", "centers"]),
    "classes": (FalkonClassifier(n_centers=30), EVERYTHING),
    "quantile": (FalkonRegressor(3, n_centers=10, loss="quantile"), EVERYTHING),
    "poisson": (FalkonRegressor(3, n_centers=10, loss="poisson"), EVERYTHING),
}


def shape_of(name):
    return "full" if name in ("matern", "float32") else "diagonal"


def search(name, device):
    model, learn = CASES[name]
    model = clone(model).set_params(device=device, random_state=0)
    options = {
        "gamma_shape": shape_of(name),
        "max_iter": 10,
        "cv": [np.split(np.arange(600), [400])],
    }
    tuned = GradientKernelSearchCV(
        model, learn=learn, random_state=0, error_score="raise", **options
    )
    return tuned.fit(X, COUNTS)


def waits_by_step(name, count, monkeypatch):
    """The waits from the start of a step to that of the next: within, and across checkpoints."""
    seen, step = [], Adam.step

    def counted(optimizer, *arguments):
        seen.append((optimizer, optimizer._n_steps, count()))
        if optimizer._n_steps == Adam.check_every and optimizer.values.shape == shape_of(name):
            raise KeyboardInterrupt  # The rest of the search has no steps of another kind.
        return step(optimizer, *arguments)

    monkeypatch.setattr(Adam, "step", counted)
    with pytest.raises(KeyboardInterrupt):
        search(name, "cuda:0")
    within, across = [], []
    for (first, _, before), (second, n_steps, after) in pairwise(seen):
        # The first step of all may load a library.
        if first is second and n_steps > 1:
            (within if n_steps % Adam.check_every else across).append(after - before)
    return within, across


@pytest.mark.parametrize("name", CASES)
def test_the_host_waits_only_at_checkpoints(name, pretend, monkeypatch):
    within, across = waits_by_step(name, lambda: pretend.n_waits, monkeypatch)
    assert set(within) == {0} and min(across) > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("name", "backend"),
    [*((name, "auto") for name in CASES), ("laplacian", "triton"), ("laplacian", "nvrtc")],
)
def test_a_real_gpu_reports_no_other_waits(name, backend, monkeypatch):
    if backend == "triton" and (_missing(backend) or torch.cuda.get_device_capability()[0] < 8):
        pytest.skip("needs Triton, and a GPU that it serves")
    model, learn = CASES[name]
    monkeypatch.setitem(CASES, name, (clone(model).set_params(backend=backend), learn))
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", ".*synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            within, across = waits_by_step(name, caught.__len__, monkeypatch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert set(within) == {0} and min(across) > 0


def test_it_learns_what_a_cpu_does_and_repeats_itself(gpu):
    first, second, expected = (search("laplacian", each).history_ for each in (gpu, gpu, "cpu"))
    assert np.array_equal(first["objective"], second["objective"])
    assert_close(first["objective"], expected["objective"], 1e-3)


def test_a_failure_between_checkpoints_is_undone_from_where_it_began(gpu, monkeypatch):
    call, alphas = DirectHoldout.__call__, []

    def third_step_fails(objective, values, batch):
        if not torch.is_grad_enabled():
            return call(objective, values, batch)
        alphas.append(float(values.alpha.detach()))
        return call(objective, values, batch) * (math.nan if len(alphas) == 3 else 1)

    monkeypatch.setattr(DirectHoldout, "__call__", third_step_fails)
    history = search("laplacian", gpu).history_
    # The rest of the eight steps ran on NaN. The second was the last to have a gradient.
    assert np.isnan(alphas[3:8]).all() and alphas[8] == alphas[1]
    assert np.isfinite(alphas[8:]).all() and np.isfinite(history["objective"]).all()
