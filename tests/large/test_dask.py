"""Dask data gives the local model, however it is chunked."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone

from skfalkon import FalkonClassifier, FalkonRegressor
from tests.reference import assert_close, curve

da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")

X, y = curve(900)
LABELS = np.array(["low", "mid", "top"])[np.digitize(y, [-0.5, 0.5])]
WEIGHTS = np.random.default_rng(0).integers(0, 4, 900) * (np.arange(900) >= 7)
FRAME = pd.DataFrame(X, columns=list("abc")).assign(y=y, label=LABELS, weight=WEIGHTS)
UNEVEN = (0, 7, 500, 0, 1, 392)
MODEL = FalkonRegressor(centers=X[::20])


def chunked(array, rows=UNEVEN):
    return da.from_array(array, chunks=(rows, *array.shape[1:]))


def unknown(array, rows=UNEVEN):
    return chunked(array, rows)[chunked(np.ones(900, bool), rows)]


def frame(n_partitions=4):
    return dd.from_pandas(FRAME, n_partitions)


LAYOUTS = {
    "uneven and empty chunks": lambda: (chunked(X), chunked(y), chunked(WEIGHTS)),
    "unknown sizes": lambda: (unknown(X), unknown(y), unknown(WEIGHTS)),
    "column chunks": lambda: (da.from_array(X, (250, 2)), chunked(y, 250), chunked(WEIGHTS, 250)),
    "y chunked otherwise": lambda: (chunked(X), chunked(y, 150), unknown(WEIGHTS, 400)),
    "local y": lambda: (unknown(X), FRAME["y"], WEIGHTS.tolist()),
    "local X": lambda: (X, chunked(y), chunked(WEIGHTS)),
    "sparse chunks": lambda: (chunked(X, 300).map_blocks(sp.csr_array), y, WEIGHTS),
    "frame": lambda: (frame()[list("abc")], frame()["y"], frame(3)["weight"]),
}


@pytest.fixture(params=["cluster", "local scheduler"])
def scheduler(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_local_model(layout):
    model, local = clone(MODEL).fit(*LAYOUTS[layout]()), clone(MODEL).fit(X, y, WEIGHTS)
    assert model.gamma_ == pytest.approx(local.gamma_, rel=1e-12)
    assert hasattr(model, "feature_names_in_") == (layout == "frame")
    rows = FRAME[list("abc")] if layout == "frame" else X
    assert_close(model.predict(rows), local.predict(X), 1e-8)
    assert model.score(*LAYOUTS[layout]()) == pytest.approx(local.score(X, y, WEIGHTS))


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (FalkonRegressor([0.1, 1.0], solver="cg", tol=1e-10), np.c_[y, y**2]),
        (FalkonClassifier(class_weight="balanced"), LABELS),
        (FalkonClassifier(solver="cg", tol=1e-10), y > 0),
        (FalkonClassifier(class_weight="balanced"), (X > 0.5).astype(int)),
        (FalkonClassifier(1.0, loss="log_loss", tol=1e-9, class_weight={"top": 2}), LABELS),
        (FalkonRegressor(1.0, loss="huber", tol=1e-7), y),
        (FalkonRegressor(1.0, loss="poisson", tol=1e-7), np.exp(y)),
    ],
    ids=["cg", "balanced", "held-out cg", "multilabel", "log loss", "huber", "poisson"],
)
def test_solvers_and_losses_on_rows_sorted_by_class(model, target):
    model = clone(model).set_params(centers=X[::30], random_state=0)
    local = clone(model).fit(X, target, WEIGHTS)
    order = np.argsort(target.reshape(900, -1)[:, 0])
    model.fit(*(chunked(array[order], (100, 500, 300)) for array in (X, target, WEIGHTS)))
    assert_close(model._output(X), local._output(X), 1e-3)
    assert (model.solver_, model.backend_) == (local.solver_, local.backend_)
    if hasattr(local, "classes_"):
        assert_array_equal(model.classes_, local.classes_)
        assert_close(model.predict_proba(X), local.predict_proba(X), 0.1)


def test_a_negative_count_is_found_in_any_chunk():
    with pytest.raises(ValueError, match="goes down to -1"):
        FalkonRegressor(loss="poisson").fit(chunked(X), chunked(np.r_[np.ones(899), -1]))


def test_centres_come_from_every_chunk_and_class():
    labels, rows = np.r_[np.zeros(899, int), 1], np.c_[np.arange(900), X]
    model = FalkonClassifier(n_centers=90, random_state=0)
    drawn = model.fit(chunked(rows, 300), labels, WEIGHTS + labels).centers_[:, 0].astype(int)
    assert len(set(drawn)) == 90 and 899 in drawn and (WEIGHTS + labels)[drawn].all()
    assert np.bincount(drawn // 300).min() >= 15
    # Chunks that shared their random numbers would pick the same positions.
    assert len(set(drawn % 300)) > 70


def test_chunks_are_read_for_each_pass_only_if_they_do_not_fit(monkeypatch):
    reads = []
    rows = chunked(X, 300).map_blocks(lambda block: reads.append(1) or block, meta=X[:0])
    expected = clone(MODEL).fit(rows, y).predict(X)
    assert len(reads) == 3
    monkeypatch.setattr("skfalkon._dask.chunks.free_memory", lambda device: 1000)
    assert_close(clone(MODEL).fit(rows, y).predict(X), expected, 1e-10)
    assert len(reads) > 6


@pytest.mark.usefixtures("scheduler")
def test_x_and_y_stay_paired_through_a_random_order():
    shuffled = frame().shuffle("label").map_partitions(lambda part: part.sample(frac=1))
    rows, local = shuffled[list("abc")], clone(MODEL).fit(FRAME[list("abc")], y)
    assert_close(clone(MODEL).fit(rows, shuffled["y"]).dual_coef_, local.dual_coef_, 1e-7)
    assert local.score(rows, shuffled["y"]) == pytest.approx(local.score(FRAME[list("abc")], y))


def test_validation_rows_and_streams_may_be_dask():
    model = clone(MODEL).fit(chunked(X), y, X_val=unknown(X), y_val=chunked(y))
    assert model.validation_scores_ == pytest.approx([model.score(X, y)])
    streamed = FalkonClassifier(centers=X[::20], gamma=0.3).partial_fit(X[:99], y[:99] > 0, [0, 1])
    streamed.partial_fit(chunked(X[99:], 300), y[99:] > 0)
    expected = clone(streamed).fit(X, y > 0).decision_function(X)
    assert_close(streamed.decision_function(chunked(X)).compute(), expected, 1e-8)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize(
    "method", ["predict", "decision_function", "predict_proba", "predict_log_proba"]
)
def test_outputs_keep_the_chunks(method):
    model = FalkonClassifier(centers=X[::20]).fit(X, LABELS)
    expected = getattr(model, method)(X)
    lazy = getattr(model, method)(da.from_array(X, (UNEVEN, 2)))
    assert (lazy.chunks[0], lazy.shape, lazy.dtype) == (UNEVEN, expected.shape, expected.dtype)
    assert lazy.compute().ravel().tolist() == pytest.approx(expected.ravel().tolist())


def test_predictions_are_lazy_and_of_the_model_as_it_was():
    reads, columns = [], FRAME[list("abc")]
    model = clone(MODEL).fit(columns, y)
    rows = frame()[list("abc")].map_partitions(lambda part: reads.append(1) or part, meta=columns)
    lazy, expected = model.predict(rows), model.predict(columns)
    assert not reads and lazy.numblocks == (4,)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(rows[list("cba")])
    model.fit(columns, -y)
    assert_close(lazy.compute(), expected, 1e-12)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: (chunked(y), y), "Expected a 2D"),
        (lambda: (chunked(X), None), "requires y"),
        (lambda: (chunked(X), y[1:]), "X has 900 rows and y has 899"),
        (lambda: (unknown(X, 450), unknown(y, 500)), "same chunk of y.*compute_chunk_sizes"),
        (lambda: (chunked(X)[:, chunked(np.ones(3, bool), 3)], y), "columns is unknown"),
        (lambda: (chunked(X)[:0], y[:0]), "every chunk is empty"),
        (lambda: (frame()[["a", "label"]], y), r"text in the columns \['label'\]"),
        (lambda: (chunked(X), frame()["label"]), "or else FalkonClassifier"),
        (lambda: (chunked(X), y, chunked(0 * y)), "zero for every row"),
        (lambda: (chunked(X), y, chunked(y)), "Negative values in sample_weight"),
    ],
)
def test_bad_data(data, message):
    model = clone(MODEL)
    with pytest.raises(ValueError, match=message):
        model.fit(*data())
    assert not hasattr(model, "n_features_in_")
