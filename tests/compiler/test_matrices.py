"""Our own matrix kernel, and the kernels for single large operations, agree with NumPy."""

from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.compiler.planning import matrices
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


@BLOCKS
def test_products_in_float32(block):
    rng = np.random.default_rng(0)
    a, b = (np.float32(rng.integers(-9, 9, shape)) for shape in ((151, 300), (300, 37)))
    f = lambda a, b: (a @ b, b.T @ a.T)
    for got, expected in zip(natively(f, block, a, b)[0], f(a, b), strict=True):
        assert_array_equal(got, expected, strict=True)
