"""`autodiff.scipy.linalg` against SciPy's own values and their finite differences."""

import inspect

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy import linalg
from tests.numpy.cases import table
from tests.numpy.test_linear_algebra import dominant, every_engine, sample
from tests.oracles import check


def program(case, dtype):
    """A case as a function of the arrays that it names, and those arrays."""
    arrays = {"a": dominant((3, 3), dtype), "stack": dominant((2, 3, 3), dtype)}
    shapes = {"g": (3, 3), "v": (3,), "b": (3, 2), "c": (2, 2), "bands": (4, 3)}
    arrays |= {name: sample(shape, dtype, seed=3) + 0.125 for name, shape in shapes.items()}
    names = [name for name in compile(case, "<case>", "eval").co_names if name in arrays]
    scope = {"np": np} | {name: getattr(linalg, name) for name in linalg.__all__}
    return lambda *xs: eval(case, scope | dict(zip(names, xs, strict=True))), [arrays[k] for k in names]


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@table("""
    solve_triangular(a, v) | solve_triangular(stack, b, "C", True) | solve_triangular(g, b, 1, False, True)
    cholesky(a) | cho_factor(stack, True)[0] | cho_solve(cho_factor(a), v) | cho_solve((a, True), b)
    lu_factor(g) | lu_solve(lu_factor(g), v) | lu_solve(lu_factor(stack[:, ::-1]), b, 2)
    lu(g) | lu(b, True) | lu(b.T, p_indices=True) | solve(stack, v) | solve(a, b, assume_a="pos")
    solve(a, v, True, assume_a="sym") | solve(a, v, assume_a="her") | solve(a, v, assume_a="tridiagonal")
    solve(a.real, v.real, assume_a="lower triangular", transposed=True) | inv(a, assume_a="pos") | det(stack)
    solve_banded((2, 1), bands + 5 * np.eye(4)[:, 1:2], b) | solveh_banded(b.T + [[0], [7]], v)
    solveh_banded(g + [[7], [0], [0]], b, lower=True) | expm(g) | expm(stack / 7) | sqrtm(a)
    solve_sylvester(a, c, b) | solve_continuous_lyapunov(a, g)
    block_diag(b, v, 2.0, stack) | toeplitz(v) | toeplitz(b, v) | norm(b, 1) | svdvals(b) | svd(b, False)
    eigh(g)[1] ** 2 | eigh(g, a, lower=False) | eigh(g, a, type=3)
    eigvalsh(g, a, type=2, subset_by_index=(1, 2))
    eig(g)[0] | abs(eig(g)[1]) | eigvals(a) | lstsq(b, v)[:2] | lstsq(b.T, c)[:2] | lstsq(g, b, 0.4)[0]
    qr(b) | qr(b, mode="r") | pinv(b) | pinv(g, atol=1.2, return_rank=True)
""")
@pytest.mark.filterwarnings("ignore:Beginning in SciPy 1.17")
def test_function(case, dtype):
    if case.startswith("inv(") and "assume_a" not in inspect.signature(scipy.linalg.inv).parameters:
        pytest.skip("inv takes assume_a from SciPy 1.17 on.")
    f, args = program(case, dtype)
    check(f, *args, step=3e-4)


@table("expm(g) | sqrtm(a) | det(a) | lu(g) | cho_solve(cho_factor(a), v) | solve_sylvester(a, c, b)")
def test_single_precision(case):
    f, args = program(case, "float32")
    check(f, *args, order=1, step=0.01)


def test_sylvester_with_real_matrices_and_a_complex_right_side():
    a, b, q = np.array([[1.0, -2], [2, 1]]), dominant((2, 2)), sample((2, 2), complex)
    x, dx = ad.jvp(lambda q: linalg.solve_sylvester(a, b, q), q, 1j * q)
    assert_allclose([a @ x + x @ b, a @ dx + dx @ b], [q, 1j * q])


def test_the_paths_for_large_matrices():
    a = sample((34, 34)) / 34 + np.eye(34)
    check(lambda a: (linalg.expm(a), linalg.cho_solve(linalg.cho_factor(a), a[0])), a)


@table("""
    solve(a * np.inf, v) | solve(a, c) | solve(a, v, assume_a="odd") | solve(-a, v, assume_a="pos") | inv(b)
    solve_triangular(0 * a, v) | cholesky(b) | lu_solve(lu_factor(a), c) | solve_banded((1, 1), bands, v)
    solveh_banded(b.T - 7, v) | expm(b) | eigh(a, driver="gv") | pinv(a, rtol=-1)
""")
def test_bad_input_raises_what_scipy_raises(case):
    f, args = program(case, float)
    with pytest.raises(ValueError) as plain:
        f(*args)
    with pytest.raises(plain.type):
        ad.vjp(f, tuple(args))


@table("""
    qr(a, pivoting=True) | svd(a, lapack_driver='gesvd')
    eig(a, left=True) | lstsq(a, v, lapack_driver='gelsy') | lstsq(stack, v)
""")
def test_options_that_are_refused(case):
    f, args = program(case, float)
    with pytest.raises(TypeError, match="not supported on tracked values"):
        ad.vjp(f, tuple(args))


@every_engine
@pytest.mark.parametrize("f, slope", [(linalg.expm, np.e), (linalg.sqrtm, 0.5)])
def test_matrix_functions_where_eigenvalues_repeat(f, slope, engine):
    assert_allclose(engine.grad(lambda a: f(a)[0, 1])(np.eye(2)), [[0, slope], [0, 0]], atol=1e-15)


@pytest.mark.parametrize("name", sorted({*linalg.__all__} - {"eigvalsh"}))
def test_parameters_are_scipys(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (linalg, scipy.linalg))
    assert list(ours)[: len(theirs)] == list(theirs)  # ours go on with those of other releases


@pytest.mark.parametrize(
    "a",
    [
        np.triu(np.full((4, 4), 2e4), 1) + np.diag([0.3, 0.2, 0.1, 0.4]),
        np.tril(np.full((3, 3), 1e14), -1) + np.eye(3),
        np.array([[0, 1e-9, 0], [-1e10, -2, 1e10], [50, 0, -50]]),
    ],
)
def test_the_exponential_of_a_badly_scaled_matrix(a):
    def slope(a, e):
        with mpmath.workdps(150):
            step = mpmath.mpf(10) ** -70
            after, before = (mpmath.expm(mpmath.matrix(a) + h * mpmath.matrix(e)) for h in (step, -step))
            return np.array(((after - before) / (2 * step)).tolist(), float)

    e = np.random.default_rng(0).normal(size=a.shape)
    stack = np.stack([0 * a, a]), np.stack([e, e])
    for transform, expected in ((ad.jvp, slope(a, e)), (ad.vjp, slope(a.T, e))):
        for got in (transform(linalg.expm, a, e)[1], transform(linalg.expm, *stack)[1][1]):
            assert_allclose(got, expected, rtol=0, atol=1e-12 * abs(expected).max())


def test_options_may_follow_an_overwrite_by_position():
    a, b = np.array([[2.0, 9.0], [1.0, 4.0]]), np.ones(2)
    solve = lambda a: linalg.solve(a, b, True, True, True, False, "sym")
    expected = np.linalg.solve([[2.0, 1.0], [1.0, 4.0]], b)
    assert_allclose(ad.jvp(solve, a, a), [expected, -expected])
    assert a[0, 1] == 9.0 and b[0] == 1.0
