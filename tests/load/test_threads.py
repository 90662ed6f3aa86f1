"""Sixteen threads, switching as often as Python allows, on shared functions and Variables."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.fastpath import policy
from tests.engines import compiled_backward, native_sweep, second_tier
from tests.load.workloads import assert_at_rest, check, curvature, points, slope, wave


def together(work, rounds):
    barrier, interval = threading.Barrier(16), sys.getswitchinterval()

    def run(k):
        barrier.wait()
        for turn in range(rounds):
            work(k, 0.3 + k / 16 + turn / 1000)

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(run, range(16)))
    finally:
        sys.setswitchinterval(interval)
    assert_at_rest()


def test_nested_derivatives_under_each_threads_own_blocks():
    names = ["nested", "hessian", "conventions", "override", "checkpoint", "detect_anomaly", "stop_recording"]
    together(lambda k, a: [check(name, a) for name in names], 3)


@pytest.mark.parametrize("size", [3, 5000], ids=["direct", "pool"])
def test_a_function_is_recorded_promoted_and_replayed_by_all(size):
    f = ad.jit(ad.grad(lambda x: wave(x) if x[0] > 0.8 else -wave(x)))

    def work(k, a):
        x = points(a, size)
        assert_allclose(f(x), slope(x) if a > 0.8 else -slope(x), atol=1e-12)

    with second_tier() if size > 3 else mock.patch.object(policy, "_BEFORE_KERNELS", 1e-4):
        together(work, 30)


def test_one_compiled_function_under_different_conventions():
    f = ad.jit(ad.grad(lambda x: np.sum(np.abs(x))))

    def work(k, a):
        with ad.conventions(abs_at_zero=k % 4 / 4):
            assert list(f(np.array([0.0, a]))) == [k % 4 / 4, 1]

    together(work, 10)


def test_derivatives_of_one_compiled_function():
    f = ad.jit(wave)
    together(lambda k, a: assert_allclose(ad.hvp(f, points(a), np.ones(3)), curvature(points(a))), 4)


def test_the_compiled_backward_pass():
    with compiled_backward():
        together(
            lambda k, a: assert_allclose(ad.grad(wave)(points(a, 3 + k % 2)), slope(points(a, 3 + k % 2))), 20
        )


def test_the_native_sweep():
    with native_sweep(True):
        together(lambda k, a: check("scalar_loop", a), 20)


def test_one_pullback_through_a_checkpoint():
    x = points(0.7)
    _, pullback = ad.make_vjp(lambda x: ad.checkpoint(lambda y: wave(y) + wave(x))(x))(x)
    together(lambda k, a: assert_allclose(pullback(a), 2 * a * slope(x)), 5)


def test_no_step_is_lost():
    w, b, optimizer = ad.Variable(0.0), ad.Variable(0.0), ad.training.SGD(1.0)

    def step():
        optimizer.apply_gradients([(1.0, w), (2.0, b)])

    compiled = ad.jit(step)
    together(lambda k, a: compiled() if k % 2 else step(), 10)
    assert (w.value, b.value, w.version) == (-160, -320, 160)
