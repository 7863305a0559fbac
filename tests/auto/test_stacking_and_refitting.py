"""`oof_predictions_`, and fits with the `tuning_` of an earlier one."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import d2_pinball_score, log_loss, make_scorer, r2_score
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, FalkonRegressor
from skfalkon._auto import growth
from skfalkon._auto.recipes import TableSize, recipe_of
from skfalkon._auto.training import Trainer
from tests.auto.tables import flats
from tests.auto.test_estimators import ONCE
from tests.reference import assert_close, curve

brief = pytest.mark.usefixtures("brief")
TABLE, RENT = flats(200)
NEW, NEW_RENT = flats(500, 1)


@pytest.fixture(scope="module")
def tuned():
    return AutoFalkonRegressor(cv=2, random_state=0).fit(TABLE, RENT)


def test_the_out_of_fold_predictions_are_those_that_were_scored(tuned):
    halves = zip(*(np.split(each, 2) for each in (RENT, tuned.oof_predictions_)), strict=True)
    assert np.mean([r2_score(*half) for half in halves]) == pytest.approx(tuned.best_score_)


@brief
def test_they_are_probabilities_in_the_given_rows_places_and_nan_where_none_was_tested():
    labels, weights = np.digitize(RENT, [500, 800]), 1.0 * (np.arange(200) % 7 > 0)
    model = AutoFalkonClassifier(**ONCE).fit(TABLE, labels, weights)
    (_, test), held_out = next(ONCE["cv"].split(TABLE)), model.oof_predictions_
    test = np.sort(test[weights[test] > 0])
    assert_array_equal(np.flatnonzero(~np.isnan(held_out).all(axis=1)), test)
    assert log_loss(labels[test], held_out[test]) == pytest.approx(-model.best_score_)


@brief
def test_they_cannot_know_their_own_targets():
    noise = np.random.default_rng(0).standard_normal((200, 2))
    table = TABLE.assign(name=[f"n{i % 90}" for i in range(200)])
    cv = ShuffleSplit(3, test_size=0.5, random_state=0)
    held_out = AutoFalkonRegressor(cv=cv, random_state=0).fit(table, noise).oof_predictions_
    tested = ~np.isnan(held_out[:, 0])
    assert held_out.shape == (200, 2) and r2_score(noise[tested], held_out[tested]) < 0.03


def test_a_refit_tunes_nothing_and_gives_the_same_model(tuned, monkeypatch):
    monkeypatch.delattr(Trainer, "run")
    model = pickle.loads(pickle.dumps(clone(AutoFalkonRegressor(tuning=tuned.tuning_))))
    assert repr(model) == "AutoFalkonRegressor(tuning=<dict>)"
    model.fit(TABLE, RENT)
    assert_close(model.predict(NEW), tuned.predict(NEW), 1e-4)
    assert_close(model.predict_interval(NEW), tuned.predict_interval(NEW), 1e-4)
    assert model.best_score_ == tuned.best_score_
    again = clone(tuned).set_params(tuning=model.tuning_).fit(TABLE, RENT)
    assert_array_equal(again.predict(NEW), model.predict(NEW))
    with pytest.raises(AttributeError, match=r"fitted with a tuning.*cv=5"):
        _ = model.oof_predictions_


def test_a_tuning_survives_skops(tuned):
    io = pytest.importorskip("skops.io")
    saved = io.dumps(tuned.tuning_)
    model = AutoFalkonRegressor(tuning=io.loads(saved, trusted=io.get_untrusted_types(data=saved)))
    assert_close(model.fit(TABLE, RENT).predict(NEW), tuned.predict(NEW), 1e-4)


def test_a_warp_stays_at_its_place_in_the_inputs_units(tuned):
    """The rent jumps at an area of 80, which other rows encode as another number."""
    table, rent = flats(900, 2)
    large = table["area"].str[:-3].astype(float) > 65
    model = AutoFalkonRegressor(tuning=tuned.tuning_).fit(table[large], rent[large])
    probes = TABLE[:5].assign(area=[f"{area} m2" for area in (70, 78, 82, 90, 110)])
    before, now = (
        np.interp(each.encoder_.transform(probes)[:, 0], *each.estimators_[0].warp_[0])
        for each in (tuned, model)
    )
    assert_allclose(now, before, atol=1e-3)
    tested = NEW["area"].str[:-3].astype(float) > 65
    assert model.score(NEW[tested], NEW_RENT[tested]) > 0.98


@brief
def test_the_penalty_follows_the_units_of_the_weights_and_of_the_amounts():
    X, y = curve(120)
    first = AutoFalkonRegressor("tweedie", power=1.2, **ONCE).fit(X, np.exp(y))
    model = AutoFalkonRegressor(tuning=first.tuning_).fit(X, 1000 * np.exp(y), np.full(120, 50.0))
    assert_close(model.predict(X), 1000 * first.predict(X), 1e-2)
    with pytest.raises(ValueError, match=r"another spread\. Use tuning=None"):
        model.predict_interval(X)


@brief
def test_a_classifier_keeps_its_class_weights_and_its_threshold():
    first = AutoFalkonClassifier(class_weight="balanced", scoring="f1", **ONCE)
    first.fit(TABLE, RENT > 900)
    model = AutoFalkonClassifier(tuning=first.tuning_).fit(TABLE, RENT > 900)
    assert model.threshold_ == first.threshold_ is not None
    assert_close(model.predict_proba(NEW), first.predict_proba(NEW), 1e-2)
    assert "Held-out f1" in model._repr_mimebundle_()["text/plain"]
    with pytest.raises(
        ValueError, match=r"for the classes \[False, True\], but y has \['a', 'b'\]"
    ):
        model.fit(TABLE, np.where(RENT > 900, "a", "b"))


@brief
@pytest.mark.parametrize("kind", ["quantile", "sparse", "in time order"])
def test_other_kinds_of_fit_come_back_too(kind):
    X, y = curve(120)
    X = (
        sp.csr_array(X.clip(0))
        if kind == "sparse"
        else pd.DataFrame(X).assign(a=[*"abcdefghij"] * 12)
    )
    params = {
        "quantile": ONCE | {"loss": "quantile", "quantile": 0.9},
        "sparse": ONCE,
        "in time order": {"cv": TimeSeriesSplit(2)},
    }
    first = AutoFalkonRegressor(**params[kind]).fit(X, y)
    model = AutoFalkonRegressor(tuning=first.tuning_).fit(X, y)
    assert_close(model.predict(X), first.predict(X), 1e-2)


@brief
def test_next_years_table_gets_its_own_trend_and_last_date():
    days = np.arange(420)
    table = pd.DataFrame({"day": pd.Timestamp("2022-01-01") + pd.to_timedelta(days, "D")})
    wander = np.convolve(np.random.default_rng(0).standard_normal(424), np.ones(5), "valid")
    y = 0.5 * days + 20 * (days % 7 == 0) + wander
    first = AutoFalkonRegressor(random_state=0).fit(table[:200], y[:200])
    model = AutoFalkonRegressor(tuning=first.tuning_)
    assert_close(model.fit(table[:200], y[:200]).predict(table), first.predict(table), 1e-3)
    assert model.fit(table[:380], y[:380]).time_feature_ == "day"
    assert np.abs(model.predict(table[380:]) - y[380:]).mean() < 5
    one_day = table[:20].assign(day=table["day"][0], unused=range(20))
    first = AutoFalkonRegressor(random_state=0).fit(
        table[:200].assign(unused=days[:200] % 20), y[:200]
    )
    model = AutoFalkonRegressor(tuning=first.tuning_).fit(one_day, y[:20])
    assert model.time_feature_ is None and np.isfinite(model.predict(one_day)).all()


def test_what_does_not_suit_a_tuning_is_refused_with_a_remedy(tuned):
    tuning, model = tuned.tuning_, AutoFalkonRegressor(tuning=tuned.tuning_)
    cases = [
        (model, TABLE.drop(columns="luck"), RENT, r"The tuning is for the columns.*tuning=None"),
        (model, TABLE, np.c_[RENT, RENT], r"for 1 target\(s\), but y has 2"),
        (AutoFalkonRegressor("poisson", tuning=tuning), TABLE, RENT, "Leave loss out"),
        (AutoFalkonRegressor(scoring="r2", tuning=tuning), TABLE, RENT, "Leave scoring out"),
        (AutoFalkonClassifier(tuning=tuning), TABLE, RENT > 700, "a fitted AutoFalkonClassifier"),
        (AutoFalkonRegressor(tuning={"alpha": 1}), TABLE, RENT, "must be the tuning_ of"),
        (AutoFalkonRegressor(tuning=tuning | {"format": 99}), TABLE, RENT, "later release"),
    ]
    for estimator, X, y, message in cases:
        with pytest.raises(ValueError, match=message):
            estimator.fit(X, y)
    assert AutoFalkonRegressor("squared_error", tuning=tuning).fit(TABLE, RENT).best_score_ > 0.9


@pytest.mark.parametrize(
    ("tried", "n_trained", "n_rows", "seconds", "expected"),
    [
        (1000, 10_000, 40_000, np.inf, 2000),
        (400, 400, 500, np.inf, "all"),
        ("all", 10_000, 40_000, np.inf, "all"),
        ("all", 10_000, 2_000_000, np.inf, 12_000),
        ("all", 10_000, 40_000, 1e-3, 200),
    ],
)
def test_more_rows_get_more_centres_if_those_are_affordable(
    tried, n_trained, n_rows, seconds, expected
):
    model = FalkonRegressor(n_centers=tried, device="cpu", memory_limit="16GB")
    recipe = recipe_of(TableSize(n_rows, 8, 8), model, "matern")
    assert growth.Capacity(n_rows, 8).last_centers(recipe, n_trained, seconds) == expected


@brief
def test_intervals_are_wide_at_the_same_inputs_after_a_refit():
    def rows(n_rows, least):
        X = np.random.default_rng(n_rows).uniform([least, -2], [10, 2], (n_rows, 2))
        noise = np.random.default_rng(0).normal(0, np.where(X[:, 0] > 5, 2, 0.2))
        return X, 5 * X[:, 1] + noise

    first = AutoFalkonRegressor(cv=2, random_state=0).fit(*rows(300, 0))
    model, new = AutoFalkonRegressor(tuning=first.tuning_).fit(*rows(301, 4)), rows(200, 4)[0]
    before, now = (np.diff(each.predict_interval(new)) for each in (first, model))
    assert np.median(abs(now / before - 1)) < 0.1


def test_columns_that_have_outgrown_the_tuning_are_named(tuned):
    model = AutoFalkonRegressor(tuning=tuned.tuning_)
    with pytest.warns(UserWarning, match=r"'country' varies, but is dropped.*without the earlier"):
        model.fit(TABLE.assign(country=["UK", "FR"] * 100), RENT)
    with pytest.warns(UserWarning, match=r"'town' has the levels \['Bath', 'Hull'\], which its"):
        model.fit(TABLE.assign(town=["Ayr", "Ely", "Bath", "Hull"] * 50), RENT)


@brief
def test_scorers_differ_by_their_options_and_not_by_their_addresses():
    high, low = (make_scorer(d2_pinball_score, alpha=alpha) for alpha in (0.9, 0.1))
    first = AutoFalkonRegressor(scoring=high, **ONCE).fit(TABLE[:40], RENT[:40])
    model = clone(first).set_params(tuning=first.tuning_).fit(TABLE[:40], RENT[:40])
    with pytest.raises(ValueError, match=r"alpha=0\.1\) differs from .*alpha=0\.9"):
        model.set_params(scoring=low).fit(TABLE, RENT)


@brief
def test_a_weighted_class_may_be_missing():
    labels = np.digitize(RENT, [500, 800])
    first = AutoFalkonClassifier(class_weight={2: 5}, **ONCE).fit(TABLE, labels)
    model = AutoFalkonClassifier(tuning=first.tuning_).fit(TABLE[labels < 2], labels[labels < 2])
    assert model.classes_.tolist() == [0, 1]
