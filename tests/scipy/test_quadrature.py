"""Integrals, in code that imports SciPy itself, against their closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate as si
from scipy import special

import autodiff as ad
from autodiff.scipy import integrate
from tests.scipy.adapted import check_adapted, flat, slope

P = np.array([1.3, 0.4, 2.1])
KNOTS = np.linspace(0, 1, 3) ** 8

CASES = {
    "limits and args": (
        lambda p: si.quad(lambda x, k: math.exp(k * x), p[1], p[2], args=(p[0],))[0],
        lambda p: (np.exp(p[0] * p[2]) - np.exp(p[0] * p[1])) / p[0],
    ),
    "backwards": (lambda p: si.quad(np.cos, p[2], p[1])[0], lambda p: np.sin(p[1]) - np.sin(p[2])),
    "infinite": (
        lambda p: si.quad(lambda x: np.exp(-p[0] * x), p[1], np.inf)[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "tracked infinity": (
        lambda p: si.quad(lambda x: x * np.exp(x), p[0] - np.inf, p[1])[0],
        lambda p: (p[1] - 1) * np.exp(p[1]),
    ),
    "a zero integrand": (
        lambda p: si.quad(lambda x: (p[0] - 1.3) / (1e-2 + x * x), -1, 1)[0],
        lambda p: (p[0] - 1.3) * 20 * np.arctan(10),
    ),
    "tiny": (
        lambda p: 1e30 * si.quad(lambda x: 1e-30 * x ** p[2], 0, 1, epsabs=0)[0],
        lambda p: 1 / (1 + p[2]),
    ),
    "singular end": (lambda p: si.quad(lambda x: x ** -p[1], 0, 1)[0], lambda p: 1 / (1 - p[1])),
    "singular end, moving limit": (
        lambda p: si.quad(lambda x: p[1] / math.sqrt(x), 0, p[0])[0],
        lambda p: 2 * p[1] * np.sqrt(p[0]),
    ),
    "limit on a jump": (lambda p: si.quad(lambda x: x * (x < p[0]), 0, p[0])[0], lambda p: p[0] ** 2 / 2),
    "jump that moves": (
        lambda p: si.quad(lambda x: p[0] * x if x < p[1] ** 2 else 1.0, 0, 1, points=[p[1] ** 2])[0],
        lambda p: p[0] * p[1] ** 4 / 2 + 1 - p[1] ** 2,
    ),
    "window": (
        lambda p: si.quad(lambda x: np.where((p[1] < x) & (x < p[0]), x, 0.0), 0, 2)[0],
        lambda p: (p[0] ** 2 - p[1] ** 2) / 2,
    ),
    "kink that moves": (
        lambda p: si.quad(lambda x: abs(x - p[1]), 0, 1)[0],
        lambda p: p[1] ** 2 - p[1] + 0.5,
    ),
    "narrow component": (
        lambda p: si.quad(lambda x: np.interp(x, KNOTS, p), 0, 1)[0],
        lambda p: np.trapezoid(p, KNOTS),
    ),
    "oscillating weight": (
        lambda p: si.quad(lambda x: np.exp(-p[0] * x), 0, np.inf, weight="cos", wvar=3.0)[0],
        lambda p: p[0] / (p[0] ** 2 + 9),
    ),
    "weight that moves": (
        lambda p: si.quad(lambda x: 1.0, 0, p[0], weight="sin", wvar=p[2])[0],
        lambda p: (1 - np.cos(p[0] * p[2])) / p[2],
    ),
    "power weight": (
        lambda p: si.quad(lambda x: p[2], 0, p[0], weight="alg", wvar=(2 + p[1], 1.0))[0],
        lambda p: p[2] * p[0] ** (4 + p[1]) * special.beta(3 + p[1], 2),
    ),
    "complex": (
        lambda p: si.quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0],
        lambda p: (np.exp(1j * p[0] * p[1]) - 1) / (1j * p[0]),
    ),
    "quad_vec": (
        lambda p: si.quad_vec(lambda x: np.exp(p * x), 0, p[1])[0],
        lambda p: np.expm1(p * p[1]) / p,
    ),
    "dblquad": (
        lambda p: si.dblquad(lambda y, x: p[0] * x * y, 0, p[2], 0, lambda x: p[1] * x)[0],
        lambda p: p[0] * p[1] ** 2 * p[2] ** 4 / 8,
    ),
    "fixed_quad": (
        lambda p: si.fixed_quad(lambda x: p[0] * x**3, 0, p[2])[0],
        lambda p: p[0] * p[2] ** 4 / 4,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_scipys_value_and_the_exact_derivatives(name):
    f, exact = CASES[name]
    v, adapted = np.array([0.7, -0.5, 0.3]), ad.adapt(lambda p: np.sum(flat(f(p))))

    def along(p):
        return slope(lambda p: np.sum(flat(exact(p))), p, v, 1e-3)

    value, tangent = ad.jvp(adapted, (P,), (v,))
    assert_allclose(value, np.sum(flat(f(P))), rtol=1e-14)
    assert_allclose(tangent, along(P), rtol=1e-7)
    compiled = ad.jit(ad.grad(adapted))
    for p in (P, 1.01 * P):
        assert_allclose(compiled(p) @ v, along(p), rtol=1e-7)
    if name not in ("dblquad", "power weight", "narrow component"):  # these take seconds
        assert_allclose(ad.jvp(ad.grad(adapted), (P,), (v,))[1] @ v, slope(along, P, v, 1e-3), 1e-5, 1e-7)


SAMPLED = {
    "trapezoid": lambda y, x: (si.trapezoid(y, x), si.trapezoid(y, dx=x[1])),
    "simpson": lambda y, x: (si.simpson(y, x=x), si.simpson(y[:-1], x=x[:-1]), si.simpson(y[1:], dx=x[1])),
    "cumulative_trapezoid": lambda y, x: si.cumulative_trapezoid(np.outer(x, y), x, axis=0, initial=0),
    "cumulative_simpson": lambda y, x: (
        si.cumulative_simpson(y, x=x, initial=y[0]),
        si.cumulative_simpson(y),
    ),
    "romb": lambda y, x: si.romb(y, x[1]),
}


@pytest.mark.parametrize("name", SAMPLED)
def test_rules_on_samples(name):
    check_adapted(lambda p: SAMPLED[name](np.sin(p), np.cumsum(p**2)), np.array([1.3, 0.4, 2.1, 0.8, 1.1]))


def test_the_explicit_spelling():
    assert_allclose(ad.grad(lambda b: integrate.quad(np.exp, 0, b)[0])(1.0), np.e)
    assert_allclose(ad.grad(integrate.simpson)(np.ones(3)), [1 / 3, 4 / 3, 1 / 3])


def test_a_singular_end_that_moves_has_a_tangent():
    _, tangent = ad.jvp(lambda b: integrate.quad(lambda x: (b - x) ** -0.5, 0, b)[0], 4.0)
    assert_allclose(tangent, 0.5)


def test_under_vmap():
    slopes = ad.vmap(ad.grad(lambda b: integrate.quad(lambda x: b * np.cos(x), 0, b)[0]))(P)
    assert_allclose(slopes, np.sin(P) + P * np.cos(P))


def test_a_loop_variable_is_as_it_was():
    def f(p):
        return sum(integrate.quad(lambda x: p * x**k, 0, 1)[0] for k in range(3))  # noqa: B023

    assert_allclose(ad.grad(f)(2.0), 1 + 1 / 2 + 1 / 3)


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
@pytest.mark.parametrize("transform", [ad.jvp, ad.vjp])
@pytest.mark.parametrize(
    "f",
    [
        lambda x, p: p / x,
        lambda x, p: p / x**2,
        lambda x, p: p * np.sin(1 / x**2),
        lambda x, p: np.floor(x + p),
    ],
)
def test_what_does_not_converge_has_no_derivative(f, transform):
    with pytest.raises(ad.ConvergenceError):
        transform(lambda p: integrate.quad(f, 0, 1, (p,))[0], 0.3)


@pytest.mark.parametrize("a", [-0.5, 0.5])
def test_a_complex_integral_in_either_direction(a):
    def f(p):
        return ad.scipy.integrate.quad(lambda x: np.exp(1j * p[0] * x), p[1], 0, complex_func=True)[0].imag

    p = np.array([0.7, a])
    assert_allclose(ad.grad(f)(p), [(f(p + h) - f(p - h)) / 2e-5 for h in 1e-5 * np.eye(2)], 1e-7)


@pytest.mark.parametrize("wrap", [ad.adapt, ad.jit])
def test_a_moving_jump_is_placed_by_its_own_comparison(wrap):
    def gated(p):
        return si.quad(lambda x: (1.0 if p[1] > 0 else 2.0) * (x < p[0]), 0, 2, points=[p[0]])[0]

    def stairs(a):
        return si.quad(lambda x: np.floor(a * x), 0, 1, points=[1 / a])[0]

    assert_allclose(wrap(ad.grad(gated))(np.array([0.7, 0.0]))[0], 2)
    with pytest.raises(ad.ConvergenceError, match="jump"):
        wrap(ad.grad(stairs))(1.3)
