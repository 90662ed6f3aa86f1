"""Branches, step functions and searches that are tied within a true loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler.loops import primitive
from tests.staging.loops.checks import compiled

KNOTS, RAMP, SIGNS = np.array([-1.0, 0.0, 1.0]), np.array([0.0, 0.0, 1.0]), np.array([1.0, -1.0])


def leaky(z):
    return z if z > 0 else 0.1 * z


def softplus(z):
    return max(z, 0.0) + np.log1p(np.exp(-abs(z)))


def thrice(f):
    def total(x):
        value = 0.0
        for _ in range(3):
            value += f(x)
        return value

    return total


@pytest.fixture
def never_unrolled(monkeypatch, every_loop):
    monkeypatch.setattr(primitive, "run_stepwise", None)


@pytest.mark.parametrize(
    "f, x, slope",
    [
        (softplus, 0, 0.5),
        (lambda x: leaky(x) - leaky(-x), 0, 1.1),
        (lambda x: x * int(x != 0), 0, 1),
        (lambda x: np.floor(x) + abs(x % 1), 2, 1),
        (lambda x: (x % 2) * (-x % 2) - (x - 2 * (x // 2)) * (2 - x % 2) + x, 4, 1),
        (lambda x: (z := x * SIGNS)[np.argmax(z)] + z[np.argmin(z)] + x, 0, 1),
        (lambda x: x * (np.searchsorted(KNOTS, x) + np.searchsorted(KNOTS, -x)), 0, 3),
        (lambda x: np.interp(x, KNOTS, RAMP) - np.interp(-x, KNOTS, RAMP), 0, 1),
    ],
)
def test_choices_that_cancel(f, x, slope, never_unrolled):
    assert_allclose(compiled(ad.jit(ad.grad(thrice(f))), np.float64(x)), 3 * slope)
    assert_allclose(ad.grad(ad.jit(thrice(f)))(np.float64(x)), 3 * slope)


def test_choices_that_cancel_at_second_order(never_unrolled):
    assert_allclose(compiled(ad.jit(ad.hessian(thrice(softplus))), 0.0), 3 / 4)


@pytest.mark.parametrize(
    "f, slope",
    [(leaky, 0.1), (lambda x: x * np.floor(x + 2) + x % 1, 3), (lambda x: np.interp(x, KNOTS, RAMP), 1)],
)
def test_a_true_kink_or_jump_keeps_its_side(f, slope, never_unrolled):
    assert_allclose(compiled(ad.jit(ad.grad(thrice(f))), 0.0), 3 * slope)
    assert compiled(ad.jit(ad.hessian(thrice(f))), 0.0) == 0


def test_a_loop_with_a_maximum_can_be_unrolled(every_loop):
    f = thrice(lambda x: np.max(x * np.array([1, 2, 6])) + np.maximum(np.maximum(x, 0), 0))
    assert_allclose(ad.grad(ad.jit(f))(0.0), 3 * (3 + 0.25))
