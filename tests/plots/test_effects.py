"""How the prediction moves with each column, in that column's units."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from skfalkon import EffectDisplay, FalkonClassifier, FalkonRegressor, TableEncoder


def fitted(X, y, model=FalkonRegressor, **params):
    return make_pipeline(TableEncoder(**params), model(1e-3, random_state=0)).fit(X, y)


def test_a_point_is_the_mean_prediction_with_that_cell(flats, blend):
    X = flats[0][:64]  # These are all averaged, four times over.
    display = EffectDisplay.from_estimator(blend, X)
    assert display.names[:2] == ["town_area", "town"]
    panels = dict(
        zip(display.names, zip(display.values, display.predictions, strict=True), strict=True)
    )
    for name in "town_area", "town", "floor":
        values, means = panels[name]
        expected = [blend.predict(X.assign(**{name: value})).mean() for value in values[-3:]]
        assert_allclose(means[-3:, 0], expected, 1e-4)
    assert panels["town"][0][-1] == "Ely"
    assert_array_equal(panels["floor"][0], [*range(8), np.nan])
    assert (
        X["listed"].min() <= panels["listed"][0][0] < panels["listed"][0][-1] <= X["listed"].max()
    )
    (strip,) = display.axes_[display.names.index("floor")].child_axes
    assert strip.lines[0].get_ydata() == panels["floor"][1][-1]


def test_a_date_shows_its_course_apart_from_the_cycles_that_matter():
    hours = np.sort(np.random.default_rng(0).choice(24 * 140, 900, replace=False))
    X = pd.DataFrame({"when": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h")})
    model = fitted(X, hours / hours.max() + 3 * (hours // 24 % 7 > 4))
    display = EffectDisplay.from_estimator(model, X.astype(str))
    assert [axes.get_title() for axes in display.axes_] == ["when", "when (weekday)"]
    (dates, days), (course, by_day) = display.values, display.predictions
    assert_allclose(
        course[:, 0],
        (dates - X["when"][0].to_numpy()) / np.timedelta64(140, "D") + 6 / 7,
        atol=0.15,
    )
    assert days[by_day[:, 0] > 2].tolist() == ["Sat", "Sun"]


def test_columns_are_read_as_the_model_reads_them():
    n = np.arange(120)
    price, wait = [f"${k**2:,}" for k in n], pd.to_timedelta(n % 9, "D")
    X = pd.DataFrame({"price": price, "zip": n % 15, "wait": wait, "new": n % 2 == 0})
    model = fitted(X, np.sin(n), categorical_features=["zip"])
    display = EffectDisplay.from_estimator(model, X, features=["price", 1, "wait", "new"])
    prices, codes, days, flags = display.values
    assert set(prices) < set(n**2) and len(codes) == 12 and set(flags) == {"False", "True"}
    assert_array_equal(days, range(9))
    assert display.notes == ["", "12 commonest of 15", "days", ""]


@pytest.mark.parametrize("container", ["polars", "array", "other order"])
def test_any_container_gives_the_same_picture(flats, blend, container):
    X = flats[0]
    if container == "polars":
        other = pytest.importorskip("polars").DataFrame({name: X[name].to_numpy() for name in X})
    else:
        other = X.to_numpy() if container == "array" else X.iloc[:, ::-1].assign(more=1)
    given, expected = (EffectDisplay.from_estimator(blend, each, features=0) for each in (other, X))
    assert_allclose(given.predictions, expected.predictions, 1e-5)


def test_classes_and_the_users_text():
    X = pd.DataFrame({"$a_^$": np.arange(60), "band": ["$1_^$", "$2"] * 30})
    labels = np.array(["$x_^$", "y", "z"])
    two = EffectDisplay.from_estimator(fitted(X, labels[X.index // 30], FalkonClassifier), X)
    assert two.axes_[0].get_ylabel() == "probability of y"
    assert two.predictions[0][0, 0] < 0.2 and two.predictions[0][-1, 0] > 0.8
    three = EffectDisplay.from_estimator(fitted(X, labels[X.index // 20], FalkonClassifier), X)
    assert three.predictions[0].argmax(axis=1)[[0, -1]].tolist() == [0, 2]
    assert len(three.figure_.legends[0].texts) == 3
    three.figure_.draw_without_rendering()  # As formulas, the names would not parse.


def test_a_plain_estimator_with_two_targets():
    X = np.random.default_rng(0).random((128, 2))
    model = FalkonRegressor(1e-6, kernel="linear").fit(X, X @ [[2, -1], [0, 3]])
    display = EffectDisplay.from_estimator(model, X, features="x0", ax=Figure().subplots())
    assert display.labels == ["target 0", "target 1"]
    assert_allclose(np.polyfit(display.values[0], display.predictions[0], 1)[0], [2, -1], 1e-3)


def test_mistakes(flats, blend):
    X = flats[0]
    with pytest.raises(ValueError, match=r"one or more of the names \['town'"):
        EffectDisplay.from_estimator(blend, X, features=["size"])
    with pytest.raises(ValueError, match=r"X lacks \['floor'\]"):
        EffectDisplay.from_estimator(blend, X.rename(columns={"floor": "level"}))
    with pytest.raises(TypeError, match="toarray"):
        EffectDisplay.from_estimator(blend, sp.eye_array(4))
    with pytest.raises(ValueError, match="max_features"):
        EffectDisplay.from_estimator(blend, X, max_features=0)
