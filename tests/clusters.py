"""Executors of every kind, as fixtures for a test module to import."""

import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

KINDS = ["threads", "fork", "spawn", "dask"]


@pytest.fixture(scope="module")  # its threads never rest, and would disturb the tests that count memory
def dask_client():
    """A client of a real cluster of two worker processes, on loopback."""
    from dask.distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        # With no dashboard the scheduler still serves a status page, by default on every interface.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address=None,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def stop_a_worker(client):
    """Kill one of the cluster's workers, with all that it holds. A new one takes its place."""
    client.restart_workers([min(client.nthreads())], timeout=60)


@pytest.fixture(scope="module", params=KINDS)
def executor(request):
    """Each kind of executor in turn, with two workers."""
    if request.param == "dask":
        yield request.getfixturevalue("dask_client").get_executor()
    elif request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
    else:
        if request.param not in multiprocessing.get_all_start_methods():
            pytest.skip(f"This platform has no {request.param}.")
        with ProcessPoolExecutor(2, multiprocessing.get_context(request.param)) as pool:
            yield pool
