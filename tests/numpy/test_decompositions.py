"""Decompositions, entry by entry against finite differences, and where their values repeat."""

import warnings
from functools import partial

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose

import autodiff as ad
from tests.numpy.cases import check_case, check_refusal, table
from tests.numpy.test_linear_algebra import every_engine, sample
from tests.oracles import check

real_and_complex = pytest.mark.parametrize("dtype", [float, complex])
SQUARE = {
    "eig": la.eig,
    "eigvals": la.eigvals,
    "eigh": la.eigh,
    "eigh upper": partial(la.eigh, UPLO="U"),
    "eigvalsh upper": partial(la.eigvalsh, UPLO="u"),
    "svd": la.svd,
    "svd hermitian": partial(la.svd, hermitian=True),
    "svd hermitian values": partial(la.svd, compute_uv=False, hermitian=True),
    "pinv hermitian": partial(la.pinv, hermitian=True),
    "qr raw": partial(la.qr, mode="raw"),
}
OBLONG = {
    "svd": partial(la.svd, full_matrices=False),
    **{f"qr {mode}": partial(la.qr, mode=mode) for mode in ("reduced", "complete", "raw")},
    "pinv": la.pinv,
    "pinv cut": partial(la.pinv, rtol=0.8),
    "lstsq": lambda a: la.lstsq(a, a[:, :2] ** 2),
    "lstsq cut": lambda a: la.lstsq(a, a[:, 0] ** 2, 0.8),
}


@real_and_complex
@pytest.mark.parametrize("name", SQUARE)
def test_square_stacks(name, dtype):
    check(SQUARE[name], sample((2, 3, 3), dtype, seed=1), step=2e-4)  # where LAPACK flips no sign


@real_and_complex
@pytest.mark.parametrize("shape", [(5, 2), (3, 4)], ids=str)
@pytest.mark.parametrize("name", OBLONG)
def test_tall_and_wide(name, shape, dtype):
    check(OBLONG[name], sample(shape, dtype), step=2e-4)


@pytest.mark.parametrize("a", [sample((3, 3), "float32"), np.ones((0, 0))], ids=["float32", "empty"])
@pytest.mark.parametrize("f", [la.eig, la.eigh, la.svd, la.qr, la.pinv, lambda a: la.lstsq(a, a * a)])
def test_single_precision_and_empty(f, a):
    check(f, a)


@table("""
    np.linalg.svd(m) | np.linalg.qr(m, "r") | np.linalg.lstsq(m.T, v) | np.linalg.lstsq(np.eye(4, 2), h)
    np.linalg.pinv(t, [1e-15, 0.5]) | np.linalg.pinv(np.outer(v, w), 1e-13) | np.linalg.cond(t)
    np.linalg.lstsq(np.outer(v, w), v * v, 1e-13)[:3] | np.linalg.cond(m[:, 1:], 1) | np.linalg.cond(z, -2)
    list(map(np.linalg.matrix_power, [z[:, 1:]] * 4, (0, 1, 6, -3))) | v * np.linalg.matrix_rank(m)
    np.linalg.tensorinv(np.diag(v + 3).reshape(4, 2, 2), 1)
    np.linalg.tensorsolve(np.diag(v + 3).reshape(2, 4, 2), v, (0, 2))
""")
@pytest.mark.filterwarnings("ignore:A second derivative of eigenvalues")  # lstsq's values, at low rank
def test_other_functions(case):
    check_case(case)


@table("""
    np.linalg.eig(m) | np.linalg.eigh(v) | np.linalg.eigvalsh(m[:, 1:], "X") | np.linalg.svd(v)
    np.linalg.qr(m, "thin") | np.linalg.lstsq(m, v) | np.linalg.lstsq(t, v) | np.linalg.pinv(m, 1, rtol=1)
    np.linalg.matrix_power(m, 2) | np.linalg.matrix_power(m[:, 1:], 0.5) | np.linalg.cond(e)
    np.linalg.cond(m, 1) | np.linalg.tensorinv(t, 0) | np.linalg.tensorsolve(t, v)
""")
def test_bad_input(case):
    check_refusal(case)


