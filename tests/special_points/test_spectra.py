"""Smooth functions of eigenvectors and singular vectors, where their values repeat."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import autodiff as ad
from tests.engines import ENGINES

pytestmark = pytest.mark.filterwarnings("error")
every_engine = pytest.mark.parametrize("engine", ENGINES, ids=repr)

GENERATOR = np.random.default_rng(0)
WEIGHTS, DIRECTION, OTHER = GENERATOR.normal(size=(3, 3, 3))
TURN = np.linalg.qr(OTHER)[0]
POINTS = {
    "identity": np.eye(3),
    "zero": np.zeros((3, 3)),
    "a pair": TURN @ np.diag([1.0, 1.0, 3.0]) @ TURN.T,
    "nearly a pair": TURN @ np.diag([1.0, 1.0 + 1e-10, 3.0]) @ TURN.T,
}


def exponential(a):
    w, v = np.linalg.eigh((a + np.conj(a).mT) / 2)
    return (v * np.exp(w)[..., None, :]) @ np.conj(v).mT


def series_of_exponential(a, d):
    """Its first two derivatives along `d`, from the exponential of a block matrix."""
    a, d, zero = (a + a.conj().T) / 2, (d + d.conj().T) / 2, np.zeros((3, 3))
    whole = scipy.linalg.expm(np.block([[a, d, zero], [zero, a, d], [zero, zero, a]]))
    return whole[:3, 3:6], 2 * whole[:3, 6:]


@every_engine
@pytest.mark.parametrize("name", POINTS)
def test_a_matrix_function(name, engine):
    found = engine.grad(lambda t: np.sum(WEIGHTS * exponential(POINTS[name] + t * DIRECTION)))(0.0)
    assert_allclose(found, np.sum(WEIGHTS * series_of_exponential(POINTS[name], DIRECTION)[0]), rtol=1e-9)


@pytest.mark.parametrize("name", POINTS)
def test_its_gradient_and_hessian_by_every_entry(name):
    f, (first, second) = (
        lambda a: np.sum(WEIGHTS * exponential(a)),
        series_of_exponential(POINTS[name], DIRECTION),
    )
    assert_allclose(np.sum(ad.grad(f)(POINTS[name]) * DIRECTION), np.sum(WEIGHTS * first), rtol=1e-9)
    found = np.sum(ad.hvp(f, POINTS[name], DIRECTION) * DIRECTION)
    assert_allclose(found, np.sum(WEIGHTS * second), rtol=1e-8)


def test_a_stack_of_complex_matrices():
    points, direction = np.stack([np.eye(3), POINTS["a pair"], OTHER]) + 0j, DIRECTION + 1j * OTHER
    found = ad.jvp(exponential, points, np.stack([direction] * 3))[1]
    assert_allclose(found, [series_of_exponential(a, direction)[0] for a in points], atol=1e-10)


def test_values_that_part_only_at_second_order():
    def f(t):
        return np.sum(WEIGHTS * exponential(np.eye(3) + t * t * DIRECTION))

    assert_allclose(ad.hessian(f)(0.0), 2 * np.sum(WEIGHTS * series_of_exponential(np.eye(3), DIRECTION)[0]))


def test_the_stiffness_of_a_material_at_rest():
    def energy(deformation):
        return np.sum((np.linalg.svd(deformation, compute_uv=False) - 1) ** 2)

    def by_rotation(deformation):
        u, _, vh = np.linalg.svd(deformation)
        return np.sum((deformation - u @ vh) ** 2)

    def by_stretches(deformation):
        return np.sum(np.log(np.linalg.eigvalsh(deformation.T @ deformation)) ** 2) / 4

    for f in (energy, by_rotation, by_stretches):
        assert_allclose(ad.hvp(f, np.eye(3), DIRECTION), DIRECTION + DIRECTION.T, atol=1e-10)


@every_engine
@pytest.mark.parametrize("a", [np.eye(2), np.eye(3, 2), np.eye(2, 3), np.zeros((2, 2))], ids=str)
def test_a_matrix_from_its_singular_vectors(a, engine):
    weights = WEIGHTS[: len(a), : a.shape[1]]

    def f(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return np.sum(weights * (u * s @ vh))

    assert_allclose(engine.grad(f)(a), weights, atol=1e-10)


@every_engine
def test_values_that_repeat_everywhere_are_harmless(engine):
    def f(x):
        w, v = np.linalg.eigh(np.outer(x, x) + np.eye(3))
        return np.sum(WEIGHTS * (v * w**2 @ v.T))

    x = DIRECTION[0]
    assert_allclose(engine.grad(f)(x), (2 + x @ x) * (WEIGHTS + WEIGHTS.T) @ x + 2 * x * (x @ WEIGHTS @ x))


@every_engine
def test_a_graded_matrix(engine):
    def f(t):
        mixing = np.array([[0, 1.0, 0], [1.0, 0, 0], [0, 0, 1e20]])
        v = np.linalg.eigh(np.diag([1.0, 2.0, 1e20]) + t * mixing)[1]
        return v[0, 1] * v[1, 1]

    assert_allclose(engine.grad(f)(0.0), 1)


@every_engine
def test_the_largest_of_equal_values_keeps_its_convention(engine):
    assert_allclose(
        np.trace(engine.grad(lambda a: np.linalg.eigvalsh(a)[-1] + np.abs(a[0, 1]))(np.eye(2))), 1
    )


def through_eig(a):
    w, v = np.linalg.eig(a)
    return np.sum(WEIGHTS * (v * w @ np.linalg.inv(v))).real


@every_engine
@pytest.mark.parametrize(
    "f, a",
    [
        (lambda a: np.linalg.eigh(a)[1][0, 0] * np.linalg.eigh(a)[1][1, 0], np.eye(3)),
        (through_eig, np.eye(3)),
        (lambda a: np.sum(np.linalg.eigvals(a) ** 2).real, np.array([[0.0, 1.0], [-1.0, -2.0]])),
    ],
)
def test_what_has_no_limit_is_an_error(f, a, engine):
    with pytest.raises(ad.SingularPointError, match="limits=False"):
        engine.grad(f)(a)


def test_a_second_derivative_of_eigvals_is_an_error():
    with pytest.raises(ad.SingularPointError, match="eigh"):
        ad.hessian(lambda t: np.sum(np.log(np.linalg.eigvals(np.eye(3) + t * DIRECTION))).real)(0.0)


def test_the_vectors_that_svd_adds():
    a = DIRECTION[:, :1]
    with pytest.raises(ad.SingularPointError, match="full_matrices=False"):
        ad.grad(lambda a: np.linalg.svd(a)[0][:, 2] @ WEIGHTS[0])(a)
    projected = ad.grad(lambda a: np.sum((WEIGHTS[0] @ np.linalg.svd(a)[0][:, 1:]) ** 2))(a)
    along = WEIGHTS[0] @ a / np.sum(a * a)
    assert_allclose(projected, 2 * along * (along * a - WEIGHTS[0][:, None]))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_singular_values_that_stay_zero(mode):
    def f(x):  # |x|² |v|²
        return np.linalg.norm(np.outer(x, [1.0, -2.0, 0.5]), "nuc") ** 2

    hessian = ad.jacobian(ad.jacobian(f, mode=mode), mode=mode)(np.zeros(3))
    assert_allclose(hessian, 10.5 * np.eye(3), atol=1e-10)
