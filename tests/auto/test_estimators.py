"""`AutoFalkon*` as a user meets them."""

import pickle
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import make_scorer
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, FalkonRegressor
from skfalkon._auto import growth
from skfalkon._estimators.fitting import Training, size
from skfalkon._tuning import candidate
from skfalkon._tuning.optimizers import Adam
from tests.auto.tables import flats
from tests.reference import curve

ONCE = {"cv": ShuffleSplit(1, test_size=0.3, random_state=0), "random_state": 0}
brief = pytest.mark.usefixtures("brief")


@pytest.fixture(scope="module")
def fitted():
    return AutoFalkonRegressor(cv=2, random_state=0).fit(*flats(300))


def test_a_raw_table_is_learned_down_to_its_noise(fitted):
    table, rent = flats(1000, 1)
    assert np.median(np.abs(fitted.predict(table) - rent)) < 15
    assert fitted.best_score_ == pytest.approx(fitted.score(table, rent), abs=0.02)


def test_it_is_the_weighted_mean_of_ordinary_estimators(fitted):
    table = flats(20, 1)[0]
    each = [model.predict(fitted.encoder_.transform(table)) for model in fitted.estimators_]
    assert_allclose(fitted.predict(table), fitted.weights_ @ each)
    assert {type(model) for model in fitted.estimators_} == {FalkonRegressor}
    assert fitted.weights_.min() > 0 and fitted.weights_.sum() == pytest.approx(1)
    results = pd.DataFrame(fitted.cv_results_)
    assert results["recipe"].tolist()[2:] == ["blend"]
    assert results["mean_test_score"].iloc[-1] == fitted.best_score_
    with sklearn.config_context(transform_output="pandas"):
        assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(table), fitted.predict(table))


def test_importances_are_for_the_input_columns(fitted):
    area, town, luck, country = fitted.feature_importances_
    assert area > town > 0.1 and luck < 0.01 and country == 0
    assert area + town + luck == pytest.approx(1)


def test_three_classes_from_thirty_rows_of_which_one_class_has_one():
    table, rent = flats(30)
    labels = np.where(rent > 650, "dear", "cheap").astype(object)
    labels[0] = "odd"
    model = AutoFalkonClassifier(random_state=0).fit(table, labels)
    table, rent = flats(200, 1)
    probabilities = model.predict_proba(table)
    assert model.classes_.tolist() == ["cheap", "dear", "odd"]
    assert_allclose(probabilities.sum(axis=1), 1)
    assert model.score(table, np.where(rent > 650, "dear", "cheap")) > 0.75
    assert -1 < model.best_score_ < 0


@pytest.mark.parametrize("classes", [False, True])
def test_pure_noise_scores_no_better_than_a_constant(classes):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.standard_normal((300, 5))).add_prefix("x")
    table["code"] = [f"c{code}" for code in random.integers(60, size=300)]
    y = random.permutation(300)
    if classes:
        score = AutoFalkonClassifier(cv=3, random_state=0).fit(table, y < 150).best_score_
        assert -0.72 < score < np.log(0.5) + 0.002
    else:
        assert -0.05 < AutoFalkonRegressor(cv=3, random_state=0).fit(table, y).best_score_ < 0.005


@brief
def test_several_targets_in_other_units():
    table, rent = flats(200)
    Y = np.c_[rent, 1e-6 * (table["town"] == "Ely")]
    model = AutoFalkonRegressor(**ONCE).fit(table, Y)
    assert model.predict(table).shape == Y.shape and model.score(table, Y) > 0.9


@brief
def test_weights_count_and_rows_of_weight_zero_do_not():
    X, y = curve(200)
    spoiled, weights = np.r_[y, y + 50], np.repeat([1.0, 0.0], 200)
    model = AutoFalkonRegressor(random_state=0).fit(np.r_[X, X], spoiled, weights)
    assert_allclose(
        model.predict(X), AutoFalkonRegressor(random_state=0).fit(X, y).predict(X), atol=1e-6
    )
    model = AutoFalkonRegressor(**ONCE).fit(np.r_[X, X], spoiled, np.repeat([1.0, 4.0], 200))
    assert np.mean(model.predict(X) - y) == pytest.approx(40, abs=1)
    rare = np.arange(200) % 10 == 0
    model = AutoFalkonClassifier(class_weight="balanced", **ONCE).fit(X, rare)
    assert model.predict_proba(curve(200, seed=1)[0])[:, 1].mean() > 0.25


