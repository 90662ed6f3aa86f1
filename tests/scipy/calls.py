"""A judge for calls of SciPy: its own plain values, and finite differences of those.

A case is an expression in SciPy's modules. Its tracked variables are the names of `TRACKED` that it uses.
"""

import ast
import warnings
from importlib import import_module

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad
from tests.sampling import is_sampled

_random = np.random.default_rng(7)
TRACKED = {
    "p": np.float64(0.37),
    "a": np.float64(1.7),
    "b": np.float64(2.6),
    "u": np.array([0.23, 0.58, 0.81]),
    "v": np.array([0.9, -0.4, 0.35]),
    "x": _random.standard_normal(9),
    "y": _random.uniform(0.5, 2.0, 9),
    "t": np.linspace(0, 1, 9) + np.r_[-0.02, _random.uniform(-0.03, 0.03, 7), 0.02],
    "s": _random.standard_normal(64),
    "m": _random.standard_normal((3, 3)),
    "A": _random.standard_normal((6, 7)),
    "P": _random.uniform(0, 1, (9, 2)),
    "Q": _random.uniform(0.3, 0.7, (4, 2)),
}
CONSTANTS = {f"{name}0": value.copy() for name, value in TRACKED.items()}
"""The same values, not tracked: `x0` for `x`."""

CONSTANTS["I"], CONSTANTS["J"] = np.array([[0, 1, 2, 3, 0, 1, 2, 0, 3], [0, 1, 2, 3, 1, 2, 3, 0, 0]])
CONSTANTS["TIGHT"] = {"atol": 0, "rtol": 1e-13}

_MODULES = """fft fftpack integrate interpolate linalg ndimage optimize optimize.elementwise signal sparse
    spatial spatial.distance spatial.transform special stats"""
_WEIGHTS = {1: 2 / 3, 2: -1 / 12}  # the central difference of fourth order


def function_of(expression, package):
    """The expression as a function of its variables, with all of its results in one real vector."""
    names = sorted(
        {node.id for node in ast.walk(ast.parse(expression)) if type(node) is ast.Name} & {*TRACKED}
    )
    scope = {name.split(".")[-1]: import_module(f"{package}.{name}") for name in _MODULES.split()}
    scope |= {**CONSTANTS, "np": np, "flat": flat, "__name__": "case"}
    return eval(f"lambda {', '.join(names)}: flat({expression})", scope), [TRACKED[name] for name in names]


def flat(*results):
    results = [x.toarray() if hasattr(x, "toarray") else x for x in results]
    parts = [flat(*x) if isinstance(x, tuple | list) else np.ravel(x) for x in results]
    return np.concatenate([np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x for x in parts])


def slope(f, args, direction, step):
    at = lambda k: f(*[x + k * step * d for x, d in zip(args, direction)])
    return sum(weight * (at(k) - at(-k)) for k, weight in _WEIGHTS.items()) / step


def check_call(expression, tolerance=2e-6, step=1e-4, thorough=True):
    """Both modes under `adapt` and by `autodiff.scipy`. For a sample, `jit` and second order too."""
    plain, args = function_of(expression, "scipy")
    generator = np.random.default_rng(0)
    direction = tuple(generator.uniform(-1, 1, x.shape)[()] for x in args)
    value, expected = plain(*args), slope(plain, args, direction, step)
    assert np.isfinite(expected).all(), "the case itself must be smooth"
    weights = generator.standard_normal(value.shape)
    along = lambda gradients: sum(np.sum(g * d) for g, d in zip(gradients, direction))

    def close(got, want, label, within=tolerance):
        assert_allclose(got, want, within, within * (1e-3 + np.max(abs(want))), err_msg=label)

    adapted, explicit = ad.adapt(plain), function_of(expression, "autodiff.scipy")[0]
    for f, label in ((adapted, "adapt"), (explicit, "explicit"))[: 1 + thorough]:
        got, tangent = ad.jvp(f, tuple(args), direction)
        close(got, value, f"value, {label}", 1e-9)
        close(tangent, expected, f"forward, {label}")
    gradient = ad.grad(lambda *xs: adapted(*xs) @ weights, tuple(range(len(args))))
    close(along(gradient(*args)), expected @ weights, "reverse", 10 * tolerance)

    if not (thorough and is_sampled(expression, one_in=3)):
        return

    compiled, elsewhere = ad.jit(gradient), [x + 3e-3 * d for x, d in zip(args, direction)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for point in (args, elsewhere):
            close(along(compiled(*point)), along(gradient(*point)), "jit", 1e-8)

    bend = ad.jvp(lambda *xs: along(gradient(*xs)), tuple(args), direction)[1]
    close(
        bend, slope(lambda *xs: along(gradient(*xs)), args, direction, step), "second order", 100 * tolerance
    )
