"""`taylor` and `laplacian` on programs, at special points, and nested with the other transforms."""

import functools
import math
import warnings

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import autodiff as ad
import autodiff.numpy as anp
from autodiff.core.node import Node
from autodiff.core.progenitor import Progenitor
from autodiff.core.spaces import space_of
from autodiff.extend import override
from autodiff.scipy import linalg as scipy_linalg

K = np.arange(7)
EXP = 1 / special.factorial(K)  # the series of exp at 0
A, B = np.array([[3.0, 1.0], [0.5, 2.0]]), np.array([[0.2, -1.0], [0.7, 0.4]])


def test_containers_and_directions():
    f = lambda p, y: {"product": p["a"] * y, "constant": 3, "label": "text"}
    found = ad.taylor(f, ({"a": np.array([1, 2]), "b": "text"}, 3), 2, ({"a": [2, 0], "b": None}, None))
    assert_array_equal(found["product"], [[3, 6], [7, 2], [2, 0]])
    assert_array_equal(found["constant"], np.array([3.0, 0, 0]), strict=True)
    assert found["label"] is None


def test_order_zero_and_a_complex_direction():
    assert_array_equal(ad.taylor(np.exp, 0, np.int64(0)), [1.0])
    assert_allclose(ad.taylor(np.exp, 0j, 6, 1j), EXP * 1j**K)


def test_an_order_beyond_the_recursion_limit():
    assert_allclose(ad.taylor(lambda x: 1 / np.sqrt(1 - x) ** 2, 0.0, 400), 1)


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: x**3, 0.0, [0, 0, 0, 1, 0, 0]),
        (lambda x: x**0, 0.0, [1, 0, 0, 0, 0, 0]),
        (lambda x: x**3, 1e-30, [1e-90, 3e-60, 3e-30, 1, 0, 0]),
        (lambda x: np.sum([5, 3, 2] * x ** np.arange(3.0)), 0.0, [5, 3, 2, 0, 0, 0]),
        (lambda x: np.sin(x) ** 2, 0.0, [0, 0, 1, 0, -1 / 3, 0]),
        (lambda x: 0.0**x, 2.0, [0, 0, 0, 0, 0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), x * x), -1.0, [1, -2, 1, 0, 0, 0]),
        (lambda x: np.where(x != 0, 1 / x, x), np.float64(0), [0, 1, 0, 0, 0, 0]),
        (lambda x: 1 / (1 + np.exp(-x)), -800.0, [0, 0, 0, 0, 0, 0]),
        (lambda x: np.exp(-np.exp(x)), 800.0, [0, 0, 0, 0, 0, 0]),
        (lambda x: np.logaddexp(x, -np.exp(x)), 800.0, [800, 1, 0, 0, 0, 0]),
        (lambda x: special.ndtr(np.inf - x * x), 1.0, [1, 0, 0, 0, 0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x**4), x * x), 0.0, [0, 0, 1, 0, 0, 0]),
        (lambda x: np.maximum(np.sqrt(x), 1 + x), 0.0, [1, 1, 0, 0, 0, 0]),
        (ad.grad(lambda x: x * np.where(x > 0, np.sqrt(x), x * x)), -1.0, [3, -6, 3, 0, 0, 0]),
        (lambda x: np.prod(x + np.array([0.0, 0.0, 2.0])), 0.0, [0, 0, 2, 1, 0, 0]),
        (np.sinc, 0.0, [1, 0, -(np.pi**2) / 6, 0, np.pi**4 / 120, 0]),
    ],
)
def test_special_points(f, x, expected):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
        assert_allclose(ad.taylor(f, x, 5), expected, rtol=1e-13)


@pytest.mark.parametrize(("f", "finite"), [(np.sqrt, 1), (np.cbrt, 1), (np.log, 0), (lambda x: x**2.5, 3)])
def test_no_series_gives_no_number(f, finite):
    with np.errstate(all="ignore"):
        assert_array_equal(np.isfinite(ad.taylor(f, 0.0, 6)), finite > K)


