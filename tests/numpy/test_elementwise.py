"""The elementwise rules against mpmath, and the conventions at their special points."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.engines import ENGINES
from tests.oracles import check

every_engine = pytest.mark.parametrize("engine", ENGINES, ids=repr)


def both_signs(*points):
    return [*points, *[-point for point in points]]


POSITIVE = [1e-300, 1e-150, 1e-9, 0.3, 1.7, 40.0, 1e9, 1e150, 1e300]
ANY = both_signs(*POSITIVE)
EXPONENTS = both_signs(1e-300, 1e-9, 0.3, 15.0, 300.0, 700.0)
WITHIN_ONE = both_signs(1e-300, 1e-9, 0.3, 1 - 1e-12)
UNARY = {
    np.negative: (lambda x: -x, ANY),
    np.positive: (lambda x: x, ANY),
    np.absolute: (abs, ANY),
    np.reciprocal: (lambda x: 1 / x, ANY),
    np.square: (lambda x: x * x, ANY),
    np.sqrt: (mp.sqrt, POSITIVE),
    np.cbrt: (lambda x: mp.sign(x) * mp.cbrt(abs(x)), ANY),
    np.exp: (mp.exp, EXPONENTS),
    np.exp2: (lambda x: 2**x, EXPONENTS),
    np.expm1: (mp.expm1, EXPONENTS),
    np.log: (mp.log, POSITIVE),
    np.log2: (lambda x: mp.log(x, 2), POSITIVE),
    np.log10: (mp.log10, POSITIVE),
    np.log1p: (mp.log1p, [*POSITIVE, 1e-12 - 1]),
    np.sin: (mp.sin, ANY),
    np.cos: (mp.cos, ANY),
    np.tan: (mp.tan, [*ANY, np.pi / 2]),
    np.arcsin: (mp.asin, WITHIN_ONE),
    np.arccos: (mp.acos, WITHIN_ONE),
    np.arctan: (mp.atan, ANY),
    np.sinh: (mp.sinh, EXPONENTS),
    np.cosh: (mp.cosh, EXPONENTS),
    np.tanh: (mp.tanh, [*EXPONENTS, 1e300]),
    np.arcsinh: (mp.asinh, ANY),
    np.arccosh: (mp.acosh, [1 + 1e-12, 1.7, 1e9, 1e300]),
    np.arctanh: (mp.atanh, WITHIN_ONE),
    np.deg2rad: (mp.radians, ANY),
    np.rad2deg: (mp.degrees, ANY),
}
PAIRS = [(0.3, 1.7), (-2.5, 0.75), (3e-200, -4e-200), (3e200, 4e200), (1e-9, 1e9), (1e100, 1e-100)]
LOGARITHMS = [*PAIRS, (1e15, 1e15 + 1), (-800.0, -801.0), (0.0, 300.0), (2.0, 2.0)]
BINARY = {
    np.add: (lambda x, y: x + y, PAIRS),
    np.subtract: (lambda x, y: x - y, PAIRS),
    np.multiply: (lambda x, y: x * y, PAIRS),
    np.divide: (lambda x, y: x / y, PAIRS),
    np.power: (mp.power, [(0.3, 1.7), (1e-200, 0.5), (1e200, -0.5), (1 + 1e-9, 1e9), (2.0, 1e-200)]),
    np.hypot: (mp.hypot, [*PAIRS, (3 * 2.0**-1070, 4 * 2.0**-1070)]),
    np.arctan2: (mp.atan2, PAIRS),
    np.logaddexp: (lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))), LOGARITHMS),
    np.logaddexp2: (lambda x, y: max(x, y) + mp.log(1 + 2 ** -abs(x - y), 2), LOGARITHMS),
    np.remainder: (lambda x, y: x - y * mp.floor(x / y), PAIRS[:5]),
    np.fmod: (lambda x, y: x - y * int(x / y), PAIRS[:5]),
}


def exact_slope(f, x):
    """A central difference with so many digits that its error lies below the range of floats."""
    with mp.workdps(1100):
        x, step = mp.mpmathify(x), mp.mpf(10) ** -400
        slope = (f(x + step) - f(x - step)) / (2 * step)
        return complex(slope) if isinstance(x, mp.mpc) else float(slope)


def assert_slopes(f, points, expected, engines=ENGINES, rtol=2e-13):
    """Check an elementwise function on one array of the points, and on each as a scalar."""
    with np.errstate(all="ignore"):
        has_overflowed = np.isinf([f(np.array(point)) for point in points]) & np.isfinite(points)
    expected = np.where(has_overflowed & np.isfinite(expected), np.nan, expected)
    for engine in engines:
        with np.errstate(all="ignore"):
            scalars = [engine.grad(f)(point) for point in points]
            array = engine.grad(lambda x: np.sum(f(x)))(np.array(points))
        assert_allclose(scalars, expected, rtol=rtol, err_msg=f"{engine}, scalars")
        assert_allclose(array, expected, rtol=rtol, err_msg=f"{engine}, array")


@pytest.mark.parametrize("f", UNARY, ids=lambda f: f.__name__)
def test_unary_rules(f):
    exact, points = UNARY[f]
    assert_slopes(f, points, [exact_slope(exact, x) for x in points])


@pytest.mark.parametrize("f", BINARY, ids=lambda f: f.__name__)
def test_binary_rules(f):
    exact, points = BINARY[f]
    for x, y in points:
        assert_slopes(lambda t, y=y: f(t, y), [x], [exact_slope(lambda t, y=y: exact(t, mp.mpf(y)), x)])
        assert_slopes(lambda t, x=x: f(x, t), [y], [exact_slope(lambda t, x=x: exact(mp.mpf(x), t), y)])


@pytest.mark.parametrize("f", [f for f in UNARY if "D->D" in f.types], ids=lambda f: f.__name__)
def test_complex_rules_take_numpys_branch_in_each_quadrant(f):
    points = both_signs(0.3 + 0.4j, 2 - 3j, 1 + 20j, 20 - 1j)
    expected = np.conj([exact_slope(UNARY[f][0], z) for z in points])
    assert_slopes(lambda z: np.real(f(z)), points, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float32"])
@pytest.mark.parametrize("f", BINARY, ids=lambda f: f.__name__)
def test_a_narrow_constant_costs_no_digits(f, dtype):
    exact, constant = BINARY[f][0], np.array([3], dtype)
    assert_slopes(lambda x: np.sum(f(x, constant)), [0.7], [exact_slope(lambda x: exact(x, 3), 0.7)])
    assert_slopes(lambda y: np.sum(f(constant, y)), [0.7], [exact_slope(lambda y: exact(3, y), 0.7)])


SPECIAL_POINTS = {
    "abs at its kink": (np.abs, [0.0, -0.0], [0, 0]),
    "complex abs at its kink": (np.abs, [0j], [0]),
    "hypot at its kink": (lambda x: np.hypot(x, 0.0) + np.hypot(x, x), [0.0], [0]),
    "steepest ascent": (lambda z: np.abs(z) ** 2, [1 + 2j], [2 + 4j]),
    "complex only on the way": (lambda x: np.abs(x * (2 + 1j)) ** 2, [3.0], [30]),
    "a tie in maximum": (lambda x: np.maximum(x, 1.0) + 10 * np.maximum(1.0, x), [1.0], [5.5]),
    "a tie in minimum": (lambda x: np.minimum(x, 1.0) + 10 * np.minimum(1.0, x), [1.0], [5.5]),
    "a tie with itself": (lambda x: np.maximum(x, x), [1.0], [1]),
    "a tie of infinities": (lambda x: np.logaddexp(x, -np.inf), [-np.inf, 0.0], [0.5, 1]),
    "fmax ignores NaN": (lambda x: np.fmax(x, np.nan) + np.fmin(np.nan, x), [1.0], [2]),
    "clip at a bound": (lambda x: np.clip(x, 0, 1), [-1.0, 0.0, 0.5, 1.0], [0, 0.5, 1, 0.5]),
    "equal bounds": (lambda x: np.clip(x, 1, 1), [0.0, 1.0, 2.0], [0, 0, 0]),
    "equal bounds that move": (lambda x: np.clip(x, 2 * x - 1, 2 * x - 1), [1.0], [2]),
    "the bound's share": (lambda x: np.clip(1.0, x, 2.0), [1.0], [0.5]),
    "sqrt at zero": (np.sqrt, [0.0, -0.0], [np.inf, np.inf]),
    "a root as a power": (lambda x: x**0.5, [0.0], [np.inf]),
    "zero times infinity": (lambda x: np.sqrt(x) ** 2, [0.0], [1]),
    "an unused branch": (lambda x: np.where(x > 0, np.sqrt(x), 0.0), [-1.0, 0.0, 4.0], [0, 0, 0.25]),
    "overflow on the way": (lambda x: 1 / (1 + np.exp(-x)), [-800.0], [0]),
    "a zero exponent": (lambda x: 5 * x**0.0 + 3 * x**1.0 + 2 * x**2.0 + x**0, [0.0], [3]),
    "a zero base": (lambda x: 0.0**x + 3.0**x, [2.0], [9 * np.log(3)]),
    "a negative base": (lambda x: x**3, [-2.0], [12]),
    "kinks that cancel": (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), [0.0], [0.5]),
    "bounds that meet": (lambda x: np.clip(x, 0, 9) + np.clip(x, -9, 0), [0.0], [1]),
    "complex saturation": (lambda z: np.real(np.tanh(z) + np.tan(1j * z)), [800 + 1j], [0]),
    "a saturated output": (np.tanh, [15.0], [3.743049187535369e-13]),
}


@every_engine
@pytest.mark.parametrize("name", SPECIAL_POINTS)
def test_special_points(name, engine):
    assert_slopes(*SPECIAL_POINTS[name], engines=[engine])


@every_engine
@pytest.mark.parametrize(
    "f, x, expected",
    [
        (np.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        (np.min, [1, 1, 3], [0.5, 0.5, 0]),
        (np.std, [2, 2], [0, 0]),
        (np.prod, [4, 0, 5], [0, 20, 0]),
    ],
)
def test_special_points_of_reductions(f, x, expected, engine):
    assert_allclose(engine.grad(f)(np.array(x, float)), expected)


@every_engine
@pytest.mark.parametrize("inner", ENGINES, ids=repr)
@pytest.mark.parametrize(
    "f, x, first, second",
    [
        (lambda x: np.sum([5, 3, 2] * x ** np.arange(3.0)), 0.0, 3, 4),
        (lambda x: 5 * x**0.0 + 3 * x**1.0 + 2 * x**2.0, 0.0, 3, 4),
        (lambda x: np.sum(np.array([0.0, 3.0]) ** x), 2.0, 9 * np.log(3), 9 * np.log(3) ** 2),
        (lambda x: 0.0**x + 3.0**x, 2.0, 9 * np.log(3), 9 * np.log(3) ** 2),
        (lambda x: np.logaddexp(x, 1.0), 1.0, 0.5, 0.25),
        (lambda x: np.hypot(x, 4e-200), 3e-200, 0.6, 16 / 125 * 1e200),
        (np.tanh, 800.0, 0, 0),
    ],
)
def test_second_derivatives_at_special_points(f, x, first, second, inner, engine):
    def slope(x):
        return ad.jvp(f, x, method=inner.method)[1] if inner.mode == "forward" else inner.grad(f)(x)

    assert_allclose([slope(x), engine.grad(slope)(x)], [first, second], rtol=1e-13)


@every_engine
def test_no_guard_spoils_the_mixed_derivative_of_a_power(engine):
    assert engine.grad(lambda y: ad.grad(lambda x: x**y)(2.0))(0.0) == 0.5


@every_engine
@pytest.mark.parametrize(
    "f, x",
    [
        (lambda x: np.hypot(x, 0.0), 0.0),
        (lambda x: np.sum(np.hypot(x, x)), np.zeros(2)),
        (np.std, np.ones(2)),
    ],
)
def test_a_second_derivative_at_the_tip_of_a_cone_is_zero(f, x, engine):
    assert_allclose(engine.grad(lambda x: np.sum(ad.grad(f)(x)))(x), 0)


COMPOSITES = {
    "power": lambda x: (x**2, x**3, x**-1, 2**x, (-2.0) ** (x + 0.5j), x ** (1 + 1j)),
    "float_power": lambda x: np.float_power(x, 3),
    "sign": np.sign,
    "round": lambda x: (np.round(x), np.round(x, 1), np.round(100 * x, -2)),
    "parts": lambda x: (np.real(x), np.imag(x), np.angle(x), np.angle(x, deg=True), np.isreal(x)),
    "where": lambda x: np.where([0.0, 2.0], x, 1),
}
REAL_COMPOSITES = {
    "divmod": lambda x: divmod(x, 0.5),
    "fabs": lambda x: np.fabs(-x),
    "fmax": lambda x: (np.fmax(x, 1), np.fmin(x, [np.nan, 1.0])),
    "clip": lambda x: (np.clip(x, 1, 2), np.clip(x, None, 1), np.clip(x, min=1), np.clip(x, x / 4, x / 2)),
    "degrees": lambda x: (np.degrees(x), np.radians(x)),
}


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
@pytest.mark.parametrize("name", COMPOSITES)
def test_composites(name, dtype):
    x = (np.array([0.7, 1.3]) + (0.2j if dtype == "complex128" else 0)).astype(dtype)
    check(COMPOSITES[name], x)
    check(COMPOSITES[name], x[0])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", REAL_COMPOSITES)
def test_composites_of_reals(name, dtype):
    x = np.array([0.7, 1.3], dtype)
    check(REAL_COMPOSITES[name], x)
    check(REAL_COMPOSITES[name], x[0])


def test_sinc_keeps_its_digits_near_zero():
    points = both_signs(1e-300, 1e-9, 1e-3, 0.3, 0.33, 1.0, 7.25)
    assert_slopes(np.sinc, points, [exact_slope(mp.sincpi, x) for x in points])
    assert_allclose(ad.grad(ad.grad(np.sinc))(0.0), -(np.pi**2) / 3, rtol=1e-15)
    for dtype in (np.float32, np.float64, np.complex128):
        check(np.sinc, np.array([0, 0.1, -0.318, 2.5], dtype))
