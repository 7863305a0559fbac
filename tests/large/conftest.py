import os
from unittest import mock

import pytest


@pytest.fixture(scope="package")
def cluster_client():
    """Two worker processes on the loopback address."""
    dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
    # Stealing copies chunks to idle workers, which would blur what the fit itself sends.
    settings = dask.config.set({"distributed.scheduler.work-stealing": False})
    # Starting workers sets thread limits in this process's environment too.
    with (
        mock.patch.dict(os.environ),
        settings,
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(cluster_client):
    """That cluster, as the active one."""
    import dask

    cluster_client.wait_for_workers(2, timeout=120)
    with dask.config.set(scheduler=cluster_client.get), cluster_client.as_current():
        yield cluster_client