HIDDEN_SINGULARITIES = {
    "a flat operand": lambda x: np.sqrt(x**4),
    "a flat operand of a special function": lambda x: special.gammainc(0.5, x**4),
    "a flat function of a root": lambda x: np.sqrt(x) ** 3,
    "an even function of a root": lambda x: np.cos(np.sqrt(x)),
    "a product of roots": lambda x: x**0.75 * x**1.25,
    "a reduction of roots": lambda x: np.prod(np.stack([np.sqrt(x)] * 4)),
}


def without_limits(test):
    @functools.wraps(test)
    def run(**arguments):
        with ad.conventions(limits=False):
            test(**arguments)

    return run


@pytest.mark.parametrize("name", HIDDEN_SINGULARITIES)
@without_limits
def test_a_zero_hides_no_singularity_beyond_the_first_order(name):
    """Coefficient 2 of each is not 0, or does not exist."""
    f = HIDDEN_SINGULARITIES[name]
    series, compiled = lambda x: ad.taylor(f, x, 3), ad.jit(lambda x: ad.taylor(f, x, 3))
    compiled(0.5)
    for run in (series, compiled, lambda x: ad.vmap(series)(np.array([x, 0.5]))[0]):
        with pytest.warns(RuntimeWarning, match="has no series"):
            assert_array_equal(run(0.0), [f(0.0), ad.jvp(f, 0.0)[1], np.nan, np.nan])
    with pytest.warns(RuntimeWarning, match="has no series"):
        assert np.isnan(ad.laplacian(f)(0.0))


@without_limits
def test_a_singularity_of_a_higher_derivative_is_not_hidden():
    with pytest.warns(RuntimeWarning, match="has no series"):
        found = ad.taylor(lambda x: (x**4) ** 1.5, 0.0, 6)
    assert_array_equal(found[[0, 1, 2, 6]], [0, 0, 0, np.nan])


@pytest.mark.filterwarnings("error")
def test_laplacian_of_distances_with_the_diagonal_left_out():
    def total(points):
        squares = np.sum((points[:, None] - points) ** 2, -1)
        return np.sum(np.where(squares > 0, np.sqrt(squares), 0))

    # The distance r comes twice, and its Laplacian in each point is 2 / r.
    assert_allclose(ad.laplacian(total)(np.array([[0.0, 0, 0], [1, 2, 2]])), 8 / 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rebuilt",
    [
        lambda a: (lambda w, v: v * w @ np.linalg.inv(v))(*np.linalg.eig(a)),
        lambda a: np.matmul(*np.linalg.qr(a)),
        lambda a: np.linalg.inv(scipy_linalg.lu_solve(scipy_linalg.lu_factor(a), np.eye(2))),
    ],
    ids=["eig", "qr", "lu_factor"],
)
def test_complex_decompositions_warn_of_no_kink(rebuilt):
    a, b = A + 1j * B, B + 0.5j
    square = lambda a: rebuilt(a) @ a
    slope = lambda f: lambda a: ad.jvp(f, a, b)[1]
    expected = [a @ a, a @ b + b @ a, b @ b, 0 * a]
    assert_allclose(ad.taylor(square, a, 3, b), expected, atol=1e-12)
    assert_allclose(ad.taylor(slope(square), a, 2, b), [expected[1], 2 * b @ b, 0 * a], atol=1e-12)
    assert_allclose(slope(slope(slope(square)))(a), 0, atol=1e-12)


def test_writes_and_views():
    def f(x):
        y = anp.zeros(3)
        y[0] = np.exp(x)
        tail, before = y[1:], y * 1
        tail += x
        tail[1] *= y[0]
        np.add.at(y, [1, 1], x * x)
        return y + before

    assert_allclose(ad.taylor(f, 0.0, 6).T, [2 * EXP, [0, 1, 2, 0, 0, 0, 0], K * EXP])


