"""`AutoFalkon*` on Dask data: it tunes on a sample, and encodes and fits where the rows lie."""

import os
import pickle

import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from skfalkon import AutoFalkonClassifier, AutoFalkonRegressor, EffectDisplay
from skfalkon._auto import base, growth
from skfalkon._tables import codings_of
from skfalkon._tables.parts import census
from tests.auto.tables import orders
from tests.large.test_cluster import leftovers

dask, da, dd = (pytest.importorskip(name) for name in ("dask", "dask.array", "dask.dataframe"))

from skfalkon._dask.chunks import ClusterChunks  # noqa: E402

pytestmark = pytest.mark.usefixtures("brief", "small_samples")
X, Y = orders(6000)
NEW, NEW_Y = orders(1000, seed=2)


@pytest.fixture(autouse=True)
def without_a_cluster():
    with dask.config.set(scheduler="synchronous"):
        yield


def split(table, y, n_partitions=4):
    frame = dd.from_pandas(table.assign(target=y), n_partitions)
    return frame[list(table)], frame["target"]


def regressor(**params):
    return AutoFalkonRegressor(random_state=0, **params)


class Encoded(Exception):
    pass


@pytest.fixture
def encode(monkeypatch):
    """Stops a fit once it has its encoder. Gives that, its sample, and all rows as encoded."""

    def run(model, *data, **params):
        def stop(table, *arguments):
            rows = table.everything
            if isinstance(rows.X, da.Array):
                blocks, y = dask.compute(list(rows.X.to_delayed().ravel()), rows.y)
                rows = np.concatenate([block[:] for block in blocks]), y
            raise Encoded(table.encoder, table.encoded, rows)

        monkeypatch.setattr(base.WholeTable, "with_sample_of", stop)
        with pytest.raises(Encoded) as caught:
            model.fit(*data, **params)
        return caught.value.args

    return run


def column(encoder, rows, name):
    return rows[:, list(encoder.output_to_input_).index(name)]


def test_the_encoder_knows_all_partitions_as_one_in_memory_would(encode):
    table, weights = X.copy(), 1 + np.arange(len(X)) % 3
    table.loc[5990:5992, "shop"], table.loc[4500:4504, "town"] = "pop-up", " ely"
    table.loc[:40, "price"] = np.nan
    ours, sample, (rows, y) = encode(regressor(), *split(table, Y), sample_weight=weights)
    assert 1000 < sample.n_rows < 1400 and len(rows) == len(table)
    known = regressor()
    theirs, *_ = encode(known, table, Y, sample_weight=weights)
    theirs = dict(zip(theirs.output_to_input_, theirs.transform(table).T, strict=True))
    found = dict(zip(ours.output_to_input_, ours.transform(table).T, strict=True))
    for name in ("town_Ely", "shop_target", "shop_count", "item_target", "price_missing"):
        assert_allclose(found[name], theirs[name], atol=1e-9)
    price = found["price"][table["price"].notna()]
    assert_allclose([price.mean(), price.std()], [0, 1], atol=1e-9)
    assert_allclose(np.sort(y), np.sort(Y))


def test_pairs_are_counted_in_all_partitions(encode):
    random = np.random.default_rng(0)
    a, b = random.integers(30, size=(2, 6000))
    table, y = pd.DataFrame({"a": a, "b": b}).astype("category"), random.normal(size=(30, 30))[a, b]
    ours, _, (rows, targets) = encode(regressor(), *split(table, y))
    theirs, *_ = encode(regressor(), table, y)
    encodings = [column(each, each.transform(table), "a_and_b_target") for each in (ours, theirs)]
    assert_allclose(*encodings, atol=1e-9)
    assert np.corrcoef(column(ours, rows, "a_and_b_target"), targets)[0, 1] > 0.95


