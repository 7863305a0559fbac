"""A target encoding keeps what a level says, and never shows a row its own target."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import LabelEncoder

from skfalkon import FalkonClassifier, FalkonRegressor, GradientKernelSearchCV, TableEncoder
from skfalkon._data.structure import Structure
from skfalkon._search.columns import Fingerprint, estimated_columns, match_columns
from skfalkon._tables import KnownTargets
from skfalkon._validation import Dataset
from skfalkon._validation.preprocessing import Preprocessed

RANDOM, N = np.random.default_rng(0), 300
CODES = RANDOM.integers(30, size=N)
TABLE = pd.DataFrame({"shop": [f"s{code}" for code in CODES], "x": RANDOM.standard_normal(N)})
Y = RANDOM.standard_normal(30)[CODES] + TABLE.x.to_numpy() + 0.1 * RANDOM.standard_normal(N)
GROUPS, ROWS = np.arange(N) % 25, np.arange(N)
SMALL = FalkonRegressor(n_centers=30, random_state=0)
# What the folds must respect, and some rows whose targets are then changed.
STRUCTURES = {
    "rows": (Structure(N), ROWS == 7),
    "groups": (Structure(N, groups=GROUPS), GROUPS == 7),
    "time": (Structure(N, ordered=True), ROWS >= 140),
}
WRAPPED = {
    "pipeline": lambda: make_pipeline(TableEncoder(), SMALL),
    "inner pipeline": lambda: make_pipeline(make_pipeline(TableEncoder()), SMALL),
    "union": lambda: make_pipeline(make_union(TableEncoder()), SMALL),
    "columns": lambda: make_pipeline(
        make_column_transformer(
            (make_pipeline(TableEncoder()), ["shop"]), remainder=TableEncoder()
        ),
        SMALL,
    ),
    "target": lambda: TransformedTargetRegressor(make_pipeline(TableEncoder(), SMALL)),
}


def search(estimator, **params):
    usual = {"cv": 2, "max_iter": 3, "gamma_shape": "diagonal", "error_score": "raise"}
    return GradientKernelSearchCV(estimator, random_state=0, **(usual | params))


def encoded(y, **known):
    return TableEncoder().fit_transform(TABLE, KnownTargets(y, **known))


def preprocessed(estimator, y, structure=STRUCTURES["rows"][0], **params):
    return Preprocessed.of(estimator, Dataset(**vars(structure), X=TABLE, y=y, fit_params=params))


def assert_blind(before, after, changed, ordered):
    # In time order, a row is blind to its own target and to all later ones.
    blind = changed.argmax() >= ROWS if ordered else changed
    assert_allclose(after[blind], before[blind], atol=1e-9)
    assert np.abs(after - before).max() > 1e-3


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("y", [Y, Y > 0, np.digitize(Y, [-1, 1])], ids=["numbers", "two", "three"])
def test_a_row_is_blind_to_its_target(y, structure):
    structure, changed = STRUCTURES[structure]
    other = np.where(changed, np.where(y == y.max(), y.min(), y.max()), y)
    before, after = (encoded(each, structure=structure) for each in (y, other))
    assert_blind(before, after, changed, structure.ordered)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("wrapped", WRAPPED)
def test_also_wherever_it_stands_in_a_search(wrapped, structure):
    structure, changed = STRUCTURES[structure]
    before, after = (
        preprocessed(WRAPPED[wrapped](), y, structure).rows.X for y in (Y, Y + 9 * changed)
    )
    assert_blind(before, after, changed, structure.ordered)


@pytest.mark.parametrize(
    ("cv", "params"), [(GroupKFold(2), {"groups": GROUPS}), (TimeSeriesSplit(2), {})]
)
def test_the_search_passes_its_structure_on(cv, params, monkeypatch):
    seen, folds = [], Structure.blind_parts
    monkeypatch.setattr(Structure, "blind_parts", lambda s, *a: seen.append(s) or folds(s, *a))
    search(WRAPPED["columns"](), cv=cv, learn="alpha").fit(TABLE, Y, **params)
    assert len(seen) == 3
    assert all(each.groups is not None if params else each.ordered for each in seen)


@pytest.mark.parametrize("wrapped", WRAPPED)
@pytest.mark.usefixtures("short_walks")
def test_the_winner_can_be_refitted_on_other_rows(wrapped):
    estimator = WRAPPED[wrapped]()
    fitted = search(estimator, refit=lambda results: 1).fit(TABLE, Y)
    assert any(np.ndim(value) == 1 for value in fitted.best_params_.values())
    again = clone(estimator).set_params(**fitted.best_params_).fit(TABLE, Y)
    assert_allclose(again.predict(TABLE), fitted.predict(TABLE), atol=1e-6)
    few = CODES < 6
    for winner in (again, fitted.best_estimator_):
        assert clone(winner).fit(TABLE[few], Y[few]).score(TABLE[few], Y[few]) > 0.5
    assert b"_validation" not in pickle.dumps(fitted.best_estimator_) + pickle.dumps(estimator)
    assert all(v is None for k, v in estimator.get_params().items() if k.endswith("schema"))


def test_a_frozen_encoder_is_left_alone():
    encoder = TableEncoder().fit(TABLE)
    pipeline = make_pipeline(FrozenEstimator(encoder), SMALL)
    assert preprocessed(pipeline, Y).settled_params == {}
    assert encoder.schema is None


def test_a_tuning_carries_over_to_an_encoder_with_more_rows():
    rows, fits = np.arange(200), []
    for n_rows in (260, N):
        encoder = TableEncoder()
        values = encoder.fit_transform(TABLE[["shop"]][:n_rows], Y[:n_rows])[rows, -2:]
        fits.append(Fingerprint(rows, values / values.std(0), encoder.get_feature_names_out()[-2:]))
    assert match_columns(*fits, [0, 1]).tolist() == [0, 1] and match_columns(*fits, []) is None
    assert match_columns(fits[0], fits[1]._replace(values=fits[1].values[::-1]), [0, 1]) is None


@pytest.mark.parametrize("wrapped", ["pipeline", "inner pipeline", "columns", "target"])
def test_the_encoder_and_not_a_name_says_which_columns_are_estimated(wrapped):
    rows = Dataset(N, X=TABLE.rename(columns={"x": "word_count"}), y=Y)
    prepared = Preprocessed.of(WRAPPED[wrapped](), rows)
    names = prepared.chain.input_names()
    estimated = names[estimated_columns(prepared, Fingerprint(ROWS, None, names))]
    assert [name.split("__")[-1] for name in estimated] == ["shop_target", "shop_count"]


def test_a_gamma_for_other_columns_names_the_cause():
    with pytest.raises(ValueError, match=r"shape \(3,\).*other encoded columns.*schema"):
        make_pipeline(TableEncoder(), FalkonRegressor(gamma=np.ones(3))).fit(TABLE, Y)


@pytest.mark.parametrize(
    ("model", "y", "n_outputs"),
    [
        (SMALL, np.digitize(Y, [-1, 1]), 1),
        (SMALL, np.c_[Y, Y**2], 2),
        (FalkonClassifier(), np.digitize(Y, [-1, 1]).astype(float), 3),
        (FalkonClassifier(), CODES % 12, 12),
        (FalkonClassifier(), np.c_[Y > 0, Y > 1], 2),
    ],
)
def test_the_search_knows_the_task(model, y, n_outputs):
    prepared = preprocessed(make_pipeline(TableEncoder(), model), y)
    assert sum("shop_target" in name for name in prepared.chain.input_names()) == n_outputs


@pytest.mark.parametrize(
    ("y", "suffixes"),
    [
        (None, []),
        ((100 * Y).astype(int), [""]),
        (pd.Series(Y, dtype=object), [""]),
        (pd.Series(np.where(Y > 0, "yes", "no"), dtype="category"), [""]),
        (np.digitize(Y, [-1, 1]), ["_0", "_1", "_2"]),
    ],
)
def test_the_task_is_otherwise_guessed(y, suffixes):
    names = TableEncoder().fit(TABLE, y).get_feature_names_out()
    assert [name for name in names if "target" in name] == [f"shop_target{s}" for s in suffixes]


@pytest.mark.parametrize("labels", [["b", "c", "a"], [1, 2, 3], [10, 9, -1], ["no", "yes", "no"]])
def test_a_schema_knows_the_classes_that_stacking_has_numbered(labels):
    y, encoder = np.array(labels)[np.digitize(Y, [-1, 1])], TableEncoder()
    expected, again = encoder.fit_transform(TABLE, y), TableEncoder(schema=encoder.schema_)
    assert_array_equal(again.fit_transform(TABLE, LabelEncoder().fit_transform(y)), expected)
    with pytest.raises(ValueError, match="schema is for the classes"):
        again.fit(TABLE, np.where(Y > 0, "up", "down"))


def test_a_column_that_names_the_groups_says_nothing_later_either():
    encoder = TableEncoder()
    encoder.fit(TABLE, KnownTargets(Y, Structure(N, groups=CODES)))
    assert not encoder.set_output(transform="pandas").transform(TABLE)["shop_target"].any()


def test_rows_of_no_weight_say_nothing_of_the_target():
    weights, pipeline = np.where(ROWS % 3, 2.0, 0.0), WRAPPED["pipeline"]()
    params = {"falkonregressor__sample_weight": weights}
    before, after = (
        preprocessed(pipeline, y, **params).rows.X for y in (Y, np.where(weights, Y, 50))
    )
    assert_allclose(after, before, atol=1e-9)
    assert_allclose(encoded(Y, weights=np.full(N, 1e-6)), encoded(Y), atol=1e-9)


def test_the_units_of_the_target_do_not_matter():
    assert_allclose(encoded(1e9 + 1e3 * Y), encoded(Y), atol=1e-7)


def test_the_folds_follow_random_state():
    first, same, other = (TableEncoder(random_state=s).fit_transform(TABLE, Y) for s in (1, 1, 2))
    assert_array_equal(first, same)
    assert (first != other).any()


def test_thousands_of_levels_keep_their_information():
    random = np.random.default_rng(0)
    codes, effects = random.integers(2000, size=(20_000, 1)), random.standard_normal(2000)
    y = effects[codes[:, 0]] + 0.1 * random.standard_normal(len(codes))
    encoder = TableEncoder(categorical_features=[0])
    assert cross_val_score(make_pipeline(encoder, Ridge()), codes, y, cv=2).min() > 0.9
    assert encoder.fit_transform(codes, y).shape == (20_000, 24 + 2)


def test_noise_with_an_identifier_scores_nothing():
    warnings.filterwarnings("ignore", "Column 'id'|No step of the descent")
    table = TABLE.assign(id=[f"u{i}" for i in range(N)])
    noise = np.random.default_rng(1).standard_normal(N)
    assert search(WRAPPED["pipeline"]()).fit(table, noise).best_score_ < 0.03
    out = TableEncoder().fit_transform(table[["id"]], noise)
    assert out.shape == (N, 2) and not out.any()
