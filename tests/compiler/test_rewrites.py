"""What the second tier assumes and rearranges leaves the results as they are without it."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.compiler.frames import Declined
from autodiff.compiler.planning import scheduling
from autodiff.compiler.program import GuardFailed
from tests.compiler.tiers import on_tier, without_fallback

RNG = np.random.default_rng(0)


def listed(f):
    return lambda x: list(ad.value_and_grad(f)(x))


def listing(executable):
    return "\n".join(map(str, executable.kernels))


def test_a_zero_that_meets_an_infinity_stays_strong():
    def f(x):
        return np.sum(np.where(x > 0, np.log(x) * np.sqrt(x), 0.0))

    usual, mixed = RNG.uniform(1, 2, 600), RNG.uniform(-1, 2, 600)
    root = np.sqrt(abs(mixed))
    slope = np.where(mixed > 0, (1 + np.log(root)) / root, 0.0)
    executable = on_tier(2, listed(f), usual)
    assert "chain" not in listing(executable)
    with pytest.raises(Declined):
        without_fallback(executable, mixed)
    for _ in range(3):
        assert_allclose(executable([mixed])[1], slope, rtol=1e-12)
    assert_allclose(without_fallback(executable, mixed)[1], slope, rtol=1e-12)


def test_a_nan_in_place_of_a_zero_cannot_hide_in_a_comparison():
    def f(x):
        return [ad.grad(lambda x: np.sum(np.where(x > 0, np.sqrt(x) * x, 0.0)))(x) >= 0]

    assert on_tier(2, f, RNG.uniform(1, 2, 600))([RNG.uniform(-1, 2, 600)])[0].all()


@pytest.mark.parametrize("size", [1e-160, 1.0, 1e150])
def test_the_slope_of_a_norm_at_any_size(size):
    x = RNG.normal(size=(1200, 3))
    executable = on_tier(2, listed(lambda x: np.sum(np.linalg.norm(x, axis=1))), x)
    assert_allclose(executable([size * x])[1], x / np.linalg.norm(x, axis=1, keepdims=True), rtol=1e-14)


def test_the_slope_of_tanh_keeps_its_digits_far_out():
    x = np.linspace(-300, 300, 601)
    executable = on_tier(2, listed(lambda x: np.sum(np.tanh(x))), x)
    assert_allclose(without_fallback(executable, x)[1], np.cosh(x) ** -2, rtol=2e-15)


STENCILS = [
    ((67,), [np.s_[:-1], np.s_[1:]]),
    ((150,), [np.s_[:-12], np.s_[5:-7], np.s_[9:-3], np.s_[12:]]),
    ((30, 21), [np.s_[1:-1, 1:-1], np.s_[2:, 1:-1], np.s_[:-2, 1:-1], np.s_[1:-1, 2:], np.s_[1:-1, :-2]]),
    ((26, 9, 34), [np.s_[1:, 1:, :-2], np.s_[1:, 1:, 2:], np.s_[:-1, :-1, 1:-1]]),
]


@pytest.mark.parametrize("shape, windows", STENCILS)
def test_a_stencil_clears_its_own_gradient(shape, windows):
    def f(x):
        return np.sum(sum((k + 1.0) * x[window] for k, window in enumerate(windows)) ** 2)

    x, expected = RNG.integers(-9, 9, shape) * 1.0, np.zeros(shape)
    for k, window in enumerate(windows):
        expected[window] += 2 * (k + 1) * sum((n + 1) * x[other] for n, other in enumerate(windows))
    found = []
    clear = scheduling.cleared_within
    with mock.patch.object(scheduling, "cleared_within", lambda *a: found.append(clear(*a)) or found[-1]):
        executable = on_tier(3, listed(f), x)
    assert any(found)
    executable([x + 1])
    assert_array_equal(without_fallback(executable, x)[1], expected)


@pytest.mark.parametrize("tier", [1, 3])
def test_rolls_of_one_array_along_both_axes(tier):
    def f(x):
        y = x * x
        return [np.roll(z, shift, axis) * 2 for z in (x, y) for axis in (0, 1) for shift in (-2, 1, 17, 9)]

    x = RNG.normal(size=(16, 18))
    assert_array_equal(on_tier(tier, f, x + 1)([x]), f(x))


@pytest.mark.parametrize("place", [0, 20, 49])
def test_a_branch_in_a_loop_over_elements_is_still_guarded(place):
    def f(x):
        return [sum(2 * x[k] if x[k] > 0 else x[k] for k in range(50))]

    x = np.arange(1.0, 51.0)
    executable = on_tier(2, f, x)
    assert executable([x]) == [2550]
    x[place] = -1
    with pytest.raises(GuardFailed):
        executable([x])
