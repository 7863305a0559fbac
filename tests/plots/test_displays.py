import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfalkon import DescentDisplay, FalkonRegressor, GradientKernelSearchCV, MetricDisplay
from tests.reference import curve


@pytest.fixture(scope="module")
def search():
    X, y = curve(120)
    pipeline = make_pipeline(StandardScaler(), FalkonRegressor())
    search = GradientKernelSearchCV(pipeline, gamma_shape="full", max_iter=16, cv=2, random_state=0)
    return search.fit(pd.DataFrame(X, columns=["wave", "noise", "slope"]), y)


def test_descent(search):
    loss, alpha, scales = DescentDisplay.from_estimator(
        search, max_features=2, ax=Figure().subplots(3)
    ).axes_
    assert_allclose(loss.lines[0].get_ydata(), search.history_["objective"])
    assert_allclose(alpha.lines[0].get_ydata(), search.history_["alpha"])
    assert [line.get_label() for line in scales.lines] == ["wave", "slope"]


def test_metric(search):
    display = MetricDisplay.from_estimator(search, ax=Figure().subplots(2))
    bars, _ = display.axes_
    assert [label.get_text() for label in bars.get_yticklabels()] == ["wave", "slope", "noise"]
    assert_allclose(
        [bar.get_width() for bar in bars.patches], search.feature_importances_[[0, 2, 1]]
    )
    gamma = search.best_params_["falkonregressor__gamma"]
    assert_allclose(display.metric, gamma[[0, 2, 1]][:, [0, 2, 1]])


@pytest.mark.parametrize("own_figure", [True, False])
def test_a_diagonal_metric_is_not_drawn(own_figure):
    model = FalkonRegressor(gamma=[1.0, 3.0]).fit(np.eye(2), [0, 1])
    ax = None if own_figure else Figure().subplots(ncols=2)
    display = MetricDisplay.from_estimator(model, ax=ax)
    bars, heat = display.axes_
    assert_allclose([bar.get_width() for bar in bars.patches], [0.75, 0.25])
    assert not heat.get_visible() and not heat.images
    display.figure_.draw_without_rendering()
    assert (bars.get_position().width > 0.8) == own_figure


def test_mistakes(search, blend):
    with pytest.raises(
        TypeError, match="takes a fitted GradientKernelSearchCV, but got AutoFalkon"
    ):
        DescentDisplay.from_estimator(blend)
    with pytest.raises(NotFittedError):
        DescentDisplay.from_estimator(GradientKernelSearchCV(FalkonRegressor()))
    with pytest.raises(NotFittedError):
        MetricDisplay.from_estimator(GradientKernelSearchCV(FalkonRegressor()))
    with pytest.raises(ValueError, match="3 columns"):
        MetricDisplay.from_estimator(search, feature_names=["a"])
    with pytest.raises(ValueError, match="3 axes"):
        DescentDisplay.from_estimator(search, ax=Figure().subplots())