@pytest.mark.parametrize(
    "tie", ["none", "copies", "jitter", "jittered classes", "case", "groups", "order"]
)
def test_no_encoded_row_is_shown_its_own_target_nor_that_of_its_kin(encode, tie):
    """The codes and words recur only within a row's kin, or say nothing of other rows' targets."""
    random, params, model = np.random.default_rng(0), {}, regressor()
    kin = random.permutation(6000) % 1500
    words = np.array([f"w{number}" for number in range(700)])[random.integers(700, size=(1500, 4))]
    table = pd.DataFrame({"code": [f"c{k}" for k in kin], "note": list(map(" ".join, words[kin]))})
    alone = tie in ("none", "groups", "order")
    table["x"] = random.normal(size=6000) if alone else random.normal(size=1500)[kin]
    y = random.normal(size=6000) if tie in ("none", "order") else random.normal(size=1500)[kin]
    if tie.startswith("jitter"):
        for name in "abcdx":
            table[name] = random.normal(size=1500)[kin] + 1e-3 * random.normal(size=6000)
    if tie in ("jittered classes", "case"):
        y, model = np.where(y > 0, "yes", "no").astype(object), AutoFalkonClassifier(random_state=0)
    if tie == "case":
        table.loc[3000:, "code"] = table["code"].str.upper()
    elif tie == "groups":  # One partition has them as text, and another as floats.
        params["groups"] = np.r_[
            kin[:1500].astype(str).astype(object), kin[1500:3000] / 1, kin[3000:]
        ]
    elif tie == "order":
        model.set_params(cv=TimeSeriesSplit(2))
    encoder, sample, (rows, targets) = encode(model, *split(table, y), **params)
    for name in ("code_target", "note_terms_target"):
        if tie in ("none", "order"):
            assert np.corrcoef(column(encoder, encoder.transform(table), name), y)[0, 1] > 0.1
        for X_rows, truth in (rows, targets), (sample.X[:], sample.y):
            values = column(encoder, X_rows, name)
            truth = truth == "yes" if truth.dtype == object else truth
            assert not values.any() or abs(np.corrcoef(values, truth)[0, 1]) < 0.1
    if tie == "order":  # The first tenth has no earlier rows to learn from.
        assert not column(encoder, rows, "code_target")[np.isin(targets, y[:600])].any()


def test_the_folds_do_not_depend_on_the_order_of_a_partitions_rows(encode):
    def shuffled(part):
        return part.sample(frac=1)

    frame = dd.from_pandas(X.assign(target=Y), 4)
    results = []
    for each in (frame, frame.map_partitions(shuffled, meta=frame._meta)):
        encoder, _, (rows, y) = encode(regressor(), each[list(X)], each["target"])
        results.append(column(encoder, rows, "shop_target")[np.argsort(y)])
    assert_allclose(*results, atol=1e-6)


def test_levels_beyond_the_bound_count_as_unseen(encode, monkeypatch):
    monkeypatch.setattr(census, "_MOST_ESTIMATES", 0)
    monkeypatch.setattr(census, "_FEWEST_LEVELS", 100)
    table = X.assign(shop=X["shop"].where(np.arange(len(X)) % 2 > 0, "main"))
    encoder, _, (rows, _) = encode(regressor(), *split(table, Y))
    codings, pairs = codings_of(encoder)
    assert "main" in codings[2].levels and len(codings[2].levels) <= 100 + 24
    assert [len(pair.keys) for pair in pairs] == [100] and np.isfinite(rows).all()