def test_a_write_to_the_argument_reaches_neither_the_point_nor_the_direction():
    def f(x):
        x[0] *= x[1]
        return x

    x, v = np.array([2.0, 3.0]), np.ones(2)
    assert_array_equal(ad.taylor(f, x, 2, v), [[6, 3], [5, 1], [1, 0]])
    assert_array_equal([x, v], [[2, 3], [1, 1]])


@pytest.mark.parametrize(
    ("inverse", "part"),
    [
        (np.linalg.inv, np.asarray),
        (lambda a: np.linalg.solve(a, np.eye(2)), np.asarray),
        (lambda a: scipy_linalg.solve_triangular(a, np.eye(2), lower=True), np.tril),
    ],
)
def test_neumann_series(inverse, part):
    first = np.linalg.inv(part(A))
    expected = [np.linalg.matrix_power(-first @ part(B), k) @ first for k in range(26)]
    assert_allclose(ad.taylor(inverse, A, 25, B), expected, rtol=1e-10, atol=1e-30)


def test_a_decomposition_at_high_order():
    def product(a):
        factor = np.linalg.cholesky(a @ a.T)
        return factor @ factor.T

    expected = [A @ A.T, A @ B.T + B @ A.T, B @ B.T, *np.zeros((13, 2, 2))]
    assert_allclose(ad.taylor(product, A, 15, B), expected, atol=1e-13)


class Counter(Progenitor):
    calls = 0

    def follow(self, value):
        return Node(value, self, 0, space_of(value))

    def process(self, primitive, args, options):
        self.calls += 1
        return self.follow(primitive(*self.unwrap(args)[0], **options))


@pytest.mark.parametrize(
    "f", [lambda x, p: np.exp(np.sin(x)) / (1 + x * x), np.power, np.logaddexp, lambda x, p: special.jv(p, x)]
)
def test_operations_grow_no_faster_than_the_cube_of_the_order(f):
    def calls(order):
        with Counter() as counter:
            x, p = counter.follow(np.float64(0.7)), counter.follow(np.float64(0.3))
            ad.taylor(lambda x: f(np.sin(x), p), x, order)
        return counter.calls

    assert calls(16) <= 8 * calls(8)


@ad.custom_gradient
def custom_exp(x):
    out = np.exp(x)
    return out, lambda g: g * out


opaque_exp = ad.primitive(math.exp)
opaque_exp.defjvp(lambda tangents, out, x: tangents[0] * out)


@pytest.mark.parametrize("exp", [np.exp, custom_exp, opaque_exp, ad.jit(np.exp)])
def test_nesting(exp):
    f = lambda x: exp(2 * x)
    series, expected = lambda x: ad.taylor(f, x, 6), EXP * 2.0**K
    assert_allclose(series(0.0), expected)
    assert_allclose(ad.jvp(series, 0.0)[1], 2 * expected)
    assert_allclose(ad.grad(lambda x: series(x)[5])(0.0), 2 * expected[5])
    assert_allclose(ad.taylor(ad.grad(f), 0.0, 6), 2 * expected)
    assert_allclose(ad.taylor(lambda x: ad.jvp(f, x)[1], 0.0, 6), 2 * expected)
    assert_allclose(ad.taylor(series, 0.0, 2), np.outer(expected[:3], expected))
    points = np.array([0.0, 0.5])
    assert_allclose(ad.vmap(series)(points), np.outer([1, np.e], expected))
    assert_allclose(ad.taylor(ad.vmap(f), points, 6), np.outer(expected, [1, np.e]))
    compiled = ad.jit(series)
    for x in (0.0, 0.5, -1.0):
        assert_allclose(compiled(x), np.exp(2 * x) * expected)


def test_the_direction_and_a_closure_can_be_differentiated():
    assert_allclose(ad.grad(lambda v: ad.taylor(np.exp, 0.0, 3, v)[3])(2.0), 2)
    assert_allclose(ad.grad(lambda p: ad.taylor(lambda x: x**p, 1.0, 4)[4])(2.0), -1 / 12)


