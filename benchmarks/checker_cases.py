"""Seeded black boxes for gradient checkers: functions that are hard to difference, and gradients of them.

A family draws a function, its gradient in closed form, and a point. The gradient follows the dtype of its
argument, so in extended precision it also serves as the true value. An iteration that stops early is a
slightly different function from its limit, and `as_run` is the slope of that one.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

SMALLEST_ERROR = {"float64": 1e-5, "float32": 1e-2}

CURVES = [
    (np.sin, np.cos),
    (np.exp, np.exp),
    (np.log1p, lambda x: 1 / (1 + x)),
    (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    (np.tanh, lambda x: 1 / np.cosh(x) ** 2),
    (lambda x: x**3, lambda x: 3 * x**2),
    (lambda x: 1 / (1 + x**2), lambda x: -2 * x / (1 + x**2) ** 2),
    (lambda x: np.exp(-(x**2)), lambda x: -2 * x * np.exp(-(x**2))),
]


@dataclass(frozen=True)
class Case:
    family: str
    f: Callable
    gradient: Callable
    x: np.ndarray
    as_run: float | None = None
    is_right: bool = True

    @property
    def is_smooth(self):
        return self.family != "kinks"


def _power(random, low, high):
    return float(10 ** random.uniform(low, high))


def _pick(random, options):
    return options[random.integers(len(options))]


def _point(random):
    return random.uniform(0.2, 1.4, random.integers(1, 4))


def _plain(random):
    """A curve of each input, and a term that couples them."""
    (g, dg), coupling = _pick(random, CURVES), float(random.uniform(0, 0.05))
    return (
        lambda x: np.sum(g(x)) + coupling * np.sum(x) ** 2,
        lambda x: dg(x) + 2 * coupling * np.sum(x),
        _point(random),
    )


def _rescaled(random, inner, outer):
    f, df, x = _plain(random)
    return lambda x: outer * f(x / inner), lambda x: outer / inner * df(x / inner), x * inner


def scaled(random):
    return _rescaled(random, _power(random, -9, 9) * _pick(random, [-1, 1]), _power(random, -9, 9))


def extreme(random):
    inner = _pick(random, [1e-300, 1e-200, 1e200, 1e300])
    return _rescaled(random, inner, _pick(random, [1.0, inner]))


def mixed(random):
    """Inputs of unlike sizes, whose terms differ by up to 1e8, and an unused one."""
    g, dg = _pick(random, CURVES)
    sizes, weights = 10 ** random.uniform(-9, 9, 3), np.array([1.0, _power(random, 0, 8), 0.0])
    return (
        lambda x: weights[:2] @ g(x[:2] / sizes[:2]),
        lambda x: weights / sizes * dg(x / sizes),
        sizes * random.uniform(0.2, 1.4, 3),
    )


def offset(random, digits=9):
    """A large constant in the output, or in the input."""
    (f, df, x), c = _plain(random), _power(random, digits / 4, digits)
    if random.random() < 0.6:
        return lambda x: c + f(x), df, x
    c = float(round(c))
    return lambda x: f(x - c), lambda x: df(x - c), x + c


def frequency(random, digits=7):
    w, trend = float(np.float32(_power(random, 1, digits))), _pick(random, [0.0, 1.0])
    return (
        lambda x: np.sum(np.sin(w * x) + trend * x**2),
        lambda x: w * np.cos(w * x) + 2 * trend * x,
        _point(random),
    )


def edge(random):
    """Close to the end of the domain or on it, beyond which the function is NaN or raises."""
    gap, (g, dg) = _power(random, -9, -1), _pick(random, CURVES)
    f, df, x = _pick(
        random,
        [
            (np.log, lambda x: 1 / x, gap),
            (lambda x: math.log(x - 1), lambda x: 1 / (x - 1), 1 + gap),
            (lambda x: np.sqrt(1 - x), lambda x: -0.5 / np.sqrt(1 - x), 1 - gap),
            (np.arcsin, lambda x: 1 / np.sqrt((1 - x) * (1 + x)), 1 - gap),
            (lambda x: x * np.log(x), lambda x: np.log(x) + 1, gap),
            (lambda x: 1 / (x - 2), lambda x: -1 / (x - 2) ** 2, 2 + gap),
            (lambda x: g(x) if x >= 1 else np.nan, dg, 1.0),
            (lambda x: g(x) if x <= 1 else np.nan, dg, 1 - gap),
        ],
    )
    return lambda x: f(x[0]), df, np.array([x])


def cancellation(random):
    (f, df, x), c = _plain(random), _power(random, 2, 8)
    small = x[:1] * _power(random, -4, -1)
    return _pick(
        random,
        [
            (lambda x: (c + f(x)) - c, df, x),
            (lambda x: f((c + x) - c), df, x),
            (lambda x: np.sum(np.exp(x) - 1), np.exp, small**3),
            (lambda x: np.sum(np.log(1 + x)), lambda x: 1 / (1 + x), small**3),
            (lambda x: np.sum(1 - np.cos(x)), np.sin, small),
            (
                lambda x: np.sum(np.sqrt(x**2 + 1) - x),
                lambda x: -1 / (np.sqrt(x**2 + 1) * (np.sqrt(x**2 + 1) + x)),
                0.1 / small,
            ),
        ],
    )


def solver(random):
    """A cube root that is iterated to a tolerance, or a function with a scatter of that size."""
    tolerance, (f, df, x) = _power(random, -13, -8), _plain(random)

    def iterated(x, damping):
        y = 1.0
        while abs(step := (y - x / y**2) / 3) > tolerance:
            y -= damping * step
        return y

    def bisected(x):
        low, high = 0.0, 1.0 + x
        while high - low > tolerance:
            middle = (low + high) / 2
            low, high = (middle, high) if middle**3 < x else (low, middle)
        return low

    root = _pick(random, [lambda x: iterated(x, 1.0), lambda x: iterated(x, 0.6), bisected, None])
    if root is None:
        return lambda x: f(x) + tolerance * (zlib.crc32(x.tobytes()) / 2**31 - 1), df, x
    as_run = None if root is bisected else root(x[0] + 1e-30j).imag / 1e-30  # the complex step
    return (
        lambda x: root(float(x[0])) if 0 < x[0] < 1e3 else np.nan,
        lambda x: np.cbrt(x) ** -2 / 3,
        x[:1],
        as_run,
    )


def single(random):
    """Scales, offsets and frequencies in float32."""
    f, df, x = _pick(random, [scaled, scaled, lambda r: offset(r, 3), lambda r: frequency(r, 3)])(random)
    return f, df, x.astype(np.float32)


def kinks(random):
    """On a kink or close beside it. On it, the gradient is the mean of the two slopes."""
    (f, df, x), height = _plain(random), _power(random, -3, 1)
    corner = x[0] + _pick(random, [0.0, 1.0, -1.0]) * _power(random, -10, -2)
    first = np.arange(len(x)) == 0
    return (
        lambda x: f(x) + height * abs(x[0] - corner),
        lambda x: df(x) + height * np.sign(x[0] - corner) * first,
        x,
    )


FAMILIES = {
    "scales, 1e-9 to 1e9": scaled,
    "scales, 1e-300 to 1e300": extreme,
    "mixed scales": mixed,
    "large offsets": offset,
    "high frequencies": frequency,
    "domain edges": edge,
    "cancellation": cancellation,
    "solver noise": solver,
    "float32": single,
    "kinks": kinks,
}


def _spoiled(case, random):
    """The case with one nonzero entry of its gradient wrong, or all. Half have the smallest error."""
    error = SMALLEST_ERROR[case.x.dtype.name] * _pick(random, [1.0, _power(random, 0, 1.5)])
    one = np.arange(case.x.size) == random.choice(np.flatnonzero(case.gradient(case.x)))
    factors = 1 + _pick(random, [-error, error]) * _pick(random, [one, np.ones(case.x.size)])
    return replace(case, gradient=lambda x: (case.gradient(x) * factors).astype(x.dtype), is_right=False)


def generate(seed, count):
    """`count` right cases of each family, each followed by a wrong twin."""
    for k, (name, family) in enumerate(FAMILIES.items()):
        for index in range(count):
            random = np.random.default_rng([seed, k, index])
            case = Case(name, *family(random))
            yield case
            yield _spoiled(case, random)
