"""Transcendental functions on whole vectors, which libm takes one lane at a time.

They are within 2 ulp of the true value, but for `power`, `tanh_slope` and the error functions: 4.

Each reduces its argument to a short interval, on which it is a polynomial in the square z = r². The
coefficients, lowest first, are `mpmath.chebyfit` of the function of z named beside them, at 60 digits.
Only `_fused` relies on multiplications and additions being fused, which not every processor can do.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

Lanes = Any  # `autodiff.compiler.native.lanes.Lanes`, which would import llvmlite

# fmt: off
_COSH = (  # (cosh r - 1) / r², for |r| ≤ ln(2) / 2
    0.5000000000000001, 0.041666666666624164, 0.0013888888917196719, 2.4801521322368692e-05,
    2.7620075879983367e-07,
)
_SINH = (  # (sinh r - r) / r³, for |r| ≤ ln(2) / 2
    0.16666666666666669, 0.008333333333330065, 0.00019841269863040545, 2.7557268480310024e-06,
    2.5100375832561234e-08,
)
_TANH_ABOVE = (1 / 3, 1 / 45, 2 / 6825, 1 / 2027025)  # tanh r = r - r³ above / below, for |r| ≤ 0.625,
_TANH_BELOW = (1.0, 7 / 15, 1 / 39, 2 / 6435, 1 / 2027025)  # by eight steps of Lambert's continued fraction
_ATANH = (  # 2 (atanh r - r) / r³, for |r| ≤ 3 - 2√2
    0.666666666666667, 0.39999999999899505, 0.28571428625975487, 0.2222221113479508,
    0.18182889125261723, 0.15331721600556042, 0.14616449685043406,
)
_SIN = (  # (sin r - r) / r³, for |r| ≤ π/4
    -0.16666666666666666, 0.008333333333330948, -0.00019841269836758574, 2.755731610255244e-06,
    -2.5051131845003624e-08, 1.5918129294866608e-10,
)
_COS = (  # (cos r - 1) / r², for |r| ≤ π/4
    -0.5, 0.04166666666666664, -0.0013888888888880775, 2.480158729369346e-05,
    -2.7557315566341895e-07, 2.0875886738047052e-09, -1.1367998654022494e-11,
)
_ERF = (  # erf(r) / r - 1, for |r| ≤ 1
    0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
    0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707, -1.492473690741966e-05,
    1.6447424703317362e-06, -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10,
)
_ERFC = (  # (1 + 2x) exp(x²) erfc(x) - 1, in t = (x - 4) / (x + 4) rather than z, for x from 0.4 to 27.5
    0.23299511862555256, -0.13962111684056158, 0.015379652102601728, 0.06809705425458061,
    -0.10103906603523179, 0.09373283500237167, -0.06633036583693235, 0.037167515470363566,
    -0.016197733768725183, 0.005031970602018626, -0.0007577752337543253, -0.00019926022825195237,
    0.00015062968072026542, -2.438650443169672e-05, -1.1242614699020673e-05, 5.68043174862138e-06,
    3.2643295324818527e-07, -7.831797351833859e-07, 4.467150233616105e-08, 7.47301298273091e-08,
    -4.323413202518225e-09,
)
# fmt: on

# Cody and Waite: a constant in parts so short that all but the last have exact multiples.
_LN2_HIGH, _LN2_LOW = 0.6931471805598903, 5.497923018708371e-14  # cut at 2⁻⁴²
_HALF_PI = (1.5707963267341256, 6.077094383272197e-11, 6.12323399538461e-17, 3.5215598651832e-27)
_LARGEST_ANGLE = 1e6  # π/2 is cut at 2⁻³², 2⁻⁵³ and 2⁻⁸⁶, so its multiples are exact up to 2²⁰
_LARGEST_TANH = 354.0  # exp(2x) is finite up to here
_SMALL_ANGLE = 0.785  # just under π/4

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, and leaves that in the low bits
_FRACTION, _BIAS = 52, 1023  # of float64
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_INVERSE_LOGARITHMS = {
    2: (1.4426950408889634, 2.0355273740931033e-17),
    10: (0.4342944819032518, 1.098319650216765e-17),
}
_SMALLEST = 2.0**-1022  # normal number
_TINY = 2.0**-54  # below this, x + x² rounds to x


def _fma(x: Lanes, y: Any, z: Any) -> Lanes:
    return x.intrinsic("fmuladd", y, z)


def _fused(x: Lanes, y: Any, z: Any) -> Lanes:
    """x y + z with one rounding, even on a processor that must do that in software."""
    return x.intrinsic("fma", y, z)


def _polynomial(z: Lanes, coefficients: Sequence[Any]) -> Lanes:
    """Estrin's scheme, whose chain of dependent steps is logarithmic in the degree."""
    pairs = [_fma(z, high, low) for low, high in zip(coefficients[::2], coefficients[1::2])]
    terms = [*pairs, *coefficients[2 * len(pairs) :]]
    return terms[0] if len(terms) == 1 else _polynomial(z * z, terms)


