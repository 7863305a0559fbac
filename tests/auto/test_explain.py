"""Shapley values of the input columns."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, FalkonRegressor, TableEncoder
from skfalkon._auto.explaining import shapley
from skfalkon._auto.explaining.background import pool_of, representatives
from skfalkon._tables import KnownTargets, Separable
from tests.auto.tables import flats
from tests.saved.test_frozen import opened
from tests.tables.test_text import reviews

pytestmark = pytest.mark.usefixtures("brief")
SPLIT = [(np.arange(40), np.arange(40, 64))]


def exact(predict, mix, n_inputs):
    """By the definition. `mix` gives the background with the marked inputs from the row."""
    sets = (np.arange(2**n_inputs)[:, None] >> np.arange(n_inputs) & 1).astype(bool)
    worth = np.mean(np.split(predict(mix(sets)), len(sets)), axis=1)
    return np.array(
        [
            sum(
                (worth[s + 2**j] - worth[s]) / math.comb(n_inputs - 1, sets[s].sum()) / n_inputs
                for s in np.flatnonzero(~sets[:, j])
            )
            for j in range(n_inputs)
        ]
    )


def distance(values, expected):
    return np.linalg.norm(values - expected) / np.linalg.norm(expected)


def assert_adds_up(model, X):
    result, predict = model.explain(X), getattr(model, "predict_proba", model.predict)
    assert_allclose(result.base_values + result.values.sum(axis=1), predict(X), 1e-10, 1e-10)
    return result


@pytest.mark.parametrize("task", ["number", "targets", "classes", "recalled"])
def test_values_are_near_the_exact_ones_of_raw_rows(task):
    """The 64 training rows are the whole background, four times over."""
    X, y = flats(70)
    X = X.assign(floor=np.arange(70) % 4)
    y = y * (1 + X["floor"].to_numpy()) / 1000
    y = {"targets": np.c_[y, y**2], "classes": np.digitize(y, [1, 2])}.get(task, y)
    train = np.r_[0:48, 0:16] if task == "recalled" else np.arange(64)
    model = AutoFalkonClassifier() if task == "classes" else AutoFalkonRegressor()
    model.set_params(cv=2, random_state=0).fit(table := X.iloc[train], y[train])
    assert (model._recall is not None) == (task == "recalled")
    predict, rows = getattr(model, "predict_proba", model.predict), X.iloc[[3, 66, 67]]

    def mixer(row):
        return lambda sets: pd.concat(table.assign(**row[own]) for own in sets)

    result = assert_adds_up(model, rows)
    expected = np.array([exact(predict, mixer(row), 5) for _, row in rows.iterrows()])
    assert result.values.shape == (3, 5, *predict(rows).shape[1:])
    assert distance(result.values, expected) < 0.05
    assert_allclose(result.base_values[0], predict(table).mean(axis=0), 1e-5)
    assert not result.values[:, 3].any()


@pytest.mark.parametrize(("tangled", "tries_all_sets"), [(0.3, False), (3, True)])
def test_eight_columns_that_act_together_get_enough_walks(tangled, tries_all_sets):
    background = np.random.default_rng(0).standard_normal((260, 9))
    rows, background = np.split(background, [4])

    def predict(X):
        return tangled * np.sin(X[:, :8].sum(axis=1, keepdims=True)) + X[:, [0]] / 5

    def mixer(row):
        return lambda sets: np.vstack(np.where(sets[:, None], row, background))

    expected = np.array([exact(predict, mixer(row), 9) for row in rows])
    once = shapley.Walks(predict, predict, background, np.arange(9), np.arange(9) < 8)
    sized = once.sized(1)
    few, enough = (distance(each.values(rows, predict(rows)), expected) for each in (once, sized))
    assert (sized.n_rounds == 0) == tries_all_sets
    assert enough < (1e-12 if tries_all_sets else 0.05) and few > 0.05


def test_twenty_columns_take_few_predictions_and_are_exact_for_pairs():
    background, counted = np.random.default_rng(0).standard_normal((256, 20)), []

    def predict(X):
        counted.append(len(X))
        return X[:, [0]] * X[:, [1]] + X[:, [2]]

    walks = shapley.Walks(predict, predict, background, np.arange(20), np.ones(20, bool))
    walks = walks.sized(12_000)
    values = walks.values(np.ones((1, 20)), np.array([[2.0]]))[0, :, 0]
    a, b, c = walks.background.T[:3]
    expected = [np.mean((1 - a) * (1 + b)) / 2, np.mean((1 + a) * (1 - b)) / 2, 1 - c.mean()]
    assert_allclose(values, np.r_[expected, np.zeros(17)], atol=1e-12)
    assert sum(counted) < 1300


def test_a_row_is_explained_alike_in_any_batch_and_after_saving(monkeypatch):
    X, y = flats(64)
    X = X.assign(day=pd.date_range("2024-01-01", periods=64, tz="UTC"))
    model = AutoFalkonRegressor(cv=SPLIT, random_state=0).fit(X, y)
    whole = model.explain(X[:10])
    assert isinstance(whole, Bunch) and whole.values is whole["values"]
    assert list(dict(**whole)) == ["values", "base_values", "data", "feature_names"]
    assert whole.feature_names == list(X)
    area, town, luck = X.iloc[1, :3]
    assert whole.data[1].tolist() == [float(area[:-3]), town, luck, "UK", "2024-01-02"]

    monkeypatch.setattr(shapley, "_MOST_STEPS", 1)
    monkeypatch.setattr(shapley, "_MOST_VALUES", 5000)
    some = pickle.loads(pickle.dumps(model)).explain(X.iloc[[7, 1], ::-1])
    assert_allclose(some.values, whole.values[[7, 1]], atol=1e-5 * y.std())
    assert_array_equal(some.data[1], whole.data[1])


def test_a_column_that_the_models_ignore_gets_zero():
    X, y = flats(64)
    model = AutoFalkonRegressor(cv=SPLIT, random_state=0).fit(X, y)
    outputs = model.encoder_.get_feature_names_out()
    blind = FalkonRegressor(gamma=[float(not name.startswith("luck")) for name in outputs])
    model.estimators_, model.weights_ = [blind.fit(model.encoder_.transform(X), y)], np.ones(1)
    assert assert_adds_up(model, X[:3]).values.any(axis=0).tolist() == [True, True, False, False]


def test_pairs_and_the_linear_score_follow_the_swapped_cells():
    (X, y), random = reviews(400), np.random.default_rng(0)
    a, b = random.integers(30, size=(2, 400))
    X = X.assign(a=pd.Categorical(a), b=pd.Categorical(b), price=random.random(400))
    known = KnownTargets(y + X["price"] + a * b % 5, pairs=True)
    schema = TableEncoder().fit(X, known).schema_ | {"score": True}
    encoder = TableEncoder(schema=schema).fit(X, known)
    assert schema["pairs"]
    form = Separable(encoder)
    ((*_, rows),) = form.blocks(X)
    for place, name in enumerate(X):
        mixed = np.where(form.sources == place, rows[::-1], rows)
        expected = encoder.transform(X.assign(**{name: X[name].array[::-1]}))
        assert_allclose(form.encoded(mixed), expected, atol=1e-6)
    only_pair, only_score = np.eye(form.n_outputs, dtype=bool)[-2:]
    assert form.inputs_behind(only_pair).tolist() == [False, True, True, False]
    assert form.inputs_behind(only_score).all()


@pytest.mark.parametrize("size", [32, 64, 256])
def test_the_background_stands_for_the_weighted_rows(size):
    random = np.random.default_rng(0)
    X, weights = random.standard_normal((6000, 4)), np.arange(6000) % 3
    X[:, 0] += 2 * weights
    y = X[:, :1] + X[:, 1:2] ** 2
    pool = pool_of(6000, weights)
    chosen = pool[representatives(X[pool], y[pool])[:size]]
    assert weights[chosen].all()
    for values in y, X:
        assert_allclose(values[chosen].mean(axis=0), np.average(values, 0, weights), atol=0.08)


def test_a_sparse_matrix_is_its_fullest_columns_and_the_whole():
    words = sp.random_array((64, 50), density=0.03, random_state=0)
    X = sp.hstack([words, np.arange(1, 65)[:, None]], "csr")
    model = AutoFalkonRegressor(cv=SPLIT, random_state=0).fit(X, np.arange(64.0))
    result = assert_adds_up(model, X[:2])
    assert result.feature_names[-2:] == ["x50", "sparse"]
    assert_array_equal(result.data[:, -2:], np.c_[[1, 2], np.diff(X.indptr)[:2]])


@pytest.mark.parametrize(
    "name", ["auto classifier, format 3", "auto regressor, format 5", "auto with a time, format 6"]
)
def test_saved_models_are_explained(name):
    model, rows, _ = opened(name)
    assert assert_adds_up(model, rows[-3:]).values.any()


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        AutoFalkonRegressor().explain([[1.0]])
