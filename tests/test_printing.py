"""What a terminal and a notebook show of a model."""

import html

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.utils._pprint import _EstimatorPrettyPrinter

from skfalkon import (
    AutoFalkonClassifier,
    FalkonRegressor,
    GradientKernelSearchCV,
    TableEncoder,
)
from tests.reference import curve

X, y = curve(40)


def test_big_parameters_are_printed_by_their_size():
    schema = TableEncoder().fit(X).schema_
    model = FalkonRegressor(gamma=np.eye(30), warp=[(np.arange(9), np.arange(9))] * 30)
    short = "FalkonRegressor(gamma=<array of shape (30, 30)>, warp=<list of 30>)"
    assert repr(model) == short
    assert repr(TableEncoder(schema=schema)) == "TableEncoder(schema=<dict>)"
    assert model.gamma.shape == (30, 30)
    assert repr(FalkonRegressor(gamma=[1, 2])) == "FalkonRegressor(gamma=[1, 2])"


def test_a_pipeline_prints_as_scikit_learn_would_have_it_without_the_package():
    model = FalkonRegressor(0.3, kernel="laplacian", n_centers=100, memory_limit="1GB", tol=0.01)
    text = repr(make_pipeline(TableEncoder(), model))
    assert "n_centers=100" in text and max(map(len, text.splitlines())) <= 80
    assert len(repr(make_pipeline(model.set_params(gamma=np.eye(30))))) < 2000
    assert not any(
        "skfalkon" in each.__module__ for each in _EstimatorPrettyPrinter._dispatch.values()
    )


def test_a_blend_shows_its_recipes_without_computing_importances():
    model = AutoFalkonClassifier(cv=2, max_time=0.5, random_state=0)
    assert model._repr_mimebundle_()["text/plain"] == repr(model)
    shown = model.fit(pd.DataFrame(X), y > 0)._repr_mimebundle_()
    assert shown["text/html"] == model._repr_html_()
    for text in shown.values():
        assert f"neg_log_loss: {model.best_score_:.4g}" in text and len(text) < 2000
        assert all(recipe in text for recipe in model.cv_results_["recipe"])
        assert all(f"{weight:.2f}" in text for weight in model.weights_)
    assert "feature_importances_" not in vars(model)
    with config_context(display="text"):
        assert list(model._repr_mimebundle_()) == ["text/plain"]
        assert not hasattr(model, "_repr_html_")


@pytest.mark.parametrize(
    ("params", "metric"),
    [({}, "r2"), ({"scoring": {"a": "r2", "b<c": "explained_variance"}, "refit": "b<c"}, "b<c")],
)
def test_a_search_shows_its_winner(params, metric):
    grid = {"nu": [0.5, 1.5, 2.5]}
    search = GradientKernelSearchCV(
        FalkonRegressor(), grid, gamma_shape="isotropic", max_iter=1, cv=2, **params
    )
    shown = search.fit(X, y)._repr_mimebundle_()
    headline = f"{metric}: {search.best_score_:.4g}. Best of 6: nu={search.best_params_['nu']}"
    assert headline in shown["text/plain"] and html.escape(headline) in shown["text/html"]
    assert len(shown["text/plain"].splitlines()) == len(repr(search).splitlines()) + 7