def _horner(z: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The scheme with the fewest steps, for where several polynomials are worked out side by side."""
    *lower, second, first = coefficients
    return reduce(lambda total, next_: _fma(total, z, next_), lower[::-1], _fma(z, first, second))


def _at_most(x: Lanes, bound: float) -> Lanes:
    return (x > bound).select(bound, x)  # NaN passes


def _at_least(x: Lanes, bound: float) -> Lanes:
    return (x < bound).select(bound, x)


def _power_of_two(k: Lanes, offset: int = 0) -> Lanes:
    """2 ** (k + offset), if that is a normal number. Only the low 12 bits of the integers k count."""
    return ((k + (_BIAS + offset)) << _FRACTION).bits()


def _scaled(x: Lanes, k: Lanes) -> Lanes:
    """x times 2ᵏ, if both x and that are normal numbers."""
    return (x.bits() + (k << _FRACTION)).bits()


def _reduce_by_ln2(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """x as k ln 2 + high + low, with k in the low bits of an integer, and `high` exact."""
    rounded = _fma(x, 1 / math.log(2), _ROUNDER)
    k = rounded - _ROUNDER
    return rounded.bits(), _fma(k, -_LN2_HIGH, x), k * -_LN2_LOW


def _exp_tail(r: Lanes, start: Lanes) -> Lanes:
    """start + exp(r) - 1 - r."""
    z = r * r
    return _fma(z, _fma(r, _horner(z, _SINH), _horner(z, _COSH)), start)


def _remainder(x: Lanes, scale: float = 1.0) -> tuple[Lanes, Lanes]:
    """x as k ln 2 times `scale`, plus r. It gives k in the low bits of an integer, and r."""
    rounded = _fma(x, 1 / (scale * math.log(2)), _ROUNDER)
    k = rounded - _ROUNDER
    return rounded.bits(), _fma(k, -scale * _LN2_LOW, _fma(k, -scale * _LN2_HIGH, x))


def exp(x: Lanes) -> Lanes:
    k, r = _remainder(x)
    fraction = 1.0 + _exp_tail(r, r)

    def at_the_ends() -> Lanes:
        half = k >> 1  # 2ᵏ may be out of range when the result is not
        inside = fraction * _power_of_two(half) * _power_of_two(k - half)
        return (x < -746.0).select(0.0, (x > 710.0).select(math.inf, inside))

    return _scaled(fraction, k).patched(~(abs(x) < 708.0), at_the_ends)


def expm1(x: Lanes) -> Lanes:
    k, high, low = _reduce_by_ln2(_at_least(_at_most(x, 710.0), -40.0))
    scale = _power_of_two(k, -1)  # halved, since k reaches 1024
    half = _fma(scale, _exp_tail(high + low, low), _fma(scale, high, scale - 0.5))
    return (abs(x) < _TINY).select(x, half + half)


def _hyperbolic(x: Lanes, sign: float) -> Lanes:
    """(exp|x| + sign exp(-|x|)) / 2, by the addition formula for k ln 2 + r, which needs no division."""
    k, high, low = _reduce_by_ln2(_at_most(abs(x), 710.6))
    rising = _power_of_two(k, -2)  # halved once more, since k reaches 1025
    falling = ((2 * _BIAS - 4 << _FRACTION) - _at_most(rising, 2.0**60).bits()).bits()  # 1 / (16 rising)
    value, slope = _fma(falling, sign, rising), _fma(falling, -sign, rising)
    r = high + low
    z = r * r
    even, odd = z * _horner(z, _COSH), _fma(z * r, _horner(z, _SINH), low)
    half = _fma(value, even, slope * odd) + _fma(slope, high, value)
    return half + half


def cosh(x: Lanes) -> Lanes:
    return _hyperbolic(x, 1.0)


def sinh(x: Lanes) -> Lanes:
    return (abs(x) < _TINY).select(x, _hyperbolic(x, -1.0).intrinsic("copysign", x))


def _tanh_parts(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """tanh|x|, whether x is near 0, and otherwise 1 - tanh|x|."""
    size = _at_most(abs(x), _LARGEST_TANH)
    is_near, (k, r) = size < 0.625, _remainder(size, 0.5)
    r = is_near.select(size, r)
    z = r * r
    above, below = r * z * _horner(z, _TANH_ABOVE), _horner(z, _TANH_BELOW)
    # Further out it is 1 - 2 / (2ᵏ exp(2r) + 1), where exp(2r) is rising / falling. One division serves both.
    odd = _fma(r, below, -above)
    rising, falling = below + odd, below - odd
    far = _fma(rising, _power_of_two(k, -1), 0.5 * falling)
    loss = is_near.select(above, falling) / is_near.select(below, far)
    return is_near.select(size, 1.0) - loss, is_near, loss


def tanh(x: Lanes) -> Lanes:
    return _tanh_parts(x)[0].intrinsic("copysign", x)


def tanh_slope(x: Lanes) -> Lanes:
    """1 - tanh² x with all its digits. Beside tanh x itself, it costs almost nothing."""
    value, is_near, loss = _tanh_parts(x)
    slope = is_near.select(_fma(value, -value, 1.0), _fma(loss, -loss, loss + loss))
    is_tiny = abs(x) > _LARGEST_TANH
    return slope.patched(is_tiny, lambda: is_tiny.select(4.0 * exp(-abs(x)) * exp(-abs(x)), slope))


def _reduce_by_two(x: Lanes) -> tuple[Lanes, Lanes]:
    """A positive normal x as 2ᵏ (1 + f), with 1 + f between √½ and √2."""
    moved = x.bits() + ((_BIAS << _FRACTION) - _SQRT_HALF_BITS)
    mantissa = ((moved & ((1 << _FRACTION) - 1)) + _SQRT_HALF_BITS).bits()
    k = ((moved >> _FRACTION) | x.like(_ROUNDER).bits()).bits() - (_ROUNDER + _BIAS)
    return k, mantissa - 1.0


def _logarithm(k: Lanes, f: Lanes, correction: Any) -> Lanes:
    """log(2ᵏ (1 + f)) + correction."""
    s = f / (2.0 + f)  # log(1 + f) = 2 atanh s, and 2s = f - sf keeps the leading term exact
    z = s * s
    tail = _fma(s, _fma(z, _polynomial(z, _ATANH), -f), _fma(k, _LN2_LOW, correction))
    return _fma(k, _LN2_HIGH, f + tail)


def _within_domain(x: Lanes, logarithm: Lanes) -> Lanes:
    return (x > 0).select((x < math.inf).select(logarithm, x), (x == 0).select(-math.inf, math.nan))


def log(x: Lanes) -> Lanes:
    return _for_any_argument(x, _logarithm(*_reduce_by_two(x), -0.0), "log")


def _for_any_argument(x: Lanes, usual: Lanes, name: str) -> Lanes:
    """A logarithm that is right for positive normal numbers, extended to the others."""
    is_small = x < _SMALLEST
    return usual.patched(
        is_small | ~(x < math.inf), lambda: _within_domain(x, usual.unless(is_small & (x > 0), name, x))
    )


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """The logarithm of a positive normal x as the sum of two floats, to six bits more than one holds."""
    k, f = _reduce_by_two(x)
    inverse = 1.0 / (2.0 + f)
    s = f * inverse
    missing, z = _fused(-s, f, f - (s + s)) * inverse, s * s  # the former is what rounding took from s
    whole = k * _LN2_HIGH
    high = whole + (s + s)
    tail = _fma(s * z, _polynomial(z, _ATANH), _fma(missing, _fma(z, 2.0, 2.0), k * _LN2_LOW))
    low = ((whole - high) + (s + s)) + tail
    return high + low, (high - (high + low)) + low


def _long_product(parts: tuple[Lanes, Lanes], y: Any) -> tuple[Lanes, Lanes]:
    high, low = parts
    return high * y, _fma(low, y, _fused(high, y, -(high * y)))


def log_to_base(x: Lanes, base: int) -> Lanes:
    """It is exact at the powers of its base."""
    parts, (factor, rest) = _long_log(x), _INVERSE_LOGARITHMS[base]
    high, low = _long_product(parts, factor)
    return _for_any_argument(x, high + _fma(parts[0], rest, low), f"log{base}")


def power(x: Lanes, y: Lanes) -> Lanes:
    """libm takes extreme arguments, and whole and half exponents, whose results are often exact."""
    high, low = _long_product(_long_log(x), y)
    k, r = _remainder(high)
    is_usual = (x >= _SMALLEST) & (x < math.inf) & (abs(y) < 64.0) & (abs(high) < 708.0)
    is_usual &= (y + y).intrinsic("rint") != y + y
    return _scaled(1.0 + _exp_tail(r + low, r + low), k).unless(~is_usual, "pow", x, y)


def log1p(x: Lanes) -> Lanes:
    whole = 1.0 + x
    k, f = _reduce_by_two(whole)
    lost = (x - (whole - 1.0)) / whole  # what rounding the sum took from its logarithm
    near = k == 0
    logarithm = _logarithm(k, near.select(x, f), near.select(0.0, lost))
    return _within_domain(whole, logarithm).intrinsic("copysign", x)


def _small_erf(x: Lanes) -> Lanes:
    return _fma(x, _polynomial(x * x, _ERF), x)


def _far_erfc(x: Lanes) -> Lanes:
    """erfc|x|, for |x| from 0.4."""
    size = _at_most(abs(x), 27.5)
    z, curve = size * size, _polynomial((size - 4.0) / (size + 4.0), _ERFC)
    lost = _fused(size, size, -z)  # in rounding z, which the exponential would magnify
    return exp(-z) * ((1.0 + _fma(-lost, 1.0 + curve, curve)) / _fma(size, 2.0, 1.0))


def erf(x: Lanes) -> Lanes:
    return (abs(x) < 1.0).select(_small_erf(x), (1.0 - _far_erfc(x)).intrinsic("copysign", x))


def erfc(x: Lanes) -> Lanes:
    far = _far_erfc(x)
    return (abs(x) < 0.47).select(1.0 - _small_erf(x), (x < 0).select(2.0 - far, far))


def _small_sin(r: Lanes) -> Lanes:
    z = r * r
    return _fma(r * z, _polynomial(z, _SIN), r)


def _small_cos(r: Lanes) -> Lanes:
    z = r * r
    return _fma(z, _polynomial(z, _COS), 1.0)


def _turned_sin(size: Lanes, quarters: int) -> Lanes:
    """sin(size + quarters π/2), for a size from 0 to `_LARGEST_ANGLE`."""
    rounded = _fma(size, 2 / math.pi, _ROUNDER)
    k, quadrant, r = rounded - _ROUNDER, rounded.bits() + quarters, size
    for part in _HALF_PI:  # the first two steps are exact, and so is the third wherever it cancels
        r = _fma(k, -part, r)
    unsigned = ((quadrant & 1) == 0).select(_small_sin(r), _small_cos(r))
    return (unsigned.bits() ^ (quadrant >> 1 << 63)).bits()


def _any_sin(x: Lanes) -> Lanes:
    signed = (_turned_sin(abs(x), 0).bits() ^ (x.bits() >> 63 << 63)).bits()
    return signed.unless(abs(x) > _LARGEST_ANGLE, "sin", x)


def _any_cos(x: Lanes) -> Lanes:
    return _turned_sin(abs(x), 1).unless(abs(x) > _LARGEST_ANGLE, "cos", x)


# A scalar loop waits for each result, so there a small angle skips the reduction, which would leave it
# as it is. Equal arguments must give equal results at every width, or a tie in a maximum could be lost.


def sin(x: Lanes) -> Lanes:
    if x.width > 1:
        return _any_sin(x)
    small = (abs(x) < _SMALL_ANGLE) & (x != 0)  # the polynomial would lose the sign of -0
    return small.branch(lambda: _small_sin(x), lambda: _any_sin(x))


def cos(x: Lanes) -> Lanes:
    if x.width > 1:
        return _any_cos(x)
    return (abs(x) < _SMALL_ANGLE).branch(lambda: _small_cos(x), lambda: _any_cos(x))
