"""Faults that differentiation libraries are prone to, each with its right answer, in every engine."""

import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
import autodiff.numpy as anp
from autodiff.core.errors import LostDerivativeError
from tests.engines import ENGINES

pytestmark = pytest.mark.parametrize("engine", ENGINES, ids=repr)

# Each case is a point, the gradient there, and statements that end in the function's value.
STATE = {
    "buffer": ([1, 2], [4, 32], "b = anp.zeros(3); b[1:] = x**2; sum(b*b)"),
    "buffer like": ([1, 2], [2, 0], "b = np.ones_like(x); b[1] = x[0]; sum(b*b)"),
    "buffer arithmetic": ([1, 2], [8, 0], "b = 2 * anp.ones(2); b[0] *= x[0]; sum(b*b)"),
    "buffer view": ([1, 2], [2, 4], "b = anp.zeros((2, 2)); v = b.T; b[0] = x; sum(v[:, 0]**2)"),
    "element from itself": ([2, 3], [3, 3], "y = 1.0*x; y[0] = y[0]*y[1]; sum(y)"),
    "element augmented": ([2, 3], [3, 3], "y = 1.0*x; y[0] *= y[1]; sum(y)"),
    "swap": ([2, 3], [1, 6], "y = 1.0*x; y[0], y[1] = y[1], y[0]; y[0]**2 + y[1]"),
    "alias": ([1, 2], [8, 16], "y = 1.0*x; z = y; z += x; sum(y*y)"),
    "alias through out": ([1, 2], [8, 16], "y = 1.0*x; np.add(y, x, out=y); sum(y*y)"),
    "scalar is no alias": ([1, 2], [2, 0], "s = x[0]; t = s; t += x[1]; s*s"),
    "copy is no alias": ([1, 2], [2, 4], "y = 1.0*x; z = y.copy(); z += x; sum(y*y)"),
    "view": ([1, 2, 3], [2, 36, 54], "y = 1.0*x; v = y[1:]; v *= 3; sum(y*y)"),
    "view of a view": (
        [1, 2, 3],
        [2, 4, 54],
        "y = 1.0*x; v = y[::-1].reshape(3, 1).T; v[0, 0] *= 3; sum(y*y)",
    ),
    "fancy is no view": ([1, 2], [2, 4], "y = 1.0*x; v = y[[0, 1]]; v *= 3; sum(y*y)"),
    "result written after use": ([0, 0], [1, 1], "y = np.exp(x); s = sum(y); y[:] = 7; s"),
    "operand written after use": ([1, 2], [2, 4], "y = 1.0*x; y[0] += 0; s = sum(y*y); y[0] = 7; s"),
    "repeated write": ([2, 3], [0, 6], "b = 0.0*x; b[[0, 0]] = x; sum(b**2)"),
    "repeated write, negative": ([2, 3], [0, 6], "b = 0.0*x; b[[1, -1]] = x; sum(b**2)"),
    "repeated augmented": ([2, 3], [0, 6], "b = 0.0*x; b[[0, 0]] += x; sum(b**2)"),
    "constant changed": ([1, 1], [2, 5], "w = np.array([2., 5.]); y = sum(x*w); w[:] = 0; y"),
    "large constant changed": (1, 1500, "w = np.ones(500); y = sum(x*w); w *= 2; y += sum(x*w); w[:] = 0; y"),
    "base of a constant changed": (1, 2, "w = np.ones(1); y = sum(x*np.broadcast_to(w, 2)); w[:] = 0; y"),
    "list changed": ([1, 1], [2, 5], "w = [2., 5.]; y = sum(x*w); w[0] = 0; y"),
    "index changed": ([3, 4], [6, 0], "i = np.array([0]); y = sum(x[i]**2); i[0] = 1; y"),
    "mask changed": ([3, 4], [6, 0], "m = np.array([True, False]); y = sum(x[m]**2); m[:] = ~m; y"),
    "write index changed": ([3, 4], [0, 1], "i = np.array([0]); y = 1.0*x; y[i] = 0; i[0] = 1; sum(y)"),
    "array of scalars": ([0, 2], [3, 1], "sum(np.array([x[0]*x[1], np.sin(x[0])])) + x[1]"),
    "array of scalars and numbers": ([0, 2], [1, 1], "sum(np.array([[x[0], 1.0], [2, x[1]]]))"),
    "array of rows": ([1, 2], [3, 5], "sum(np.array([x, x*x]))"),
    "asarray": ([1, 2], [2, 4], "sum(np.asarray(x) * x)"),
    "asarray follows writes": ([1, 2], [0, 2], "y = 1.0*x; a = np.asarray(y); y[0] = x[1]; sum(a)"),
    "item": (1, 2, "x * x.item()"),
    "tolist": ([2, 3], [3, 2], "a, b = x.tolist(); a * b"),
}
CORNER = np.eye(8)[2].reshape(2, 2, 2)
SHAPES = {
    "repeated read": ([1, 2], [2, 12], "sum(x[[1, 1, 0, 1]]**2)"),
    "repeated read in two axes": ([[1, 2]], [[0, 8]], "sum(x[[0, -1], [1, -1]]**2)"),
    "where": (7, 2, "sum(np.where(np.arange(3) != 1, x, 0.0))"),
    "where, column": ([[7], [8]], [[1], [1]], "sum(np.where(np.arange(3) != 1, 0.0, x))"),
    "broadcast write": ([1, 2], [3, 3], "b = anp.zeros((3, 2)); b[:] = x; sum(b)"),
    "write with spare axes": ([1, 2], [1, 1], "b = anp.zeros(2); b[:] = x[None, None]; sum(b)"),
    "einsum": ([1, 2, 4], [3, 3, 3], "np.einsum('i,i->', x, [3.0])"),
    "einsum, short operand": ([3], [7], "np.einsum('i,i->', x, [1.0, 2.0, 4.0])"),
    "negative axes": (np.ones((2, 2, 2)), CORNER, "np.transpose(x, (-1, 0, 1))[0, 0, 1]"),
    "negative axes in a sum": (np.ones((2, 1)), [[0], [1]], "np.sum(x, axis=-1)[1]"),
    "integers": (np.array([1, 3]), [0.25, 0], "sum(x[:1] * 0.25)"),
    "integers written to": (np.array([1, 3]), [0, 1.5], "x[0] = x[1] / 2; sum(x)"),
    "float32": (np.float32([[1, 4], [3, 2]]), [[0, 1], [1, 0]], "sum(np.max(x, axis=0))"),
    "float32 widened": (np.float32([1, 4]), [2, 3], "sum(x * np.array([2.0, 3.0]))"),
    "float32 elements": (np.float32([1, 4]), [4, 1], "b = anp.zeros(1); b[0] = x[0]; b[0] * x[1]"),
    "complex": (np.complex128(1 + 2j), 2 + 4j, "np.abs(x)**2"),
    "complex parts": (np.complex64([1 + 2j]), [2 + 1j], "sum(x.real * x.imag)"),
    "complex on the way": ([1, 2], [14, 6], "np.abs(x @ np.array([2+1j, 1j]))**2"),
    "complex buffer": (
        [1, 2],
        [2, 4],
        "z = anp.zeros(1, complex); z.real = x[0]; z.imag = x[1]; abs(z[0])**2",
    ),
}


