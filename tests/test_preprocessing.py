import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kurtosis
from sklearn.base import clone

from skfalkon import make_preprocessor

COLUMNS = {
    "size": [1.0, None, 3.0, 400.0],
    "count": [1, 2, None, 2],
    "flag": [True, False, None, True],
    "town": ["Ely", None, "Ayr", "Ely"],
    "day": [datetime.datetime(2020, 1, day) for day in (1, 2, 9)] + [None],
    "same": [7, 7, 7, 7],
}
TABLES = {
    "pandas": pd.DataFrame(COLUMNS),
    "nullable": pd.DataFrame(COLUMNS).convert_dtypes(),
    "objects": pd.DataFrame(COLUMNS, dtype=object),
    "categorical": pd.DataFrame(COLUMNS).astype({"town": "category"}),
    "time zone": pd.DataFrame(COLUMNS).assign(day=lambda table: table.day.dt.tz_localize("UTC")),
    "polars": pl.DataFrame(COLUMNS),
    "array": pd.DataFrame(COLUMNS, dtype=object).to_numpy(),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_kind_of_table_gives_the_same_finite_array(name):
    result = clone(make_preprocessor()).fit_transform(TABLES[name])
    assert result.shape == (4, 5 + 4 + 3) and np.isfinite(result).all()
    assert_allclose(result, make_preprocessor().fit_transform(TABLES["pandas"]))


def test_names_and_what_was_not_seen():
    preprocessor = make_preprocessor().set_output(transform="pandas").fit(TABLES["pandas"])
    seen = preprocessor.transform(TABLES["pandas"])
    with pytest.warns(UserWarning, match="'town' has levels that fit did not see"):
        new = preprocessor.transform(TABLES["pandas"].assign(town="Rye", size=np.inf, same=np.nan))
    assert not new.filter(like="town").to_numpy().any()
    assert_allclose(new["numbers__size"], seen["numbers__size"].max())
    assert seen["missing__missingindicator_size"].tolist() == [False, True, False, False]
    assert np.isfinite(new.to_numpy(dtype=float)).all()


def test_heavy_tails_are_tamed_and_light_ones_left():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"heavy": random.lognormal(0, 2, 5000), "light": random.random(5000)})
    heavy, light = make_preprocessor().fit_transform(table).T
    assert kurtosis(heavy) < 1 < 100 < kurtosis(table.heavy)
    assert (np.diff(heavy[np.argsort(table.heavy)]) > 0).all()
    assert_allclose(light, (table.light - table.light.mean()) / table.light.std(ddof=0), atol=1e-9)


def test_many_categories_stay_narrow():
    table = pd.DataFrame({"id": [f"user {i}" for i in range(500)]})
    with pytest.warns(UserWarning, match="'id' looks like an identifier"):
        assert make_preprocessor().fit_transform(table).shape == (500, 48)


def frame(cells):
    return pd.DataFrame({"x": np.arange(len(cells)), "c": cells})


PRICES = pd.Series(np.random.default_rng(0).uniform(5, 3000, 300).round(2))
DAYS = pd.Series(pd.date_range("2021-03-04", periods=300))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("spelled", "clean"),
    [
        (["?", *PRICES[1:].astype(str)], [None, *PRICES[1:]]),
        (PRICES.map("${:,.2f}".format), PRICES),
        (PRICES.astype(str).str.replace(".", ","), PRICES),
        (PRICES.map("{}%".format), PRICES),
        (DAYS.astype(str), DAYS),
        (DAYS.dt.strftime("%d/%m/%Y"), DAYS),
        ([0.3, 0.1 + 0.2] * 5, [0.3] * 10),
    ],
)
def test_text_and_rounding_give_the_clean_columns(spelled, clean):
    preprocessor, expected = make_preprocessor(), make_preprocessor().fit_transform(frame(clean))
    assert_allclose(preprocessor.fit_transform(frame(spelled)), expected)
    assert_allclose(preprocessor.transform(frame(spelled)[:2]), expected[:2])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (["01", "02", "2A"], [1, 2]),
        (["Male", "Female"], [" Male", "female"]),
        (["a", "A"], ["a", "A"]),
        ([1500.0, 2.5], ["$1,500", "2,5"]),
        (DAYS[:2], ["2021-03-04", "5 March 2021"]),
        ([np.nan, np.nan], [1, 2]),
        ([None, None], ["a", "b"]),
        (pd.Categorical([None, None]), ["a", "b"]),
    ],
)
def test_a_column_is_read_as_it_was_at_fit(fitted, later):
    preprocessor = make_preprocessor()
    expected = preprocessor.fit_transform(frame(fitted))[:2]
    assert_allclose(preprocessor.transform(frame(later)), expected)


def test_what_is_masked_is_missing():
    masked = np.ma.masked_equal([[1.0, 5], [2, -9999], [4, 7]], -9999)
    expected = make_preprocessor().fit_transform(masked.filled(np.nan))
    assert_allclose(make_preprocessor().fit_transform(masked), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cells", "n_levels"),
    [
        ([str(code) for code in range(10, 40)] * 2, 30),
        (["10%", "20%", "30%"] * 5, 3),
        (["", " ", None, "a"], 4),
    ],
)
def test_a_few_codes_keep_an_indicator_each(cells, n_levels):
    indicators = make_preprocessor().fit_transform(frame(cells))[:, 1:]
    assert (
        indicators.shape[1] == n_levels and (indicators.sum(axis=0) == len(cells) / n_levels).all()
    )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"shop {i}" for i in range(200)] * 2, "has 200 levels.*TableEncoder"),
        (PRICES[:15].map("${}".format), "holds numbers as text"),
        (DAYS[:15].astype(str), "holds dates as text"),
        ([f"1,{i}" for i in range(100, 200)], "is ambiguous"),
    ],
)
def test_a_column_that_is_served_badly_is_named(cells, message):
    with pytest.warns(UserWarning, match=f"Column 'c' {message}"):
        make_preprocessor().fit(frame(cells))
