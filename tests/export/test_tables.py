"""The ONNX graph reads a raw table as the encoder does."""

import doctest
import json
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skfalkon import (
    AutoFalkonClassifier,
    AutoFalkonRegressor,
    FalkonRegressor,
    TableEncoder,
    to_onnx,
    to_torch,
)
from skfalkon._export.onnx import graph, spellings
from tests.export.checks import EXACT, assert_exports_predict
from tests.reference import assert_close
from tests.tables.test_text import reviews

pytestmark = pytest.mark.filterwarnings("ignore:Column ")


def shops(n_rows, seed=0, n_levels=28):
    """Every coding that a graph can have, under names that a graph might use itself."""
    random = np.random.default_rng(seed)
    size, gaps = random.lognormal(size=n_rows), random.random((3, n_rows)) < 0.1
    street, brand, town = random.integers([[n_levels], [n_levels], [3]], size=(3, n_rows))
    table = pd.DataFrame(
        {
            "v1": np.where(gaps[0], np.nan, size),
            "town": np.where(gaps[1], None, np.array(["Ayr", "Ely", "Zürich"])[town]),
            "prediction": 1e9 + random.random(n_rows),
            "street": [f"High St. {number}" for number in street],
            "country": "UK",
            "open": random.random(n_rows) < 0.5,
            "brand": pd.Categorical(brand),
            "noted": np.where(gaps[2], np.nan, 1.0),
            "rent as text": np.round(100 * size, 2).astype(str),
        }
    )
    return table, np.log(size) + town + street % 3 + brand % 2 + random.normal(0, 0.1, n_rows)


TABLE, Y = shops(300)
# It has unseen levels and pairs, far tails, infinities, and gaps where there were none.
LATER = shops(60, seed=1, n_levels=34)[0]
LATER.loc[:4, "v1"] = 1e300, -np.finfo(float).max, np.inf, -np.inf, -50.0
LATER.loc[5:7, ["prediction", "street", "brand"]] = None
LATER.loc[8:9, "town"] = "Köln", "東京"


def encoded_model(table, y):
    return make_pipeline(TableEncoder(), FalkonRegressor(n_centers=30, **EXACT)).fit(table, y)


@pytest.mark.parametrize(
    "columns", [list(TABLE), ["town"], ["v1"], ["noted", "street"]], ids=["all", *"123"]
)
def test_a_pipeline(server, columns):
    model = encoded_model(TABLE[columns], Y)
    assert [each.name for each in to_onnx(model).graph.input] == columns
    assert_exports_predict(server, model, LATER[columns], model[0])
    assert server.load(model)(LATER[:0]).shape == (0,)


def test_an_array_and_a_scaler_after_the_encoder(server):
    rows = TABLE[["v1", "town"]].to_numpy()
    model = make_pipeline(TableEncoder(), StandardScaler(), FalkonRegressor(**EXACT)).fit(rows, Y)
    frame = pd.DataFrame(rows, columns=["x0", "x1"])
    assert_close(server.load(model)(frame), model.predict(rows), 1e-11)
    encoded = torch.from_numpy(model[0].transform(rows))
    assert_close(to_torch(model)(encoded), model.predict(rows), 1e-11)


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize(
    ("kind", "target"),
    [
        (AutoFalkonRegressor, np.c_[Y, -Y]),
        (
            AutoFalkonClassifier,
            np.array(["low", "middle", "high", "top"])[np.digitize(Y, [2, 3, 5])],
        ),
    ],
    ids=["regressor", "classifier"],
)
def test_a_blend_with_pairs_of_categories(server, kind, target):
    # The classifier's members never meet one of its classes.
    weights = target != "middle" if kind is AutoFalkonClassifier else None
    table = pd.concat([TABLE, TABLE[::2]])
    rows = np.r_[:300, :300:2]
    model = kind(cv=2, device="cpu", random_state=0)
    model.fit(table, target[rows], None if weights is None else weights[rows].astype(float))
    assert model.encoder_.schema_["pairs"] and len(model.estimators_) == 2
    for member in model.estimators_:
        member.dtype_ = "float64"
    assert_exports_predict(server, model, pd.concat([LATER, TABLE[:20]]), model.encoder_, 1e-10)


def notes_of(exported):
    return {entry.key: json.loads(entry.value) for entry in exported.metadata_props}


def inputs_of_the_manual(session):
    page = (Path(__file__).parents[2] / "doc" / "shipping.rst").read_text("utf-8")
    names = {"json": json, "np": np, "pd": pd, "session": session}
    for example in doctest.DocTestParser().get_examples(page):
        if example.source.startswith("def "):
            exec(example.source, names)
    return names["inputs"]


