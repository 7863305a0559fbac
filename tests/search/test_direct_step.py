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


def ending_with(batch, n_centers):
    """As a descent draws it, with the last rows as the centres."""
    centers = batch.fit.features(slice(-n_centers, None))
    return replace(batch, centers=centers, ends_with_centers=True)


@pytest.mark.parametrize("case", ["full", "warp"])
def test_centres_among_the_rows_are_not_mapped_twice(case, monkeypatch):
    values, batch = make_case(case, monkeypatch)
    batch, direct = ending_with(batch, 12), DirectHoldout(COMPUTE, SQUARED)
    apart = replace(batch, ends_with_centers=False)
    assert_close(gradient(direct, values, batch), gradient(direct, values, apart), 1e-8)


@pytest.mark.parametrize("all_rows", [False, True], ids=["some centres", "every row a centre"])
@pytest.mark.parametrize("backend", ["torch", "numba"])
@pytest.mark.parametrize("case", CASES)
def test_it_equals_the_holdout_objective(case, backend, all_rows, monkeypatch):
    values, batch = make_case(case, monkeypatch)
    if all_rows:
        batch = ending_with(batch, batch.fit.n_rows)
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
@pytest.mark.parametrize("loss", [*OTHERS, BINARY], ids=str)
def test_a_few_reweightings_point_the_way_that_the_exact_gradient_does(loss, n_centers):
    values, batch = make_values(alpha=1.0), ending_with(make_batch(300, 1, 300, loss), n_centers)
    direct, exact = (
        gradient(kind(COMPUTE, loss), values, batch) for kind in (DirectHoldout, Holdout)
    )
    assert torch.cosine_similarity(direct, exact, dim=0) > 0.95


@pytest.mark.parametrize("n_centers", [40, 300])
@pytest.mark.parametrize("alpha", [1e-3, 1e-2, 1.0])
def test_float32_entries_give_the_same_gradient(n_centers, alpha):
    values, batch = make_values(alpha=alpha), make_batch(300, n_centers, 150, duplicates=True)
    batch = ending_with(batch, 300) if n_centers == 300 else batch
    rough = DirectHoldout(replace(COMPUTE, dtype=torch.float32), SQUARED)
    exact = gradient(DirectHoldout(COMPUTE, SQUARED), values, batch)
    assert_close(gradient(rough, values, batch), exact, 0.02)


@pytest.mark.parametrize(("factor", "alpha", "rounds"), [(3, 1.0, True), (0.3, 1e-5, False)])
def test_normal_equations_leave_float32_where_its_rounding_would_show(factor, alpha, rounds):
    values, batch = make_values(alpha=alpha).rescaled(factor), make_batch(300, 200, 150)
    rough = DirectHoldout(replace(COMPUTE, dtype=torch.float32), SQUARED)
    assert rough(values, batch).isfinite() and rough._scratch.may_round == rounds


def test_a_failed_factorisation_shows_as_nan():
    values, batch = make_values(), ending_with(make_batch(20, 20, 10), 20)
    negative = replace(batch.fit, sample_weight=-batch.fit.sample_weight)
    assert DirectHoldout(COMPUTE, SQUARED)(values, replace(batch, fit=negative)).isnan()


@pytest.mark.parametrize(
    ("compute", "loss", "settings", "expected"),
    [
        (COMPUTE, SQUARED, {}, True),
        (COMPUTE, BINARY, {}, True),
        (COMPUTE, SQUARED, {"kernel": "poly"}, False),
        (COMPUTE, SQUARED, {"shape": "diagonal", "sparse": True}, False),
        (replace(COMPUTE, reuse=False), SQUARED, {}, False),
        (replace(COMPUTE, budget=Budget(10**7)), SQUARED, {}, False),
    ],
)
def test_what_it_serves(compute, loss, settings, expected):
    serves = DirectHoldout.serves(compute, make_values(**settings).basis(), 10**6)
    assert (serves and DirectHoldout.takes(loss, 1)) == expected
