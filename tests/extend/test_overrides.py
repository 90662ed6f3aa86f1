"""An override holds in every engine, within its block and on its thread, and nowhere else."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff import extend

X = np.array([0.5, 1.5, 2.5])
GRADIENTS = {
    "reverse": ad.grad,
    "forward": lambda f: lambda x: [ad.jvp(f, x, e)[1] for e in np.eye(3)],
    "double backward": lambda f: lambda x: [ad.jvp(f, x, e, "double_backward")[1] for e in np.eye(3)],
    "along the tape": lambda f: ad.jacobian(f, mode="forward"),
    "jit of grad": lambda f: ad.jit(ad.grad(f)),
    "grad of jit": lambda f: ad.grad(ad.jit(f)),
    "vmap": lambda f: lambda x: ad.vmap(ad.grad(f))(x[None])[0],
    "sparse": lambda f: lambda x: ad.sparse_jacobian(f)(x).toarray().ravel(),
    "taylor": lambda f: lambda x: [ad.taylor(f, x, 1, e)[1] for e in np.eye(3)],
}
opaque_floor = ad.primitive(np.floor)
opaque_floor.defvjp(lambda g, out, x: (0 * g,))
own_floor = extend.Elementwise(np.floor, lambda out, x: 0.0)
STRAIGHT = {
    "partial": ([lambda out, x: 1.0], {}),
    "jvp": ([], {"jvp": lambda t, out, x: t[0]}),
    "vjp": ([], {"vjp": lambda g, out, x: (g,)}),
}


@pytest.mark.parametrize("engine", GRADIENTS)
@pytest.mark.parametrize("form", STRAIGHT)
@pytest.mark.parametrize("floor", [np.floor, opaque_floor, own_floor], ids=["numpy", "primitive", "own"])
def test_straight_through(floor, form, engine):
    gradient = GRADIENTS[engine](lambda x: np.sum(floor(x) * x) + floor(x[0] * 3))
    (partials, rules), usual = STRAIGHT[form], np.floor(X)
    assert_allclose([gradient(X), gradient(X)], [usual] * 2)
    with extend.override(floor, *partials, **rules):
        assert_allclose([gradient(X), gradient(X)], [usual + X + [3, 0, 0]] * 2)
    assert_allclose(gradient(X), usual)


@pytest.mark.parametrize("derivative", [ad.grad, lambda f: lambda x: ad.jvp(f, x)[1]])
@pytest.mark.parametrize(
    ("target", "partials", "step", "slope"),
    [
        (np.sin, [2.0], np.sin, 2.0),
        (np.add, [3.0, 5.0], lambda x: 1.0 + x, 5.0),
        (np.divide, [3.0, 5.0], lambda x: x / 2, 3.0),
        (np.square, [7.0], lambda x: x**2, 7.0),
        (np.power, [7.0, 0.0], lambda x: x**2, 1.0),
        (np.power, [7.0, 0.0], lambda x: x**3, 7.0),
    ],
)
def test_scalar_loops(derivative, target, partials, step, slope):
    def f(x):
        for _ in range(600):
            x = x * 1.0 - 0.0
        return step(x)

    with extend.override(target, *[lambda *_, c=c: c for c in partials]):
        assert derivative(f)(0.5) == slope


def test_a_tape_that_was_compiled_before_the_block():
    f, x = lambda x: np.sum(np.floor(np.sin(x)) * x), np.linspace(0, 6, 20_000)
    for _ in range(150):
        ad.grad(f)(x)
    with extend.override(np.floor, lambda out, x: 1.0):
        assert_allclose(ad.grad(f)(x), np.floor(np.sin(x)) + x * np.cos(x))


@pytest.mark.parametrize("floor", [np.floor, opaque_floor])
def test_jit_sees_what_a_rule_captures(floor):
    class Slope:
        def __call__(self, out, x):
            return self.k

    slope, compiled = Slope(), ad.jit(ad.grad(lambda x: np.sum(floor(x))))
    for slope.k in (1.0, 1.0, 1.0, 4.0):
        with extend.override(floor, slope):
            assert_allclose(compiled(X), slope.k)
    assert "2 recordings" in compiled.report()


def test_a_block_inside_a_compiled_function():
    def f(x):
        with extend.override(np.floor, lambda out, x: 1.0):
            y = np.floor(x)
        return np.sum(y + np.floor(x))

    for gradient in (ad.jit(ad.grad(f)), ad.grad(ad.jit(f))):
        assert_allclose([gradient(X), gradient(X)], 1.0)


def test_other_threads_and_nested_blocks():
    slope = lambda: ad.grad(np.sin)(0.0)
    with ThreadPoolExecutor(1) as pool, extend.override("sin", lambda out, x: 2.0):
        with extend.override(np.sin, lambda out, x: 3.0):
            assert (slope(), pool.submit(slope).result()) == (3.0, 1.0)
        assert slope() == 2.0
        assert extend.rule_of(np.sin).partials == ("2",)


def test_higher_derivatives_see_the_override():
    with extend.override(np.cos, lambda out, x: 5.0):
        assert ad.grad(ad.grad(np.sin))(1.0) == 5.0


def test_functions_that_are_not_elementwise():
    with extend.override(np.max, vjp=lambda g, out, x, axis: (g * np.ones(x.shape),)):
        assert_allclose(ad.grad(np.max)(X), 1.0)
    feedback = np.arange(6.0).reshape(3, 2)
    with extend.override(np.matmul, vjp=lambda g, out, a, b: (g @ feedback.T, a.T @ g)):
        assert_allclose(ad.grad(lambda a: np.sum(a @ np.ones((3, 2))))(X[None]), [feedback.sum(1)])


@pytest.mark.parametrize(
    ("target", "count", "message"),
    [
        (np.mean, 1, "made of sum, divide"),
        (np.clip, 1, "maximum.*minimum"),
        (np.sin, 2, "needs 1 partial"),
        (np.sin, 0, "either its partials"),
        (np.matmul, 2, "not elementwise"),
        (np.greater, 2, "no derivative to override"),
        ("put", 1, "cannot be overridden"),
        ("sine", 1, "Close to it: .*sin"),
        (3, 1, "Expected a function"),
    ],
)
def test_bad_overrides(target, count, message):
    with pytest.raises((TypeError, ValueError), match=message):
        extend.override(target, *[lambda *_: 1.0] * count)
