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
    assert make_preprocessor().fit_transform(table).shape == (500, 48)
