"""Pipelines that were saved with `make_preprocessor()` read a table as they did at their fit."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skfalkon import MetricDisplay, TableEncoder
from tests.saved.test_frozen import opened

RESPELLED = {
    "nullable": lambda table: table.convert_dtypes(),
    "objects": lambda table: table.astype(object),
    "categorical": lambda table: table.astype({"town": "category"}),
    "polars": lambda table: pl.from_pandas(table),
    "money": lambda table: table.assign(size=table["size"].map("${:,.12f}".format, "ignore")),
    "case and spaces": lambda table: table.assign(town=" " + table["town"].str.upper()),
}


@pytest.mark.filterwarnings("error::UserWarning:skfalkon")
@pytest.mark.parametrize("respell", RESPELLED.values(), ids=RESPELLED)
def test_another_spelling_gives_the_same_predictions(respell):
    model, table, _ = opened("pipeline, format 5")
    assert_allclose(model.predict(respell(table)), model.predict(table), atol=1e-9)


def test_what_was_not_seen():
    model, table, _ = opened("pipeline, format 5")
    preprocessor = model[0].set_output(transform="pandas")
    with pytest.warns(UserWarning, match="'town' has levels that fit did not see"):
        new = preprocessor.transform(table.assign(town="Rye", size=np.inf))
    assert not new.filter(like="town").to_numpy().any()
    assert_allclose(new["numbers__size"], preprocessor.transform(table)["numbers__size"].max())
    assert sorted(MetricDisplay.from_estimator(model).names) == sorted(table)


@pytest.mark.parametrize("version", [1, 5])
def test_a_new_fit_is_refused_with_a_remedy_that_works_and_the_model_stays(version):
    model, table, target = opened(f"pipeline, format {version}")
    before = model.predict(table)
    for each in (model, clone(model)):
        with pytest.raises(TypeError, match=r"make_preprocessor.*TableEncoder\(\) in the place"):
            each.fit(table, target)
    assert_allclose(model.predict(table), before)
    assert (
        model.set_params(columntransformer=TableEncoder()).fit(table, target).score(table, target)
        > 0
    )
