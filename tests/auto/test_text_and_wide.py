"""Tables with free text, with many columns, and sparse matrices."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from skfalkon import (
    AutoFalkonClassifier,
    AutoFalkonRegressor,
    FalkonRegressor,
    MetricDisplay,
    to_onnx,
    to_torch,
)
from skfalkon._tuning.screening import screened_columns
from skfalkon._validation import Dataset
from tests.tables.test_text import reviews

pytestmark = [pytest.mark.usefixtures("brief"), pytest.mark.filterwarnings("error:Column ")]
RANDOM = np.random.default_rng(0)
TABLE, OF_WORDS = reviews(400)
TABLE = TABLE.assign(price=RANDOM.uniform(0, 5000, 400), noise=RANDOM.random(400))
Y = OF_WORDS + 2 * np.sin(TABLE["price"] / 1000)
WIDE = RANDOM.standard_normal((500, 300))
OF_FEW = np.sin(2 * WIDE[:, 7]) + np.abs(WIDE[:, 150]) + (WIDE[:, 299] > 0)


def test_a_text_is_learned_and_counts_as_one_column():
    model = AutoFalkonRegressor(cv=2, random_state=0).fit(TABLE[:300], Y[:300])
    assert model.score(TABLE[300:], Y[300:]) > 0.8
    assert np.argsort(model.feature_importances_).tolist() == [2, 1, 0]
    pytest.importorskip("matplotlib")
    assert list(MetricDisplay.from_estimator(model).names) == ["c", "price", "noise"]
    pytest.importorskip("onnx")
    with pytest.warns(UserWarning, match=r"free text in the columns \['c'\]"):
        to_onnx(model)


def test_a_sparse_matrix_of_words_and_numbers():
    words = ColumnTransformer([("words", TfidfVectorizer(), "c")], remainder="passthrough")
    pipeline = make_pipeline(words, AutoFalkonClassifier(cv=2, random_state=0))
    assert pipeline.fit(TABLE[:300], Y[:300] > 0).score(TABLE[300:], Y[300:] > 0) > 0.75
    importances = pipeline[-1].feature_importances_
    assert (
        words.sparse_output_
        and importances.shape == (82,)
        and importances.sum() == pytest.approx(1)
    )
    assert importances[-2] > importances[-1]
    pytest.importorskip("matplotlib")
    assert "sparse" in MetricDisplay.from_estimator(pipeline[-1]).names


@pytest.mark.parametrize("classes", [None, np.digitize(OF_FEW, [0.5, 1, 1.5, 2, 2.5])])
def test_screening_keeps_what_matters_and_little_else(classes):
    kept = screened_columns(Dataset(500, classes, X=WIDE, y=OF_FEW), 64, 0)
    assert {7, 150, 299} <= set(kept) and len(kept) < 40


def test_a_wide_table_is_fitted_on_its_screened_columns():
    model = AutoFalkonRegressor(cv=2, random_state=0).fit(WIDE[:400], OF_FEW[:400])
    one_width, *screened, _ = model.cv_results_["mean_test_score"]
    assert max(screened) > one_width + 0.2 and model.score(WIDE[400:], OF_FEW[400:]) > 0.3
    assert set(np.argsort(-model.feature_importances_)[:3]) == {7, 150, 299}


@pytest.mark.parametrize("kernel", ["laplacian", "matern"])
def test_columns_with_a_gamma_of_zero_are_left_out(kernel):
    X, gamma = WIDE[:, :9] * (WIDE[:, 9:18] > 1), np.array([0, 0.5, 0, 0, 0.2, 0, 0, 1, 0])
    model = FalkonRegressor(kernel=kernel, gamma=gamma).fit(X, OF_FEW)
    narrow = FalkonRegressor(kernel=kernel, gamma=gamma[gamma > 0]).fit(X[:, gamma > 0], OF_FEW)
    assert_allclose(model.predict(X), expected := narrow.predict(X[:, gamma > 0]), atol=1e-5)
    assert_allclose(model.predict(X[:1]), expected[:1], atol=1e-5)
    torch = pytest.importorskip("torch")
    assert_allclose(to_torch(model)(torch.from_numpy(X)), expected, atol=1e-5)
    session = pytest.importorskip("onnxruntime").InferenceSession(
        to_onnx(model).SerializeToString()
    )
    assert_allclose(session.run(None, {"X": X})[0], expected, atol=1e-5)


def test_a_sparse_matrix_that_is_full_gives_the_dense_model():
    X, model = WIDE[:80, 5:9], AutoFalkonRegressor(cv=2, random_state=0)
    dense = model.fit(X, OF_FEW[:80]).predict(X), model.feature_importances_
    assert_allclose(model.fit(sp.csr_array(X), OF_FEW[:80]).predict(sp.csr_array(X)), dense[0])
    assert_allclose(model.feature_importances_, dense[1])
