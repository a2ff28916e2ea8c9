import logging
from contextlib import contextmanager

import pytest

distributed = pytest.importorskip("distributed")


@contextmanager
def two_workers():
    """A client of two worker processes on loopback."""
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def shared_client():
    with two_workers() as client:
        yield client


@pytest.fixture
def client(shared_client):
    with shared_client.as_current():
        yield shared_client


@pytest.fixture
def doomed_client():
    """A cluster of its own, for a test that ends workers."""
    with two_workers() as client, client.as_current():
        yield client