def test_it_is_as_accurate_as_in_memory_and_predicts_lazily(monkeypatch):
    monkeypatch.setattr("skfalkon._dask.partitions._CHUNK_BYTES", 50_000)
    model, local = regressor().fit(*split(X, Y)), regressor().fit(X, Y)
    assert model.score(NEW, NEW_Y) > max(0.9, local.score(NEW, NEW_Y) - 0.01)
    assert all(each._seen[0] == len(X) for each in model.estimators_)
    tested = ~np.isnan(model.oof_predictions_)
    assert tested.shape == Y.shape and r2_score(Y[tested], model.oof_predictions_[tested]) > 0.6

    rows, targets = split(NEW, NEW_Y, 3)
    rows = rows[rows.columns[::-1]]
    lazy, bounds = model.predict(rows), model.predict_interval(rows[rows["price"] > 0], 0.8)
    expected, within = model.predict(NEW), model.predict_interval(NEW, 0.8)
    assert model.score(rows, targets) == pytest.approx(r2_score(NEW_Y, expected))
    assert b"dask" not in pickle.dumps(model)
    with pytest.raises(ValueError, match=r"lacks 1 of the columns.*'shop'"):
        model.predict(rows.drop(columns="shop"))
    for refused in (model.explain, lambda X: EffectDisplay.from_estimator(model, X)):
        with pytest.raises(TypeError, match=r"X\.head"):
            refused(rows)

    refit = regressor(tuning=model.tuning_).fit(*split(X, Y, 3))
    assert_allclose(refit.score(NEW, NEW_Y), model.score(NEW, NEW_Y), atol=0.01)
    model.fit(X[:50], Y[:50])
    assert isinstance(lazy, da.Array) and lazy.numblocks == (3,)
    assert_allclose(lazy.compute(), expected, atol=1e-3)
    assert_allclose(bounds.compute(), within, atol=1e-3)


def test_a_classifier_knows_a_class_that_a_sample_would_miss():
    labels = np.where(np.median(Y) < Y, "high", "low").astype(object)
    labels[-2:], labels[:50] = "rare", [label.upper() for label in labels[:50]]
    rows, targets = split(X, labels)
    model = AutoFalkonClassifier(class_weight={"low": 2}, random_state=0).fit(rows, targets)
    assert model.classes_.tolist() == ["high", "low", "rare"]
    assert all(
        each._seen[1] == len(X) + np.sum(np.median(Y) >= Y[:-2]) for each in model.estimators_
    )
    assert_array_equal(model.predict(rows).compute(), model.predict(X))
    assert model.predict_proba(rows).compute().shape == (len(X), 3)
    assert model.score(rows, targets) == model.score(X, labels) > 0.85


def test_the_sample_gives_a_rare_class_its_true_share():
    model = AutoFalkonClassifier(random_state=0).fit(*split(X, np.arange(len(X)) % 200 == 0))
    assert np.nanmean(model.oof_predictions_[:, 1]) == pytest.approx(0.005, abs=0.004)


@pytest.mark.parametrize("place", [0, -1])
def test_a_row_of_totals_is_left_out(encode, place):
    y = Y + 10
    y[place] = y.sum() - y[place]
    with pytest.warns(UserWarning, match="holds the totals"):
        *_, (_, targets) = encode(regressor(), *split(X, y))
    assert_allclose(np.sort(targets), np.sort(np.delete(y, place)))


def test_partitions_may_have_categories_of_other_types(encode):
    parts = [
        pd.DataFrame({"zip": cells}, dtype="category")
        for cells in ([None] * 700, [1, 2] * 350, ["2", "3"] * 350)
    ]
    table = dd.from_map(lambda i: parts[i], range(3), meta=parts[1][:0], enforce_metadata=False)
    encoder, *_ = encode(regressor(), table, Y[:2100])
    assert list(encoder.output_to_input_) == ["zip_missing", "zip_1", "zip_2", "zip_3"]


def test_a_forecast_gets_the_trend_of_all_partitions():
    random = np.random.default_rng(0)
    days, shop = np.sort(random.integers(1000, size=5000)), random.integers(40, size=5000)
    table = pd.DataFrame({"day": pd.to_datetime(days, unit="D"), "shop": [f"s{k}" for k in shop]})
    wander = np.convolve(random.standard_normal(1009), np.ones(10), "valid")[days]
    y, past = 0.1 * days + wander + shop + random.standard_normal(5000), days < 850
    model = regressor().fit(*split(table[past], y[past]))
    assert model.time_feature_ == "day" and (model.weights_ == 0).any()
    assert abs(np.mean(model.predict(table[~past]) - y[~past])) < 3


