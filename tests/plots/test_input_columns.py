"""After preprocessing, the displays and the recipes still speak of the table's own columns."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.inspection import PartialDependenceDisplay
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder

from skfalkon import (
    AutoFalkonRegressor,
    FalkonRegressor,
    GradientKernelSearchCV,
    MetricDisplay,
    TableEncoder,
    WarpDisplay,
)


def searched(estimator, X, y, **params):
    """The candidate that was tuned wins, however few its steps."""
    params = {"refit": lambda results: list(results["gamma_shape"]).index("full")} | params
    search = GradientKernelSearchCV(estimator, gamma_shape="full", max_iter=8, cv=2, **params)
    return search.set_params(random_state=0).fit(X, y)


def bent(preprocessor, X, y):
    """A pipeline whose every column has a warp that is flat above the column's median."""
    encoded = clone(preprocessor).fit_transform(X, y)
    knots = (np.unique(np.quantile(column, [0, 0.5, 1], method="lower")) for column in encoded.T)
    warp = [(each, [0, 1, 1]) if len(each) == 3 else None for each in knots]
    return make_pipeline(preprocessor, FalkonRegressor(warp=warp)).fit(X, y)


def test_a_search_shows_the_metric_by_input_column(flats):
    search = searched(make_pipeline(TableEncoder(), FalkonRegressor()), *flats)
    outputs = pd.Series(search.best_estimator_[0].get_feature_names_out())
    sources = outputs.str.extract("(town_area|town|listed|floor)")[0]
    shares = pd.Series(search.feature_importances_).groupby(sources).sum()
    display = MetricDisplay.from_estimator(search)
    assert list(display.names) == list(shares.sort_values(ascending=False).index)
    assert_allclose(display.importances, shares[display.names])
    assert_allclose(np.diag(display.metric) / display.metric.trace(), display.importances)

    with pytest.raises(ValueError, match="takes 4 columns"):
        MetricDisplay.from_estimator(search, feature_names=outputs)
    renamed = MetricDisplay.from_estimator(search, feature_names=flats[0].columns.str.upper())
    assert list(renamed.names) == [name.upper() for name in display.names]


def test_entries_between_inputs():
    X = pd.DataFrame({"a": [1, 2, 4, 8], "b": [3, 1, 5, 2], "c": list("xyxy")})
    gamma = np.array([[9, -2, 0.3, -0.4], [-2, 8, 0, 0], [0.3, 0, 4, 0], [-0.4, 0, 0, 4]])
    model = make_pipeline(TableEncoder(), FalkonRegressor(gamma=gamma)).fit(X, [1, 2, 3, 4])
    display = MetricDisplay.from_estimator(model)
    assert_allclose(display.metric, [[9, -2, 0.25], [-2, 8, 0], [0.25, 0, 2]], atol=1e-6)
    assert_allclose(display.axes_[1].images[0].get_array(), display.metric)
    grey = ~display.axes_[1].images[1].get_array().mask
    assert np.argwhere(grey).tolist() == [[0, 2], [2, 0]]


def test_a_blend_shows_its_own_importances(flats, blend):
    display = MetricDisplay.from_estimator(blend)
    importances = pd.Series(blend.feature_importances_, flats[0].columns)
    assert list(display.names[:2]) == ["town_area", "town"]
    assert_allclose(display.importances, importances[display.names])
    assert_allclose(display.metric.trace(), 1)


@pytest.mark.parametrize("own_figure", [True, False])
def test_long_labels_neither_overlap_nor_crush_the_heat_map(own_figure):
    names = [f"{k} what the customer said of the $ price in $ " * 3 + str(k) for k in range(41)]
    display = MetricDisplay(importances=np.ones(41), metric=np.eye(41) + 0.1, names=names)
    ax = None if own_figure else Figure((11, 4.5), layout="constrained").subplots(ncols=2)
    bars, heat = display.plot(ax).axes_
    display.figure_.draw_without_rendering()
    for labels in bars.get_yticklabels(), heat.get_xticklabels():
        boxes = [label.get_window_extent() for label in labels]
        assert len({label.get_text() for label in labels}) == 41
        assert not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert (heat.bbox.size > 0.25 * display.figure_.bbox.size).all()


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (PCA(2), ["pca0", "pca1"]),
        (FunctionTransformer(np.asarray), ["x0", "x1"]),
        ("passthrough", ["a", "b"]),
    ],
)
def test_steps_that_mix_or_do_not_name_their_columns(step, names):
    X = pd.DataFrame({"a": [1, 2, 4, 8], "b": [3, 1, 5, 2]})
    model = make_pipeline(step, FalkonRegressor()).fit(X, [1, 2, 3, 4])
    assert sorted(MetricDisplay.from_estimator(model).names) == names


