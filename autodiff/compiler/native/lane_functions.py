"""The native form of each elementwise primitive, by name. Both tiers take their arithmetic from here.

A function takes `Lanes` of reals, and returns reals or truths. It must agree with NumPy on every
special value, and to a few units in the last place elsewhere.
"""

import math
from collections.abc import Callable

from autodiff.compiler.native import lane_math
from autodiff.compiler.native.lane_math import Lanes


def _chain(a: Lanes, b: Lanes) -> Lanes:
    product = a * b
    is_nan = product != product
    return product.patched(is_nan, lambda: (is_nan & ((a == 0) | (b == 0))).select(0.0, product))


def _spoilt(total: Lanes, x: Lanes) -> Lanes:
    """NaN where x is. Setting its bits takes a running total one cycle, where a choice would take several."""
    return (total.bits() | (x != x).select(x.like(math.nan).bits(), 0)).bits()


def _from_libm(name: str, arity: int = 1) -> Callable[..., Lanes]:
    return (lambda x: x.libm(name)) if arity == 1 else (lambda x, y: x.libm(name, y))


def _logaddexp(x: Lanes, y: Lanes) -> Lanes:
    softened = (x > y).select(x, y) + lane_math.log1p(lane_math.exp(-abs(x - y)))
    return (x == y).select(x + math.log(2), softened)


def _hypot(x: Lanes, y: Lanes) -> Lanes:
    size, quick = abs(x) + abs(y), x.intrinsic("fmuladd", x, y * y).intrinsic("sqrt")
    is_extreme = ~(((size > 1e-145) & (size < 1e150)) | (size == 0))  # the squares would leave the range
    return quick.unless(is_extreme, "hypot", x, y)


def _fmod(x: Lanes, y: Lanes) -> Lanes:
    """One fused step gives it exactly, unless the quotient was rounded to another whole number."""
    rest = (-(x / y).intrinsic("trunc")).intrinsic("fma", y, x)
    signed = rest.intrinsic("copysign", x)
    return signed.unless(~((signed == rest) & (abs(rest) < abs(y))), "fmod", x, y)


def _is_past_zero(rest: Lanes, y: Lanes) -> Lanes:
    """Whether `fmod` has left a rest against the sign of the divisor, which Python's `%` never does."""
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def _remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = _fmod(x, y)
    return _is_past_zero(rest, y).select(rest + y, rest.intrinsic("copysign", y))


def _floor_divide(x: Lanes, y: Lanes) -> Lanes:
    """It agrees with the remainder, as `floor(x / y)` does not for 1.0 and 0.1."""
    rest = _fmod(x, y)
    quotient = (x - rest) / y - _is_past_zero(rest, y).as_real()
    whole = quotient.intrinsic("floor")
    nearest = whole + (quotient - whole > 0.5).as_real()
    return (y == 0).select(x / y, nearest.intrinsic("copysign", x / y))


def _logit(p: Lanes) -> Lanes:
    """log(p / (1 - p)), as the logarithm of one plus the excess of the larger share over the smaller."""
    lesser = (p < 0.5).select(p, 1.0 - p)
    usual = lane_math.log1p((1.0 - 2.0 * lesser) / lesser)
    is_tiny = lesser < 1e-300  # the quotient may overflow
    return usual.patched(is_tiny, lambda: is_tiny.select(-lane_math.log(lesser), usual)).intrinsic(
        "copysign", p - 0.5
    )


def _expit_slope(x: Lanes) -> Lanes:
    small = lane_math.exp(-abs(x))
    return small / ((small + 1.0) * (small + 1.0))


FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    **dict.fromkeys(("copy", "positive", "conjugate", "assumption"), lambda x: x),
    **dict.fromkeys(("gather", "scatter"), lambda x, distance: x),
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "fmod": _fmod,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "chain": _chain,
    "negative": lambda x: -x,
    "reciprocal": lambda x: 1.0 / x,
    "square": lambda x: x * x,
    "absolute": lambda x: abs(x),
    **dict.fromkeys(("sqrt", "length"), lambda x: x.intrinsic("sqrt")),
    "root": lambda x: (x == -math.inf).select(math.inf, (x + 0.0).intrinsic("sqrt")),  # pow(x, 0.5)
    "inverse_length": lambda x: (x == 0).select(0.0, 1.0 / x),
    "sign": lambda x: (x > 0).select(1.0, (x < 0).select(-1.0, x + 0.0)),
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "trunc": lambda x: x.intrinsic("trunc"),
    "rint": lambda x: x.intrinsic("rint"),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "maximum": lambda x, y: ((x > y) | (x != x)).select(x, y),
    "minimum": lambda x, y: ((x < y) | (x != x)).select(x, y),
    "fmax": lambda x, y: ((x > y) | (y != y)).select(x, y),
    "fmin": lambda x, y: ((x < y) | (y != y)).select(x, y),
    "heaviside": lambda x, y: (x == 0).select(y, (x > 0).select(1.0, (x < 0).select(0.0, x))),
    "where": lambda c, x, y: (c != 0).select(x, y),
    "equal": lambda x, y: x == y,
    "not_equal": lambda x, y: x != y,
    "less": lambda x, y: x < y,
    "less_equal": lambda x, y: x <= y,
    "greater": lambda x, y: x > y,
    "greater_equal": lambda x, y: x >= y,
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
    "logical_not": lambda x: x == 0,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "logaddexp": _logaddexp,
    "special_expit": lambda x: 1.0 / (lane_math.exp(-x) + 1.0),
    "special_expit_slope": _expit_slope,
    "special_log_expit": lambda x: -_logaddexp(x.like(0.0), -x),
    "special_logit": _logit,
    "special_xlogy": lambda x, y: ((x == 0) & (y == y)).select(0.0, x * lane_math.log(y)),
    "exp": lane_math.exp,
    "expm1": lane_math.expm1,
    "log": lane_math.log,
    "log1p": lane_math.log1p,
    "log2": lambda x: lane_math.log_to_base(x, 2),
    "log10": lambda x: lane_math.log_to_base(x, 10),
    "special_erf": lane_math.erf,
    "special_erfc": lane_math.erfc,
    "special_ndtr": lambda x: 0.5 * lane_math.erfc(x * -math.sqrt(0.5)),
    "sin": lane_math.sin,
    "cos": lane_math.cos,
    "sinh": lane_math.sinh,
    "cosh": lane_math.cosh,
    "tanh": lane_math.tanh,
    "tanh_slope": lane_math.tanh_slope,
    **{name: _from_libm(name) for name in ("exp2", "cbrt", "tan")},
    **{f"arc{name}": _from_libm(f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "arctan2": _from_libm("atan2", 2),
    "hypot": _hypot,
    "power": lane_math.power,
}

COMBINERS = {
    "+=": FUNCTIONS["add"],
    "max": lambda total, x: _spoilt((x > total).select(x, total), x),
    "min": lambda total, x: _spoilt((x < total).select(x, total), x),
}
IDENTITIES = {"+=": 0.0, "max": -math.inf, "min": math.inf}

COSTLY = frozenset(
    {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "power", "cbrt", "hypot"}
    | {"sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"}
    | {"sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "special_expit", "special_expit_slope"}
    | {"special_erf", "special_erfc", "special_ndtr", "tanh_slope"}
    | {"special_log_expit", "special_logit", "special_xlogy"}
)
"""The functions that cost about ten times as much as an addition."""
