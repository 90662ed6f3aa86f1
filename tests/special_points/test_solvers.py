"""Ties within the functions that a solver calls: right-hand sides, residuals, integrands and objectives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy.integrate import odeint, quad, solve_ivp
from autodiff.scipy.optimize import minimize
from tests.special_points.disguises import stable_sigmoid

TIGHT = {"rtol": 1e-7, "atol": 1e-9}


def softplus(z):
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


def growth(w, g=stable_sigmoid):
    return solve_ivp(lambda t, y: g(w * y), (0, 1), [1.0], **TIGHT).y[0, -1]


# The function of w, and its first two derivatives at 0.
SOLVED = {
    "solve_ivp": (growth, 5 / 16, 7 / 96),
    "odeint": (lambda w: odeint(lambda y, t: softplus(w * t), 0.0, [0, 1], **TIGHT)[1, 0], 1 / 4, 1 / 12),
    "a root of a parameter": (lambda k: growth(k, lambda z: np.cos(np.sqrt(z))), -3 / 4, 19 / 36),
    "root": (lambda w: ad.root(lambda x: x + stable_sigmoid(x + w) - 0.5, 0.0), -1 / 5, 0),
    "quad": (lambda w: quad(lambda t: softplus(w * t), 0, 1)[0], 1 / 4, 1 / 12),
    "minimize": (lambda w: minimize(lambda x: softplus(x[0]) - (0.5 + w) * x[0], [0.0]).x[0], 4, 0),
}


@pytest.mark.parametrize("name", SOLVED)
def test_a_tie_within_a_solver(name):
    f, slope, curvature = SOLVED[name]
    found = ad.grad(f)(0.0), ad.jvp(f, 0.0)[1], ad.hessian(f)(0.0)
    assert_allclose(found, [slope, slope, curvature], atol=1e-6)


def test_a_compiled_solve_takes_limits_only_at_the_tie():
    gradient = ad.jit(ad.grad(growth))
    expected = ad.grad(growth)(0.3)
    assert_allclose([gradient(w) for w in (0.3, 0.0, 0.3)], [expected, 5 / 16, expected], atol=1e-6)


def test_a_branch_on_a_parameter_is_an_error_and_one_on_a_resting_state_is_not():
    with pytest.raises(ad.SingularPointError):
        ad.grad(lambda w: solve_ivp(lambda t, y: w * y if w else 0 * y, (0, 1), [1.0]).y[0, -1])(0.0)

    def at_rest(w):
        return solve_ivp(lambda t, y: [0.0 if y[0] == 0 else -w * y[0], w], (0, 1), [0.0, 0.0]).y[1, -1]

    assert_allclose(ad.grad(at_rest)(2.0), 1)


def test_a_branch_at_one_node_of_an_integral_is_harmless():
    def f(w):
        return quad(lambda t: 1.0 if t == w else np.sin(t - w) / (t - w), -1, 1)[0]

    assert_allclose(ad.grad(f)(0.0), 0, atol=1e-9)