def test_dates_and_durations_are_seconds(server):
    random = np.random.default_rng(0)
    hours = pd.Series(pd.to_timedelta(random.uniform(0, 20_000, 300).round(2), "h"))
    table = pd.DataFrame(
        {
            "born": (pd.Timestamp("1968-11-01") + hours).mask(random.random(300) < 0.1),
            "waited": (hours.sample(frac=1, random_state=0).array - pd.Timedelta("9D")),
            # It passes through several changes to and from summer time.
            "paid": (pd.Timestamp("2021-01-01", tz="UTC") + hours).dt.tz_convert("Europe/Paris"),
            "month": pd.Timestamp("1900-01-01") + (30 * hours).dt.floor("30D"),
        }
    )
    model = encoded_model(table[:200], Y[:200])
    names = {"born_missing", "born_year_sin", "born_week_cos", "paid_day_cos", "month_year_cos"}
    assert names <= set(model[0].get_feature_names_out())
    table.loc[200:202] = None
    table.loc[203:204, "born"] = pd.Timestamp("1700-02-03"), pd.Timestamp("2200-02-03")
    assert_exports_predict(server, model, table, model[0], 1e-10)
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    (output,) = session.run(None, inputs_of_the_manual(session)(table))
    assert_close(output, model.predict(table), 1e-10)


COUNTS = np.arange(1.0, 21)


@pytest.mark.parametrize(
    ("spelling", "numbers", "units"),
    [
        ("${},234.50", 1000 * COUNTS + 234.5, {}),
        ("{}%", COUNTS, {"odd": "%"}),
        ("{},5", COUNTS + 0.5, {}),
        ("{} kg", COUNTS, {"odd": "kg"}),
        ("{}.5 million", 1e6 * (COUNTS + 0.5), {}),
        ("{}h 30m", 3600 * COUNTS + 1800, {}),
        ("{} January 1970", 86400 * (COUNTS - 1), {}),
        ("197001{:02}", 86400 * (COUNTS - 1), {}),
    ],
)
def test_what_was_spelled_as_text_is_given_as_a_number(server, spelling, numbers, units):
    table = pd.DataFrame({"odd": [*map(spelling.format, range(1, 21)), "?"]})
    model = encoded_model(table, Y[:21])
    assert_close(server.load(model)({"odd": np.r_[numbers, np.nan]}), model.predict(table), 1e-10)
    assert notes_of(to_onnx(model))["units"] == units


@pytest.mark.parametrize("n_in_a_year", [12, 52])
def test_months_and_weeks_are_seconds_or_the_integers_that_they_were(server, n_in_a_year):
    codes = [100 * year + 1 + i for year in (2018, 2019) for i in range(n_in_a_year)]
    model = encoded_model(table := pd.DataFrame({"period": codes}), Y[: len(codes)])
    assert model[0].column_to_kind_ == {"period": "date"}
    dates = pd.DataFrame({"period": pd.to_datetime(["2019-02-01", "1970-01-03", None])})
    run = server.load(model)
    for rows in (table, dates):
        assert_close(run(rows), model.predict(rows), 1e-11)


def test_words_among_numbers_have_an_optional_input(server):
    cells = [*map(str, range(10, 40)), *["ask us", "<5", "inf"] * 3]
    model = encoded_model(pd.DataFrame({"rent": cells, "rent_text": Y[:39]}), Y[39:78])
    assert {"rent_askus", "rent_<5", "rent_inf"} <= set(model[0].get_feature_names_out())
    texts = pd.Series(["12", "inf", "", "sold", "ask us", " Ask  US.", "< 5"])
    numbers = np.array([12, np.inf, np.nan, np.nan, np.nan, np.nan, 4.5])
    run, table = server.load(model), pd.DataFrame({"rent": numbers, "rent_text": 1.0})
    assert_close(run(table), model.predict(table), 1e-11)
    assert_close(
        run(table.assign(rent_text_=texts)), model.predict(table.assign(rent=texts)), 1e-11
    )


