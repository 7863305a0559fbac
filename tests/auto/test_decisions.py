"""The recipes for a size, the folds' consensus, and the blend's weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import nnls
from sklearn.metrics import get_scorer

from skfalkon import FalkonClassifier, FalkonRegressor
from skfalkon._auto.blend import best_on_simplex, blend_weights
from skfalkon._auto.reading import _enough_splits, splits_for
from skfalkon._auto.recipes import TableSize, recipes_for
from skfalkon._data.structure import Structure
from skfalkon._losses import SquaredLoss, TweedieLoss
from skfalkon._tuning.consensus import consensus
from skfalkon._tuning.neighbours import climb
from skfalkon._validation import Dataset, Scorer, Verdict
from tests.reference import curve


@pytest.mark.parametrize(
    ("size", "shapes", "loss"),
    [
        (TableSize(1000, 10, 30), ["diagonal", "full"], "squared_error"),
        (TableSize(1000, 20, 60, 2), ["diagonal", "diagonal"], "log_loss"),
        (TableSize(1000, 1, 1, 26), ["diagonal", "diagonal"], "squared_error"),
    ],
)
def test_recipes(size, shapes, loss):
    recipes = recipes_for(
        size, (FalkonClassifier if size.n_classes else FalkonRegressor)(random_state=3)
    )
    assert [(each.shape, each.model.loss) for each in recipes] == [(s, loss) for s in shapes]
    assert [each.model.random_state for each in recipes] == [3, 4][: len(shapes)]
    assert [each.squared_steps for each in recipes] == [False, loss == "log_loss"][: len(shapes)]


@pytest.mark.parametrize(
    ("size", "shape", "n_screened"),
    [
        (TableSize(10**5, 384, 384), "full", 64),
        (TableSize(30, 16, 16), "diagonal", 8),
        (TableSize(200, 50, 50), "diagonal", 40),
        (TableSize(10**5, 100, 3000), "diagonal", 64),
    ],
)
def test_recipes_for_wide_tables(size, shape, n_screened):
    recipes = recipes_for(size, FalkonRegressor(random_state=3))
    expected = [("untuned", None), ("diagonal", n_screened), (shape, n_screened)]
    expected += [("diagonal", 24)] * (n_screened == 64)
    assert [(each.shape, each.n_screened) for each in recipes] == expected


@pytest.mark.parametrize(
    ("n_rows", "n_splits"), [(30, 5), (1000, 5), (2000, 3), (4999, 2), (5000, 1), (10**5, 1)]
)
def test_a_thousand_rows_are_tested_or_else_all(n_rows, n_splits):
    splits = _enough_splits(Structure(n_rows), 0)
    assert len(splits) == n_splits
    assert len({row for _, test in splits for row in test}) >= min(n_rows, 1000)


def test_claims_that_are_zero_do_not_count_among_those():
    y = 1.0 * (np.arange(200_000) % 100 == 0)
    rows, kept = Dataset(len(y), X=np.arange(len(y))[:, None], y=y), np.ones(len(y), bool)
    for loss, expected in (SquaredLoss(), [20_000]), (TweedieLoss(1.5), [20_000] * 3):
        splits = splits_for(rows, kept, None, None, 0, loss)[1]
        assert [len(test) for _, test in splits] == pytest.approx(expected, abs=1)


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
    scorer = Scorer(Dataset(n_rows, X=None, y=y))
    predictions = (y + np.array(errors)[:, None] * noises)[:, :, None]
    assert blend_weights(scorer, predictions, np.arange(n_rows)) == pytest.approx(
        [expected, 1 - expected], abs=0.01
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_solver_finds_the_least_squares_blend_of_six_members_in_few_tries(seed):
    random, tried = np.random.default_rng(seed), []
    errors = random.standard_normal((6, 3)) @ random.standard_normal((3, 200))
    errors += np.arange(1, 7)[:, None] * random.standard_normal((6, 200))

    def merit(weights):
        tried.append(weights)
        return (-np.mean((weights @ errors) ** 2),)

    weights = best_on_simplex(merit, 6)
    # A heavy last equation makes the weights of non-negative least squares add up to 1.
    exact = nnls(np.r_[errors.T, np.full((1, 6), 1e5)], np.r_[np.zeros(200), 1e5])[0]
    assert np.min(tried) >= 0 and len(tried) < 600  # A grid in steps of 0.1 has 3003 points.
    assert_allclose(np.sum(tried, axis=1), 1)
    assert_allclose(weights, exact, atol=0.02)


def test_a_score_without_a_slope_steers_the_weights_and_the_loss_breaks_its_ties():
    """The second model is right on more rows, and the first is surer where both are right."""
    labels, right = np.arange(4000) % 2, np.arange(4000) % 10 > 0
    of_truth = np.array([np.where(right, 0.99, 0.4), np.full(4000, 0.55)])
    predictions = np.abs(np.stack([labels - of_truth, 1 - labels - of_truth], axis=2))
    scorer = Scorer(Dataset(4000, X=labels, y=labels), np.arange(2), get_scorer("accuracy"))
    # All rows are right up to a weight of 1/3 on the first model, and the loss falls until there.
    assert 0.31 < blend_weights(scorer, predictions, np.arange(4000))[0] < 0.34


@pytest.mark.parametrize(("gain", "place"), [(0.01, 6), (-0.01, -1), (-0.03, -6)])
def test_small_gains_are_not_followed_into_dearer_fits(gain, place):
    assert climb(lambda k: Verdict(gain * k - 1), Verdict(-1), 0.005, 0.02)[0] == place
