"""On large arrays, the shortcuts give what the rules give, and decline where they would not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.primitives import kinds, shortcuts

SHAPE = (256, 128)
FUNCTIONS = {
    "max": np.max,
    "min of rows": lambda x: np.min(x, 1),
    "max of columns": lambda x: np.max(x.reshape(64, 4, -1), (0, 2), keepdims=True),
    "ptp": np.ptp,
    "nanmax": lambda x: np.nanmax(x, 0),
    "running max": lambda x: np.maximum.accumulate(x, 1),
    "running fmin": lambda x: np.fmin.accumulate(x.T, 0),
    "prod": np.prod,
    "prod of rows": lambda x: np.prod(x, 1),
    "norm": np.linalg.norm,
    "norm of columns": lambda x: np.linalg.norm(x, axis=0),
    "clip": lambda x: np.clip(x, 0.995, 2.0),
    "fmax": lambda x: np.fmax(x, x[::-1]),
    "sinc": lambda x: np.sinc(100 * (x.T - 1)),
    "arcsin": lambda x: np.arcsin(90 * (x - 1)),
    "unused branch": lambda x: np.where(x > 1, np.sqrt(x - 1), 0).sum(),
}
FIRST_ELEMENTS = {
    "ordinary": [],
    "ties": [2, 2, 0.5, 0.5, 0.5],
    "a zero": [0],
    "NaN": [np.nan],
    "infinity": [np.inf],
    "underflow on the way": [1e-160, 1e-160, 1e300],
}


def both_ways(f, x, monkeypatch):
    def pulled_back():
        with np.errstate(all="ignore"):
            weights = 2 + np.cos(np.arange(np.size(f(x)), dtype=x.dtype)).reshape(np.shape(f(x)))
            return ad.grad(lambda x: np.sum(weights * f(x)))(x)

    assert x.size >= kinds.LARGE
    quick = pulled_back()
    for module in (kinds, shortcuts):
        monkeypatch.setattr(module, "LARGE", np.inf)
    return quick, pulled_back()


def near_one(dtype=float):
    return np.random.default_rng(0).uniform(0.99, 1.01, SHAPE).astype(dtype)


@pytest.mark.parametrize("first", FIRST_ELEMENTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_shortcut_agrees_with_its_rule(name, first, monkeypatch):
    x = near_one()
    x[0, : len(FIRST_ELEMENTS[first])] = FIRST_ELEMENTS[first]
    assert_allclose(*both_ways(FUNCTIONS[name], x, monkeypatch), rtol=1e-12)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_single_precision(name, monkeypatch):
    quick, plain = both_ways(FUNCTIONS[name], near_one(np.float32), monkeypatch)
    assert quick.dtype == np.float32
    assert_allclose(quick, plain, rtol=1e-4)


@pytest.mark.parametrize("size", [0.0, 1e-200, 1e-158, 1e150])
def test_norm_whose_squares_leave_the_range(size):
    with np.errstate(over="ignore"):
        gradient = ad.grad(np.linalg.norm)(np.full(SHAPE, size))
    assert_allclose(gradient, bool(size) / np.sqrt(gradient.size), rtol=1e-12)


def test_norm_that_overflows():
    with np.errstate(over="ignore"):
        assert np.isnan(ad.grad(np.linalg.norm)(np.full(SHAPE, 1e200))).all()


@pytest.mark.parametrize("factor", [0.0, np.inf, np.nan])
def test_zero_is_strong_beside_a_uniform_factor(factor):
    other = np.resize([np.inf, np.nan] if factor == 0 else [False], SHAPE)
    with np.errstate(invalid="ignore"):
        assert_array_equal(kinds.chain(np.broadcast_to(factor, SHAPE), other), 0)


def test_forward_slope_of_sinc_is_quiet_at_zero_and_far_away():
    x = np.float32([0, 1000])
    assert_allclose(ad.jvp(np.sinc, x, np.ones_like(x))[1], [0, 1e-3], rtol=1e-3)
