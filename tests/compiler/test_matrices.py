"""Our own matrix kernel, and the kernels for single large operations, agree with NumPy."""

from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.compiler.planning import matrices
from autodiff.fastpath import large_operations
from tests.engines import second_tier

# The block of processors with 256-bit vectors, and of those with 512. Any processor can run either.
BLOCKS = pytest.mark.parametrize("block", [(6, 2, 4), (12, 2, 8)])


def natively(f, block, *args):
    with second_tier(), mock.patch.object(matrices, "block_shape", lambda: block):
        compiled = ad.jit(f)
        compiled(*args)
        result = compiled(*args)
    assert "through NumPy" not in compiled.report() and "eagerly" not in compiled.report()
    return result, compiled


@BLOCKS
@pytest.mark.parametrize(
    ("m", "k", "n"), [(16, 70, 16), (24, 32, 32), (17, 300, 41), (450, 513, 19), (23, 90, 700)]
)
def test_products(block, m, k, n):
    rng = np.random.default_rng(m)
    a, b, wide = rng.normal(size=(m, k)), rng.normal(size=(k, n)), rng.normal(size=(n, 2 * k))
    a[3, 5], b[7, 2] = np.inf, np.nan
    f = lambda a, b, wide: (a @ b, b.T @ a.T, a[::-1] @ wide[:, ::2].T, a @ np.ones((k, n)))
    with np.errstate(all="ignore"):
        for got, expected in zip(natively(f, block, a, b, wide)[0], f(a, b, wide), strict=True):
            assert_allclose(got, expected, rtol=0, atol=1e-12)


@BLOCKS
@pytest.mark.parametrize(("n", "columns", "lower"), [(16, 16, True), (25, 37, False), (301, 50, True)])
def test_triangular_solves(block, n, columns, lower):
    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(n, n)) + n * np.eye(n), rng.normal(size=(n, columns))
    a[np.triu_indices(n, 1) if lower else np.tril_indices(n, -1)] = np.nan
    f = lambda a, b: matrices.solve_triangular(a, b, lower=lower)
    got, compiled = natively(f, block, a, b)
    assert_allclose(got, scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False), atol=1e-15)
    a[n // 2, n // 2] = 0
    with pytest.raises(np.linalg.LinAlgError):
        compiled(a, b)


@BLOCKS
@pytest.mark.parametrize(("n", "columns"), [(1, 1), (2, 1), (5, 3), (16, 40), (17, 1), (50, 17), (150, 130)])
def test_solves_inverses_and_cholesky_factors(block, n, columns):
    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(n, n)), rng.normal(size=(n, columns))
    a[0, 0] = n == 1  # so that it must exchange rows
    s = a @ a.T + np.eye(n)
    s[np.triu_indices(n, 1)] = np.nan

    def f(a, s, v):
        linalg = np.linalg
        return linalg.solve(a, b), linalg.solve(a.T, v), linalg.inv(a[::-1]), linalg.cholesky(s)

    for got, expected in zip(natively(f, block, a, s, b[:, 0].copy())[0], f(a, s, b[:, 0]), strict=True):
        assert_allclose(got, expected, rtol=0, atol=1e-15 * np.linalg.cond(a) * abs(expected).max())


@pytest.mark.parametrize("n", [3, 40])
@pytest.mark.parametrize("function", [np.linalg.inv, np.linalg.cholesky])
def test_numpy_judges_a_matrix_that_is_singular_or_not_finite(function, n):
    def outcome(f, a):
        try:
            return f(a)
        except np.linalg.LinAlgError:
            return "refused"

    rng = np.random.default_rng(n)
    thin = [rng.integers(-9, 9, (n, 2)).astype(float) for _ in range(6)]
    thin += [rng.normal(size=(n, n))[[*range(n - 1), 1]] for _ in range(6)]  # with a row twice
    spoilt = [np.diag([1.0, bad, *[1.0] * (n - 2)]) for bad in (0.0, -1.0, np.nan, np.inf, 1e-320)]
    for a in [*[b @ b.T for b in thin], *spoilt, np.ones((n, n))]:
        compiled = natively(function, (6, 2, 4), np.eye(n))[1]
        with np.errstate(all="ignore"):
            assert_array_equal(outcome(compiled, a), outcome(function, a))


@pytest.fixture
def hot(monkeypatch):
    monkeypatch.setattr(large_operations, "_PATIENCE", -1)
    monkeypatch.setattr(large_operations, "_histories", {})
    return lambda: sum(history.runs for history in large_operations._histories.values())


def test_large_operations_go_to_kernels_from_the_next_tape_on(hot):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(300, 40)), rng.normal(size=(40, 20))

    def f(x):
        again = np.exp(x) - np.exp(x)
        assert not again.any()
        return np.sum(np.max(np.exp(x) * w[:, 0].copy(), 1)) + np.sum(x @ w)

    terms = np.exp(x) * w[:, 0].copy()
    expected = np.where(terms == terms.max(1, keepdims=True), terms, 0) + w.sum(1)
    value, _ = ad.value_and_grad(f)(x)
    assert value == f(x) and hot() == 0
    value, gradient = ad.value_and_grad(f)(x)
    assert hot() == 6
    assert_allclose(value, f(x), rtol=1e-14)
    assert_allclose(gradient, expected, rtol=1e-13, atol=1e-14)


def test_numpy_still_warns_of_a_large_operation(hot):
    x, gradient = np.ones(10_000), ad.grad(lambda x: np.sum(np.log(x)))
    gradient(x), gradient(x)
    x[0] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert_array_equal(gradient(x)[:2], [np.inf, 1])
    assert hot() == 2


def test_large_operations_stay_with_numpy_when_told_to(hot, monkeypatch):
    monkeypatch.setenv("AUTODIFF_COMPILE_BACKWARD", "0")
    x = np.linspace(0, 1, 10_000)
    for _ in range(3):
        assert_array_equal(ad.vjp(np.tanh, x)[0], np.tanh(x))
    assert hot() == 0
