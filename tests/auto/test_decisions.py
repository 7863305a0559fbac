"""The recipes for a size, the folds' consensus, and the blend's weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skfalkon import FalkonRegressor
from skfalkon._auto.reading import _enough_splits
from skfalkon._auto.tuning.blend import blend_weights
from skfalkon._auto.tuning.consensus import consensus
from skfalkon._auto.tuning.recipes import Size, recipes_for
from skfalkon._auto.tuning.scores import HeldOut
from skfalkon._data.structure import Structure
from skfalkon._search.tuning.finish import Verdict, _climb
from tests.reference import curve


@pytest.mark.parametrize(
    ("size", "shapes", "loss"),
    [
        (Size(1000, 10, 30), ["diagonal", "full"], None),
        (Size(1000, 20, 60, 2), ["diagonal", "diagonal"], "log_loss"),
        (Size(1000, 1, 1, 26), ["diagonal", "diagonal"], "squared_error"),
        (Size(10**5, 384, 384, 2), ["untuned"], "squared_error"),
        (Size(30, 16, 16), ["untuned"], None),
        (Size(10**5, 100, 2000), ["untuned"], None),
    ],
)
def test_recipes(size, shapes, loss):
    assert recipes_for(size)[0].log_steps == (size == Size(1000, 20, 60, 2))
    assert [(each.shape, each.loss) for each in recipes_for(size)] == [(s, loss) for s in shapes]


@pytest.mark.parametrize(
    ("n_rows", "n_splits"), [(30, 5), (1000, 5), (2000, 3), (4999, 2), (5000, 1), (10**5, 1)]
)
def test_a_thousand_rows_are_tested_or_else_all(n_rows, n_splits):
    splits = _enough_splits(Structure(n_rows), 0)
    assert len(splits) == n_splits
    assert len({row for _, test in splits for row in test}) >= min(n_rows, 1000)


@pytest.mark.parametrize("gamma", [np.array([1.0, 0.0, 0.3]), np.eye(3) / 4 + 0.1], ids=str)
def test_the_consensus_is_the_same_model_in_the_final_encoding(gamma):
    X, y = curve(60)
    knots = np.sort(X[:, 0])[[0, 20, 30, 59]]
    values = {
        "alpha": 0.2,
        "gamma": gamma,
        "warp": [(knots, np.array([0, 0.1, 2, 2.5])), None, None],
    }
    final = X * [3, 2, 0.1] + 7
    # The second fold has the same map, but splits it otherwise between the warp and gamma.
    twice = np.array([0.5, 1, 1])
    other = {
        "alpha": 0.2,
        "gamma": gamma * (twice**2 if gamma.ndim == 1 else np.outer(twice, twice)),
        "warp": [(knots, 2 * values["warp"][0][1]), None, None],
    }
    carried = consensus([values, other], [(X, final)] * 2, 2)
    expected = FalkonRegressor(**values).fit(X, y).predict(X)
    assert_allclose(FalkonRegressor(**carried).fit(final, y).predict(final), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("n_rows", "errors", "expected"),
    [(5000, [1, 1], 0.5), (5000, [1, 2], 0.8), (5000, [1, 30], 1.0), (100, [1, 30], 0.75)],
)
def test_weights_follow_the_errors_and_few_rows_are_doubted(n_rows, errors, expected):
    y, *noises = np.random.default_rng(0).standard_normal((3, n_rows))
    held = HeldOut(None, np.arange(n_rows), y, None, None, None)
    predictions = (y + np.array(errors)[:, None] * noises)[:, :, None]
    assert blend_weights(held, predictions, held.rows) == pytest.approx(
        [expected, 1 - expected], abs=0.01
    )


@pytest.mark.parametrize(("gain", "place"), [(0.01, 6), (-0.01, -1), (-0.03, -6)])
def test_small_gains_are_not_followed_into_dearer_fits(gain, place):
    assert _climb(lambda k: Verdict(gain * k - 1), Verdict(-1), 0.005, 0.02)[0] == place
