"""Targets as people type them, and rows of totals, give the clean table's model."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from skfalkon import (
    AutoFalkonClassifier,
    AutoFalkonRegressor,
    FalkonClassifier,
    FalkonRegressor,
    GradientKernelSearchCV,
    TableEncoder,
)
from skfalkon._tables import views
from skfalkon._tables.totals import totals_among_targets, totals_in_table

pytestmark = [pytest.mark.usefixtures("brief"), pytest.mark.filterwarnings("error::UserWarning")]
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"area": RANDOM.uniform(30, 120, 90).round(), "town": list("abcdefghij") * 9})
y = (20 * X["area"] + 300 * (X["town"] < "d") + RANDOM.normal(0, 20, 90)).round(2)
LABELS = pd.Series(np.where(y > y.median(), "Yes", "No"))


def models(auto, plain):
    pipeline = make_pipeline(TableEncoder(), plain(random_state=0))
    search = GradientKernelSearchCV(pipeline, cv=2, max_iter=2, random_state=0)
    chosen = [auto(cv=2, random_state=0), pipeline, search]
    return pytest.mark.parametrize("model", chosen, ids=["auto", "pipeline", "search"])


regressors = models(AutoFalkonRegressor, FalkonRegressor)
classifiers = models(AutoFalkonClassifier, FalkonClassifier)


@regressors
def test_amounts_as_text(model):
    clean = clone(model).fit(X, y)
    commas = y.map("{:.2f}".format).str.replace(".", ",")
    for typed in y.map("${:,.2f}".format), commas, pd.to_timedelta(y, "s"):
        fitted = clone(model).fit(X, typed)
        assert_allclose(fitted.predict(X), clean.predict(X), rtol=1e-5)
        assert fitted.score(X, typed) == pytest.approx(clean.score(X, y))


@regressors
@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (y.astype(str).mask(y.index == 5, "?"), r"missing value, in 1 rows: '\?'"),
        (pd.to_timedelta(y, "s").mask(y.index == 5), "missing value"),
        (y.astype(str).mask(y.index == 5, "ask"), "'ask' cannot be read"),
        (LABELS, "holds text.*AutoFalkonClassifier"),
    ],
)
def test_targets_that_are_refused(model, typed, message):
    with pytest.raises(ValueError, match=message):
        clone(model).fit(X, typed)


@regressors
def test_later_targets_are_read_as_those_of_the_fit(model):
    typed = y.round().astype(int).map(lambda seconds: f"{seconds // 60}:{seconds % 60:02}")
    fitted, short = clone(model).fit(X, typed), y < 1400
    assert fitted.score(X[short], typed[short]) == pytest.approx(
        fitted.score(X[short], y.round()[short])
    )


def test_labels_as_an_arrow_array():
    assert (
        FalkonClassifier().fit(X[["area"]], pa.array(LABELS.tolist())).score(X[["area"]], LABELS)
        > 0.8
    )


@classifiers
def test_spellings_of_one_class(model):
    typed = LABELS.mask(y.index % 10 == 0, LABELS + " ").mask(y.index == 1, LABELS.str.upper())
    clean, fitted = (clone(model).fit(X, labels) for labels in (LABELS, typed))
    assert fitted.classes_.tolist() == ["No", "Yes"]
    assert_allclose(fitted.predict_proba(X), clean.predict_proba(X))
    assert clean.score(X, typed) == clean.score(X, LABELS)
    with pytest.raises(ValueError, match="missing value"):
        clone(model).fit(X, LABELS.mask(y.index == 5, "?"))


@pytest.mark.parametrize(
    "labels",
    [
        (y > 1500).astype(object),
        (y // 1000).astype(int).astype(object),
        (y > 1500).astype("boolean"),
        (y // 1000).astype("Int64").astype("category"),
        LABELS.map({"Yes": pd.Timestamp("2020-01-01"), "No": pd.Timestamp("2021-01-01")}),
        LABELS.map({"Yes": 1, "No": "none"}),
        LABELS.map({"Yes": "?", "No": "!"}),
    ],
    ids=range(7),
)
def test_labels_that_fit_takes_are_scored(labels):
    model = FalkonClassifier().fit(X[["area"]], labels)
    right = [
        str(a) == str(b) for a, b in zip(pd.Series(model.predict(X[["area"]])), labels, strict=True)
    ]
    assert model.score(X[["area"]], labels) == np.mean(right) > 0.8


def test_a_stream_finds_its_classes_in_any_spelling():
    model = FalkonClassifier().partial_fit(X[["area"]], LABELS + " ", classes=["No", "Yes"])
    assert model.score(X[["area"]], LABELS) > 0.8


@pytest.mark.parametrize("model", [FalkonClassifier(), AutoFalkonClassifier()], ids=str)
@pytest.mark.parametrize("labels", [np.arange(300), np.arange(40_004) // 4], ids=["ids", "many"])
def test_too_many_classes(model, labels):
    warnings.filterwarnings("ignore", "The number of unique classes")
    with pytest.raises(ValueError, match=r"classes\. A classifier takes up to 10,000.*regressor"):
        model.fit(labels[:, None], labels)


def with_total(total, target):
    return pd.concat([X, pd.DataFrame([total])]), np.r_[y, target]


@regressors
def test_a_row_of_totals_is_left_out(model):
    clean = clone(model).fit(X, y)
    with pytest.warns(UserWarning, match="last row holds the totals"):
        fitted = clone(model).fit(*with_total({"town": "Total", "area": X.area.sum()}, y.sum()))
    assert fitted.score(X, y) == pytest.approx(clean.score(X, y), abs=0.02)


def test_a_row_of_totals_needs_no_label():
    table = with_total({"town": "Total", "area": X.area.sum()}, 0)[0]
    model = AutoFalkonClassifier(cv=2, random_state=0)
    with pytest.warns(UserWarning, match="totals"):
        fitted = clone(model).fit(table, [*LABELS, None])
    assert_allclose(fitted.predict_proba(X), model.fit(X, LABELS).predict_proba(X), atol=0.05)


@pytest.mark.parametrize(
    ("values", "row"),
    [
        (np.r_[y, round(y.sum())], [90]),
        (np.r_[y.sum(), y], [0]),
        (np.r_[y, y.sum(), y.mean()], [90, 91]),
        (np.r_[y.round(), round(y.sum())], [90]),
        (np.r_[np.c_[y, y], [[y.mean(), y.sum()]]], [90]),
        (np.r_[3, np.zeros(9), 1, 1, 1], []),
        (np.r_[y, 1.01 * y.sum()], []),
        (2.0 ** np.arange(40), []),
        (np.r_[1, np.zeros(9), 1], []),
        (np.zeros(9), []),
    ],
)
def test_the_targets_that_are_totals(values, row):
    assert totals_among_targets(values) == row


@pytest.mark.parametrize(
    ("last", "row"),
    [
        ({"town": "Grand Total:"}, [90]),
        ({"area": X.area.sum()}, [90]),
        ({"town": "Total", "area": 9}, []),
    ],
)
def test_the_rows_that_are_totals(last, row):
    assert totals_in_table(with_total(last, 0)[0]) == row


def test_prediction_in_blocks(monkeypatch):
    model = AutoFalkonRegressor(cv=2, random_state=0).fit(X, y)
    whole, sizes = (model.predict(X), model.predict_interval(X)), []
    monkeypatch.setattr(views, "_BLOCK_VALUES", 1)
    monkeypatch.setattr(views, "_FEWEST_BLOCK_ROWS", 40)
    transform = model.encoder_.transform
    model.encoder_.transform = lambda rows: sizes.append(len(rows)) or transform(rows)
    for rows in (X, X.to_dict("records")):
        assert_allclose(model.predict(rows), whole[0])
    assert_allclose(model.predict_interval(X), whole[1])
    assert_array_equal(sizes, [40, 40, 10] * 3)
    assert_allclose(model.predict(X.iloc[3]), whole[0][3:4])
