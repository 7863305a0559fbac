"""What `TableEncoder` gives out, and its manners as a scikit-learn transformer."""

import datetime
import json
import pickle
import warnings

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils import estimator_checks

from skfalkon import TableEncoder
from skfalkon._tables import KnownTargets
from skfalkon._tables.kinds import Date
from skfalkon._tables.kinds.category import indicator_levels
from skfalkon._tables.reading.levels import too_many_unseen

RANDOM = np.random.default_rng(0)
COLUMNS = {
    "size": [1.0, None, 3.0, 400.0] * 10,
    "count": [1, 2, None, 2] * 10,
    "open": [True, False, None, True] * 10,
    "town": ["Ely", None, "Ayr", "Ely"] * 10,
    "shop": [f"s{i % 10}" for i in range(40)],
    "day": [datetime.datetime(2020, 1, day) for day in (1, 2, 9, 11)] * 9 + [None] * 4,
    "wait": [datetime.timedelta(hours=i) for i in range(39)] + [None],
    "same": [7] * 40,
}
TABLE, Y = pd.DataFrame(COLUMNS), RANDOM.standard_normal(40)
TABLES = {
    "nullable": TABLE.convert_dtypes(),
    "arrow types": TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "objects": pd.DataFrame(COLUMNS, dtype=object),
    "categorical": TABLE.astype({"town": "category"}),
    "sparse": TABLE.astype({"size": "Sparse[float]"}),
    "numbered": TABLE.set_axis(range(8), axis=1),
    "polars": pl.DataFrame(COLUMNS),
    "polars categorical": pl.DataFrame(COLUMNS).cast({"town": pl.Categorical}),
    "arrow": pa.table(COLUMNS),
    "dictionary": pa.table(COLUMNS | {"town": pa.array(COLUMNS["town"]).dictionary_encode()}),
    "array": TABLE.to_numpy(),
    "lists": list(map(list, zip(*COLUMNS.values(), strict=True))),
}