def test_the_words_of_sparse_text():
    model = make_pipeline(CountVectorizer(), FalkonRegressor())
    model.fit(["red red red fox", "fox", "old fox"], [1, 2, 3])
    assert list(MetricDisplay.from_estimator(model).names) == ["red", "old", "fox"]


def test_warps_are_in_the_units_of_the_input(flats):
    X, y = flats
    model = bent(TableEncoder(), X.assign(town_area=X["town_area"].map("${:,.2f}".format)), y)
    display = WarpDisplay.from_estimator(model)
    assert sorted(display.names) == ["floor", "listed", "town_area"]
    lines = {axes.get_xlabel(): axes.lines[0] for axes in display.axes_}
    for name, tolerance in ("town_area", 1e-6), ("listed", pd.Timedelta(seconds=1)):
        values, images = lines[name].get_data()
        found = pd.Series(values[[0, np.isclose(images, 1).argmax(), -1]])
        expected = X[name].sort_values().iloc[[0, 59, -1]].to_numpy()
        assert ((found - expected).abs() < tolerance).all()
        assert (images[0], images[-1]) == (0, 1)
    assert lines["town_area"].axes.get_xscale() == "log"


def test_scalers_are_undone_and_other_steps_are_marked(flats):
    X, y = flats[0].assign(rank=np.arange(120), age=np.arange(120) % 7), flats[1]
    preprocessor = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["town"]),
        ("drop", ["listed", "floor"]),
        (MinMaxScaler(), ["rank"]),
        (FunctionTransformer(np.log, feature_names_out="one-to-one"), ["town_area"]),
        remainder="passthrough",
    )
    display = WarpDisplay.from_estimator(bent(preprocessor, X, y))
    ends = {n: v[[0, -1]] for n, v in zip(display.names, display.values, strict=True)}
    assert ends.keys() == {"rank", "age", "town_area (encoded)"}
    assert_allclose([ends["rank"], ends["age"]], [[0, 119], [0, 6]], atol=1e-9)
    assert_allclose(ends["town_area (encoded)"], np.log(X["town_area"].agg(["min", "max"])))


def test_warps_of_a_search_and_of_a_plain_estimator(flats):
    X, y = flats
    model = TransformedTargetRegressor(make_pipeline(TableEncoder(), FalkonRegressor()))
    search = searched(model, X, y, learn=["gamma", "alpha", "warp"])
    assert WarpDisplay.from_estimator(search, max_features=1).names == ["town_area"]

    plain = FalkonRegressor(warp=[None, ([0, 1, 5], [2, 5, 6])]).fit(np.eye(2), [0, 1])
    display = WarpDisplay.from_estimator(plain, feature_names=["a", "b"], ax=Figure().subplots())
    assert display.names == ["b"]
    assert_allclose(display.images[0][0], np.interp(display.values[0], [0, 1, 5], [0, 0.75, 1]))


def test_a_blend_has_a_warp_for_each_model(blend):
    display = WarpDisplay.from_estimator(blend)
    assert display.names[0] == "town_area" and "town" not in display.names
    assert {len(axes.lines) for axes in display.axes_} == {len(blend.estimators_)}
    assert display.figure_.axes == list(display.axes_)


def test_mistakes(flats, blend):
    X, y = np.random.default_rng(0).random((20, 2)), np.arange(20)
    for unfitted in AutoFalkonRegressor(), make_pipeline(TableEncoder(), FalkonRegressor()):
        with pytest.raises(NotFittedError):
            WarpDisplay.from_estimator(unfitted)
    with pytest.raises(ValueError, match=r"no warps.*learn="):
        WarpDisplay.from_estimator(FalkonRegressor().fit(X, y))
    with pytest.raises(TypeError, match="Cannot display a Ridge"):
        WarpDisplay.from_estimator(Ridge().fit(X, y))
    with pytest.raises(ValueError, match="takes 4 columns"):
        WarpDisplay.from_estimator(blend, feature_names=["a"])
    with pytest.raises(ValueError, match="max_features"):
        WarpDisplay.from_estimator(blend, max_features=0)
    search = searched(FalkonRegressor(), X, y, refit=False)
    assert sorted(MetricDisplay.from_estimator(search).names) == ["x0", "x1"]
    assert sorted(MetricDisplay.from_estimator(search, feature_names=["a", "b"]).names) == [
        "a",
        "b",
    ]
    with pytest.raises(ValueError, match="refit=True"):
        WarpDisplay.from_estimator(search)


def test_partial_dependence_on_a_text_column(flats, blend):
    display = PartialDependenceDisplay.from_estimator(
        blend, flats[0], ["town"], categorical_features=["town"]
    )
    (result,) = display.pd_results
    assert list(result["grid_values"][0]) == ["Ayr", "Ely", "Rye"]
    assert_allclose(result["average"][0] - result["average"][0, 0], [0, 3, 0], atol=0.5)
