"""`AutoFalkonRegressor` encodes, tunes, blends and scores by its own loss."""

import numpy as np
import pytest
from sklearn.metrics import d2_absolute_error_score, d2_pinball_score, d2_tweedie_score

from skfalkon import AutoFalkonRegressor, FalkonRegressor
from skfalkon._estimators.input import Measure, loss_of
from tests.auto.tables import flats
from tests.auto.test_estimators import ONCE

TABLE, RENT = flats(300)
NEW, NEW_RENT = flats(1000, 1)


def test_wild_targets_spoil_neither_the_tuning_nor_the_encoding():
    streets = [f"s{i % 40}" for i in range(1000)]
    spoiled = np.where(np.arange(300) % 41, RENT, 100 * RENT)
    model = AutoFalkonRegressor("absolute_error", **ONCE)
    model.fit(TABLE.assign(street=streets[:300]), spoiled)
    assert np.median(abs(model.predict(NEW.assign(street=streets)) - NEW_RENT)) < 18


@pytest.mark.usefixtures("brief")
def test_a_quantile():
    model = AutoFalkonRegressor("quantile", quantile=0.2, **ONCE).fit(TABLE, RENT)
    assert 0.12 < np.mean(model.predict(NEW) > NEW_RENT) < 0.35
    expected = d2_pinball_score(NEW_RENT, model.predict(NEW), alpha=0.2)
    assert model.best_score_ == pytest.approx(expected, abs=0.08)


@pytest.mark.usefixtures("brief")
def test_the_last_fits_may_take_more_iterations_than_the_trials(monkeypatch):
    hurried = FalkonRegressor(loss="absolute_error", max_iter=3)
    monkeypatch.setattr(AutoFalkonRegressor, "_model", lambda self, aim: hurried)
    model = AutoFalkonRegressor("absolute_error", **ONCE).fit(TABLE[:80], RENT[:80])
    assert min(member.n_iter_ for member in model.estimators_) > 3


@pytest.mark.usefixtures("brief")
def test_counts_and_their_bounds_are_never_negative():
    counts = np.random.default_rng(0).poisson(np.exp(RENT / 150 - 5))
    model = AutoFalkonRegressor("poisson", **ONCE).fit(TABLE, counts)
    assert model.predict(NEW).min() > 0 and model.predict_interval(NEW).min() == 0
    assert d2_tweedie_score(np.exp(NEW_RENT / 150 - 5), model.predict(NEW), power=1) > 0.8
    with pytest.raises(ValueError, match="never negative, but y goes down to -1"):
        model.fit(TABLE, counts - 1)


@pytest.mark.usefixtures("brief")
def test_the_quantile_is_neither_guessed_nor_ignored_in_silence():
    with pytest.raises(ValueError, match=r"loss='quantile' needs .* quantile=0\.9"):
        AutoFalkonRegressor("quantile").fit(TABLE, RENT)
    with pytest.warns(UserWarning, match=r"quantile=0\.9 has no effect"):
        AutoFalkonRegressor(quantile=0.9, **ONCE).fit(TABLE[:20], RENT[:20])


@pytest.mark.parametrize(
    ("loss", "score", "options"),
    [
        ("absolute_error", d2_absolute_error_score, {}),
        ("huber", d2_absolute_error_score, {}),
        ("quantile", d2_pinball_score, {"alpha": 0.7}),
        ("poisson", d2_tweedie_score, {"power": 1}),
        ("tweedie", d2_tweedie_score, {"power": 1.5}),
        ("gamma", d2_tweedie_score, {"power": 2}),
    ],
)
def test_the_scores_are_scikit_learns(loss, score, options):
    measure, weights = (
        Measure(loss_of(FalkonRegressor(loss=loss, quantile=0.7))),
        np.arange(300) % 3,
    )
    predicted = (RENT + NEW_RENT[:300]) / 2
    expected = score(RENT.repeat(weights), predicted.repeat(weights), **options)
    assert measure.score(RENT, predicted, weights) == pytest.approx(expected, abs=1e-4)