@estimator_checks.parametrize_with_checks([TableEncoder()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_scikit_learn_checks_of_frames(name):
    warnings.filterwarnings("ignore", "X .* feature names")  # They mix frames and arrays.
    getattr(estimator_checks, name)("TableEncoder", TableEncoder())


@pytest.mark.parametrize("name", TABLES)
def test_every_kind_of_table_gives_the_same_array(name):
    table, encoder, reference = TABLES[name], TableEncoder(), TableEncoder()
    assert_allclose(encoder.fit_transform(table, Y), reference.fit_transform(TABLE, Y))
    for rows in (slice(40), slice(3), slice(39, 40)):
        assert_allclose(encoder.transform(table[rows]), reference.transform(TABLE)[rows])


@pytest.mark.parametrize("name", TABLES)
def test_a_row_alone_is_encoded_as_among_others(name):
    table = TABLES[name]
    encoder = TableEncoder().fit(table, Y)
    alone = [encoder.transform(table[i : i + 1])[0] for i in range(40)]
    assert_allclose(alone, encoder.transform(table), rtol=1e-12)


def test_a_row_alone_keeps_long_codes_and_finds_its_pairs():
    a, b = np.random.default_rng(0).integers(30, size=(2, 400))
    table = pd.DataFrame({"a": 2**60 + a, "b": pd.Categorical(b), "c": np.float32(a / 7)})
    encoder = TableEncoder(categorical_features=["a"])
    encoder.fit(table[:300], KnownTargets(a[:300] * b[:300] % 5 / 2, pairs=True))
    table.loc[399, "b"] = None
    together = encoder.transform(table)[280:]
    assert encoder.schema_["pairs"] and 0 < np.count_nonzero(together[:, -1]) < len(together)
    alone = [encoder.transform(table[i : i + 1])[0] for i in range(280, 400)]
    assert_allclose(alone, together, rtol=1e-12)


def test_names_and_kinds():
    encoder = TableEncoder().set_output(transform="pandas")
    out = encoder.fit_transform(TABLE.set_axis(range(100, 140)), Y)
    kinds = [*["number"] * 3, "category", "category", "date", "duration", "constant"]
    assert encoder.column_to_kind_ == dict(zip(COLUMNS, kinds, strict=True))
    assert list(out) == list(encoder.output_to_input_) and out.index[0] == 100
    assert all(name.startswith(source) for name, source in encoder.output_to_input_.items())
    assert list(out.filter(like="day")) == ["day", "day_missing", "day_week_sin", "day_week_cos"]
    assert out["size_missing"].tolist() == TABLE["size"].isna().tolist()
    assert out["town_Ely"].tolist() == [1, 0, 0, 1] * 10
    assert out["size"].iloc[1] == out["size"].iloc[2]  # A gap is the median.
    assert_allclose(out["day_week_sin"].iloc[1], out["day_week_sin"].iloc[2])


def test_output_names_are_unique():
    table = pd.DataFrame({"a": ["b", "missing", None], "a_b": [1, 2, 3]})
    names = TableEncoder().fit(table).output_to_input_
    assert len(names) == 4 and names["a_b"] == "a_b"


@pytest.mark.parametrize(
    "cells",
    [
        [np.nan] * 4,
        [None] * 4,
        ["", " ", None, ""],
        pd.array([None] * 4, dtype="string"),
        pd.to_datetime([None] * 4),
        ["a"] * 4,
        [0.3, 0.1 + 0.2] * 2,
        [1e9 * 0.3, 1e9 * 0.1 * 3] * 2,
        np.float32([0.3, np.nextafter(np.float32(0.3), 1)] * 2),
    ],
)
def test_an_empty_or_constant_column_is_ignored_later(cells):
    table, encoder = pd.DataFrame({"x": [1, 2, 3, 4], "c": cells}), TableEncoder()
    expected = encoder.fit_transform(table)
    assert encoder.column_to_kind_["c"] == "constant" and expected.shape == (4, 1)
    for later in ([5, 6, 7, 8], list("wxyz")):
        assert_array_equal(encoder.transform(table.assign(c=later)), expected)


@pytest.mark.parametrize("cells", [[1e-30, 2e-30], [1e9, 1e9 + 1e-3], np.float32([1e7, 1e7 + 1])])
def test_small_differences_that_are_meant_stay(cells):
    assert_allclose(TableEncoder().fit_transform(np.c_[cells]), [[-1], [1]], atol=1e-3)


@pytest.mark.parametrize("dtype", [float, int, object, str])
def test_what_is_masked_is_missing(dtype):
    values = np.array([[1, 5], [2, -9999], [4, 7]])
    masked, gaps = (
        np.ma.array(values.astype(dtype), mask=values < 0),
        np.where(values < 0, np.nan, values),
    )
    assert_allclose(TableEncoder().fit_transform(masked), TableEncoder().fit_transform(gaps))
    assert (masked.data == values.astype(dtype)).all()


def test_far_tails_are_pulled_in_and_all_else_is_only_standardised():
    light = RANDOM.random(40_000)
    mostly_zero = np.where(light < 0.95, 0, RANDOM.integers(200, size=len(light)))
    X = np.c_[light, mostly_zero, np.r_[1e12, light[1:]], RANDOM.lognormal(0, 3, len(light))]
    encoder = TableEncoder()
    out = encoder.fit_transform(X)
    assert_allclose(out[:, :2], (X - X.mean(0))[:, :2] / X.std(0)[:2], atol=1e-9)
    assert_allclose([out.mean(0), out.std(0)], [[0] * 4, [1] * 4], atol=1e-9)
    assert out[1:, 2].std() > 0.9 and out[:, 3].max() < 10
    far = np.r_[np.sinh(np.linspace(-40, 40, 1000)), np.finfo(float).max]
    assert (np.diff(encoder.transform(np.tile(far, (4, 1)).T), axis=0) > 0).all()


@pytest.mark.parametrize(
    ("step", "count", "expected"),
    [
        ("h", 24, ["day"]),
        ("h", 200, ["week", "day"]),
        ("D", 365, ["year", "week"]),
        ("D", 5, []),
        ("W", 110, ["year"]),
        ("MS", 12, ["year"]),
        ("YS", 30, []),
    ],
)
def test_the_phases_that_dates_span(step, count, expected):
    times = pd.date_range("2020-01-01", periods=count, freq=step)
    assert list(Date.phases_of(np.array([time.timestamp() for time in times]))) == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([900, 1], [0, 1]),
        ([4] + [50] * 8, range(1, 9)),
        ([3] * 9, range(9)),
        (range(40), range(16, 40)),
    ],
)
def test_the_levels_that_get_an_indicator(counts, expected):
    assert indicator_levels(np.array(counts)).tolist() == list(expected)


