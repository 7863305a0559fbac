"""A frame's columns are found by their names."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from skfalkon import TableEncoder

TABLE = pd.DataFrame({"area": np.arange(12.0), "floor": [1, 2, 5] * 4, "town": ["Ayr", "Ely"] * 6})
EXPECTED = TableEncoder().fit_transform(TABLE)
HEADERS = [list(TABLE), [2022, 2023, 2024], ["area", 2023, "town"], range(3)]


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize(
    "changed",
    [
        lambda X: X.iloc[:, ::-1],
        lambda X: pd.concat([pd.DataFrame([[[1], 1j]] * 12, columns=["x", "x"]), X], axis=1),
        lambda X: X.rename(columns=" {}\xa0".format),
        lambda X: pl.DataFrame({str(name).upper(): X[name].tolist() for name in X.columns[::-1]}),
        lambda X: pa.table({str(name): X[name].tolist() for name in X.columns[::-1]}),
        lambda X: X.iloc[:, ::-1].to_dict("list"),
        lambda X: X.iloc[:, ::-1].to_dict("records"),
    ],
)
def test_other_orders_and_spellings(headers, changed):
    table = TABLE.set_axis(headers, axis=1)
    encoder = pickle.loads(pickle.dumps(TableEncoder().fit(table)))
    assert_allclose(encoder.transform(changed(table)), EXPECTED)


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("headers", HEADERS)
def test_one_row_as_a_series_or_a_dict(headers, output):
    table = TABLE.set_axis(headers, axis=1)
    encoder = TableEncoder().set_output(transform=output).fit(table)
    for row in (table.iloc[4, ::-1], table.iloc[4].to_dict()):
        assert_allclose(encoder.transform(row), EXPECTED[4:5])


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (TABLE.drop(columns="floor"), r"lacks 1 .*\['floor'\]"),
        (TABLE.rename(columns={"floor": "floors"}), "If 'floors' is 'floor', rename it"),
        (TABLE.set_axis(list("abc"), axis=1), "lacks 3"),
        (TABLE[["area", "floor", "town", "area"]], "several columns named 'area'"),
        ({"area": 3, "town": "Ely"}, "'floor'"),
    ],
)
def test_columns_that_cannot_be_found(later, message):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(TABLE).transform(later)


def test_columns_without_names_are_taken_in_order():
    with pytest.warns(UserWarning, match="feature names"):
        assert_allclose(
            TableEncoder().fit(TABLE).transform(pd.DataFrame(TABLE.to_numpy())), EXPECTED
        )


def test_headers_that_differ_only_in_case_stay_apart():
    table = TABLE.set_axis(["a", "A", "a "], axis=1)
    assert_allclose(TableEncoder().fit(table).transform(table.iloc[:, ::-1]), EXPECTED)


def test_an_integer_header_can_be_declared_categorical():
    encoder = TableEncoder(categorical_features=[2023]).fit(TABLE.set_axis(HEADERS[2], axis=1))
    assert encoder.column_to_kind_["2023"] == "category"
