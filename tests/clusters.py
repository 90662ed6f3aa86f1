"""Executors of every kind, as fixtures for a test module to import."""

import atexit
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import pytest

KINDS = ["threads", "fork", "spawn", "dask"]


@cache  # pytest makes a fixture anew for each module that imports it, but one cluster serves them all
def _start_cluster():
    from dask.distributed import Client, LocalCluster

    stack = ExitStack()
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
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    atexit.register(stack.close)
    return client


@pytest.fixture(scope="session")
def dask_client():
    """A client of a real cluster of two worker processes, on loopback."""
    return _start_cluster()


def stop_a_worker(client):
    """Kill one of the cluster's workers, with all that it holds. A new one takes its place."""
    client.restart_workers([min(client.nthreads())], timeout=60)


@pytest.fixture(scope="module", params=KINDS)
def executor(request):
    """Each kind of executor in turn, with two workers."""
    if request.param == "dask":
        yield _start_cluster().get_executor()
    elif request.param == "threads":
        with ThreadPoolExecutor(2) as pool:
            yield pool
    else:
        if request.param not in multiprocessing.get_all_start_methods():
            pytest.skip(f"This platform has no {request.param}.")
        with ProcessPoolExecutor(2, multiprocessing.get_context(request.param)) as pool:
            yield pool