@pytest.mark.parametrize(
    ("n_unseen", "n_values", "expected_share", "too_many"),
    [(1, 1, 0, True), (1, 1, 0.2, False), (3, 3, 0.2, True), (5, 10, 0, False), (60, 100, 1, True)],
)
def test_when_unseen_levels_are_reported(n_unseen, n_values, expected_share, too_many):
    assert too_many_unseen(n_unseen, n_values, expected_share) == too_many


@pytest.mark.parametrize("chosen", [["count"], [1], np.arange(8) == 1])
def test_categorical_features(chosen):
    encoder = TableEncoder(categorical_features=chosen).fit(TABLE)
    assert encoder.schema_["columns"]["count"]["levels"] == ["", "1", "2"]
    assert (encoder.column_to_kind_["town"], encoder.column_to_kind_["size"]) == (
        "category",
        "number",
    )


@pytest.mark.parametrize(
    ("params", "X", "y", "message"),
    [
        ({"categorical_features": ["cuont"]}, TABLE, Y, r"\['cuont'\], but takes the names"),
        ({"categorical_features": [8]}, TABLE, Y, "positions below 8"),
        ({"categorical_features": [True, False]}, TABLE, Y, "mask of that length"),
        ({"schema": {"size": "number"}}, TABLE, Y, "schema_ of a fitted"),
        ({"schema": TableEncoder().fit(TABLE).schema_}, TABLE.iloc[:, ::-1], Y, "that order"),
        ({"schema": TableEncoder().fit(TABLE, Y).schema_}, TABLE, None, "Pass y"),
        ({}, TABLE, Y[1:], "X has 40 rows"),
        ({}, TABLE, np.r_[np.nan, Y[1:]], "y contains NaN"),
        ({}, TABLE[:0], None, "at least one row"),
        ({}, TABLE[["size", "size"]], None, r"several columns named \['size'\]"),
        ({}, pl.LazyFrame(COLUMNS), None, "collect"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(params, X, y, message):
    encoder = TableEncoder().fit(TABLE[["town"]]).set_params(**params)
    with pytest.raises((ValueError, TypeError), match=message):
        encoder.fit(X, y)
    assert encoder.transform(TABLE[["town"]]).shape == (40, 3)


@pytest.mark.parametrize(
    "y", [Y, np.array(list("abca") * 10), np.c_[Y, -Y]], ids=["one", "classes", "two"]
)
def test_a_schema_fixes_the_outputs(y):
    first = TableEncoder().set_output(transform="pandas")
    expected = first.fit_transform(TABLE, y)
    again = TableEncoder(schema=json.loads(json.dumps(first.schema_))).set_output(
        transform="pandas"
    )
    pd.testing.assert_frame_equal(again.fit_transform(TABLE, y), expected)
    # These rows have no gaps, one class, new and respelled levels, and other constant columns.
    other = TABLE[:32:4].assign(town=["ely", "Rye"] * 4, same=range(8))
    with pytest.warns(UserWarning, match="'same' varies, but is dropped"):
        out = again.fit_transform(other, y[:32:4])
    assert list(out) == list(expected) and np.isfinite(out.to_numpy()).all()
    assert out["town_Ely"].tolist() == [1, 0] * 4 and not out["town_Ayr"].any()
    assert again.schema_["columns"].keys() == first.schema_["columns"].keys()
    assert again.column_to_kind_ == first.column_to_kind_


def test_saved_state_is_plain_data(tmp_path):
    encoder = TableEncoder().fit(TABLE, Y)
    expected = encoder.transform(TABLE)
    joblib.dump(encoder, tmp_path / "encoder")
    for loaded in (
        pickle.loads(pickle.dumps(encoder)),
        joblib.load(tmp_path / "encoder", mmap_mode="r"),
        skops.io.loads(skops.io.dumps(encoder), trusted=[TableEncoder]),
    ):
        assert vars(loaded).keys() == vars(encoder).keys()
        assert_array_equal(loaded.transform(TABLE), expected)


def test_half_an_emoji_is_text_like_any_other():
    table = pd.DataFrame({"mood": pd.Series(["fine \ud83d", "sad"] * 5, dtype=object)})
    assert TableEncoder().fit_transform(table)[:2].tolist() == [[1, 0], [0, 1]]
