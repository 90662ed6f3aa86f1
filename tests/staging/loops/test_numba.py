"""Functions under numba's decorators are differentiated through their source, with numba's meaning."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.staging.loops.checks import agrees_with_python, slope_along

X = np.linspace(0.1, 1.0, 1500)


@numba.njit
def relax(y, rate):
    return y - rate * math.tanh(y) if y > 0.2 else y + rate


@numba.njit
def simulate(x, out):
    y, seed = 1.0, 1
    for k in numba.prange(len(x)):
        seed = seed * 6364136223846793005 + 1  # it wraps round
        y = relax(y, 0.01 * x[k]) + 1e-3 * (seed >> 33 & 3)
        out[k] = y


@numba.vectorize
def softened(x, scale):
    return scale * x * x if x < 0.5 else scale * (x - 0.25)


def calls_a_kernel(x):
    out = np.empty(len(x))
    simulate(x, out)
    return out @ out


def calls_a_helper(x):
    y = 1.0
    for rate in x:
        y = relax(y, 0.01 * rate) + np.sum(softened(x[:3], y)) * 0.01
    return y


def calls_a_ufunc(x):
    return np.sum(softened(x.reshape(-1, 3), x[:3]) ** 2)


@pytest.mark.parametrize("f", [calls_a_kernel, calls_a_helper, calls_a_ufunc])
def test_the_gradient_is_that_of_the_compiled_code(f):
    agrees_with_python(f, X)
    direction = np.cos(np.arange(len(X)))
    assert_allclose(ad.grad(ad.adapt(f))(X) @ direction, slope_along(f, X, direction), rtol=1e-5)


def test_a_frozen_global_is_refused():
    scale = 2.0

    @numba.njit
    def scaled(x):
        return scale * x

    def in_a_loop(x):
        for _ in range(3000):
            x = x + 1e-4 * scaled(x)
        return x

    assert ad.grad(ad.adapt(scaled))(1.0) == 2.0
    scale = 3.0
    for g in (ad.grad(ad.adapt(scaled)), ad.jit(ad.grad(in_a_loop))):
        with pytest.raises(ad.LostDerivativeError, match="scaled gives another result under numba"):
            g(1.0)


def test_numbas_own_random_numbers_are_refused():
    noisy = numba.njit(lambda x: x * np.random.random())  # noqa: NPY002
    with pytest.raises(ad.LostDerivativeError, match="random numbers"):
        ad.grad(ad.adapt(noisy))(1.0)