def of_eigh(f, a, direction):
    return lambda t: f(*la.eigh(a + t * direction))


def polar(t):
    u, _, vh = la.svd(np.eye(2) + t * np.eye(2, k=1))
    return (u @ vh)[0, 1]


def rebuilt(t):
    u, s, vh = la.svd(np.eye(2) + t * np.eye(2, k=1))
    return (u * s @ vh)[0, 1]


@every_engine
def test_values_that_repeat_but_are_not_used(engine):
    f = of_eigh(lambda w, v: v[0, 2] * v[2, 2], np.diag([1.0, 1, 3]), 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if engine.mode == "forward" else "error")  # it cannot see ahead
        assert_allclose(engine.grad(f)(0.0), 0.5)


@every_engine
@pytest.mark.parametrize(
    "f, expected",
    [
        (of_eigh(lambda w, v: np.sum(v[0] * np.exp(w) * v[1]), np.eye(2), 1 - np.eye(2)), np.e),
        (of_eigh(lambda w, v: np.sum(v[0] * np.log(w) * v[1]), np.eye(2), 1 - np.eye(2)), 1),
        (polar, 0.5),
        (rebuilt, 1),
        (lambda t: np.sum(la.eigvals(np.eye(2) + np.eye(2, k=1) + t * np.tri(2)) ** 2).real, 6),
        (lambda t: la.svd(sample((4, 1)) + t).U[1, 2], np.nan),
        (lambda t: la.qr(np.ones((3, 2)) + t * np.eye(3, 2)).Q[0, 1], np.nan),
    ],
)
def test_right_or_loud(f, expected, engine):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            slope = engine.grad(f)(0.0)
        except ArithmeticError:
            return
    assert any("differentiated" in str(w.message) or "unique" in str(w.message) for w in caught) or (
        np.isclose(slope, expected)
    )


@every_engine
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [la.eigvalsh, la.eigvals, la.svdvals, partial(la.svd, compute_uv=False)])
def test_repeated_values_alone_are_quiet(f, engine):
    assert_allclose(engine.grad(lambda a: np.sum(f(a) ** 2).real)(np.eye(3)), 2 * np.eye(3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "f", [lambda a: la.eigh(a).eigenvalues, lambda a: la.svd(a).S, lambda a: la.eig(a)[0]]
)
def test_vectors_that_are_dropped_are_quiet(f):
    assert_allclose(ad.grad(lambda a: np.sum(f(a)).real)(np.eye(3)), np.eye(3))


def test_jit_follows_a_result_whose_type_depends_on_the_data():
    radius = ad.jit(ad.grad(lambda a: np.sum(np.abs(la.eigvals(a)) ** 2)))
    misfit = ad.jit(ad.grad(lambda a: np.sum(la.lstsq(a, np.ones(2))[1]) + a[0, 0]))
    for _ in range(2):
        assert_allclose(radius(np.diag([1.0, 2.0])), np.diag([2, 4]))
        assert_allclose(radius(np.array([[0, -2.0], [1, 0]])), [[0, -2], [4, 0]], atol=1e-14)
        assert_allclose(misfit(np.eye(2, 1)), [[1], [-2]], atol=1e-14)
        assert_allclose(misfit(np.zeros((2, 1))), [[1], [0]])


@real_and_complex
def test_eigvals_of_a_large_matrix_keep_their_order(dtype):
    a = sample((160, 160), dtype)
    values, slopes = ad.jvp(la.eigvals, a, a)  # scaling a matrix scales each eigenvalue
    assert_allclose(slopes, values, atol=1e-9)


def test_a_tracked_cutoff_is_refused_by_name():
    with pytest.raises(TypeError, match="rcond"):
        ad.grad(lambda r: la.pinv(r * np.eye(2), r)[0, 0])(0.1)
