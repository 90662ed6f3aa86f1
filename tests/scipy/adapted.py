"""A quick judge of code that is written for SciPy itself, against finite differences of its plain run."""

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose

import autodiff as ad

_WEIGHTS = {1: 2 / 3, 2: -1 / 12}


def flat(result):
    """All the numbers of a result, sparse or not, as one real vector."""
    if isinstance(result, tuple | list):
        return np.concatenate([flat(part) for part in result])
    array = np.asarray(result.toarray() if scipy.sparse.issparse(result) else result).ravel()
    return np.concatenate([array.real, array.imag]) if array.dtype.kind == "c" else array * 1.0


def slope(f, x, v, step):
    return sum(w * (f(x + k * step * v) - f(x - k * step * v)) for k, w in _WEIGHTS.items()) / step


def check_adapted(f, x, tolerance=1e-7, step=1e-3, replays=True, second=True):
    """Values and derivatives under `adapt`, in both modes, to second order, and under `jit`."""
    generator = np.random.default_rng(0)

    def plain(x):
        return flat(f(x))

    adapted, value = ad.adapt(plain), plain(x)
    u, v = generator.standard_normal(value.shape), generator.standard_normal(np.shape(x))
    expected = slope(plain, x, v, step)
    size = 1 + np.abs(expected).max()

    got, tangent = ad.jvp(adapted, (x,), (v,))
    assert_allclose(got, value, rtol=1e-12, atol=1e-12 * size, err_msg="value")
    assert_allclose(tangent, expected, rtol=0, atol=tolerance * size, err_msg="forward")
    gradient = ad.grad(lambda x: u @ adapted(x))
    assert_allclose(np.sum(gradient(x) * v), u @ tangent, rtol=1e-7, atol=1e-7 * size, err_msg="reverse")

    compiled, nearby = ad.jit(gradient), x + step * v
    compiled(x)
    assert_allclose(compiled(nearby), gradient(nearby), rtol=1e-7, atol=1e-7 * size, err_msg="jit")
    report = compiled.report()
    assert not replays or (": 1 recording" in report and "eager" not in report), report
    if second:
        bend = slope(gradient, x, v, step)
        for got in (ad.jvp(gradient, (x,), (v,))[1], ad.grad(lambda x: np.sum(gradient(x) * v))(x)):
            assert_allclose(got, bend, rtol=0, atol=1e-5 * (size + np.abs(bend).max()), err_msg="second")