@brief
def test_groups_hide_what_only_a_groups_own_rows_could_tell():
    groups = np.repeat(np.arange(40), 6)
    table, y = pd.DataFrame({"patient": [f"p{g}" for g in groups]}), np.sin(7.0 * groups**2)
    model = AutoFalkonRegressor(random_state=0)
    assert model.fit(table, y).best_score_ > 0.9
    assert model.fit(table, y, groups=groups).best_score_ < 0.05


@brief
def test_time_order_reaches_the_encoder_and_the_minibatches(monkeypatch):
    ordered, set_up = [], candidate.set_up
    monkeypatch.setattr(candidate, "set_up", lambda *a: ordered.append(a[1].ordered) or set_up(*a))
    table = pd.DataFrame({"day": np.arange(200.0) / 7, "shop": list("abcdefghij") * 20})
    model = AutoFalkonRegressor(cv=TimeSeriesSplit(2), random_state=0).fit(
        table, np.arange(200) % 10
    )
    assert ordered == [True] * 4
    centers, names = model.estimators_[0].centers_, model.encoder_.get_feature_names_out().tolist()
    earliest = centers[centers[:, 0].argsort()[:10]]
    assert not earliest[:, names.index("shop_target")].any()


@brief
def test_scoring_steers_the_blend():
    X, y = curve(1500)
    seen = {}

    def fit(sign):
        def closeness(truth, guess):
            return -sign * np.mean((truth - guess) ** 2)

        seen[sign] = (
            AutoFalkonRegressor(scoring=make_scorer(closeness), **ONCE).fit(X, y).cv_results_
        )

    fit(1), fit(-1)
    better = seen[1]["mean_test_score"][:2].argmax()
    assert seen[1]["weight"][better] > 0.5 > seen[-1]["weight"][better]
    accuracy = (
        AutoFalkonClassifier(scoring="accuracy", **ONCE).fit(X[:200], y[:200] > 0).best_score_
    )
    assert accuracy > 0.8 and 60 * accuracy == pytest.approx(round(60 * accuracy))


@pytest.fixture
def sixty_centres(monkeypatch):
    monkeypatch.setattr(growth, "FIRST_CENTERS", 30)
    for module in (size, growth, candidate):
        monkeypatch.setattr(module, "automatic_n_centers", lambda n_rows: 60)


@pytest.fixture
def clock(monkeypatch):
    """A clock on which a step takes a second and a fit of 100 rows five; nothing else moves it."""
    now = [0.0]

    def costing(owner, name, seconds):
        original = getattr(owner, name)

        def method(self, *arguments, **options):
            now[0] += seconds(self)
            return original(self, *arguments, **options)

        monkeypatch.setattr(owner, name, method)

    costing(Adam, "step", lambda _: 1)
    for name in ("fit", "trial"):
        costing(Training, name, lambda self: 5 * (self.data.rows.n_rows / 100) ** 2)
    monkeypatch.setattr("skfalkon._tuning.clock.time", SimpleNamespace(monotonic=lambda: now[0]))
    return now


@pytest.mark.parametrize(("seconds", "n_recipes"), [(1e-9, 1), (80, 2), (150, 2)])
def test_max_time_bounds_the_whole_fit(clock, seconds, n_recipes):
    model = AutoFalkonRegressor(max_time=seconds, random_state=0, cv=3).fit(*curve(100))
    assert len(model.cv_results_["recipe"]) == n_recipes + 1
    assert 0.6 * seconds < clock[0] <= max(1.1 * seconds, 25) and model.best_score_ > 0.5


@brief
def test_columns_that_are_all_alike_keep_the_recipe_of_one_width():
    random = np.random.default_rng(0)
    hidden = random.standard_normal((100, 3))
    model = AutoFalkonClassifier(random_state=0)
    model.fit(hidden @ random.standard_normal((3, 300)), hidden[:, 0] > 0)
    assert model.estimators_[0].warp_ is None and model.best_score_ > -0.4


