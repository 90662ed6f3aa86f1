"""Gradients and products with Jacobians: their interface, their nesting and their errors."""

import gc
import itertools
import math
import warnings
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.core.progenitor import Progenitor, active
from tests.transforms.ways import WAYS

X = np.array([1.0, 2.0])
METHODS = ["forward", "double_backward"]


def test_leaves_keep_shape_and_dtype_and_others_get_none():
    x = {"w": np.float32([1, 2]), "n": 3, "unused": np.ones((2, 1)), "rest": ["name", None, True]}
    gradient = ad.grad(lambda p: np.sum(p["w"] * X) * p["n"] ** 2)(x)
    assert_array_equal(gradient["w"], np.float32([9, 18]), strict=True)
    assert_array_equal(gradient["n"], np.float64(30), strict=True)
    assert_array_equal(gradient["unused"], np.zeros((2, 1)), strict=True)
    assert gradient["rest"] == [None, None, None]


@pytest.mark.parametrize(
    ("argnums", "expected"), [(1, 10), (-1, 10), ("b", 10), ("c", 6), (("c", 0), (6, 15)), ((1,), (10,))]
)
def test_argnums(argnums, expected):
    assert ad.grad(lambda a, b, c=5.0: a * b * c, argnums)(2.0, 3.0) == expected


def test_an_argument_may_come_by_keyword_at_every_order():
    assert ad.grad(ad.grad(lambda a, b: a * b**3, 1), "b")(2.0, b=3.0) == 36


def test_aux_is_plain_and_an_outer_derivative_follows_it():
    def f(x):
        return np.sum(x * x), {"twice": 2 * x, "note": "text"}

    (value, aux), gradient = ad.value_and_grad(f, has_aux=True)(X)
    assert (value, gradient.tolist(), aux["note"], type(aux["twice"])) == (5, [2, 4], "text", np.ndarray)
    assert_array_equal(ad.elementwise_grad(lambda x: ad.grad(f, has_aux=True)(x)[1]["twice"])(X), [2, 2])


@pytest.mark.parametrize("v, expected", [(None, [[4, 4], [4, 4]]), ([[1, 0], [0, 0]], [[2, 1], [1, 0]])])
def test_products_of_a_matrix_square(v, expected):
    assert_array_equal(ad.vjp(lambda x: x @ x, np.ones((2, 2)), v)[1], expected)
    for method in METHODS:
        assert_array_equal(ad.jvp(lambda x: x @ x, np.ones((2, 2)), v, method)[1], expected)


@pytest.mark.parametrize("kind", [tuple, list])
def test_a_tuple_or_list_holds_the_arguments(kind):
    assert ad.vjp(lambda a, b: (a * b, a), kind([2.0, 3.0]), (2.0, None))[1] == kind([7, 4])
    assert ad.hvp(lambda a, b: a * a * b, kind([2.0, 3.0]), kind([1.0, 0.0])) == kind([6, 4])
    for method in METHODS:
        assert ad.jvp(lambda a, b: a * b, kind([2.0, 3.0]), kind([2.0, None]), method) == (6, 8)


def test_a_named_tuple_is_one_argument():
    assert ad.vjp(lambda p: p.a * p.b, namedtuple("Pair", "a b")(2.0, 3.0))[1].a == 3


@pytest.mark.parametrize("f", [lambda a, b: (a, b), lambda a, b: (a + b,) * 2, lambda a, b: (a[:], a.T)])
def test_results_share_memory_with_nothing(f):
    v = np.ones(2)
    pullback = ad.make_vjp(f, (0, 1))(X, X)[1]
    results = [ad.vjp(f, (X, X), (v, v)), (pullback((v, v)), pullback((v, v)))]
    results += [ad.jvp(f, (X, X), (v, v), method) for method in METHODS]
    arrays = [X, v, *(array for result in results for pair in result for array in pair)]
    assert all(type(array) is np.ndarray and array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


def test_an_object_passed_twice_is_two_inputs():
    assert_array_equal(ad.elementwise_grad(lambda a, b: a + b, (0, 1))(X, X), np.ones((2, 2)))


def test_a_pullback_outlasts_changes_to_the_argument_and_the_output():
    x = X.copy()
    out, pullback = ad.make_vjp(lambda x: np.exp(x * x))(x)
    x[:] = out[:] = pullback()[:] = 0
    assert_allclose(pullback(), 2 * X * np.exp(X * X))


def test_complex_conventions():
    z, v = 1 + 2j, 3 - 1j
    assert_allclose(ad.grad(lambda z: np.abs(z) ** 2)(z), 2 * z)
    assert_allclose(ad.hvp(lambda z: np.real(z * z), z, v), 2 * np.conj(v))
    assert ad.vjp(lambda z: z * z, z, v)[1] == v * np.conj(2 * z)
    for method in METHODS:
        assert ad.jvp(lambda z: z * np.conj(z) + z, z, v, method)[1] == 2 * (z * np.conj(v)).real + v


@pytest.mark.parametrize("names", list(itertools.product(WAYS, repeat=3)), ids="-".join)
def test_any_three_ways_nest(names):
    def f(x):
        return np.sin(x) * x

    for name in names:
        f = WAYS[name](f)
    assert_allclose(f(0.7), -3 * math.sin(0.7) - 0.7 * math.cos(0.7))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sixth_order(dtype):
    def f(x):
        return np.exp(2 * x)

    for way in itertools.islice(itertools.cycle(WAYS.values()), 6):
        f = way(f)
    assert_array_equal(f(dtype(0)), dtype(64), strict=True)


@pytest.mark.parametrize("outer, inner", list(itertools.product(WAYS, repeat=2)))
def test_levels_are_not_confused_even_among_threads(outer, inner):
    f = WAYS[outer](lambda x: x * WAYS[inner](lambda y: x * y * y + y)(2.0))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(f, [1.0, 2.0, 3.0])) == [9, 17, 25]


