"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.engines import ENGINES
from tests.numpy.cases import check_case, check_refusal, table
from tests.oracles import check

BINARY = """add subtract multiply divide power float_power maximum minimum fmax fmin hypot logaddexp
logaddexp2 arctan2 remainder fmod copysign heaviside""".split()


@pytest.mark.parametrize("name", BINARY)
def test_every_method(name):
    ufunc = getattr(np, name)

    def f(x):
        y = x.copy()
        ufunc.at(y, (slice(None), [2, 0, -1]), x[0] * 1.37)
        folds = ufunc.reduce(x, 1), ufunc.accumulate(x, 1), ufunc.reduceat(x, [1, 0], 1)
        if type(x) is np.ndarray:
            # With AVX-512, NumPy's own `reduce` and `reduceat` of power and arctan2 skip the middle elements.
            folds = folds[1][:, -1], folds[1], np.stack([x[:, 1], folds[1][:, -1]], 1)
        return y, *folds, ufunc.outer(x[0], x[1])

    check(f, np.array([[1.9, 0.83, 0.61], [0.47, 1.13, 1.71]]), step=1e-4)


@table("""
    np.hypot.reduce(t, (0, 2), keepdims=True, initial=s) | np.exp(np.logaddexp.reduce(e))
    np.logaddexp.reduce(m, None, where=m > 0) | np.subtract.reduce(m, -1, where=v > 0, initial=s)
    np.fmax.reduce(m, 1, where=m < 0, initial=-9) | np.divide.reduce(z, initial=2) | np.hypot.reduce(e, 1)
    np.subtract.accumulate(h, dtype=float) | np.hypot.reduce(s)
    np.maximum.accumulate(e) | np.divide.accumulate(z, 1)
    np.minimum.accumulate(m[::-1], out=m); m | np.logaddexp.reduce(m, 0, None, v); v
    np.add.reduceat(v, [0, 2, 1], out=w); w | np.add.reduceat(v, []) | np.multiply.reduceat(z, [0], 1)
    np.logical_and.reduce(m > -1) * v | np.logical_xor.accumulate(v > 0) * v | np.logical_or.reduce(m) * v
    np.bitwise_or.reduce((9 * m).astype(int), where=m > 0) * v | np.add.reduceat(v > 0, [0, 2]) * s
    np.add.at(m.T[1:], ([0, 0], [1, 1]), w[:2]); m | np.add.at(v, [1, 2, 2], v[:3]); v
    np.add.at(z.imag, [0, 0], w); z | np.subtract.at(v, v > 0, s); v | np.add.at(v, slice(2), v[:2]); v
    np.add.at(v, (m > 0).astype(int), m); v | np.maximum.at(v, (m > 0).astype(int), m); v
    np.multiply.at(t, ([0, 0], 1, [2, 2]), w[:2]); t | np.sin.at(v, [0, 0, 2]); v | np.add.at(h, [0, 0], s); h
    y = np.copy(s); np.multiply.at(y, (), s); y | np.multiply.at(v, [], s); v
    y = np.zeros_like(v, int); np.add.at(y, (m > 0).astype(int), 1); y * v
""")
def test_options(case):
    check_case(case)


@table("""
    np.subtract.reduce(m, None) | np.subtract.reduce(e) | np.fmax.reduce(v, where=v > 0) | np.hypot.reduce(z)
    np.maximum.accumulate(s) | np.hypot.accumulate(m, 2) | np.add.reduceat(v, [4]) | np.add.reduceat(v, [-1])
    np.add.reduceat(v, [[0]]) | np.add.at(v, [4], s) | np.maximum.at(v, [0, 1], w) | np.add.at(v, [0, 1], w)
    np.add.at(s, 0, s) | np.bitwise_and.reduce(v) | np.hypot.reduce(v, initial=w) | np.maximum.at(v, [-5], s)
""")
def test_refusals(case):
    check_refusal(case)


def folded_at(ufunc):
    def f(x):
        y = x[:1].copy()
        ufunc.at(y, [0, 0], x[1:])
        return y[0]

    return f


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("f", "x", "gradient"),
    [
        (lambda x: np.maximum.accumulate(x)[-1], [2, 1, 2, 2], [1 / 3, 0, 1 / 3, 1 / 3]),
        (lambda x: np.fmax.accumulate(x)[-1], [np.nan, 1, np.nan], [0, 1, 0]),
        (folded_at(np.minimum), [2, 2, 2], [1 / 3] * 3),
        (folded_at(np.multiply), [4, 0, 5], [0, 20, 0]),
        (np.logaddexp.reduce, [1e17, 1e17, -np.inf], [0.5, 0.5, 0]),
        (lambda x: np.logaddexp.accumulate(x)[-1], [-np.inf, 800, 800], [0, 0.5, 0.5]),
        (np.hypot.reduce, [0, 3e200, 4e200], [0, 0.6, 0.8]),
        (np.hypot.reduce, [0, 0], [0, 0]),
    ],
)
def test_special_points(engine, f, x, gradient):
    assert_allclose(engine.grad(f)(np.array(x, float)), gradient, rtol=1e-12)


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: np.sin.at(x, [0] * 101), "sin.at"),
        (lambda x: np.arctan2.reduce(x, where=x > 0, initial=1), "arctan2.reduce"),
    ],
)
def test_refused_by_name(f, name):
    with pytest.raises(TypeError, match=name):
        ad.grad(f)(np.ones(2))