def function_of(text):
    *statements, result = text.split("; ")
    namespace = {"np": np, "anp": anp, "math": math, "sum": np.sum}
    exec("\n    ".join(["def f(x):", *statements, f"return {result}"]), namespace)
    return namespace["f"]


@pytest.mark.parametrize("name", STATE | SHAPES)
def test_gradient(engine, name):
    x, expected, text = (STATE | SHAPES)[name]
    x = x if hasattr(x, "dtype") else np.array(x, float)[()]
    before = x.copy()
    gradient = engine.grad(function_of(text))(x)
    assert_allclose(gradient, expected, rtol=1e-14)
    assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype if x.dtype.kind in "fc" else float)
    assert np.array_equal(x, before)


@pytest.mark.parametrize(
    "text",
    [
        "b = np.zeros(3); b[1:] = x**2; sum(b*b)",
        "b = np.zeros(3); b[1] = x[0]; sum(b*b)",
        "b = np.zeros(2); b += x; sum(b*b)",
        "b = np.zeros(2); b[[0, 1]] = x; sum(b*b)",
        "b = np.zeros(2); b[:] = [x[0], x[1]]; sum(b*b)",
        "b = np.zeros(2); np.exp(x, out=b); sum(b)",
        "b = np.zeros(2); b.fill(x[0]); sum(b)",
        "x[0] * math.exp(x[0])",
        "x[0] * float(x[0])",
        "x[0] * complex(x[0]).real",
        "x[0] * np.float64(x[0])",
        "sum(x * np.asarray(x, float))",
    ],
)
def test_leaving_the_trace_is_loud(engine, text):
    with pytest.raises(LostDerivativeError, match="derivative"):
        engine.grad(function_of(text))(np.array([1.0, 2.0]))
    assert engine.grad(lambda x: x * x)(3.0) == 6


@pytest.mark.parametrize("in_place", [False, True])
def test_a_value_that_outlives_its_trace(engine, in_place):
    state = [3.0]

    def f(y):
        if in_place and np.ndim(state[0]):
            state[0] *= y
        else:
            state[0] = state[0] * y * (np.ones(1) if in_place else 1)
        return np.sum(state[0])

    assert [engine.grad(f)(2.0), engine.grad(f)(5.0)] == [3, 6]


@pytest.mark.parametrize("inner", ENGINES, ids=repr)
def test_nested_derivatives_after_a_caught_exception(engine, inner):
    def f(x):
        with pytest.raises(ZeroDivisionError):
            inner.grad(lambda y: x * y * (1 / 0))(2.0)
        return x * inner.grad(lambda y: x * y * y + y)(2.0)

    assert engine.grad(f)(3.0) == 25


def test_nested_derivatives_while_another_thread_differentiates(engine):
    entered, finished, results = threading.Event(), threading.Event(), []

    def cube(z):
        entered.set()
        finished.wait(30)
        return z**3

    other = threading.Thread(target=lambda: results.append(ad.grad(cube)(2.0)))

    def f(x):
        other.start()
        entered.wait(30)

        def g(y):
            finished.set()
            other.join()
            return x * y * y + y

        return x * ad.grad(g)(2.0)

    assert (engine.grad(f)(3.0), results) == (25, [12])


@pytest.mark.parametrize("inner", ENGINES, ids=repr)
def test_a_custom_rule_that_saves_a_value(engine, inner):
    @ad.custom_gradient
    def cube(y):
        s = y * y
        return s * y, lambda g: 3 * s * g

    assert engine.grad(inner.grad(lambda y: cube(y) + y * y))(2.0) == 14