def test_arrays_weights_of_zero_empty_partitions_and_targets_as_text():
    values = np.random.default_rng(0).normal(size=(4000, 2))
    y, weights = np.exp(values[:, 0] + 7), 1.0 * (np.arange(4000) >= 1000)
    text = np.array([f"${value:,.0f}" for value in np.where(weights, y, 1e6)], object)
    chunks = (1000, 0, 2999, 1)
    model = regressor(loss="squared_log_error").fit(
        da.from_array(values, (chunks, 1)), text, da.from_array(weights, (chunks,))
    )
    assert model.estimators_[0]._seen[0] == 3000
    assert np.median(abs(model.predict(values) / y - 1)) < 0.02


def test_groups_stay_on_one_side_of_the_samples_splits():
    groups = np.arange(len(X)) // 100
    y = np.random.default_rng(0).normal(size=60)[groups]
    rows, targets = split(pd.DataFrame({"clinic": [f"c{k}" for k in groups], "x": Y}), y)
    assert regressor(cv=GroupKFold(2)).fit(rows, targets, groups=groups).best_score_ < 0.1


def test_a_table_that_a_sample_would_hold_gives_the_model_in_memory():
    models = [regressor().fit(*data) for data in (split(X[:300], Y[:300]), (X[:300], Y[:300]))]
    assert_array_equal(*(model.predict(X[:300]) for model in models))


@pytest.mark.parametrize(
    ("n_affordable", "fewest", "most"), [(3000, 2700, 3300), (1100, 900, 1100)]
)
def test_a_time_limit_thins_the_partitions(monkeypatch, n_affordable, fewest, most):
    monkeypatch.setattr(
        "skfalkon._tuning.limits._largest", lambda cost, *a: min(a[2], n_affordable)
    )
    with pytest.warns(UserWarning, match="of the 6,000 rows"):
        model = regressor(max_time=1e4).fit(*split(X, Y))
    assert fewest <= model.estimators_[0]._seen[0] <= most


def test_bad_input_is_refused():
    rows, y = split(X, Y)
    sparse = da.from_array(sp.csr_array(np.ones((2000, 2))), 500, asarray=False)
    for model, data, error, message in [
        (regressor(cv=[([0], [1])]), (rows, y), ValueError, "cv cannot name rows"),
        (regressor(), (rows, Y[:-1]), ValueError, "inconsistent numbers of samples"),
        (regressor(), (rows[rows["price"] < 0], y[rows["price"] < 0]), ValueError, "0 rows"),
        (regressor(), (rows, y, 0 * y), ValueError, "zero for every row"),
        (regressor(), (rows, y, -1), ValueError, "Negative"),
        (regressor(), (rows, None), ValueError, "requires y"),
        (regressor(), (rows["price"], y), ValueError, "to_frame"),
        (regressor(), (sparse, Y[:2000]), TypeError, "sparse chunks"),
        (regressor(), split(X, np.r_[Y[:-1], np.nan]), ValueError, "y contains NaN"),
        (regressor(loss="poisson"), split(X, np.r_[abs(Y[1:]), -1]), ValueError, "down to -1"),
    ]:
        with pytest.raises(error, match=message):
            model.fit(*data)


def test_on_a_cluster_it_survives_a_killed_worker_and_leaves_nothing(client, monkeypatch):
    monkeypatch.setattr(growth, "FIRST_CENTERS", 400)
    monkeypatch.setattr(
        "skfalkon._dask.chunks.SHARE_OF_A_WORKER",
        24
        * 300**2
        / min(client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values()),
    )
    expected = regressor().fit(*split(X, Y))
    assert all(290 < len(each.centers_) <= 300 for each in expected.estimators_)
    submit, ids, workers = ClusterChunks._submit, client.run(os.getpid), []

    def kill_in_the_census(self, graph, key, worker=None):
        future = submit(self, graph, key, worker)
        workers.append(worker)
        if len(workers) == 3:
            psutil.Process(ids[worker]).kill()
        return future

    monkeypatch.setattr(ClusterChunks, "_submit", kill_in_the_census)
    model = regressor().fit(*split(X, Y))
    assert workers[2] not in client.nthreads()
    assert_allclose(model.predict(split(NEW, NEW_Y)[0]).compute(), expected.predict(NEW), atol=0.02)
    assert leftovers(client) == []
