"""Functions of single elements: a table of derivatives."""

import math

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.primitives import kinks
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.kinds import Elementwise, Linear, chain
from autodiff.primitives.kinks import at_plus_or_minus_one, at_zero
from autodiff.primitives.shortcuts import shortcut, without_ties

_LN2, _LN10 = math.log(2), math.log(10)


def _flat(out: Array, *args: Array) -> float:
    """The partial of a step function."""
    return 0.0


# Arithmetic
add = Elementwise(np.add, lambda out, x, y: 1.0, lambda out, x, y: 1.0)
subtract = Elementwise(np.subtract, lambda out, x, y: 1.0, lambda out, x, y: -1.0)
multiply = Elementwise(np.multiply, lambda out, x, y: y, lambda out, x, y: x)
divide = Elementwise(
    np.divide,
    lambda out, x, y: np.divide(1.0, y),
    lambda out, x, y: -out / y,
    singular=lambda out, x, y: y == 0,
)
negative = Elementwise(np.negative, lambda out, x: -1.0)
positive = Elementwise(np.positive, lambda out, x: 1.0)
reciprocal = Elementwise(np.reciprocal, lambda out, x: -out * out, singular=at_zero)
remainder = Elementwise(
    np.remainder,
    lambda out, x, y: 1.0,
    lambda out, x, y: -np.floor_divide(x, y),
    kink=kinks.JUMP_TO_ZERO,
)
fmod = Elementwise(
    np.fmod, lambda out, x, y: 1.0, lambda out, x, y: np.rint((out - x) / y), kink=kinks.JUMP_TO_ZERO
)

# Powers. The strong zero gives x**0 and 0**y their flat slopes, with no guard to spoil higher orders.
square = Elementwise(np.square, lambda out, x: 2.0 * x)
sqrt = Elementwise(np.sqrt, lambda out, x: 0.5 / (out + 0.0), singular=at_zero)  # -0.0 + 0.0 is 0.0
cbrt = Elementwise(np.cbrt, lambda out, x: 1.0 / (3.0 * out * out), singular=at_zero)
power = Elementwise(
    np.power,
    lambda out, x, y: chain(y, np.power(x, y - 1.0)),
    lambda out, x, y: chain(out, np.log(x)),
    singular=kinks.at_root_of_zero,
)

# Exponentials and logarithms
exp = Elementwise(np.exp, lambda out, x: out)
exp2 = Elementwise(np.exp2, lambda out, x: _LN2 * out)
expm1 = Elementwise(np.expm1, lambda out, x: np.exp(x))
log = Elementwise(np.log, lambda out, x: 1.0 / x, singular=at_zero)
log2 = Elementwise(np.log2, lambda out, x: 1.0 / _LN2 / x, singular=at_zero)
log10 = Elementwise(np.log10, lambda out, x: 1.0 / _LN10 / x, singular=at_zero)
log1p = Elementwise(np.log1p, lambda out, x: 1.0 / (1.0 + x), singular=lambda out, x: x == -1)


def _logistic(x: Array, y: Array, ln_base: float = 1.0) -> Array:
    """The share of ``base**x`` in ``base**x + base**y``, which ``exp(x - out)`` blurs when `x` is large."""
    gap = np.where(np.logical_and(x == y, np.isinf(x)), 0.0, y - x)  # equal infinities are a tie
    return np.exp(-np.logaddexp(0.0, ln_base * gap))


logaddexp = Elementwise(np.logaddexp, lambda out, x, y: _logistic(x, y), lambda out, x, y: _logistic(y, x))
logaddexp2 = Elementwise(
    np.logaddexp2, lambda out, x, y: _logistic(x, y, _LN2), lambda out, x, y: _logistic(y, x, _LN2)
)


def _inverse_square(x: Array) -> Array:
    inverse = 1.0 / x
    if x.dtype.kind == "c":  # NumPy's inverse of a complex infinity is NaN
        inverse = np.where(np.isinf(x), 0.0, inverse)
    return np.square(inverse)


def _is_small(x: Array) -> Array:
    return np.abs(detach(x)) < 0.5 if np.iscomplexobj(x) else x * x < 0.25


