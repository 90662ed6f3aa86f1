"""`numpy.linalg` against finite differences, and against closed forms at its special points."""

import warnings
from functools import partial
from itertools import permutations

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.engines import ENGINES
from tests.oracles import check

every_engine = pytest.mark.parametrize("engine", ENGINES, ids=repr)
every_dtype = pytest.mark.parametrize("dtype", ["float64", "complex128", "float32", "complex64"])
VECTOR_ORDERS = [None, 0, 1, 2, 3, 1.5, 0.5, -1, -2, np.inf, -np.inf]
MATRIX_ORDERS = [None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf]


def sample(shape, dtype=float, seed=0):
    """Numbers whose sizes are well apart from each other and from zero."""
    generator, size = np.random.default_rng(seed), int(np.prod(shape))
    turns = generator.random(size)
    phases = np.exp(2j * np.pi * turns) if np.dtype(dtype).kind == "c" else np.sign(turns - 0.5)
    return (generator.permutation(np.geomspace(0.4, 2, size)) * phases).reshape(shape).astype(dtype)


def dominant(shape, dtype=float):
    """Matrices that are not symmetric, with either triangle that of a positive definite one."""
    return sample(shape, dtype) + 7 * np.eye(shape[-1], dtype=dtype)


@every_dtype
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 1, 3, 3), (0, 2, 2), (0, 0)], ids=str)
@pytest.mark.parametrize(
    "f", [la.inv, la.det, la.slogdet, la.cholesky, partial(la.cholesky, upper=True), la.svdvals]
)
def test_functions_of_square_matrices(f, shape, dtype):
    check(f, dominant(shape, dtype))


@every_dtype
@pytest.mark.parametrize(
    "left, right", [((3, 3), (3,)), ((3, 3, 3), (3,)), ((3, 3), (2, 3, 1)), ((2, 1, 3, 3), (2, 3, 2))]
)
def test_solve(left, right, dtype):
    check(la.solve, dominant(left, dtype), sample(right, dtype))


def test_solve_with_mixed_and_constant_operands():
    check(la.solve, dominant((3, 3)), sample(3, complex))
    check(la.solve, dominant((3, 3), complex), sample(3, "float32"))
    check(lambda b: la.solve([[2, 1], [0, 3]], b), sample(2))
    check(lambda a: la.solve(a, b=[1, 2]), dominant((2, 2)))


@every_dtype
@pytest.mark.parametrize("ord", VECTOR_ORDERS)
def test_norms_of_vectors(ord, dtype):
    check(lambda x: la.norm(x, ord), sample(4, dtype))
    check(lambda x: la.norm(x, ord, -2, True), sample((2, 3, 2), dtype))
    check(lambda x: la.vector_norm(x, ord=ord, axis=(2, 0)), sample((2, 3, 2), dtype))


@every_dtype
@pytest.mark.parametrize("ord", MATRIX_ORDERS)
def test_norms_of_matrices(ord, dtype):
    check(lambda x: la.norm(x, ord), sample((3, 2), dtype))
    check(lambda x: la.norm(x, ord, (2, 0), True), sample((3, 2, 2), dtype))
    check(lambda x: la.matrix_norm(x, ord=ord), sample((2, 3, 3), dtype))


@pytest.mark.parametrize("shape", [(), (0,), (2, 0), (2, 1, 3)], ids=str)
@pytest.mark.parametrize("f", [la.norm, partial(la.norm, keepdims=True), partial(la.vector_norm, ord=3)])
@pytest.mark.filterwarnings("ignore:A second derivative of norm")  # an empty vector has length zero
def test_norm_of_a_whole_array(f, shape):
    check(f, sample(shape))


def test_slogdet_gives_numpys_named_tuple():
    def f(a):
        assert type(la.slogdet(a)) is type(la.slogdet(np.eye(2)))
        return la.slogdet(a).logabsdet

    assert_allclose(ad.grad(f)(np.diag([2.0, -4.0])), np.diag([0.5, -0.25]))


@pytest.mark.parametrize(
    "f, shape",
    [
        *[(f, shape) for f in (la.inv, la.det, la.slogdet, la.cholesky) for shape in [(), (2,), (2, 3)]],
        (la.inv, (2, 2)),
        (lambda a: la.cholesky(-a), (2, 2)),
        (partial(la.cholesky, upper=True), (2,)),
        (lambda a: la.solve(a, [1.0, 2.0]), (2, 2)),
        (lambda b: la.solve(np.eye(2), b), (3,)),
        (lambda b: la.solve(np.eye(2), b), ()),
        (lambda a: la.inv(a.astype("float16")), (1, 1)),
        *[(partial(la.norm, ord=ord), shape) for ord, shape in [("fro", 2), (3, (2, 2)), (2, (2, 2, 2))]],
        *[(partial(la.norm, axis=axis), (2, 2)) for axis in [2, (0, -2), [0, 1], (0, 5)]],
        (partial(la.norm, ord=-np.inf), (0,)),
        (la.matrix_norm, (2,)),
    ],
)
def test_bad_input_raises_what_numpy_raises(f, shape):
    with pytest.raises((ValueError, TypeError)) as plain:
        f(np.ones(shape))
    with pytest.raises(plain.type):
        ad.vjp(f, np.ones(shape))


