"""Taylor mode through every primitive: against nested forward mode, and at high orders against mpmath."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import autodiff as ad
from autodiff.numpy.containers import flatten
from tests.primitives.test_registry import CASES, arguments
from tests.scipy.test_special import TABLE, cases


def inexact(out):
    return [leaf for leaf in flatten(out)[0] if np.issubdtype(np.result_type(leaf), np.inexact)]


def agrees_with_nested_forward_mode(f, args, order):
    """On a curve, so that the operands have coefficients beyond the first."""
    generator = np.random.default_rng(0)
    turn = lambda x: generator.uniform(0.2, 0.9, x.shape) * (1 + 0.5j if x.dtype.kind == "c" else 1)
    paths = [(x, turn(x), turn(x)) for x in args]
    along = lambda t: inexact(f(*[x + t * (v + t * w) for x, v, w in paths]))
    found = ad.taylor(along, 0.0, order)
    for k in range(order + 1):
        for series, derivative in zip(found, along(np.float64(0)), strict=True):
            assert_allclose(series[k], derivative / math.factorial(k), rtol=1e-9, atol=1e-11)
        along = lambda t, g=along: ad.jvp(g, t)[1]


@pytest.mark.filterwarnings("ignore::autodiff.IndependentOutputWarning")
@pytest.mark.parametrize("name", sorted(CASES))
def test_registered_primitive(name):
    f, calls, takes_complex = CASES[name]
    for dtype in ("float64", "complex128")[: 1 + takes_complex]:
        agrees_with_nested_forward_mode(f, arguments(calls[0], dtype), 3)
    single = arguments(calls[0], "float32")
    for series, value in zip(
        ad.taylor(lambda *x: inexact(f(*x)), single, 4), inexact(f(*single)), strict=True
    ):
        assert (series.dtype, series.shape) == (np.result_type(value), (5, *np.shape(value)))


@pytest.mark.parametrize("name", TABLE)
def test_special_function(name):
    f, _, (*fixed, x) = next(cases(name))
    agrees_with_nested_forward_mode(lambda x: f(*fixed, x), [np.float64(x)], 3)


softplus = lambda x: mp.log(mp.exp(x) + mp.exp(0.1))
HIGH = {
    "target": (lambda x: np.exp(np.sin(x)) / (1 + x * x), lambda x: mp.exp(mp.sin(x)) / (1 + x * x), [0.7]),
    "tanh": (np.tanh, mp.tanh, [0.3, 3.0]),
    "tan": (np.tan, mp.tan, [0.3]),
    "sinc": (np.sinc, mp.sincpi, [1e-9, 0.3, 2.2, 9.4, 9.7]),
    "arcsin": (np.arcsin, mp.asin, [0.01, 0.9]),
    "arcsinh": (np.arcsinh, mp.asinh, [30.0]),
    "hypot": (lambda x: np.hypot(x, 2), lambda x: mp.hypot(x, 2), [0.3, 30.0]),
    "logaddexp": (lambda x: np.logaddexp(x, 0.1), softplus, [0.3, -20.0]),
    "power": (lambda x: x**x, lambda x: x**x, [1.3, 2.0]),
    "power of a wave": (lambda x: (1.1 + np.sin(x)) ** -2.5, lambda x: (1.1 + mp.sin(x)) ** -2.5, [0.3]),
    "exprel": (special.exprel, lambda x: mp.expm1(x) / x, [0.3, -20.0, 60.0]),
    "erf": (special.erf, mp.erf, [0.5]),
    "jv": (lambda x: special.jv(0.3, x), lambda x: mp.besselj(0.3, x), [1.5]),
}


@pytest.mark.parametrize("name", HIGH)
def test_order_thirty(name):
    f, exact, points = HIGH[name]
    with mp.workdps(20):
        expected = np.array([mp.taylor(exact, x, 30, chop=False) for x in points], float)
    assert_allclose(ad.taylor(f, np.array(points), 30), expected.T, rtol=1e-10)