def test_a_node_on_another_thread_is_an_error():
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="thread"):
        ad.grad(lambda x: pool.submit(np.sin, x).result())(1.0)


@pytest.mark.parametrize("transform", [ad.grad, ad.jacobian, ad.hessian, WAYS["forward"], ad.implicit_grad])
def test_an_independent_output_warns_once_at_the_users_line(transform):
    with pytest.warns(ad.IndependentOutputWarning) as caught:
        assert not transform(lambda x: 3.0)(1.0)
    assert len(caught) == 1
    assert "tests" in caught[0].filename


def test_the_inner_steps_of_a_higher_derivative_do_not_warn():
    with warnings.catch_warnings(action="error"):
        assert ad.grad(ad.grad(ad.grad(lambda x: 2 * x)))(1.0) == ad.hessian(lambda x: 2 * x)(1.0) == 0
        assert ad.hvp(lambda x: 2 * x, 1.0, 1.0) == ad.jvp(ad.grad(lambda x: 2 * x), 1.0)[1] == 0


@pytest.mark.parametrize("outer, inner", list(itertools.product(WAYS, repeat=2)))
def test_nothing_waits_for_the_garbage_collector(outer, inner):
    w = ad.Variable(2.0)

    @ad.custom_gradient
    def exp(x):
        y = np.exp(x)
        return y, lambda g: g * y

    def f(x):
        y = x * np.ones(3)
        y[1:] *= w
        return np.sum(exp(y))

    def count():
        return sum(isinstance(item, Progenitor) for item in gc.get_objects(0))

    gc.collect(0)
    gc.disable()
    try:
        WAYS[outer](WAYS[inner](f))(1.0)
        assert count() == 0
    finally:
        gc.enable()


def _write_into_plain(x):
    np.zeros(2)[0] = x


BAD_INPUT = [
    (lambda: ad.grad(np.sin)(X), r"scalar output.*shape \(2,\)(?s:.*)jacobian"),
    (lambda: ad.grad(lambda x: (x, x))(1.0), "has_aux"),
    (lambda: ad.grad(lambda x: x, has_aux=True)(1.0), "pair"),
    (lambda: ad.grad(lambda x: 1j * x)(1.0), "real output"),
    (lambda: ad.grad(lambda x: None)(1.0), "returned None"),
    (lambda: ad.jvp(lambda x: None, 1.0), "returned None"),
    (lambda: ad.grad(np.sum)({"a": "text", "b": True}), "no number"),
    (lambda: ad.grad(np.sin, 1)(1.0), "argnums=1 is out of range"),
    (lambda: ad.grad(lambda x: x, "y")(1.0), "argnums='y'"),
    (lambda: ad.grad(lambda x: x, (0, "x"))(1.0), "twice"),
    (lambda: ad.grad(1.0), "takes a function"),
    (lambda: ad.vjp(np.sin, X, np.ones(3)), r"shape \(2,\)"),
    (lambda: ad.jvp(np.sin, X, 1.0), r"shape \(2,\)"),
    (lambda: ad.jvp(np.sin, X, 1j * X), "real"),
    (lambda: ad.jvp(np.add, (X, X), (X,)), "structure"),
    (lambda: ad.jvp(np.sin, X, method="reverse"), "double_backward"),
    (lambda: ad.grad(float)(1.0), "stop_gradient"),
    (lambda: ad.grad(math.sin)(1.0), "math"),
    (lambda: ad.grad(_write_into_plain)(1.0), "autodiff.numpy.zeros"),
    (lambda: ad.grad(np.sum)(np.ma.array(X, mask=[0, 1])), "MaskedArray"),
]


@pytest.mark.parametrize("call, message", BAD_INPUT)
def test_bad_input_is_named_and_does_no_harm(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not active()
    assert ad.grad(np.square)(3.0) == 6


@pytest.mark.parametrize("transform", [ad.grad, ad.value_and_grad, ad.jacobian, ad.hessian])
@pytest.mark.parametrize("x", [1.0, np.ones(2), [1.0, 2.0]])
def test_a_point_in_place_of_argnums(transform, x):
    with pytest.raises(TypeError, match=rf"write {transform.__name__}\(f\)\(x\)"):
        transform(np.sum, x)
