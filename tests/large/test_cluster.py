"""What a fit sends over a cluster, what it leaves there, and what it survives."""

import os
import pickle
import time

import numpy as np
import psutil
import pytest
from sklearn.base import clone

from skfalkon import FalkonRegressor
from tests.reference import assert_close, curve

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from skfalkon._dask.chunks import ClusterChunks  # noqa: E402

X, y = curve(12_000, n_features=20)
MODEL = FalkonRegressor(centers=X[:40], solver="cg", tol=1e-8, random_state=0)


def chunked(array):
    return da.from_array(array, chunks=(2000, *array.shape[1:]))


def leftovers(client):
    """The keys that the scheduler and the workers still have once releases have arrived."""
    for _ in range(600):
        keys = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.tasks))
        for held in client.run(lambda dask_worker: list(dask_worker.data)).values():
            keys += held
        if not keys:
            break
        time.sleep(0.05)
    return keys


def test_rows_stay_and_the_centres_travel_once(client):
    # Each chunk of y lies beside its rows, as it does when both come from one file.
    halves = zip(np.split(np.c_[X, y], 2), client.nthreads(), strict=True)
    table = da.concatenate([client.persist(chunked(half), workers=[w]) for half, w in halves])
    distributed.wait(table)
    rows, targets = table[:, :-1], table[:, -1]
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    with distributed.get_task_stream(client) as tasks:
        assert clone(MODEL).fit(rows, targets).n_iter_ > 3

    logs = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log)).values()
    moved = [str(key) for log in logs for transfer in log for key in transfer["keys"]]
    assert [key.split("-")[0] for key in moved] == ["skfalkon_basis"]
    assert sum("skfalkon_cache" in str(task["key"]) for task in tasks.data) == 2
    results = [task["nbytes"] for task in tasks.data if "skfalkon_total" in str(task["key"])]
    assert results and max(results) < 2 * 8 * 41**2


def test_a_fit_leaves_nothing_behind_and_its_model_needs_no_dask(client):
    model = clone(MODEL).fit(chunked(X), chunked(y))
    assert leftovers(client) == []
    assert b"dask" not in pickle.dumps(model) and b"distributed" not in pickle.dumps(model)


def test_nan_in_one_chunk_gives_the_usual_error_and_leaves_nothing(client):
    spoilt = X.copy()
    spoilt[7000, 3] = np.nan
    with pytest.raises(ValueError, match="Input X contains NaN") as local:
        clone(MODEL).fit(spoilt, y)
    with pytest.raises(ValueError, match="Input X contains NaN") as remote:
        clone(MODEL).fit(chunked(spoilt), chunked(y))
    assert str(remote.value) == str(local.value)
    assert leftovers(client) == []


def during_the_third_pass(monkeypatch, action):
    """Call `action(worker)` just after that worker has been given its tasks."""
    submit, workers = ClusterChunks._submit, []

    def spy(self, graph, key, worker=None):
        future = submit(self, graph, key, worker)
        if self._caches and len(graph) > 1:
            workers.append(worker)
            if len(workers) == 5:
                action(worker)
        return future

    monkeypatch.setattr(ClusterChunks, "_submit", spy)


def test_an_interrupted_fit_leaves_nothing(client, monkeypatch):
    def interrupt(worker):
        raise KeyboardInterrupt

    during_the_third_pass(monkeypatch, interrupt)
    model = clone(MODEL)
    with pytest.raises(KeyboardInterrupt):
        model.fit(chunked(X), chunked(y))
    assert leftovers(client) == [] and not hasattr(model, "centers_")


def test_killing_a_worker_changes_only_the_time(client, monkeypatch):
    expected = clone(MODEL).fit(chunked(X), chunked(y))
    ids, killed = client.run(os.getpid), []

    def kill(worker):
        killed.append(worker)
        psutil.Process(ids[worker]).kill()

    during_the_third_pass(monkeypatch, kill)
    model = clone(MODEL).fit(chunked(X), chunked(y))
    assert len(killed) == 1 and killed[0] not in client.nthreads()
    assert model.n_iter_ == expected.n_iter_
    assert_close(model.predict(X), expected.predict(X), 1e-9)
    assert leftovers(client) == []
