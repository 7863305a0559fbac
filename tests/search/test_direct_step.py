"""The step that is written out in one piece, against the hold-out objective on operators."""

from dataclasses import replace

import pytest
import torch

from skfalkon._runtime.budget import Budget
from skfalkon._tuning.objectives import DirectHoldout, Holdout
from tests.conftest import interpret_quickly, require_on_cpu
from tests.reference import assert_close
from tests.search.test_objectives import (
    BINARY,
    COMPUTE,
    OTHERS,
    SQUARED,
    _as_in_a_search,  # noqa: F401
    gradient,
    make_batch,
    make_case,
    make_values,
)

CASES = [
    "isotropic",
    "diagonal",
    "full",
    "low rank",
    "alpha alone",
    "centers",
    "duplicates",
    "warp",
]


@pytest.mark.parametrize("all_rows", [False, True], ids=["some centres", "every row a centre"])
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("case", CASES)
def test_it_equals_the_holdout_objective(case, backend, all_rows, monkeypatch):
    values, batch = make_case(case, monkeypatch)
    if all_rows:
        batch = replace(batch, centers=batch.fit.features(slice(None))[::-1])
    direct, general = (
        DirectHoldout(replace(COMPUTE, backend=backend), SQUARED),
        Holdout(COMPUTE, SQUARED),
    )
    assert float(direct(values, batch)) == pytest.approx(float(general(values, batch)), abs=1e-5)
    assert_close(gradient(direct, values, batch), gradient(general, values, batch), 1e-4)


def test_tritons_manhattan_gradient_is_that_of_torch(monkeypatch):
    require_on_cpu("triton")
    interpret_quickly(monkeypatch)
    values, batch = make_values(kernel="laplacian", shape="diagonal"), make_batch(50, 12, 25)
    steps = (DirectHoldout(replace(COMPUTE, backend=name), SQUARED) for name in ("triton", "torch"))
    assert_close(*(gradient(step, values, batch) for step in steps), 1e-6)


@pytest.mark.parametrize("n_centers", [40, 300])
@pytest.mark.parametrize("loss", OTHERS, ids=str)
def test_a_few_reweightings_point_the_way_that_the_exact_gradient_does(loss, n_centers):
    values, batch = make_values(alpha=1.0), make_batch(300, n_centers, 300, loss)
    direct, exact = (
        gradient(kind(COMPUTE, loss), values, batch) for kind in (DirectHoldout, Holdout)
    )
    assert torch.cosine_similarity(direct, exact, dim=0) > 0.95


@pytest.mark.parametrize("n_centers", [40, 300])
def test_float32_entries_give_the_same_gradient(n_centers):
    values, batch = make_values(alpha=1e-2), make_batch(300, n_centers, 150, duplicates=True)
    rough = DirectHoldout(replace(COMPUTE, dtype=torch.float32), SQUARED)
    exact = gradient(DirectHoldout(COMPUTE, SQUARED), values, batch)
    assert_close(gradient(rough, values, batch), exact, 0.02)


def test_a_failed_factorisation_shows_as_nan():
    values, batch = make_values(), make_batch(20, 20, 10)
    negative = replace(batch.fit, sample_weight=-batch.fit.sample_weight)
    assert DirectHoldout(COMPUTE, SQUARED)(values, replace(batch, fit=negative)).isnan()


@pytest.mark.parametrize(
    ("compute", "loss", "settings", "expected"),
    [
        (COMPUTE, SQUARED, {}, True),
        (COMPUTE, BINARY, {}, False),
        (COMPUTE, SQUARED, {"kernel": "poly"}, False),
        (COMPUTE, SQUARED, {"shape": "diagonal", "sparse": True}, False),
        (replace(COMPUTE, reuse=False), SQUARED, {}, False),
        (replace(COMPUTE, budget=Budget(10**7)), SQUARED, {}, False),
    ],
)
def test_what_it_serves(compute, loss, settings, expected):
    serves = DirectHoldout.serves(compute, make_values(**settings).basis(), 10**6)
    assert (serves and DirectHoldout.takes(loss, 1)) == expected
