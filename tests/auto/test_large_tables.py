"""A large table in memory: what is held of it, and how far its centres grow."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, FalkonRegressor, TableEncoder
from skfalkon._auto import growth
from skfalkon._auto.recipes import TableSize, recipe_of
from skfalkon._auto.whole import Allowance, allowance
from skfalkon._data import PackedRows
from skfalkon._tables import fit_packed
from skfalkon._tuning import UNCHANGED, Clock, Study
from skfalkon._tuning.descent.warps import Warps
from skfalkon._validation import Trial, Verdict
from tests.auto.tables import orders

X, Y = orders(6000)
NEW, NEW_Y = orders(1000, seed=2)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=20), st.sampled_from([0, np.inf]))
def test_packed_rows_give_back_what_they_were_given(flags, most_bytes):
    values = np.random.default_rng(0).normal(size=(9, len(flags)))
    values = np.where(flags, values > 0, values)
    rows = PackedRows.empty(9, np.array(flags), most_bytes)
    rows[:4], rows[4:] = values[:4], values[4:]
    for index in (slice(None), np.array([7, 2, 2]), (slice(1, 8), [0]), (slice(None), -1)):
        assert_array_equal(rows[index], values[index])
    assert_array_equal(rows.view(slice(2, 5))[:], values[2:5])
    in_memory = 8 * flags.count(False) if most_bytes else 0
    assert rows.nbytes == 9 * (-(-len(flags) // 8) + in_memory)


def test_a_packed_table_is_the_encoded_one_and_fits_alike(monkeypatch):
    monkeypatch.setattr("skfalkon._data.packed._BLOCK_VALUES", 50_000)
    table = X.assign(
        note=[f"{a} from {b} in town" for a, b in zip(X["item"], X["shop"], strict=True)]
    )
    dense, packed = (
        TableEncoder().fit_transform(table, Y),
        fit_packed(TableEncoder(), table, Y, 1e9),
    )
    assert_array_equal(packed[:], dense)
    assert packed.nbytes < dense.nbytes / 3
    models = (
        FalkonRegressor(n_centers=50, random_state=0).fit(rows, Y) for rows in (dense, packed)
    )
    assert_allclose(*(model.dual_coef_ for model in models))


@pytest.mark.usefixtures("brief", "small_samples")
@pytest.mark.parametrize("cv", [None, 2])
def test_it_tunes_on_a_sample_and_fits_all_rows(cv, monkeypatch):
    sizes, run = set(), Study.run
    monkeypatch.setattr(Study, "run", lambda self, *a: sizes.add(self.n_trained) or run(self, *a))
    weights = 1.0 * (np.arange(len(X)) % 10 > 0)
    model = AutoFalkonRegressor(cv=cv, random_state=0).fit(X, Y, weights)
    assert sizes == {1000} and model.score(NEW, NEW_Y) > 0.9
    assert all(each._seen[0] == 5400 and each.memory_limit is None for each in model.estimators_)
    tested = ~np.isnan(model.oof_predictions_)
    assert tested.sum() == (5400 if cv else 200) and weights[tested].all()
    assert r2_score(Y[tested], model.oof_predictions_[tested]) > 0.6


@pytest.mark.usefixtures("brief", "small_samples")
@pytest.mark.parametrize("cv", [None, 2])
def test_a_sample_keeps_a_rare_class_and_its_share(cv):
    rare = np.arange(len(X)) % 400 == 0
    model = AutoFalkonClassifier(cv=cv, scoring="roc_auc", random_state=0)
    assert model.fit(X.assign(sign=rare), rare).best_score_ > 0.9
    assert np.nanmean(model.oof_predictions_[:, 1]) < 0.02


@pytest.mark.usefixtures("brief", "small_samples")
@pytest.mark.parametrize("bent", [False, True])
def test_a_large_table_keeps_only_warps_that_help(bent, monkeypatch):
    """Every descent ends at a cube root, which suits only the columns that were cubed."""
    knots = np.linspace(-1.5, 1.5, 31)
    learned = {"warp": [(knots**3, knots)] * 2}
    monkeypatch.setattr(Warps, "constructor_values", lambda *arguments: learned)
    random = np.random.default_rng(0)
    values = random.uniform(-1, 1, (3000, 2))
    y = np.sin(2 * values.sum(axis=1)) + 0.01 * random.normal(size=3000)
    model = AutoFalkonRegressor(random_state=0).fit(values**3 if bent else values, y)
    assert (model.estimators_[model.weights_.argmax()].warp_ is not None) == bent


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("cv", [None, 2])
def test_the_encoded_table_is_never_held_whole_under_a_lower_limit(cv, monkeypatch):
    monkeypatch.setattr(allowance, "_FEWEST_TUNED", 1000)
    monkeypatch.setattr(growth, "_MOST_CENTERS", 50)
    monkeypatch.setattr(growth, "_PATIENCE", 0)
    table, y = orders(100_000)
    table = table.assign(**{f"c{k}": table["item"].to_numpy()[::-1] for k in range(4)}).drop(
        columns="item"
    )
    table = table.astype(dict.fromkeys(table.columns[1:], "category"))
    model = AutoFalkonRegressor(cv=cv, memory_limit="20MB", random_state=0)
    tracemalloc.start()
    try:
        model.fit(table, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * 8 * len(table) * len(model.encoder_.output_to_input_)


@pytest.mark.parametrize(
    ("limit", "n_values", "held", "expected"),
    [(None, 10**6, 0, 1.5e9), (None, 10**9, 0, 8e9), ("1GB", 10**9, 2e8, 8e8), (1000, 1, 1e9, 500)],
)
def test_the_fits_get_what_the_rows_leave(limit, n_values, held, expected):
    model = FalkonRegressor(device="cpu", memory_limit=limit)
    assert Allowance(model).for_fits(n_values, held) == expected


def grown(n_rows, n_columns, pace, gain, monkeypatch):
    """The last fit's centres, if trials have this pace and each doubling has this gain."""
    model = FalkonRegressor(n_centers=1000, memory_limit="4GB")
    recipe = recipe_of(TableSize(n_rows, n_columns, n_columns), model, "laplacian")
    n_trained = min(100_000, int(0.875 * n_rows))
    study = Study([SimpleNamespace(train=SimpleNamespace(n_rows=n_trained))], None)

    def run(self, candidate, factors, clock):
        size = n_trained if candidate.model.n_centers == "all" else candidate.model.n_centers
        loss = (1 - gain) ** np.log2(size)
        self[candidate].trials[factors] = Trial(Verdict(-loss), losses=np.array([loss]))
        self[candidate].pace = pace
        return Verdict(-loss)

    monkeypatch.setattr(Study, "run", run)
    study.enter(recipe, [lambda factors: {"gamma": 1.0, "alpha": 1.0}])
    study.run(recipe, UNCHANGED, Clock())
    grower = growth.Growth(n_rows, n_columns, study=study)
    recipe = grower.finished(grower.probed(recipe, Clock()), 1.0, study.least_loss, Clock())
    return grower.for_last_fit(recipe, np.inf).model.n_centers


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "pace", "gain", "expected"),
    [
        (90_000, 8, 0.3, 0.05, "all"),
        (90_000, 8, 3.0, 0.05, "all"),
        (150_000, 8, 0.3, 0.05, 9797),
        (150_000, 8, 0.06, 0.05, "all"),
        (1_000_000, 8, 0.3, 0.05, 12_000),
        (1_000_000, 8, 0.3, 0.008, 2000),
        (1_000_000, 8, 0.3, 0.003, 1000),
        (1_000_000, 8, 0.005, 0.05, "all"),
    ],
)
def test_growth_follows_the_gain_and_the_measured_speed(
    n_rows, n_columns, pace, gain, expected, monkeypatch
):
    assert grown(n_rows, n_columns, pace, gain, monkeypatch) == expected
