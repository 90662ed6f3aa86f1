"""SciPy's root finders, minimisers and fits, in code that imports SciPy itself."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize as so

import autodiff as ad
from tests.scipy.adapted import check_adapted, flat

P = np.array([1.3, 0.4, 2.1])
T = np.linspace(0.0, 2.0, 9)
DATA = 2 * np.exp(-0.7 * T) + 0.05 * np.cos(9 * T)
DESIGN = np.cos(np.outer(T, [0.0, 1.0, 2.5, 4.0]))


def kepler(E, p):
    return E - p[1] * math.sin(E) - p[0]


def system(x, p):
    return [x[0] + 0.1 * x[1] ** 3 - p[0], p[1] * np.sin(x[0]) + x[1] - p[2]]


def bowl(x, p):
    return np.sum(np.cosh(x - p)) + p[1] * x[0] * x[1]


def decay(t, a, k):
    return a * np.exp(-k * t)


def fields(result, names):
    return [result[name] for name in names.split()]


ROOTS = {
    **{
        name: lambda p, name=name: getattr(so, name)(kepler, 0, 4, args=(p,), xtol=1e-14)
        for name in ("brentq", "brenth", "ridder", "bisect", "toms748")
    },
    "closure": lambda p: so.brentq(lambda x: x**3 + x - p[0] if x > 0 else x - p[0], -p[2], 2 * p[2]),
    "full_output": lambda p: (r := so.brentq(kepler, 0, 4, (p,), full_output=True))[0] * r[1].root,
    "newton": lambda p: so.newton(kepler, p[0], lambda E, p: 1 - p[1] * math.cos(E), (p,), 1e-13),
    "newton at the root": lambda p: so.newton(lambda x: x - p[0], 1.3),
    "newton, arrays": lambda p: so.newton(lambda x: x**2 - p, np.ones(3), tol=1e-13),
    "newton, complex": lambda p: so.newton(lambda z: z * z + p[0] * z + p[2], 1j, tol=1e-13),
    "root_scalar": lambda p: so.root_scalar(kepler, args=(p,), bracket=[0, 4]).root,
    "root_scalar, slope": lambda p: so.root_scalar(lambda x: (x * x - p[0], 2 * x), x0=1.0, fprime=True).root,
    "fixed_point": lambda p: so.fixed_point(lambda x: np.cos(x) * p[1] + p[:2], [1.0, 1.0], xtol=1e-13),
    "fsolve": lambda p: so.fsolve(system, [1, 1], args=p, xtol=1e-12),
    "fsolve, scalar": lambda p: so.fsolve(lambda x: np.exp(x) - p[0], 0.0, full_output=True, xtol=1e-12)[0],
    **{
        f"root, {name}": lambda p, name=name: so.root(system, [1.0, 1.0], (p,), name, tol=1e-12).x
        for name in ("hybr", "lm", "krylov")
    },
    "nested": lambda p: so.brentq(lambda q: so.brentq(kepler, -4, 4, ([q, p[1]],)) - p[2], 0, 3),
}
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
LEAST = {
    "least_squares": lambda p: fields(
        so.least_squares(lambda q: decay(T, *q) - p[0] * DATA - p[1], [1, 1], **TIGHT), "x cost fun"
    ),
    "least_squares, robust and bounded": lambda p: so.least_squares(
        lambda q, y: decay(T, *q) - y, [1, 0.1], bounds=(0, [9, p[1]]), loss="soft_l1", f_scale=p[2],
        kwargs={"y": p[0] * DATA}, **TIGHT,
    ).x,
    "leastsq": lambda p: so.leastsq(lambda q, y: decay(T, *q) - y, [1, 1], DATA + p[1], **TIGHT)[0],
    "curve_fit": lambda p: so.curve_fit(decay, p[0] * T, DATA + p[1], sigma=1 + p[2] * T, **TIGHT),
    "nnls": lambda p: so.nnls(DESIGN * p[0] + p[1], DATA * np.cos(p[2] * T)),
    "lsq_linear": lambda p: so.lsq_linear(DESIGN, DATA * p[0], (0, p[2] / 2), "bvls").x,
}  # fmt: skip


@pytest.mark.parametrize("name", ROOTS)
def test_roots(name):
    check_adapted(ROOTS[name], P, replays=name != "nested")


@pytest.mark.parametrize("name", LEAST)
def test_least_squares(name):
    check_adapted(LEAST[name], P, tolerance=1e-4, step=3e-3)


def exact_minimum(p):
    """Of `bowl`, by Newton's method on its gradient, which is written out."""
    x, coupling = p.copy(), np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]) * p[1]
    for _ in range(30):
        x = x - np.linalg.solve(np.diag(np.cosh(x - p)) + coupling, np.sinh(x - p) + coupling @ x)
    return np.append(x, bowl(x, p))


