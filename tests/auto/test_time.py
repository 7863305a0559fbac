"""Rows far from the training dates get a blend for that, the trend, and wider intervals."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, WarpDisplay
from skfalkon._auto import recipes
from skfalkon._auto.later import Horizon
from skfalkon._auto.later.stretches import Stretches
from skfalkon._auto.later.trend import trend_of
from skfalkon._auto.later.tuning import _apart
from skfalkon._validation import Dataset


@pytest.fixture(scope="module", autouse=True)
def few_steps():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "_METHOD", replace(recipes._METHOD, max_iter=12))
        yield


def rmse(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


def covered(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def sales(seed=0):
    """Two shops that share their dates, with a trend, a season and a level that wanders."""
    random = np.random.default_rng(seed)
    week, shop = np.arange(260).repeat(2), np.tile([0, 1], 260)
    dates = pd.Timestamp("2019-01-07") + pd.to_timedelta(7 * week, "D")
    wander = np.convolve(random.standard_normal(262), np.ones(3), "valid")[week]
    y = 100 + 0.5 * week + 15 * np.sin(week / 52.18 * 2 * np.pi) + 20 * shop + wander
    table = pd.DataFrame({"shop": np.array(["Ayr", "Ely"])[shop], "date": dates})
    return table, y + 0.5 * random.standard_normal(520)


TABLE, Y = sales()
PAST = np.random.default_rng(0).permutation(416)


@pytest.fixture(scope="module")
def model(few_steps):
    return AutoFalkonRegressor(random_state=0).fit(TABLE.iloc[PAST], Y[PAST])


def test_a_trend_goes_on_from_unsorted_rows(model):
    assert model.time_feature_ == "date"
    assert rmse(model.predict(TABLE[416:]), Y[416:]) < 3
    assert covered(model, TABLE[416:], Y[416:]) > 0.8


def test_each_model_has_weight_in_a_blend(model):
    assert (model.weights_ == 0).any() and (model.weights_ + model.later_weights_ > 0).all()
    assert_allclose([model.weights_.sum(), model.later_weights_.sum()], 1)
    assert 0.5 < model.later_score_ < model.best_score_
    assert f"{model.later_score_:.4g}" in model._repr_html_()
    assert WarpDisplay.from_estimator(model).names == ["date"]


def test_rows_among_the_dates_get_the_first_blend(model):
    encoded = model.encoder_.transform(rows := TABLE[:416])
    blend = model.weights_ @ [each.predict(encoded) for each in model.estimators_]
    assert_allclose(model.predict(rows), blend, rtol=1e-9)


def test_intervals_widen_with_the_distance_and_a_wild_date_stays_finite(model):
    dates = np.array(["2024-01-01", "2027-01-04", "2035-01-01", "9999-01-04"], "M8[s]")
    bounds = model.predict_interval(pd.DataFrame({"shop": "Ayr", "date": dates}))
    assert np.isfinite(bounds).all() and (np.diff(np.diff(bounds).ravel()) > 0).all()


def test_a_row_is_predicted_alike_alone_in_a_batch_and_after_saving(model):
    rows = TABLE.iloc[[5, 415, 416, 500, 7]].copy()
    rows.loc[7, "date"] = pd.NaT
    saved = pickle.loads(pickle.dumps(model))
    for method in ("predict", "predict_interval"):
        alone = [getattr(saved, method)(rows.iloc[[k]])[0] for k in range(5)]
        assert_allclose(alone, getattr(model, method)(rows), rtol=1e-6)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("params", [{"time_feature": None}, {"cv": 2}])
def test_one_blend_without_a_time_or_with_a_cv(params):
    model = AutoFalkonRegressor(random_state=0, **params).fit(TABLE[:100], Y[:100])
    assert model.time_feature_ is None and model.later_score_ == model.best_score_
    assert_array_equal(model.later_weights_, model.weights_)


def test_a_birth_date_gets_no_second_tuning():
    random = np.random.default_rng(0)
    age, size = random.uniform(20, 70, 300), random.standard_normal(300)
    table = pd.DataFrame({"born": pd.to_datetime((50 - age) * 3.15e7, unit="s"), "size": size})
    y = np.sin(age / 10) + size + 0.5 * random.standard_normal(300)
    assert AutoFalkonRegressor(random_state=0).fit(table, y).weights_.all()


@pytest.mark.parametrize(
    ("loss", "quantile", "level"), [("squared_error", None, 0), ("quantile", 0.9, 1.28)]
)
@pytest.mark.usefixtures("brief")
def test_a_year_can_be_the_time_of_several_targets(loss, quantile, level):
    random = np.random.default_rng(0)
    X = np.c_[random.standard_normal(240), np.arange(240) // 20 + 2000]
    truth = (X[:, [1]] - 2000) * [2, -1] + X[:, [0]]
    y = truth + random.standard_normal((240, 2))
    model = AutoFalkonRegressor(loss, quantile=quantile, time_feature=1, random_state=0)
    errors = model.fit(X[:180], y[:180]).predict(X[180:]) - truth[180:]
    assert model.time_feature_ == 1 and model.predict_interval(X[175:185]).shape == (10, 2, 2)
    assert_allclose(errors.mean(axis=0), level, atol=0.7)


DAYS = np.arange(250)


def forecast_error(table, y):
    table = table.assign(day=table.get("day", pd.to_datetime(DAYS + 19_000, unit="D")))
    noisy = y + np.random.default_rng(0).normal(0, 0.3, 250)
    model = AutoFalkonRegressor(random_state=0).fit(table[:200], noisy[:200])
    return rmse(model.predict(table[200:]), y[200:])


def test_a_level_that_has_shifted_stays():
    assert forecast_error(pd.DataFrame(index=DAYS), 5.0 * (DAYS > 175)) < 0.7


def test_a_column_that_has_just_begun_to_vary_keeps_its_effect():
    offer = (DAYS > 175) & (np.random.default_rng(1).random(250) < 0.5)
    assert forecast_error(pd.DataFrame({"offer": offer}), DAYS / 20 + 10 * offer) < 0.7


@pytest.mark.parametrize("wild", [0, 47_000])
def test_a_wild_training_date_does_not_spoil_the_trend(wild):
    days = pd.to_datetime(np.where(DAYS == 50, wild, DAYS + 19_000), unit="D")
    assert forecast_error(pd.DataFrame({"day": days}), DAYS / 20) < 0.4


@pytest.mark.usefixtures("brief")
def test_a_named_time_that_a_cv_overrides_gives_a_warning():
    with pytest.warns(UserWarning, match="time_feature='date' is not used"):
        AutoFalkonRegressor(time_feature="date", cv=2).fit(TABLE[:40], Y[:40])


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("rates", [100 * np.exp(DAYS / 150), 1 + 2 * DAYS], ids=["factor", "line"])
def test_counts_go_on_growing(rates):
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=250)})
    counts = np.random.default_rng(0).poisson(rates)
    model = AutoFalkonRegressor("poisson", random_state=0).fit(table[:200], counts[:200])
    assert model.predict(table[240:]).mean() == pytest.approx(rates[240:].mean(), rel=0.08)


@pytest.mark.usefixtures("brief")
def test_the_odds_of_a_class_go_on_rising():
    random = np.random.default_rng(0)
    days, size = np.arange(4000), random.standard_normal(4000)
    table = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "size": size})
    truth = expit(days / 700 - 4 + size)
    model = AutoFalkonClassifier(random_state=0)
    model.fit(table[:3000], (random.random(4000) < truth)[:3000])
    probabilities = model.predict_proba(table[3600:])
    assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities[:, 1].mean() == pytest.approx(truth[3600:].mean(), abs=0.07)


@pytest.mark.parametrize(
    ("asked", "message"),
    [("when", "no column of X"), (2, "no column of X"), ("shop", "read as a category")],
)
def test_a_column_that_cannot_be_the_time_is_refused(asked, message):
    with pytest.raises(ValueError, match=message):
        AutoFalkonRegressor(time_feature=asked).fit(TABLE, Y)


def test_too_few_times_are_refused_if_they_were_asked_for():
    with pytest.raises(ValueError, match="only 3 stretches"):
        AutoFalkonRegressor(time_feature=0).fit(np.arange(30)[:, None] % 3, Y[:30])


TIMES = np.linspace(0, 1, 1000)


@pytest.mark.parametrize(
    ("signal", "slope"),
    [
        (3 * TIMES, 3),
        (3 * TIMES.clip(max=0.5), 0),
        (3 * (TIMES > 0.3), 0),
        (0 * TIMES, 0),
        (9 * TIMES**2, 18),
    ],
    ids=["steady", "stopped", "a step", "none", "speeding up"],
)
def test_a_slope_is_kept_as_far_as_it_has_held(signal, slope):
    other, noise = np.random.default_rng(0).standard_normal((2, 1000))
    y, stretches = (signal + abs(other) + 0.3 * noise)[:, None], np.arange(1000) // 40
    X = np.c_[TIMES, other, np.floor(10 * TIMES)]  # The last column is a second clock.
    assert_allclose(
        trend_of(X, y, np.ones(1000), 0, stretches, "identity").slope, slope, 0.1, atol=0.3
    )


@pytest.mark.parametrize("n_on_a_date", [1, 5])
def test_the_share_of_the_later_blend(n_on_a_date):
    times = np.r_[0:400, 500:1000].repeat(n_on_a_date) / 1.0
    rows = Dataset(len(times), X=times[:, None], y=times)
    horizon = Horizon.of(rows, times[:, None], 0, (times // 40).astype(int), "identity")
    distance, ramp = horizon.share
    assert_array_equal(ramp(distance(times)), 0)
    assert_array_equal(ramp(distance(np.array([-10.0, 410, 450, 1010]))), 1)
    passing = ramp(distance(np.linspace(999, 1005, 100)))
    assert np.diff(passing).min() >= 0 and np.diff(passing).max() < 0.1


def test_splits_of_stretches_test_on_their_last_ones_and_leave_later_ones_out():
    numbers = np.r_[np.arange(100) // 4, -1]
    for train, test in (splits := Stretches(numbers).splits(3)):
        assert numbers[train].max() < numbers[test].max() and 100 in train
        assert set(numbers[train]).isdisjoint(numbers[test])
    assert [numbers[test].max() for _, test in splits] == [24, 20, 16]


@pytest.mark.parametrize("groups", [np.arange(120) % 12, np.arange(120) // 7])
def test_groups_stay_whole_in_them(groups):
    split, table = (np.arange(100), np.arange(100, 120)), Dataset(120, groups=groups, X=0, y=0)
    train, test = _apart(table, split, np.random.default_rng(0))
    assert len(train) > 60 and len(test) > 4 and set(groups[train]).isdisjoint(groups[test])


@pytest.mark.usefixtures("brief")
def test_the_intervals_of_growing_amounts_grow_with_them():
    table = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=250).repeat(2)})
    amounts = np.random.default_rng(0).gamma(8, np.exp(np.arange(500) / 150))
    model = AutoFalkonRegressor("gamma", random_state=0).fit(table[:400], amounts[:400])
    lower, upper = model.predict_interval(table[400:]).T
    assert np.mean((lower <= amounts[400:]) & (amounts[400:] <= upper)) > 0.8
    # The central 90% of this distribution spans 1.15 times its mean.
    assert np.min((upper - lower) / model.predict(table[400:])) > 0.8 * 1.15