def test_constants_and_variables():
    assert_array_equal(ad.taylor(lambda x: x * ad.stop_gradient(x), 3.0, 2), [9, 3, 0])
    w = ad.Variable(2.0)
    [(gradient, _)] = ad.implicit_grad(lambda: ad.taylor(lambda x: np.exp(w * x), 0.0, 3)[3])()
    assert_allclose(gradient, 2)
    with pytest.warns(ad.IndependentOutputWarning):
        assert_array_equal(ad.taylor(lambda x: 2.0, 1.0, 2), [2, 0, 0])


def test_an_overridden_rule():
    with override(np.floor, lambda out, x: out):
        assert_allclose(ad.taylor(np.floor, 1.5, 6), EXP)
    with override(np.multiply, lambda out, x, y: 2 * y, lambda out, x, y: x):
        assert_allclose(ad.taylor(lambda x: x * 3, 1.0, 2), [3, 6, 0])


def test_conventions():
    with ad.conventions(abs_at_zero=1.0):
        assert_allclose(ad.taylor(lambda x: np.exp(np.abs(x)), 0.0, 6), EXP)
    with ad.conventions(strong_zero=False):
        assert np.isnan(ad.taylor(lambda x: np.sqrt(x) ** 2, 0.0, 2)[1])
    with ad.conventions(strict=True):
        assert_allclose(ad.taylor(lambda x: x * np.exp(x), 0.0, 6), K * EXP)
        with pytest.raises(ad.ConventionError):
            ad.taylor(np.abs, 0.0, 2)


@pytest.mark.parametrize(
    ("order", "error"), [(-1, ValueError), (True, TypeError), (2.0, TypeError), (None, TypeError)]
)
def test_bad_order(order, error):
    with pytest.raises(error, match="order of taylor"):
        ad.taylor(np.sin, 1.0, order)


gaussian = lambda x: np.exp(-np.sum(x * x) / 2)


@pytest.mark.parametrize("size", [0, 1, 3, 257])
def test_laplacian(size):
    x = np.linspace(-0.1, 0.2, size)
    assert_allclose(ad.laplacian(gaussian)(x), (x @ x - size) * gaussian(x))


def test_laplacian_nests():
    x, laplacian = np.array([0.3, -0.5, 0.8]), ad.laplacian(gaussian)
    r = x @ x
    assert_allclose(ad.grad(laplacian)(x), (5 - r) * x * gaussian(x))
    assert_allclose(ad.laplacian(laplacian)(x), (r * r - 10 * r + 15) * gaussian(x))
    assert_allclose(ad.jit(ad.vmap(laplacian))(np.array([x, 0 * x])), [(r - 3) * gaussian(x), -3])


def test_laplacian_of_containers_and_of_several_arguments():
    f = lambda p, y: [np.sum(p["a"] ** 2) * y**3 + np.abs(p["z"]) ** 2, p["a"] ** 3]
    by_p, by_y = ad.laplacian(f, ("p", 1))({"a": np.array([1.0, 2.0]), "z": 1 + 2j}, y=2.0)
    assert_allclose([by_p[0], *by_p[1]], [4 * 8 + 4, 6, 12])
    assert_allclose([by_y[0], *by_y[1]], [60, 0, 0])


def test_a_series_goes_as_far_as_the_derivatives_do():
    exact = mpmath.taylor(lambda a: mpmath.gammainc(a, 0, 1.5, regularized=True), 2.5, 2)
    assert_allclose(ad.taylor(lambda a: special.gammainc(a, 1.5), 2.5, 2), np.array(exact, float), 1e-10)
    with pytest.raises(TypeError, match="no derivative with respect to its argument a"):
        ad.taylor(lambda a: special.gammainc(a, 1.5), 2.5, 3)