def test_free_text_is_exported_from_the_encoded_columns(server):
    table, y = reviews(120)
    table = table.assign(size=Y[:120], job=[f"head of unit {i % 30}" for i in range(120)])
    model = make_pipeline(TableEncoder(), StandardScaler(), FalkonRegressor(n_centers=30, **EXACT))
    encoder = model.fit(table, y)[0]
    assert encoder.schema_["columns"]["job"]["category"]
    with pytest.warns(UserWarning, match=r"\['c', 'job'\].* X, takes the encoded") as caught:
        exported, run = to_onnx(model), server.load(model)
    assert caught[0].filename == __file__
    names = encoder.get_feature_names_out().tolist()
    assert notes_of(exported) == {"text_columns": ["c", "job"], "feature_names": names}
    assert_close(run(encoder.transform(table)), model.predict(table), 1e-11)
    model.set_params(tableencoder__categorical_features=["c", "job"]).fit(table, y)
    assert_exports_predict(server, model, table, encoder)


def test_a_sparse_matrix_is_given_dense(server):
    random = np.random.default_rng(0)
    rows = random.standard_t(2, (150, 40)) * (random.random((150, 40)) < np.r_[1, 0.5, [0.04] * 38])
    rows[120, :10], rows[121] = np.nan, 0
    model = encoded_model(sp.csr_array(rows[:100]), Y[:100])
    assert model[0].column_to_kind_["sparse"] == "sparse"
    # The encoder keeps a row's terms in float32.
    assert_close(server.load(model)(rows), model.predict(sp.csr_array(rows)), 1e-6)
    rows[:, 0] = 20210301 + np.arange(150) % 20
    with pytest.raises(ValueError, match=r"\['x0'\] of the sparse matrix hold dates"):
        to_onnx(encoded_model(sp.csr_array(rows[:100]), Y[:100]))


def test_integers_are_int64_where_numpy_makes_them_int32(server, monkeypatch):
    """NumPy 1 does so on Windows."""

    def narrowed(values):
        array = np.asarray(values)
        small = array.dtype.kind == "i" and np.abs(array).max(initial=0) < 2**31
        return as_constant(array.astype(np.int32) if small else array)

    as_constant = graph._as_constant
    monkeypatch.setattr(graph, "_as_constant", narrowed)
    model = encoded_model(TABLE, Y)
    assert_exports_predict(server, model, LATER, model[0])
    rows = sp.random_array((40, 3000), density=0.01, format="csr", random_state=0)
    assert_exports_predict(server, FalkonRegressor(**EXACT).fit(rows, Y[:40]), rows, tol=1e-10)


def test_a_column_needs_a_name():
    with pytest.raises(ValueError, match="'' has no name"):
        to_onnx(encoded_model(pd.DataFrame({"": np.arange(20)}), Y[:20]))


def respellings(text):
    """The text as other people and programs might write it."""
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC")]
    cases = text.upper(), text.lower(), text.swapcase(), text.casefold(), text.replace("ss", "ß")
    spaced = (text.replace(" ", space) for space in ("  ", "\t", "\xa0", "\x1f", "\u3000", ""))
    padded = (form.format(text) for form in (" {}", "{}\n", "{}.", "\ufeff{}", "{} .", "{}x"))
    numeric = (form.format(text) for form in ("0{}", "+{}", "{}.00", "{}0", "{}e0", "-{}"))
    return [*forms, *cases, *spaced, *padded, *numeric, text[::-1], f" {text.upper()}; "]


def levels_model(levels):
    """Each level has its own prediction, which is not that of an unseen one."""
    table = pd.DataFrame({"town": levels * 6})
    model = make_pipeline(TableEncoder(categorical_features=[0]), FalkonRegressor(**EXACT))
    return model.fit(table, np.resize(np.sqrt(np.arange(len(levels))), len(table)))


LEVELS = {
    "words": ["New York", "Acme Inc.", " padded", "a", "A", "(x|y)*\\{}", "None", "Ely .", "Ely"],
    "accents": ["Zürich", "Gasse", "Straße", "İzmir", "ΟΔΟΣ", "서울", "ﬁn", "q\u0323\u0307", "กุ้ง"],
    "numbers": ["01", "10", "1.5", "-2", "0", "007", "7", "0.25", "1e3", "1e40", "2A"],
    "booleans and gaps": ["True", "no", "", "NA", "Ｅly m²"],
    "many": [f"{stem}{i}" for stem in ("", "Rue é ") for i in range(20)],
}


@pytest.mark.parametrize("longest", [10, spellings._LONGEST_PATTERN])
@pytest.mark.parametrize("name", LEVELS)
def test_a_text_is_read_as_the_encoder_reads_it(server, monkeypatch, name, longest):
    monkeypatch.setattr(spellings, "_LONGEST_PATTERN", longest)
    model = levels_model(LEVELS[name])
    others = ["", " ", "n/a", "nan", "1", "1000", "false", ".0", "2.5E-01", "1.0e+1"]
    texts = sorted({form for text in LEVELS[name] + others for form in respellings(text)})
    table = pd.DataFrame({"town": texts})
    wrong = ~np.isclose(server.load(model)(table), model.predict(table), rtol=0, atol=1e-10)
    assert table["town"][wrong].tolist() == []


