"""An independent judge of derivatives: plain NumPy and finite differences."""

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad
from tests.engines import ENGINES

_WEIGHTS = {1: 3 / 4, 2: -3 / 20, 3: 1 / 60}  # the central difference of sixth order
_SECOND_WEIGHTS = {0: -49 / 36, 1: 3 / 2, 2: -3 / 20, 3: 1 / 90}


def _parts(out):
    return list(out) if isinstance(out, (tuple, list)) else [out]


def _is_inexact(value):
    return np.asarray(value).dtype.kind in "fc"


def _random_like(generator, value):
    value = np.asarray(value)
    imaginary = 1j * generator.standard_normal(value.shape) if value.dtype.kind == "c" else 0
    return np.asarray(generator.standard_normal(value.shape) + imaginary).astype(value.dtype)[()]


def _inner(vectors, others):
    return sum(np.sum(np.real(np.conj(a) * b)) for a, b in zip(vectors, others, strict=True))


def _widened(value):
    return np.asarray(value).astype(np.result_type(value, np.float64))[()]


def check(f, *args, order=2, step=1e-3, seed=0):
    """Check a function of real or complex arrays that is smooth within a few `step` of `args`.

    `f` returns an array or a flat sequence of them. In every engine, its values, shapes and dtypes must
    be those of plain NumPy, and its first and second derivatives those of finite differences.
    """
    generator = np.random.default_rng(seed)
    args = tuple(np.float64(arg) if type(arg) is float else arg for arg in args)
    expected = _parts(f(*[np.copy(arg) if np.ndim(arg) else arg for arg in args]))
    smooth = [k for k, part in enumerate(expected) if _is_inexact(part)]
    v = tuple(_random_like(generator, arg) for arg in args)
    u = [_random_like(generator, expected[k]) for k in smooth]
    single = any(np.finfo(np.asarray(x).dtype).bits < 64 for x in (*args, *u))
    exact, first, second = (1e-5, 2e-3, 1e-2) if single else (1e-11, 1e-7, 1e-5)
    step = 20 * step if single and all(np.finfo(np.asarray(x).dtype).bits == 64 for x in args) else step

    def along(t):
        parts = _parts(f(*[_widened(arg) + t * _widened(d) for arg, d in zip(args, v, strict=True)]))
        return [np.asarray(parts[k]) for k in smooth]

    samples = {k: along(k * step) for k in range(-3, 4)}
    indices = range(len(smooth))
    slope = [sum(w * (samples[k][i] - samples[-k][i]) for k, w in _WEIGHTS.items()) / step for i in indices]
    bend = [
        sum(w * (samples[k][i] + samples[-k][i]) for k, w in _SECOND_WEIGHTS.items()) / step**2
        for i in indices
    ]
    size = 1 + max([np.max(np.abs(part), initial=0) for part in (*slope, *samples[0])], default=0)
    total_size = size * (1 + sum(np.size(part) for part in u)) ** 0.5

    def flat(*xs):
        return _parts(f(*xs))

    def loss(*xs):
        parts = flat(*xs)
        return _inner(u, [parts[k] for k in smooth])

    for engine in ENGINES:
        if engine.mode == "forward":
            values, tangents = engine.jvp(flat, args, v)
            for k, want in zip(smooth, slope, strict=True):
                assert (tangents[k].shape, tangents[k].dtype) == (values[k].shape, values[k].dtype), engine
                assert_allclose(tangents[k], want, rtol=first, atol=first * size, err_msg=f"{engine}")
        else:
            cotangent = [u[smooth.index(k)] if k in smooth else None for k in range(len(expected))]
            values, gradients = engine.vjp(flat, args, cotangent)
            for gradient, arg in zip(gradients, args, strict=True):
                assert (gradient.shape, gradient.dtype) == (arg.shape, arg.dtype), engine
            assert_allclose(
                _inner(gradients, v), _inner(u, slope), first, first * total_size, err_msg=f"{engine}"
            )
        for value, want in zip(values, expected, strict=True):
            assert (np.shape(value), np.asarray(value).dtype) == (np.shape(want), np.asarray(want).dtype), (
                engine
            )
            assert_allclose(value, want, rtol=exact, atol=exact * size, err_msg=f"{engine}")

    # Under vmap, with the first argument mapped and then with all of them, each item is a call of its own.
    for count in {1, len(args)}:
        others = [arg + (step * d).astype(arg.dtype) for arg, d in zip(args[:count], v, strict=False)]
        stacks = [np.stack(pair) for pair in zip(args, others, strict=False)]
        axes = (0,) * count + (None,) * (len(args) - count)
        both = ad.vmap(lambda *xs: (ad.jvp(flat, xs, v)[0], ad.vjp(loss, xs)[1]), axes)
        values, gradients = both(*stacks, *args[count:])
        for item, point in enumerate([args, (*others, *args[count:])]):
            plain = flat(*[np.copy(arg) if np.ndim(arg) else arg for arg in point])
            for got, want in zip([*values, *gradients], [*plain, *ad.vjp(loss, point)[1]], strict=True):
                assert (got.shape[1:], got.dtype) == (np.shape(want), np.asarray(want).dtype), "vmap"
                assert_allclose(
                    got[item], want, rtol=10 * exact, atol=10 * exact * total_size, err_msg="vmap"
                )

    if order > 1:
        directional = {
            "forward": lambda g: lambda *xs: ad.jvp(g, xs, v)[1],
            "reverse": lambda g: lambda *xs: _inner(ad.vjp(g, xs)[1], v),
        }
        for outer_name, outer in directional.items():
            for inner_name, inner in directional.items():
                got, message = outer(inner(loss))(*args), f"{outer_name} over {inner_name}"
                assert_allclose(got, _inner(u, bend), second, second * total_size, err_msg=message)