def complex_step(f, p):
    return np.stack([f(p + 1e-30j * unit).imag / 1e-30 for unit in np.eye(len(p))], -1)


def on_a_face(p):
    """The minimum of ``|x - p|²`` with ``x[0] <= p[1]``, and its value."""
    return np.array([p[1], p[1], p[2], (p[1] - p[0]) ** 2])


def on_a_sphere(p):
    """The same with ``|x| <= p[0]``."""
    length = np.sqrt(p @ p)
    return np.append(p[0] * p / length, (length - p[0]) ** 2)


def distance(x, p):
    return np.sum((x - p) ** 2)


def found(result):
    return result.x, result.fun


MINIMA = {
    **{
        name: (lambda p, name=name: found(so.minimize(bowl, np.ones(3), (p,), name)), exact_minimum)
        for name in ("BFGS", "Nelder-Mead", "Powell", "CG", "L-BFGS-B", "SLSQP", "TNC", "trust-constr")
    },
    "fmin": (lambda p: so.fmin(bowl, np.ones(3), (p,), full_output=True, disp=False)[:2], exact_minimum),
    "jac=True": (
        lambda p: found(so.minimize(lambda x: (distance(x, p), 2 * (x - p)), np.ones(3), jac=True)),
        lambda p: np.append(p, 0),
    ),
    **{
        f"bounds, {name}": (
            lambda p, name=name: found(
                so.minimize(distance, np.zeros(3), p, name, bounds=[(None, p[1]), (0, 1), (0, None)])
            ),
            on_a_face,
        )
        for name in ("L-BFGS-B", "SLSQP", "trust-constr", "Powell")
    },
    "Bounds": (
        lambda p: found(so.minimize(distance, np.zeros(3), p, bounds=so.Bounds(-9, [p[1], 9, 9]))),
        on_a_face,
    ),
    "LinearConstraint": (
        lambda p: found(
            so.minimize(
                distance, np.zeros(3), p, constraints=so.LinearConstraint([p[2], 0, 0], ub=p[1] * p[2])
            )
        ),
        on_a_face,
    ),
    "constraint": (
        lambda p: found(
            so.minimize(
                distance, np.ones(3), p, constraints=[{"type": "ineq", "fun": lambda x: p[0] ** 2 - x @ x}]
            )
        ),
        on_a_sphere,
    ),
    "NonlinearConstraint": (
        lambda p: found(
            so.minimize(
                distance,
                np.ones(3),
                p,
                "trust-constr",
                constraints=so.NonlinearConstraint(np.linalg.norm, 0, p[0]),
            )
        ),
        on_a_sphere,
    ),
    "minimize_scalar": (
        lambda p: found(so.minimize_scalar(lambda x: math.exp(x) - p[2] * x)),
        lambda p: np.array([np.log(p[2]), p[2] - p[2] * np.log(p[2])]),
    ),
    "minimize_scalar, bounded": (
        lambda p: found(so.minimize_scalar(lambda x: p[2] * x, bounds=(p[1], 5))),
        lambda p: np.array([p[1], p[1] * p[2]]),
    ),
    "differential_evolution": (
        lambda p: found(so.differential_evolution(lambda x: np.cos(p[0] * x[0]), [(0, 4)], rng=0, popsize=5)),
        lambda p: np.array([np.pi / p[0], -1]),
    ),
}


@pytest.mark.filterwarnings("ignore:delta_grad")
@pytest.mark.parametrize("name", MINIMA)
def test_minima_have_scipys_value_and_the_exact_derivative(name):
    f, exact = MINIMA[name]
    adapted, weights = ad.adapt(lambda p: flat(f(p))), np.cos(np.arange(len(exact(P))))
    value, tangent = ad.jvp(adapted, (P,), (P,))
    assert_allclose(value, flat(f(P)), rtol=1e-14)
    assert_allclose(tangent, complex_step(exact, P) @ P, atol=1e-8)
    gradient = ad.grad(lambda p: weights @ adapted(p))
    compiled = ad.jit(gradient)
    for got, p in [(gradient(P), P), (compiled(P), P), (compiled(1.01 * P), 1.01 * P)]:
        assert_allclose(got, weights @ complex_step(exact, p), atol=1e-8)