@brief
@pytest.mark.usefixtures("sixty_centres")
@pytest.mark.parametrize(
    ("noise", "patience", "params", "expected"),
    [
        (0.0, 1e9, {}, 1500),
        (20.0, 1e9, {}, 71),
        (0.0, 0, {}, 143),
        (0.0, 0, {"max_time": 1e6}, 1500),
        (0.0, 1e9, {"memory_limit": "2MB"}, 143),
    ],
)
def test_centres_grow_while_they_gain_and_can_be_afforded(
    noise, patience, params, expected, monkeypatch
):
    """The fold has 60 or 120, and the last fit a few more for its 1.43 times as many rows."""
    monkeypatch.setattr(growth, "_PATIENCE", patience)
    model = AutoFalkonRegressor(**ONCE | params).fit(*curve(1500, noise=noise))
    assert len(model.estimators_[model.weights_.argmax()].centers_) == expected


@pytest.mark.usefixtures("brief", "sixty_centres")
def test_centres_are_only_doubled_under_the_log_loss_of_three_classes():
    X, y = curve(1500, noise=0)
    model = AutoFalkonClassifier(**ONCE).fit(X, np.digitize(np.sin(4 * y), [-0.5, 0.5]))
    assert len(model.estimators_[model.weights_.argmax()].centers_) == 143


@pytest.mark.usefixtures("brief", "sixty_centres")
def test_all_rows_are_not_tried_without_the_time_for_them(clock):
    X, y = curve(600, noise=0)
    assert "all" in [each.n_centers for each in AutoFalkonRegressor(**ONCE).fit(X, y).estimators_]
    seconds, clock[0] = 0.5 * clock[0], 0
    model = AutoFalkonRegressor(max_time=seconds, **ONCE).fit(X, y)
    assert clock[0] <= seconds and all(each.n_centers != "all" for each in model.estimators_)


@brief
def test_pairs_of_categories_with_many_levels_are_learned():
    random = np.random.default_rng(0)
    a, b = random.integers(26, size=(2, 6000))
    table = pd.DataFrame({"a": [f"a{i}" for i in a], "b": [f"b{i}" for i in b], "c": b % 2})
    y = random.standard_normal((26, 26))[a, b]
    model = AutoFalkonRegressor(**ONCE).fit(table[:2500], y[:2500])
    model = pickle.loads(pickle.dumps(model))
    assert model.encoder_.get_feature_names_out()[-1] == "a_and_b_target"
    assert model.score(table[2500:], y[2500:]) > 0.8
    assert model.encoder_.transform(table[:1].assign(b="new"))[0, -1] == 0
    again = sklearn.clone(model.encoder_).fit(table[:2500], y[:2500])
    assert_array_equal(again.transform(table), model.encoder_.transform(table))


@brief
def test_a_memory_map_workers_and_a_bar_change_nothing(tmp_path, capsys):
    X, y = curve(100)
    np.save(tmp_path / "X.npy", X)
    other = AutoFalkonRegressor(n_jobs=2, verbose=1, **ONCE)
    with joblib.parallel_config("threading"):
        other.fit(np.load(tmp_path / "X.npy", "r"), y)
    assert_allclose(other.predict(X), AutoFalkonRegressor(**ONCE).fit(X, y).predict(X), atol=1e-6)
    assert "100%" in capsys.readouterr().err


@brief
def test_labels_and_scores_follow_a_subclasses_predictions():
    class Contrary(AutoFalkonClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X)[:, ::-1]

    X, y = curve(100)
    plain, contrary = (kind(**ONCE).fit(X, y > 0) for kind in (AutoFalkonClassifier, Contrary))
    assert_array_equal(contrary.predict(X), ~plain.predict(X))
    assert contrary.score(X, y > 0) == pytest.approx(1 - plain.score(X, y > 0))


def test_what_it_cannot_take_is_refused_and_the_old_model_stays(fitted):
    (X, y), table = curve(50), flats(5)[0]
    before = fitted.predict(table)
    for rows, targets, error, message in [
        (X[:3], y[:3], ValueError, "n_samples=3"),
        (np.ones_like(X), y, ValueError, "Every column of X is constant"),
        (X, np.where(y > 0, y, np.nan), ValueError, "NaN"),
    ]:
        with pytest.raises(error, match=message):
            fitted.fit(rows, targets)
    assert_array_equal(fitted.predict(table), before)
    with pytest.raises(ValueError, match=r"multilabel.*FalkonClassifier"):
        AutoFalkonClassifier().fit(X, X > 0)