def test_what_a_graph_cannot_match_is_unseen_and_fails_no_batch(server):
    model = levels_model(["Ely", "12", "x" * 501])
    missed = ["Ｅｌｙ", "E\u200bly", "١٢", "120e-1", "X" * 501]
    others = ["\0", "Ely\0", "🙂", "1e999999", " " * 100_000 + "?", "9" * 100_000]
    expected = model.predict(pd.DataFrame({"town": ["x" * 501, "Ely", *["Rye"] * 11]}))
    table = pd.DataFrame({"town": ["x" * 501, "Ely ", *missed, *others]})
    assert_close(server.load(model)(table), expected, 1e-11)
    model = levels_model(["x" * 501, "y" * 501])
    assert_exports_predict(server, model, table[:2], model[0])


@pytest.mark.parametrize(
    ("levels", "texts"),
    [
        (["Ayr", "Ely", ""], ["ELY", "eLy", "nan", "None", "Rye Ltd.", " Rye", "Gießen", "東京"]),
        (["Zürich", "東京", "दिल्ली"], ["Köln", "Zurich", "京都", "मुम्बई", "ZÜRICH"]),
        (["01", "02", "2A", "12"], ["1", "2.0", "12.0", "2a", "03", "0120", "1.5"]),
    ],
)
def test_usual_spellings_and_new_levels_are_read(server, levels, texts):
    table = pd.DataFrame({"code": pd.Categorical(levels * 5)})
    model = encoded_model(table, np.resize(np.arange(len(levels)), len(table)))
    assert_exports_predict(server, model, pd.DataFrame({"code": texts}), model[0])


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("task", ["squared_error", "squared_log_error", "tweedie", "classes"])
def test_later_rows_and_recalled_ones(server, task):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"size": random.standard_normal(240), "day": (day := np.arange(240) / 2)})
    if task == "squared_error":
        table["day"] = pd.Timestamp("2021-02-01", tz="Europe/Paris") + pd.to_timedelta(day, "D")
    y = np.exp(day / 40) + np.sin(day / 2) + 1 + 0.1 * random.random(240)
    y = np.digitize(y + 3 * random.standard_normal(240), [4, 8]) if task == "classes" else y
    model = AutoFalkonClassifier() if task == "classes" else AutoFalkonRegressor(task)
    rows = np.r_[20:90, 110:200, 20:40]
    model.set_params(time_feature="day", device="cpu", random_state=0)
    model.fit(table.iloc[rows], y[rows])
    assert model._recall and model._horizon["slope"].any()
    for member in model.estimators_:
        member.dtype_ = "float64"
    assert_exports_predict(server, model, table, model.encoder_, 1e-9)
    again = pickle.loads(pickle.dumps(to_torch(model)))
    assert again(torch.from_numpy(model.encoder_.transform(table))).isfinite().all()


@pytest.mark.usefixtures("brief")
def test_the_floor_of_the_log_error_and_the_threshold(server):
    table = pd.DataFrame(np.random.default_rng(0).standard_normal((80, 2)), columns=["a", "b"])
    costs = (50 * table["a"]).clip(0)
    model = AutoFalkonRegressor("squared_log_error", cv=2, random_state=0).fit(table, costs)
    assert (model.predict(table + 0.1) == 0).any()
    assert_exports_predict(server, model, table + 0.1, model.encoder_, 1e-4)
    model = AutoFalkonClassifier(scoring="f1", cv=2, random_state=0).fit(table, costs > 30)
    notes = {each.key: json.loads(each.value) for each in to_onnx(model).metadata_props}
    assert notes["threshold"] == model.threshold_


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y%m"])
def test_dates_that_were_fitted_as_integers_may_be_given_so(server, spelling):
    days = pd.date_range("1969-06-01", periods=len(Y), freq="5D")
    table = pd.DataFrame({"day": days.strftime(spelling).astype(int)})
    run = server.load(model := encoded_model(table, Y))
    assert_close(run(table), model.predict(table), 1e-9)
    dates = table.assign(day=pd.to_datetime(table["day"].astype(str), format=spelling))
    assert_close(run(dates), model.predict(table), 1e-9)
