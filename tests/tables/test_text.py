"""Free text and sparse matrices become a few numbers, of which none has seen its own target."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from skfalkon import TableEncoder
from skfalkon._data.structure import Structure
from skfalkon._solvers import sparse_ridge as ridge_module
from skfalkon._tables import KnownTargets

SCRIPTS = {
    "latin": ("abcdefghijklmnop", " "),
    "cyrillic": ("абвгдежзиклмнопр", " "),
    "devanagari": (["कि", "ता", "मु", "रे", "सो", "नी"], " "),
    "chinese": ([chr(0x4E00 + i) for i in range(60)], ""),
}


def reviews(n_rows=600, script="latin"):
    """Texts of eight words on one of two subjects, and a target that some of the words decide."""
    random, (letters, space) = np.random.default_rng(0), SCRIPTS[script]
    words = np.array(["".join(each) for each in random.choice(list(letters), (80, 4))])
    chosen = random.integers(40, size=(n_rows, 8)) + 40 * (np.arange(n_rows)[:, None] % 2)
    y = random.standard_normal(80)[chosen].sum(axis=1)
    return pd.DataFrame({"c": list(map(space.join, words[chosen]))}), y


TABLE, Y = reviews()


def encoded(X, y=None, **params):
    encoder = TableEncoder(**params).set_output(transform="pandas")
    return encoder, encoder.fit_transform(X, y)


@pytest.mark.parametrize("script", SCRIPTS)
def test_words_predict_the_target_in_any_script(script):
    X, y = reviews(script=script)
    encoder, out = encoded(X[:500], y[:500])
    assert encoder.column_to_kind_ == {"c": "text"} and set(encoder.output_to_input_.values()) == {
        "c"
    }
    assert np.corrcoef(out["c_terms_target"], y[:500])[0, 1] > 0.9
    assert np.corrcoef(encoder.transform(X[500:])["c_terms_target"], y[500:])[0, 1] > 0.9


def test_without_y_there_are_topics():
    out = encoded(TABLE)[1]
    assert list(out) == ["c_length", *(f"c_topic{k}" for k in range(32))]
    assert abs(np.corrcoef(out["c_topic0"], np.arange(600) % 2)[0, 1]) > 0.9


def test_each_class_has_a_score():
    out = encoded(TABLE, np.array(["low", "mid", "top"])[np.digitize(Y, [-1, 1])])[1]
    assert np.corrcoef(out["c_terms_target_top"] - out["c_terms_target_low"], Y)[0, 1] > 0.8


@pytest.mark.parametrize("ordered", [False, True])
def test_no_row_is_shown_its_own_target_or_its_groups(ordered):
    structure = Structure(600, groups=np.arange(600) // 20, ordered=ordered)
    changed = np.where(np.arange(600) // 20 == 20, 9 - Y, Y)
    before, after = (encoded(TABLE, KnownTargets(y, structure))[1].to_numpy() for y in (Y, changed))
    blind = slice(0 if ordered else 400, 420)
    assert_allclose(after[blind], before[blind], atol=1e-4)
    assert not np.allclose(after[-20:], before[-20:], atol=1e-2)


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"{a} {b} officer" for a in "abcdefgh" for b in ("fire", "tax", "port", "zoo")], "text"),
        ([f"it would do, at least in case {i}" for i in range(12)], "text"),
        (
            [f"Department of {letter}" for letter in "abcdefghijklmnopqrstuvwxyzABC"] * 60,
            "category",
        ),
        (["very good", "good", "not so good", "not good at all"] * 9, "category"),
        ([f"New {a}{b}town" for a in "abcdef" for b in "abcde"] * 4, "category"),
        ([f"town{i}" for i in range(60)] * 2, "category"),
        ([f"{i} sq ft" for i in range(60)], "number"),
        (pd.Categorical(TABLE["c"][:40].tolist() * 2), "category"),
    ],
)
def test_what_is_text(cells, kind):
    assert TableEncoder().fit(pd.DataFrame({"c": cells})).column_to_kind_ == {"c": kind}


def test_a_named_column_finds_a_level_through_typing_errors():
    towns, y = ["Edinburgh", "Liverpool", "Cambridge"] * 30, [3.0, 0, -3] * 30
    encoder, out = encoded(pd.DataFrame({"c": towns}), y, text_features=["c"])
    assert out["c_Liverpool"].tolist() == [0, 1, 0] * 30
    scores = encoder.transform(pd.DataFrame({"c": ["Edinbrugh", "cambrige"]}))["c_terms_target"]
    assert scores[0] > 0.5 and scores[1] < -0.5
    with pytest.raises(ValueError, match="Choose one"):
        TableEncoder(text_features=[0], categorical_features=["c"]).fit(TABLE)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_odd_cells_and_single_rows(make):
    cells = ["", None, "🙂", "never seen", "word " * 100_000, *TABLE["c"][:20]]
    encoder = TableEncoder().fit(make({"c": cells * 2}), np.arange(50.0))
    later = make({"c": [*cells[:8], "other words", cells[5].upper()]})
    out = encoder.transform(later)
    assert np.isfinite(out).all()
    assert_allclose([encoder.transform(later[i : i + 1])[0] for i in range(10)], out, atol=1e-6)
    assert_allclose(out[-1], out[5], atol=1e-6)


def test_a_schema_gives_other_rows_the_same_topics():
    encoder, out = encoded(TABLE, Y)
    schema = json.loads(json.dumps(encoder.schema_))
    again = encoded(TABLE[100:], Y[100:], schema=schema)[1]
    assert list(again) == list(out)
    assert min(np.corrcoef(again[n], out[n][100:])[0, 1] for n in out.columns[1:]) > 0.5
    assert encoded(pd.DataFrame({"c": ["a", "b", ""]}), Y[:3], schema=schema)[1].shape == (3, 14)


def test_saved_state_is_plain_data_without_the_words():
    random = np.random.default_rng(1)
    shop = random.integers(40, size=600)
    X = TABLE.assign(shop=shop.astype(str).astype(object) + "s x", n=Y + random.normal(0, 9, 600))
    encoder = TableEncoder(categorical_features=["shop"])
    schema = encoder.fit(X, Y).schema_ | {"score": True}
    out = encoder.set_params(schema=schema).fit(X, Y).transform(X)
    assert encoder.get_feature_names_out()[-1] == "c_linear_target"
    assert np.corrcoef(out[:, -1], Y)[0, 1] > 0.9
    assert TABLE["c"][0][:4].encode() not in pickle.dumps(encoder)
    loaded = skops.io.loads(skops.io.dumps(encoder), trusted=[TableEncoder])
    assert_array_equal(loaded.transform(X), out)
    assert_allclose(
        loaded.transform(X[:1].assign(shop="1s x")), encoder.transform(X[:1].assign(shop="1s x"))
    )


@pytest.mark.parametrize("confounded", [True, False])
def test_the_tables_score_is_kept_where_it_helps(confounded):
    random = np.random.default_rng(1)
    shop = 2 * random.integers(20, size=600) + np.arange(600) % 2
    y = 3 * random.standard_normal(40)[shop] + Y if confounded else random.standard_normal(600)
    encoder = TableEncoder().fit(
        TABLE.assign(shop=pd.Categorical(shop)), KnownTargets(y, pairs=True)
    )
    assert ("score" in encoder.schema_) == confounded


def test_a_sparse_matrix():
    random = np.random.default_rng(0)
    words = sp.random_array((600, 200), density=0.03, random_state=0, format="csr").ceil()
    y, price = words @ random.standard_normal(200), 1e6 * random.random((600, 1))
    X = sp.hstack([words, price, sp.csr_array((600, 100_000))], "csc")
    encoder = TableEncoder().fit(X[:500], y[:500])
    assert encoder.column_to_kind_ == {"x200": "number", "sparse": "sparse"}
    assert encoder.get_feature_names_out()[[0, -2]].tolist() == ["x200", "sparse_terms_target"]
    out = pickle.loads(pickle.dumps(encoder)).transform(X[500:].tocoo())
    assert np.corrcoef(out[:, -2], y[500:])[0, 1] > 0.8
    assert_allclose(encoder.transform(X[500:502].toarray()), out[:2], atol=1e-6)
    with pytest.raises(ValueError, match="features"):
        encoder.transform(X[:, :9])


def test_the_amounts_of_a_sparse_matrix_count():
    amounts = np.random.default_rng(0).uniform(1, 100, 400)
    X = sp.csr_array((amounts, np.arange(400) % 20, np.arange(401)))
    encoder = TableEncoder()
    assert np.corrcoef(encoder.fit_transform(X, amounts)[:, -1], amounts)[0, 1] > 0.8
    twice = sp.csr_array(([20.0, 30.0], [3, 3], [0, 2]), (1, 20))
    assert_allclose(encoder.transform(twice), encoder.transform(twice.toarray()))


def test_respelled_copies_do_not_give_their_target_away():
    noise = np.tile(np.random.default_rng(1).standard_normal(100), 2)
    X = pd.concat([TABLE[:100], TABLE[:100].map(lambda text: text.capitalize() + " ")])
    assert np.corrcoef(encoded(X, noise)[1]["c_terms_target"], noise)[0, 1] < 0.3


def test_two_groups_score_each_other():
    out = encoded(TABLE, KnownTargets(Y, Structure(600, groups=np.arange(600) // 300)))[1]
    assert np.corrcoef(out["c_terms_target"], Y)[0, 1] > 0.8


def test_half_an_emoji():
    later = pd.DataFrame({"c": pd.Series(["good \ud83d"], dtype=object)})
    assert np.isfinite(TableEncoder().fit(TABLE).transform(later)).all()


def test_the_ridge_fits_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(ridge_module, "_TOLERANCE", 1e-6)
    X = sp.random_array((200, 15), density=0.3, random_state=0, format="csr")
    targets, weights = np.random.default_rng(0).random((2, 200, 2))
    coef = ridge_module.sparse_ridge(X, targets, weights, 2.0)
    for k in range(2):
        peer = Ridge(2.0, fit_intercept=False).fit(
            np.c_[X.toarray(), np.ones(200)], targets[:, k], weights[:, k]
        )
        assert_allclose(coef[:, k], peer.coef_, atol=1e-4)