def leibniz(a):
    """The determinant as a polynomial, for which no matrix is special."""
    n = len(a)
    total = 0.0
    for columns in permutations(range(n)):
        term = (-1.0) ** sum(columns[j] > columns[i] for i in range(n) for j in range(i))
        for row, column in enumerate(columns):
            term = term * a[row, column]
        total = total + term
    return total


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("rank", range(5))
def test_det_at_any_rank_and_order(rank, dtype):
    a = sample((4, rank), dtype) @ sample((rank, 4), dtype, seed=1)
    check(la.det, np.array([a, dominant((4, 4))]))

    def along(f, v, forward):
        if forward:
            return lambda x: ad.jvp(f, x, v)[1]
        return lambda x: np.sum(np.real(np.conj(ad.grad(f)(x)) * v))

    ours, polynomial = (lambda x: np.real(la.det(x))), (lambda x: np.real(leibniz(x)))
    for order in range(4):
        v = sample((4, 4), dtype, seed=2 + order)
        ours, polynomial = along(ours, v, (order + rank) % 2), along(polynomial, v, True)
        assert_allclose(ours(a), polynomial(a), rtol=1e-10, atol=1e-10)


@every_engine
@pytest.mark.parametrize(
    "f, x, expected",
    [
        (la.det, [[1, 3], [2, 6]], [[6, -2], [-3, 1]]),
        (la.det, [[0]], [[1]]),
        (la.det, np.eye(2) * 1e-200, np.eye(2) * 1e-200),
        (la.det, np.eye(2) * 1e200, [[np.nan, 0], [0, np.nan]]),
        (la.det, [[np.nan, 1], [1, 1]], np.full((2, 2), np.nan)),
        (lambda a: la.slogdet(a)[1][1], [[[0]], [[4]]], [[[0]], [[0.25]]]),
        (lambda a: la.cholesky(a)[1, 0], [[4, 2], [2, 5]], [[-0.125, 0], [0.5, 0]]),
        (lambda a: la.cholesky(a, upper=True)[0, 1], [[4, 2], [2, 5]], [[-0.125, 0.5], [0, 0]]),
        (lambda x: la.norm(x - 1) ** 2, [1, 1], [0, 0]),
        (lambda x: np.sum(la.norm(x, axis=1)), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
        *[(la.norm, [3 * size, 4 * size], [0.6, 0.8]) for size in (1e-200, 1e150, 2.0**-1070)],
        (la.norm, [3e200, 4e200], [np.nan, np.nan]),
        *[(partial(la.norm, ord=40), [size, 0], [1, 0]) for size in (1e-20, 1e7)],
        *[(partial(la.norm, ord=ord), np.zeros(2), np.zeros(2)) for ord in VECTOR_ORDERS],
        *[(partial(la.norm, ord=ord), np.zeros((2, 2)), np.zeros((2, 2))) for ord in MATRIX_ORDERS],
        (partial(la.norm, ord=2), np.eye(2), np.eye(2) / 2),
        (partial(la.norm, ord="nuc"), np.diag([-2, 0]), np.diag([-1, 0])),
    ],
)
def test_special_points(f, x, expected, engine):
    with np.errstate(all="ignore"):
        assert_allclose(engine.grad(f)(np.array(x, float)), expected, rtol=1e-13)


@pytest.mark.parametrize("outer", ["forward", "reverse"])
@pytest.mark.parametrize(
    "f, x",
    [
        (partial(la.norm, ord=3), np.zeros(2)),
        (partial(la.norm, ord=2), np.eye(2)),
        (partial(la.norm, ord="nuc"), np.diag([1.0, 0.0])),
    ],
)
def test_a_second_derivative_at_a_true_kink_is_that_of_the_convention(f, x, outer):
    with ad.conventions(limits=False), warnings.catch_warnings(action="ignore"):
        expected = ad.jacobian(ad.grad(f), mode=outer)(x)
    assert_allclose(ad.jacobian(ad.grad(f), mode=outer)(x), expected, atol=1e-15)


@pytest.mark.parametrize("size", [1e-200, 1e150])
def test_hessian_of_a_tiny_or_huge_norm(size):
    with np.errstate(over="ignore"):
        hessian = ad.hessian(la.norm)(np.array([3, 4]) * size)
    assert_allclose(hessian * size, np.array([[16, -12], [-12, 9]]) / 125, rtol=1e-13)


def test_solve_keeps_a_matrix_that_is_changed_later():
    def f(b):
        a = 2 * np.eye(2)
        x = la.solve(a, b)
        a[:] = 0
        return np.sum(x)

    assert_array_equal(ad.grad(f)(np.ones(2)), [0.5, 0.5])


def test_a_tracked_order_of_a_norm_is_named():
    with pytest.raises(ad.LostDerivativeError, match="ord of a norm"):
        ad.grad(lambda x: np.linalg.norm(x, x[0]))(np.array([3.0, 4.0]))
