"""`numerical_gradient` against closed forms: its bound covers the error, and is small where it can be."""

import math

import numpy as np
import pytest

import autodiff as ad

SMOOTH = {
    "log near its pole": (np.log, 1e-7, 1e7, 1e-9),
    "high frequency": (lambda x: np.sin(1e5 * x), 1.25, 1e5 * np.cos(1.25e5), 1e-7),
    "offset output": (lambda x: 1e9 + np.sin(x), 1.0, np.cos(1.0), 1e-5),
    "cancelled offset": (lambda x: (1e9 + np.sin(x)) - 1e9, 1.0, np.cos(1.0), 1e-4),
    "bump on a parabola": (
        lambda x: (x - 1e8) ** 2 + np.tanh(x - 1e8),
        1e8 + 0.5,
        1 + np.cosh(0.5) ** -2,
        1e-5,
    ),
    "tiny input": (np.log, 1e-300, 1e300, 1e-9),
    "tiny input and output": (np.sin, 1e-300, 1.0, 1e-9),
    "input too tiny to matter": (np.exp, 1e-300, 1.0, 1e-6),
    "tiny input that is cancelled": (lambda x: np.exp(x) - 1, 1e-30, 1.0, 1e-6),
    "small input that is cancelled": (lambda x: np.exp(x) - 1, 3e-15, 1.0, 1e-6),
    "offset cubic": (lambda x: (x - 1e9) ** 3 + (x - 1e9), 1e9, 1.0, 1e-4),
    "subnormal input": (np.exp, 5e-324, 1.0, 1e-9),
    "huge input": (np.log, 1e300, 1e-300, 1e-9),
    "huge output": (np.exp, 700.0, np.exp(700.0), 1e-9),
    "NaN on the left": (lambda x: np.exp(x) if x >= 0 else np.nan, 0.0, 1.0, 1e-9),
    "raises on the right": (lambda x: x**2 + 0 * math.sqrt(1 - x), 1.0, 2.0, 1e-9),
    "steep but finite": (lambda x: np.sqrt(x + 1e-12), 0.0, 5e5, 1e-6),
    "float32": (np.sin, np.float32(1.0), np.cos(1.0), 1e-4),
    "tiny float32": (np.log, np.float32(2.0**-100), 2.0**100, 1e-2),
    "float32 too tiny to matter": (np.exp, np.float32(1e-30), 1.0, 1e-2),
}


@pytest.mark.parametrize(("f", "x", "slope", "precision"), SMOOTH.values(), ids=SMOOTH)
def test_the_bound_covers_the_error_and_is_small(f, x, slope, precision):
    estimate, bound = ad.numerical_gradient(f, x)
    assert abs(estimate - slope) <= bound <= precision * abs(slope)


SINGULAR = {
    "sqrt": (np.sqrt, 0.0),
    "sqrt with an offset": (lambda x: 1e3 + np.sqrt(x), 0.0),
    "sqrt beside a line": (lambda x: 100 * x + np.sqrt(x), 0.0),
    "arcsin": (np.arcsin, 1.0),
    "cbrt": (np.cbrt, 0.0),
    "power 0.9": (lambda x: x**0.9, 0.0),
    "x log x": (lambda x: x * np.log(x) if x else 0.0, 0.0),
    "cusp": (lambda x: np.sqrt(abs(x)), 0.0),
    "floor": (np.floor, 2.0),
    "sign": (np.sign, 0.0),
}


@pytest.mark.parametrize(("f", "x"), SINGULAR.values(), ids=SINGULAR)
def test_the_bound_is_infinite_at_a_jump_or_an_infinite_slope(f, x):
    assert ad.numerical_gradient(f, x)[1] == np.inf


@pytest.mark.parametrize("power", [1.1, 1.5, 2.5])
def test_the_bound_covers_a_slope_that_settles_slowly(power):
    estimate, bound = ad.numerical_gradient(lambda x: x**power, 0.0)
    assert abs(estimate) <= bound < 0.1


def test_the_bound_covers_both_slopes_at_a_kink():
    estimate, bound = ad.numerical_gradient(lambda x: np.maximum(x, 3 * x), 0.0)
    assert 0.99 < estimate - bound <= 1
    assert 3 <= estimate + bound < 3.01


def test_unused_inputs_and_stationary_points_have_slope_zero():
    estimate, bound = ad.numerical_gradient(
        lambda x: np.cos(x[0]) + (x[1] - 2) ** 2, np.array([0.0, 2.0, 5.0])
    )
    assert np.all(abs(estimate) <= bound)
    assert np.all(bound < 1e-10)


def test_a_jacobian_has_the_output_axes_first():
    matrix = np.arange(6.0).reshape(2, 3)
    estimate, bound = ad.numerical_gradient(lambda x: matrix @ np.sin(x), np.ones(3))
    assert np.all(abs(estimate - matrix * np.cos(1.0)) <= bound)
    assert np.all(bound < 1e-9)


def test_a_function_that_writes_to_its_argument_leaves_the_point_alone():
    x = np.array([1.0, 2.0])
    estimate, _ = ad.numerical_gradient(lambda x: np.sum(np.square(x, out=x)), x)
    assert x.tolist() == [1.0, 2.0]
    np.testing.assert_allclose(estimate, [2.0, 4.0])


def test_nan_at_the_point_is_refused():
    with pytest.raises(ValueError, match="at the point itself"):
        ad.numerical_gradient(lambda x: x * np.nan, 1.0)
