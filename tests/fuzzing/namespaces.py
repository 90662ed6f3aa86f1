"""The two meanings of a program's names: the library's, and one in plain NumPy that owes it nothing."""

from functools import reduce
from types import SimpleNamespace

import numpy as np

import autodiff as ad
import autodiff.numpy as anp


def table(shape):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7 - 3) / 4


def doubled_head(u):
    u[:1] *= 2
    return u


def like(x, cotangent):
    return cotangent if np.iscomplexobj(x) else np.real(cotangent)


def cube(x):
    square = x * x
    return square * x / 4, lambda g: g * np.conj(0.75 * square)


def turned(pair):
    first, second = pair["first"], pair["second"]

    def backward(g):
        return {"first": like(first, g[0] * np.conj(second) + g[1]), "second": g[0] * np.conj(first) - g[1]}

    return (first * second, first - second), backward


def wave(x):
    return np.sin(x)


def swell(x):
    return x * np.cos(x)


def scaled(x, factor, by):
    return x * factor * by


def with_rules():
    rules = {function.__name__: ad.primitive(function) for function in (wave, swell, scaled)}
    rules["wave"].defvjp(lambda g, out, x: (g * np.conj(np.cos(x)),))
    rules["swell"].defjvp(lambda tangents, out, x: tangents[0] * (np.cos(x) - x * np.sin(x)))
    rules["scaled"].defjvp(lambda tangents, out, x, factor, by: (tangents[0] * factor + x * tangents[1]) * by)
    rules["scaled"].defvjp(
        lambda g, out, x, factor, by: (
            like(x, g * np.conj(factor) * by),
            like(factor, np.sum(g * np.conj(x)) * by),
        )
    )
    return rules | {"cube": ad.custom_gradient(cube), "turned": ad.custom_gradient(turned)}


def complex_step(f, x, v):
    return np.imag(f(x + 1e-40j * np.asarray(v, float))) * 1e40


def real_value(f, x):
    out = f(x)
    if np.iscomplexobj(x) or np.iscomplexobj(out) or np.size(x) > 16:
        raise TypeError("complex steps serve real functions, and take a call for each element")
    return out


def plain_jvp(f, xs, vs, method):
    out = real_value(f, xs[0])
    return out, np.array(complex_step(f, xs[0], vs[0]), np.result_type(out))[()]


def plain_jacobian(f, mode="auto"):
    def jacobian(x):
        out = real_value(f, x)
        slopes = [complex_step(f, x, v.reshape(np.shape(x))) for v in np.eye(np.size(x))]
        matrix = np.moveaxis(np.array(slopes, np.result_type(x)), 0, -1).copy()
        return matrix.reshape(np.shape(out) + np.shape(x))[()]

    return jacobian


def plain_loop(step, state, steps, snapshots):
    return reduce(step, range(steps), state)


def unyielding(z):
    return np.complex128(z) if type(z) is complex else z


def plain_vmap(f, in_axis=0, out_axis=0):
    return lambda x: np.stack([f(item) for item in np.moveaxis(x, in_axis, 0)], out_axis)


_SHARED = {"np": np, "table": table, "doubled_head": doubled_head, "single": np.float32}
TRACKED = _SHARED | with_rules() | {"ad": ad, "anp": anp}
PLAIN = _SHARED | {
    "ad": SimpleNamespace(
        grad=plain_jacobian,
        jacobian=plain_jacobian,
        checkpointed_loop=plain_loop,
        jvp=plain_jvp,
        vmap=plain_vmap,
        jit=lambda f: f,
        checkpoint=lambda f: f,
    ),
    "anp": np,
    "unyielding": unyielding,
    "cube": lambda x: cube(x)[0],
    "turned": lambda pair: turned(pair)[0],
    "wave": wave,
    "swell": swell,
    "scaled": scaled,
}
WIDE = PLAIN | {"single": np.float64}
"""Plain NumPy with no rounding to float32, which would drown a finite difference."""