@shortcut(lambda x: (1.0 - x) * (1.0 + x))
def _one_minus_square(x: Array) -> Array:
    """``1 - x*x`` loses its digits near 1, and its factored form loses those of its slope near 0."""
    return np.where(_is_small(x), 1.0 - x * x, (1.0 - x) * (1.0 + x))


def _other_leg(x: Array) -> Array:
    """``sqrt(1 - x*x)``."""
    leg = np.sqrt(_one_minus_square(x))
    if leg.dtype.kind == "c":  # subtraction keeps the sign of a zero, which tells the side of a branch cut
        return np.where(_is_small(x), leg, np.sqrt(-(x - 1.0)) * np.sqrt(x - -1.0))
    return leg


def _sinc_slope_by_series(x: Array) -> Array:
    y = np.pi * x
    square = y * y
    series: Array = 0.0
    for k in range(11, 0, -1):
        series = 2 * k / math.factorial(2 * k + 1) - square * series
    return -np.pi * y * series


def _sinc_slope_by_parts(out: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`_sinc_slope`, with the series only where it is used."""
    slope, near = (np.cos(np.pi * x) - out) / x, np.flatnonzero(np.abs(x) < 1 / np.pi)
    slope.put(near, _sinc_slope_by_series(x.take(near)))
    return slope


@shortcut(_sinc_slope_by_parts)
def _sinc_slope(out: Array, x: Array) -> Array:
    # Near 0 the derivatives of sin(y) / y are differences of huge terms, so its series stands in there.
    return np.where(np.abs(x) < 1 / np.pi, _sinc_slope_by_series(x), (np.cos(np.pi * x) - out) / x)


# Circular functions
sin = Elementwise(np.sin, lambda out, x: np.cos(x))
cos = Elementwise(np.cos, lambda out, x: -np.sin(x))
tan = Elementwise(np.tan, lambda out, x: _inverse_square(np.cos(x)))
arcsin = Elementwise(np.arcsin, lambda out, x: 1.0 / _other_leg(x), singular=at_plus_or_minus_one)
arccos = Elementwise(np.arccos, lambda out, x: -1.0 / _other_leg(x), singular=at_plus_or_minus_one)
arctan = Elementwise(np.arctan, lambda out, x: 1.0 / (1.0 + x * x))
arctan2 = Elementwise(
    np.arctan2,
    lambda out, y, x: chain(x / (r := np.hypot(x, y)), 1.0 / r),
    lambda out, y, x: chain(y / (r := np.hypot(x, y)), -1.0 / r),
    kink=kinks.JUMP_AT_HALF_TURN,
    singular=lambda out, y, x: (x == 0) & (y == 0),
)
sinc = Elementwise(np.sinc, _sinc_slope)
deg2rad = Elementwise(np.deg2rad, lambda out, x: math.pi / 180)
rad2deg = Elementwise(np.rad2deg, lambda out, x: 180 / math.pi)


# Hyperbolic functions
@shortcut(lambda x: np.square(np.divide(1.0, c := np.cosh(x), out=c), out=c))
def _tanh_slope(x: Array) -> Array:
    """``1 - tanh(x)**2`` has no digits left once tanh saturates, so this reads x."""
    return _inverse_square(np.cosh(x))


sinh = Elementwise(np.sinh, lambda out, x: np.cosh(x))
cosh = Elementwise(np.cosh, lambda out, x: np.sinh(x))
tanh = Elementwise(np.tanh, lambda out, x: _tanh_slope(x))
arcsinh = Elementwise(np.arcsinh, lambda out, x: 1.0 / np.cosh(out))
arccosh = Elementwise(
    np.arccosh, lambda out, x: 1.0 / (np.sqrt(x - 1.0) * np.sqrt(x - -1.0)), singular=at_plus_or_minus_one
)
arctanh = Elementwise(np.arctanh, lambda out, x: 1.0 / _one_minus_square(x), singular=at_plus_or_minus_one)

sinh.in_powers = lambda x: 0.5 * (np.exp(x) - np.exp(-x))
cosh.in_powers = lambda x: 0.5 * (np.exp(x) + np.exp(-x))
tanh.in_powers = lambda x: 1.0 - 2.0 / (1.0 + np.exp(2.0 * x))
arcsinh.in_powers = lambda x: np.sign(x) * np.log(np.abs(x) + np.sqrt(x * x + 1.0))
arctanh.in_powers = lambda x: 0.5 * (np.log(1.0 + x) - np.log(1.0 - x))

# Steps
sign = Elementwise(np.sign, _flat, kink=kinks.JUMP_AT_ZERO)
floor = Elementwise(np.floor, _flat, kink=kinks.JUMP_AT_WHOLES)
ceil = Elementwise(np.ceil, _flat, kink=kinks.JUMP_AT_WHOLES)
trunc = Elementwise(np.trunc, _flat, kink=kinks.JUMP_AT_WHOLES_BUT_ZERO)
rint = Elementwise(np.rint, _flat, kink=kinks.JUMP_AT_HALVES)
floor_divide = Elementwise(np.floor_divide, _flat, _flat, kink=kinks.JUMP_AT_MULTIPLES)
heaviside = Elementwise(np.heaviside, _flat, lambda out, x, at_zero: x == 0, kink=kinks.JUMP_AT_ZERO)


# Kinks. Each takes its smallest subgradient, and ties share equally.
@shortcut(without_ties)
def share_of(wins: Array, ties: Array) -> Array:
    """The partial of an extremum of two."""
    return wins + np.float32(0.5) * ties  # exact in float32, which then widens no cotangent


absolute = Elementwise(np.absolute, lambda out, x: np.conj(np.sign(x)), kink=kinks.CORNER)
copysign = Elementwise(
    np.copysign, lambda out, x, y: np.sign(x) * np.sign(out), _flat, kink=kinks.SIGN_CHANGE
)
maximum = Elementwise(
    np.maximum,
    lambda out, x, y: share_of(x > y, x == y),
    lambda out, x, y: share_of(y > x, x == y),
    kink=kinks.TIE_OF_TWO,
)
minimum = Elementwise(
    np.minimum,
    lambda out, x, y: share_of(x < y, x == y),
    lambda out, x, y: share_of(y < x, x == y),
    kink=kinks.TIE_OF_TWO,
)
where = Elementwise(np.where, None, lambda out, c, x, y: c, lambda out, c, x, y: np.logical_not(c))


def _skipping_nan(function: np.ufunc, beats: np.ufunc) -> Elementwise:
    """An extremum in which any number beats a NaN. Of two NaNs, the first is taken."""
    return Elementwise(
        function,
        lambda out, x, y: share_of(np.logical_or(beats(x, y), y != y), x == y),
        lambda out, x, y: share_of(np.logical_and(out == y, x != y), x == y),
        kink=kinks.TIE_OF_TWO,
    )


fmax = _skipping_nan(np.fmax, np.greater)
fmin = _skipping_nan(np.fmin, np.less)


def _inverse_length(length: Array) -> Array:
    return np.divide(1, length, out=np.zeros_like(length), where=length != 0)[()]


inverse_length = Elementwise(_inverse_length, lambda out, length: -out * out)
"""``1 / length``, and 0 at the tip of the cone. The slope of a norm is ``x * inverse_length(norm)``."""


def direction(x: Array, length: Array) -> Array:
    """``x * inverse_length(length)``, but by a division, since the inverse of a tiny length overflows."""
    at_tip = length == 0
    return np.where(at_tip, x * inverse_length(np.where(at_tip, length, 1.0)), x / (length + at_tip))


hypot = Elementwise(
    np.hypot, lambda out, x, y: direction(x, out), lambda out, x, y: direction(y, out), kink=kinks.TIP
)

STATIONARY = frozenset({multiply, square, power, cos, cosh, sinc})
"""Those whose slope is exactly zero at a point that inputs are likely to be at, though their value moves."""

# The parts of a complex number. A real tangent or cotangent takes the real part of what a rule gives.
conjugate = Linear(np.conjugate, lambda g, x: np.conjugate(g))
real = Linear(lambda z: z.real, lambda g, z: g, name="real", batch=by_broadcasting)
imag = Linear(lambda z: z.imag, lambda g, z: g * -1j, name="imag", batch=by_broadcasting)

# No derivative. Dispatch finds a ufunc's primitive in the registry, so these need no names.
for _ufunc in (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift),
):
    Primitive(_ufunc)
detach = Primitive(lambda x: x.copy() if type(x) is np.ndarray else x, "stop_gradient", batch=by_broadcasting)
