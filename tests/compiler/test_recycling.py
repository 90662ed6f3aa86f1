"""Recycled memory is never that of an array which can still be reached."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.compiler import recycling
from tests.engines import compiled_backward

FLOAT = np.dtype(float)


@pytest.fixture(autouse=True)
def collector_off():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def new(n=50_000):
    return recycling.empty((n,), FLOAT, 0)


def test_a_dead_array_gives_its_memory_to_one_of_about_its_size():
    array = new()
    address = array.ctypes.data
    del array
    other = np.empty(50_000)  # where malloc would have put the next one
    again = new(49_999)
    assert again.ctypes.data == address != other.ctypes.data
    assert address % 64 == 0 and again.shape == (49_999,) and again.flags.writeable


@pytest.mark.parametrize(
    "hold", [lambda a: a, lambda a: a[7:9], lambda a: a.view(np.int64).T, memoryview, lambda a: a.base, iter]
)
def test_whatever_holds_an_array_keeps_its_memory(hold):
    array = new()
    address, held = array.ctypes.data, hold(array)
    del array
    assert new().ctypes.data != address and held is not None


def test_memory_that_was_frozen_is_not_used_again():
    new().base.flags.writeable = False
    assert new().flags.writeable


def test_the_collector_frees_what_is_spare():
    tracemalloc.start()
    try:
        new(1_000_000)
        assert tracemalloc.get_traced_memory()[0] > 8_000_000
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()


def test_a_gradient_that_is_not_hot_keeps_nothing():
    assert_array_equal(ad.grad(lambda x: x @ x)(np.ones(100_000)), 2)
    assert not recycling.is_under_way()


@pytest.mark.parametrize(("bound", "most"), [("_MOST_BYTES", 4_000_000), ("_MOST_SIZES", 1)])
def test_ever_new_sizes_do_not_pile_up(bound, most, monkeypatch):
    monkeypatch.setattr(recycling, bound, most)
    tracemalloc.start()
    try:
        for n in range(50_000, 200_000, 3000):
            new(n)
        assert tracemalloc.get_traced_memory()[1] < 4_100_000
    finally:
        tracemalloc.stop()


def test_threads_never_get_the_same_memory():
    def work(number):
        for _ in range(200):
            array = new()
            array[:] = number
            assert array.min() == array.max() == number

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def test_a_pullback_keeps_its_values_while_later_tapes_recycle():
    points = [np.linspace(0, k, 50_000) for k in range(1, 5)]
    pullbacks = [ad.make_vjp(lambda x: np.sum(np.exp(np.sin(x))))(x)[1] for x in points]
    with compiled_backward():
        gradients = [ad.grad(lambda x: np.sum(np.exp(np.sin(x))))(x) for x in points]
    for x, pullback, gradient in zip(points, pullbacks, gradients):
        expected = np.exp(np.sin(x)) * np.cos(x)
        assert_allclose(pullback(), expected, rtol=1e-13, atol=1e-15)
        assert_allclose(gradient, expected, rtol=1e-13, atol=1e-15)


def test_a_huge_result_is_the_users_until_it_is_dropped():
    double, x = ad.jit(lambda x: x + x), np.arange(recycling.RESULT // 8.0)
    double(x)
    first, second = double(x), double(x + 1)
    assert_array_equal(first, 2 * x)
    address = second.ctypes.data
    del second
    assert double(x).ctypes.data == address
