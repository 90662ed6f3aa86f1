"""Tasks that share a payload, on threads, processes and a Dask cluster."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pytest

from autodiff.methods.workers import Shared
from tests.clusters import dask_client, executor, stop_a_worker  # noqa: F401

# ruff: noqa: F811


class Weighing(Executor):
    """Notes the size of each task that it passes on."""

    def __init__(self, inner):
        self.inner, self.sizes = inner, []

    def submit(self, function, *args):
        self.sizes.append(sum(len(arg) for arg in args if isinstance(arg, bytes)))
        return self.inner.submit(function, *args)


def test_lambdas_and_closures(executor):
    offset = 7
    with Shared(executor, lambda k: k * k + offset) as shared:
        futures = [shared.submit(lambda f, k: f(k) + offset, k) for k in range(10)]
    assert [future.result(0) for future in futures] == [k * k + 14 for k in range(10)]


def test_the_payload_does_not_travel_with_every_task(executor):
    scales = Weighing(executor)
    with Shared(scales, np.arange(100_000.0)) as shared:
        futures = [shared.submit(lambda data, k: time.sleep(0.005) or data[k], k) for k in range(60)]
    assert [future.result() for future in futures] == list(range(60))
    assert 1 <= sum(size > 800_000 for size in scales.sizes) <= 10


def test_a_worker_keeps_what_it_derives(executor):
    with Shared(executor, {}) as shared:
        futures = [shared.submit(lambda state: state.setdefault("mark", os.urandom(8))) for _ in range(12)]
    assert len({future.result() for future in futures}) <= 2


def test_more_payloads_than_a_worker_keeps(executor):
    shares = [Shared(executor, k) for k in range(7)]
    for _ in range(2):
        assert [shared.submit(lambda k: -k).result(60) for shared in shares] == [-k for k in range(7)]


def test_an_exception_reaches_the_caller(executor):
    class Awkward(Exception):
        def __init__(self, a, b):
            super().__init__(f"{a} and {b}")

    def fail(_):
        raise Awkward(1, 2)

    with Shared(executor, 0) as shared:
        with pytest.raises(ZeroDivisionError):
            shared.submit(lambda zero: 1 / zero).result(60)
        with pytest.raises((Awkward, RuntimeError), match="1 and 2"):
            shared.submit(fail).result(60)
        assert shared.submit(lambda zero: zero + 1).result(60) == 1


def test_an_exception_in_the_block_cancels_the_tasks(executor):
    with pytest.raises(KeyError), Shared(executor, 0.02) as shared:
        futures = [shared.submit(time.sleep) for _ in range(20)]
        raise KeyError
    assert futures[-1].cancelled()
    assert all(future.done() for future in futures)


def test_a_dask_worker_stops_in_mid_run(dask_client):
    before = set(dask_client.nthreads())
    with Shared(dask_client.get_executor(), np.arange(40)) as shared:
        futures = [shared.submit(lambda data, k: time.sleep(0.1) or data[k] ** 2, k) for k in range(40)]
        wait(futures, return_when="FIRST_COMPLETED")
        assert not all(future.done() for future in futures)
        stop_a_worker(dask_client)
    assert [future.result() for future in futures] == [k * k for k in range(40)]
    assert set(dask_client.nthreads()) != before


def test_a_broken_pool_fails_every_task():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, Shared(pool, 1) as shared:
        futures = [shared.submit(os._exit) for _ in range(3)]
        assert all(isinstance(future.exception(60), BrokenProcessPool) for future in futures)


def test_only_threads_take_what_cannot_be_pickled():
    lock = threading.Lock()
    with ThreadPoolExecutor(1) as pool:
        assert Shared(pool, lock).submit(id).result() == id(lock)
        with pytest.raises(TypeError, match="cannot be sent to another process"):
            Shared(Weighing(pool), lock)


def test_what_is_no_executor_is_refused(dask_client):
    for wrong in (4, ThreadPoolExecutor, dask_client):
        with pytest.raises(TypeError, match=r"get_executor\(\)"):
            Shared(wrong, None)


class Dropping(Executor):
    """Runs tasks at once, but loses the first few results, as Dask may when a worker dies."""

    def __init__(self, losses):
        self.losses = losses

    def submit(self, function, *args):
        future, self.losses = Future(), self.losses - 1
        if self.losses >= 0:
            future.set_exception(ValueError("lost"))
        else:
            future.set_result(function(*args))
        return future


def test_a_result_that_the_executor_loses_is_asked_for_again():
    with Shared(Dropping(2), [10, 20]) as shared:
        assert shared.submit(lambda data: data[1] + 1).result(timeout=30) == 21
    with Shared(Dropping(100), [10, 20]) as shared, pytest.raises(ValueError, match="lost"):
        shared.submit(lambda data: data[1] + 1).result(timeout=30)
