"""Models that earlier releases saved still open whole."""

import pickle

import pytest
import sklearn
from numpy.testing import assert_array_equal
from packaging.version import Version
from sklearn.base import clone

from skfalkon._state import FORMAT_VERSION
from tests.reference import assert_close
from tests.saved.freeze import FOLDER, as_rows, outputs

RECORDS = {
    f"{name}, format {version}": record
    for version in range(1, FORMAT_VERSION + 1)
    for file in (f"format_{version}.pickle", f"format_{version}_pipelines.pickle")
    for name, record in pickle.loads((FOLDER / file).read_bytes()).items()
}


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for method, values in expected.items():
        if values.dtype.kind == "f":
            assert_close(actual[method], values, 1e-6)
        else:
            assert_array_equal(actual[method], values)


def opened(name):
    """A saved model, with its rows and targets."""
    record = RECORDS[name]
    if Version(sklearn.__version__) < Version(record.get("scikit-learn", "0")):
        pytest.skip("scikit-learn does not open the transformers of its later releases")
    return pickle.loads(record["saved"]), as_rows(record["rows"]), record["target"]


@pytest.mark.usefixtures("brief")
@pytest.mark.parametrize("name", RECORDS)
def test_it_predicts_resumes_and_refits(name):
    record, (model, rows, target) = RECORDS[name], opened(name)
    assert_same(outputs(model, rows), record["outputs"])
    first = {method: values[:1] for method, values in record["outputs"].items()}
    assert_same(outputs(model, rows[:1]), first)
    assert [key for key in record["attributes"] if not hasattr(model, key)] == []
    if "resumed" in record:
        assert_same(outputs(model.partial_fit(rows[:9], target[:9]), rows), record["resumed"])
    elif b"skfalkon._preprocessing" not in record["saved"]:  # See test_old_pipelines.py for those.
        assert clone(model).fit(rows, target).predict(rows).shape == target.shape


def test_a_table_model_from_before_intervals_says_why_it_has_none():
    record = RECORDS["auto regressor, format 4"]
    with pytest.raises(ValueError, match=r"kept none of its held-out errors.*Fit it again"):
        pickle.loads(record["saved"]).predict_interval(as_rows(record["rows"]))
