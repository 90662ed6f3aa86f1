"""Where a value is accurate and its derivative well conditioned, the derivative keeps its digits too."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy import linalg, special, stats
from tests.engines import ENGINES

pytestmark = pytest.mark.parametrize("engine", ENGINES)

SQUARE = np.array([[2.0, 0.7, -0.4], [0.3, 1.5, 0.6], [-0.5, 0.2, 1.8]])
TALL = np.vstack([SQUARE, [0.9, -1.1, 0.4]])
GRADES = np.array([1e6, 1.0, 1e-6])
WEIGHTS = np.array([[1e9], [1.0], [1.0], [1.0]])


def assert_along_a_line(engine, f, exact, a, rtol=1e-9):
    """Two derivatives along a direction that is scaled as `a` is."""
    direction = a * np.cos(np.arange(a.size) ** 2).reshape(a.shape)
    with mp.workdps(80):
        line = lambda t: mp.re(exact(mp.matrix(a.tolist()) + t * mp.matrix(direction.tolist())))
        expected = [float(mp.diff(line, 0, order, h=mp.mpf(10) ** -20)) for order in (1, 2)]
    slope = engine.grad(lambda t: np.real(f(a + t * direction)))
    assert_allclose([slope(0.0), engine.grad(slope)(0.0)], expected, rtol=rtol)


def pseudo_inverse(a):
    return (a.H * a) ** -1 * a.H if a.rows >= a.cols else pseudo_inverse(a.H).H


@pytest.mark.parametrize(
    "a",
    [TALL * GRADES, (TALL * GRADES).T, SQUARE * GRADES, TALL * WEIGHTS, (TALL + 1j * TALL[::-1]) * WEIGHTS],
    ids=["columns", "wide", "square", "weighted", "complex"],
)
def test_least_squares_with_mixed_units(engine, a):
    b = a @ np.ones(a.shape[1]) + np.arange(len(a)) if len(a) > 3 else np.ones(3)
    assert_along_a_line(engine, lambda a: np.linalg.pinv(a)[1, 1], lambda a: pseudo_inverse(a)[1, 1], a, 1e-7)
    solution = lambda a: (pseudo_inverse(a) * mp.matrix(b.tolist()))[1]
    assert_along_a_line(engine, lambda a: np.linalg.lstsq(a, b)[0][1], solution, a, 1e-7)


def test_square_root_of_an_unbalanced_matrix(engine):
    def root(a):
        values, vectors = mp.eig(a)
        return (vectors * mp.diag([mp.sqrt(w) for w in values]) * vectors**-1)[0, 1]

    assert_along_a_line(
        engine,
        lambda a: linalg.sqrtm(a)[0, 1],
        root,
        SQUARE @ SQUARE.T * GRADES[:, None] ** 1.5 / GRADES**1.5,
    )


@pytest.mark.parametrize("phase", [1.0, 0.6 + 0.8j])
def test_determinant_with_mixed_units(engine, phase):
    assert_along_a_line(engine, np.linalg.det, mp.det, phase * SQUARE / GRADES[:, None] / GRADES)


def test_cofactors_of_a_singular_matrix_with_mixed_units(engine):
    d = 2.0 ** np.array([-40, 0, 40])
    a, cofactors = np.arange(1.0, 10).reshape(3, 3), -3.0 * np.outer([1, -2, 1], [1, -2, 1])
    assert_allclose(engine.grad(np.linalg.det)(a * np.outer(d, d)), cofactors / np.outer(d, d), rtol=1e-12)


@pytest.mark.parametrize("size", [1e-20, 1.0, 1e20])
def test_repeated_eigenvalues_warn_at_any_scale(engine, size):
    a = np.diag([1.0, 1.0, 3.0]) * size
    with ad.conventions(limits=False), pytest.warns(RuntimeWarning, match="values repeat"):
        engine.grad(lambda t: np.sum(np.linalg.eigh(a + t * np.ones((3, 3)))[1][:, 0]))(0.0)


@pytest.mark.parametrize(("dtype", "gap"), [(np.float64, 40), (np.float32, 15)])
def test_curvature_of_logsumexp_in_its_largest_term(engine, dtype, gap):
    curvature = engine.grad(lambda x: ad.grad(special.logsumexp)(x)[0])(np.array([gap, 0], dtype))
    assert_allclose(curvature, np.array([0.25, -0.25]) / np.cosh(gap / 2) ** 2, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("f", "third"), [(np.arcsin, 1), (np.arccos, -1), (np.arctanh, 2)])
def test_curvature_of_inverse_functions_near_zero(engine, f, third):
    assert_allclose(engine.grad(engine.grad(f))(1e-20), third * 1e-20, rtol=1e-14)
    along_complex = engine.grad(engine.grad(lambda t: f(t * (1 + 2j)).real))(1e-20)
    assert_allclose(along_complex, third * 1e-20 * ((1 + 2j) ** 3).real, rtol=1e-14)


@pytest.mark.parametrize(
    ("f", "x", "curvature"),
    [
        (lambda x: stats.gamma.logsf(x, 2.0), 500.0, -1 / 501**2),  # log(1 + x) - x
        (lambda x: stats.beta.logcdf(x, 100.0, 1.0), 0.01, -1e6),  # 100 log(x)
        (lambda mu: stats.poisson.logcdf(1, mu), 500.0, -1 / 501**2),
    ],
)
def test_curvature_in_a_far_tail(engine, f, x, curvature):
    assert_allclose(engine.grad(engine.grad(f))(x), curvature, rtol=1e-6)
