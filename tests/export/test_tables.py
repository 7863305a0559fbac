"""The ONNX graph reads a raw table as the encoder does, or says that it cannot."""

import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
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
from skfalkon._export.onnx import spellings
from tests.export.checks import EXACT, assert_exports_predict
from tests.reference import assert_close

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


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (pd.date_range("2021-01-01", periods=20), "holds dates"),
        (pd.to_timedelta(np.arange(20), "h"), "holds durations"),
        ([f"${i},234.50" for i in range(1, 21)], r"is written with '\$'"),
        ([f"{i}%" for i in range(20)], "is written with '%'"),
        ([f"{i},5" for i in range(20)], "is written with a decimal comma"),
    ],
)
def test_columns_that_a_graph_cannot_read_are_refused_by_name(cells, problem):
    table = pd.DataFrame({"plain": np.arange(20), "odd": cells})
    model = encoded_model(table, Y[:20])
    with pytest.raises(ValueError, match=f"column 'odd' {problem}"):
        to_onnx(model)
    encoded = torch.from_numpy(model[0].transform(table))
    assert_close(to_torch(model)(encoded), model.predict(table), 1e-11)


def test_a_column_needs_a_name():
    with pytest.raises(ValueError, match="'' has no name"):
        to_onnx(encoded_model(pd.DataFrame({"": np.arange(20)}), Y[:20]))


def respellings(text):
    """The text as other people and programs might write it."""
    forms = [unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC")]
    wide = "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text)
    cases = text.upper(), text.swapcase(), text.casefold(), text.replace("ss", "ß")
    spaced = (text.replace(" ", space) for space in ("  ", "\t", "\xa0", "\x1f"))
    padded = (form.format(text) for form in (" {}", "{}\n", "{}.", "\ufeff{}", "{} .", "{}x"))
    numeric = (form.format(text) for form in ("0{}", "+{}", "{}.00", "{}0", "{}e0", "-{}"))
    return [*forms, wide, *cases, *spaced, *padded, *numeric, text[::-1], text.replace("1", "١")]


LEVELS = {
    "words": ["New York", "Acme Inc.", " padded", "a", "A", "(x|y)*\\", "None"],
    "accents": ["Zürich", "Gasse", "Straße", "İzmir", "ΟΔΟΣ", "서울", "ﬁn", "q\u0323\u0307", "กุ้ง"],
    "numbers": ["01", "10", "1.5", "-2", "0", "007", "7", "0.25", "1e3", "1e40", "2A"],
    "booleans and gaps": ["True", "no", ""],
}


@pytest.mark.parametrize("name", LEVELS)
def test_a_text_is_read_as_the_encoder_reads_it_or_refused(server, monkeypatch, name):
    monkeypatch.setattr(spellings, "_LONGEST_PATTERN", 10)
    levels = LEVELS[name]
    table = pd.DataFrame({"town": pd.Categorical(levels * 6)})
    model = encoded_model(table, np.resize(np.arange(len(levels)), len(table)))
    others = ["", " ", "n/a", "nan", "1", "1000", "false", "q\u0307\u0323"]
    texts = sorted({form for text in levels + others for form in respellings(text)})
    run, read = server.load(model), []
    for text, expected in zip(texts, model.predict(pd.DataFrame({"town": texts})), strict=True):
        try:
            output = run(pd.DataFrame({"town": [text]}))
        except RuntimeError as error:
            message = str(error)
        else:
            assert output[0] == pytest.approx(expected, abs=1e-10), ascii(text)
            read.append(text)
            continue
        assert "Column 'town' has a text that may be one of its levels" in message
    assert {
        *levels,
        "",
        "nan",
        *(level.upper() for level in levels if level.isascii() and level.isalpha()),
    } <= set(read)
    assert len(read) < len(texts)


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
@pytest.mark.parametrize("task", ["squared_error", "poisson", "classes"])
def test_later_rows_and_recalled_ones(server, task):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"size": random.standard_normal(240), "day": np.arange(240) / 2})
    y = np.exp(table["day"] / 40) + np.sin(table["day"] / 2) + 1 + 0.1 * random.random(240)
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
