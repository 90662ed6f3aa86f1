"""ndarray's methods, attributes and operators, on Nodes and on Variables."""

import copy
import math
import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.engines import ENGINES
from tests.numpy.cases import check_case, check_plain_result, check_refusal, program, table
from tests.oracles import check

with_derivatives = table("""
    t.T | t.mT | z.real | z.imag | v.imag + v | z.conj() | z.conjugate() | m.reshape(4, 3)
    m.reshape((2, -1)) | m.reshape(12, order="F") | t.transpose() | t.transpose(1, 0, 2)
    t.transpose([2, 0, 1]) | t.transpose(None) | m.ravel() | m.flatten("F") | m.copy() | m.view()
    u.squeeze(0) | t.swapaxes(0, 2) | v.repeat(2) | m.take([1], 1) | m.diagonal(1) | m.trace()
    m.compress([True, False, True], 0) | h.astype(float) | m.astype(complex, "F").ravel("K") | m.sum(0)
    m.mean() | m.prod(1) | m.max(1) | m.min() | m.var(0, ddof=1) | m.std() | m.cumsum(1) | v.cumprod()
    m.dot(v) | v.clip(-0.2, 0.2) | v.clip(max=0.2) | v.round(1) * v | m.flat[5] | m.flat[1::2]
    m.flat[[1, 1]] | sum(m.flat) | s.flat[0] | list(m) | v * m.item(5) | v * s.item() | v * m.item(1, 2)
    v * m.tolist()[1][2] | -v | +v | abs(v) | 2 - v | 2 / v | 2**v | [1, 2, 3, 4] * v | v % 0.3 | v // 0.3 + v
    divmod(v, 0.3) | np.ones(3) @ m | m @ v | m.T.flat.copy() | next(s.flat)
    [a * b for a, b in zip(*[m.T.flat] * 2)] | np.where(m.T.flat == m[0, 1], 0, m.ravel())
""")
without_derivatives = table("""
    t.shape | h.dtype | t.ndim | t.size | h.itemsize | t.nbytes | t.strides | t.device | len(t) | len(t.flat)
    t.T.flags.f_contiguous | v.argmax() | m.argmin(0) | v.argsort() | v.argpartition(1) | v.nonzero()
    v.all() | m.any(0) | v.searchsorted(0.0) | v > 0 | v == v | 0.0 in v | v[1] in v | bool(s) | int(9 * s)
    f"{s:.3f}" | round(9 * v[0]) | v.astype(int) | v.astype(bool) | v == None | v != None
    m.T.flat == 7.0 | m.flat != 7.0 | m.T.flat > 0
""")


@with_derivatives
def test_on_nodes(case):
    check_case(case)


@with_derivatives
def test_on_variables(case):
    f, args = program(case)

    def loss(*xs):
        return np.sum(np.abs(np.hstack([np.ravel(part) for part in np.atleast_1d(f(*xs))]) + 9))

    variables = [ad.Variable(arg) for arg in args]
    with ad.GradientTape() as tape:
        value = loss(*variables)
    assert_allclose(loss(*variables), loss(*args), rtol=1e-6)
    for got, expected in zip(tape.gradient(value, variables), ad.vjp(loss, args)[1], strict=True):
        assert_allclose(got, expected, rtol=1e-6, atol=1e-12)


@without_derivatives
def test_plain_results(case):
    check_plain_result(case)
    f, args = program(case)
    np.testing.assert_equal(f(*map(ad.Variable, args)), f(*args))


writes = table("""
    y.fill(s) | y.sort() | y.sort(axis=0) | y.flat[1::2] = w | y.flat[3] = s | y.flat = v | y.flat[:] = []
    y.real = w | y.imag = s | y += w | y -= s | y *= y | y /= w | y **= 2 | y @= m[:, :3] | y[0] = w
""")


@writes
def test_writes_to_nodes(case):
    check_case(f"y = 1.0 * z; alias = y; {case}; alias")


def test_a_flat_write_to_a_zero_dimensional_array():
    check_case("y = np.copy(s); y.flat[0] = s * s; y")


@writes
def test_writes_to_variables(case):
    f, args = program(f"y = z; {case}; z")
    variables = [ad.Variable(arg) for arg in args]
    assert_allclose(f(*variables).value, f(*args))


@table("""
    len(s) | iter(s) | bool(v) | v.item() | v.item(4) | v.mT | v.reshape() | v[:1].reshape()
    v.astype(int, casting="safe") | v.astype(float, "Z") | v.fill(w) | v.imag = 1; v | hash(v) | range(s)
    v + None | v.flat[4] | v.flatten("Z") | v.copy("Z")
""")
def test_refusals(case):
    check_refusal(case)


@pytest.mark.parametrize("leave", [float, complex, math.sin, pickle.dumps, lambda x: np.array(x, float)])
def test_leaving_the_trace_is_loud(leave):
    with pytest.raises(TypeError, match="derivative"):
        ad.grad(lambda x: (leave(x), x)[1])(1.0)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_tracked_and_separate(duplicate):
    def f(x):
        y = duplicate(x)
        y[0] = 0
        return np.sum(x * y)

    assert_array_equal(ad.grad(f)(np.array([1.0, 2.0])), [0, 4])


def test_a_node_prints_its_value():
    shown = []
    ad.grad(lambda x: shown.extend([repr(x), str(x)]) or x.sum())(np.array([1.0, 2.0]))
    assert shown == ["Node([1., 2.])", "[1. 2.]"]


def test_a_plain_array_clips_to_tracked_bounds():
    check(lambda low, high: np.array([0.0, 1.0, 5.0]).clip(low, high), 0.5, 2.0)


@pytest.mark.parametrize("engine", ENGINES, ids=repr)
def test_a_fraction_counts_as_a_float(engine):
    def f(x):
        return np.sum(Fraction(1, 4) * x**2 / Fraction(1, 2)) + x[0] * (x[0] == Fraction(3, 2))

    np.testing.assert_allclose(engine.grad(f)(np.array([1.5, 2.0])), [2.5, 2.0])
