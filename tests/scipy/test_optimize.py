"""SciPy's root finders, minimisers and fits, in code that imports SciPy itself."""

import math
import pickle

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import optimize as so

import autodiff as ad
from autodiff.scipy import optimize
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
    "predicate": lambda p: so.bisect(lambda x: 1.0 if x**2 > p[0] else -1.0, 0, 3, xtol=1e-14),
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
    "linprog": lambda p: fields(
        so.linprog([-p[0], -1], [[1, p[1]], [p[2], 3]], [2, 3 * p[2]], bounds=(0, 9)), "x fun slack"
    ),
    "linear_sum_assignment": lambda p: np.outer(p, p)[so.linear_sum_assignment(np.outer(p, p))],
    "nnls": lambda p: so.nnls(DESIGN * p[0] + p[1], DATA * np.cos(p[2] * T)),
    "lsq_linear": lambda p: so.lsq_linear(DESIGN, DATA * p[0], (0, p[2] / 2), "bvls").x,
}  # fmt: skip


@pytest.mark.parametrize("name", ROOTS)
def test_roots(name):
    check_adapted(ROOTS[name], P, replays=name not in ("nested", "predicate"))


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


@pytest.mark.filterwarnings("ignore:delta_grad", "ignore:.*runs without compiling")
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


def test_the_explicit_spelling_and_variables():
    a = ad.Variable(4.0)
    with ad.GradientTape() as tape:
        x = optimize.brentq(lambda x: x * x - a, 0, 10)
    assert_allclose(tape.gradient(x, a), 0.25)


def test_under_vmap():
    def root(a):
        return optimize.brentq(lambda x: x**3 - a, -1, 10)

    def least(a):
        return optimize.minimize(lambda x: (x[0] - a) ** 2, [0.0], bounds=[(0, 2)]).x[0]

    a = np.array([1.0, 8.0])
    assert_allclose(ad.vmap(ad.grad(root))(a), [1 / 3, 1 / 12])
    assert_allclose(ad.vmap(ad.grad(least))(a), [1, 0])


def test_a_loose_tolerance_keeps_scipys_value_and_the_exact_slope():
    def f(a):
        return so.bisect(lambda x: x * x - a, 0, 10, xtol=1e-2)

    value, slope = ad.value_and_grad(ad.adapt(f))(4.0)
    assert value == f(4.0) != 2.0
    assert_allclose(slope, 0.25, rtol=1e-12)


def test_what_the_callback_leaves_behind_follows_the_answer():
    def f(a):
        state = {}

        def residual(x):
            state["cube"] = x**3
            return x * x - a

        so.fsolve(residual, 1.0)
        return state["cube"][0]

    assert_allclose(ad.grad(ad.adapt(f))(4.0), 3.0)


def test_results_keep_their_types():
    def f(p):
        result, found = so.minimize(bowl, np.ones(3), (p,)), so.root_scalar(kepler, (p,), bracket=[0, 4])
        plain = so.minimize(bowl, np.ones(3), (P,))
        assert (type(result), type(found)) == (so.OptimizeResult, so.RootResults)
        assert (result.keys(), result.nit, result.message) == (plain.keys(), plain.nit, plain.message)
        assert found.converged is True
        return result.fun

    ad.grad(ad.adapt(f))(P)


def test_a_failed_attempt_may_be_dropped():
    def f(a):
        result = optimize.root(lambda x: x * x - a, 0.0)
        return (
            result.x[0]
            if result.success and abs(result.fun) < 1e-9
            else optimize.fsolve(lambda x: x * x - a, 1)[0]
        )

    assert_allclose(abs(ad.grad(f)(4.0)), 0.25)


FAILURES = {
    "no root": lambda a: so.fsolve(lambda x: x * x + a, 1.0)[0],
    "too few steps": lambda a: so.brentq(lambda x: np.exp(x) - 9 * a, 0, 30, maxiter=2, disp=False),
    "too few steps of a minimiser": lambda a: so.minimize(so.rosen, [-a, 1], options={"maxiter": 2}).x[0],
    "too few steps of a fit": lambda a: (
        so.least_squares(lambda q: decay(T, *q) - a * DATA, [9, 9], max_nfev=1).cost
    ),
    "nearly enough steps": lambda a: so.newton(
        lambda x: x * x - 2 * a, 2.0, lambda x: 2 * x, maxiter=1, disp=False
    ),
    "a pole": lambda a: so.brentq(lambda x: 1 / (x * x - 2 * a), 0.1, 3),
    "a jump": lambda a: so.brentq(lambda x: x + 5 * np.sign(x - a), 0, 3),
    "a kink": lambda a: so.minimize_scalar(lambda x: abs(x - a) + 0.1 * x * x).x,
    "the value at a kink": lambda a: (
        so.minimize(lambda x: abs(x[0] - a) + 0.1 * x[0] ** 2, [0.0], method="Nelder-Mead").fun
    ),
    "a triple root": lambda a: so.brentq(lambda x: (x - 1) ** 3 - (a - 1), 0, 3, maxiter=999),
    "a double root": lambda a: so.newton(lambda x: x * x - (a - 1), 1.0, lambda x: 2 * x),
    "dependent equations": lambda a: so.fsolve(lambda x: [x[0] + x[1] - a] * 2, [0.2, 0.3])[0],
    "a flat valley": lambda a: so.minimize(lambda x: (x[0] + x[1] - a) ** 2, [0.0, 0.0]).x[0],
    "parameters that cannot be told apart": lambda a: so.curve_fit(lambda t, b, c: b * c * t, T, a * DATA)[0][
        0
    ],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::scipy.optimize.OptimizeWarning")
@pytest.mark.parametrize("transform", [ad.jvp, ad.vjp, lambda f, a: ad.jit(ad.grad(f))(a)])
@pytest.mark.parametrize("name", FAILURES)
def test_no_answer_is_an_error(name, transform):
    with pytest.raises((ad.ConvergenceError, ad.SingularJacobianError), match="test_optimize"):
        transform(ad.adapt(FAILURES[name]), 1.0)


def test_a_field_with_no_derivative_says_so():
    f = ad.adapt(lambda p: so.minimize(bowl, np.ones(3), (p,)).hess_inv[0, 0])
    with pytest.raises(TypeError, match="'hess_inv' of minimize"):
        ad.grad(f)(P)
    assert np.isnan(ad.jvp(f, (P,), (P,))[1])


def test_the_checker_confirms_a_root_to_second_order():
    ad.check_grads(lambda p: optimize.fsolve(lambda x: x**3 - p, np.ones(3)).sum(), P)


def test_the_solvers_pickle():
    for f in (
        optimize.brentq,
        ad.scipy.integrate.quad,
        ad.scipy.sparse.linalg.cg,
        ad.scipy.sparse.linalg.spsolve,
    ):
        assert pickle.loads(pickle.dumps(f)) is f


def test_newton_on_a_large_array():
    p = np.linspace(1, 2, 50_000)
    gradient = ad.grad(lambda p: optimize.newton(lambda x: x**3 - p, np.ones(p.size)).sum())(p)
    assert_allclose(gradient, p ** (-2 / 3) / 3, rtol=1e-13)


def _gap(x, a):
    """A list for `a` would be repeated, and not doubled."""
    return x - np.max(2 * a)


def _squared_gap(x, a):
    return np.sum(_gap(x, a) ** 2)


_WITH_ARGS = {
    "newton": lambda s, args: s.optimize.newton(_gap, 1.0, args=args),
    "brentq": lambda s, args: s.optimize.brentq(_gap, 0, 5, args=args),
    "fsolve": lambda s, args: s.optimize.fsolve(_gap, 1.0, args=args)[0],
    "least_squares": lambda s, args: s.optimize.least_squares(_gap, 1.0, args=args).x[0],
    "minimize": lambda s, args: s.optimize.minimize(_squared_gap, 1.0, args=args).x[0],
    "fminbound": lambda s, args: s.optimize.fminbound(_squared_gap, 0, 5, args=args),
    "direct": lambda s, args: s.optimize.direct(_squared_gap, [(0, 5)], args=args).x[0],
    "quad": lambda s, args: s.integrate.quad(_gap, 0, 1, args=args)[0],
    "nquad": lambda s, args: s.integrate.nquad(_gap, [(0, 1)], args=args)[0],
}


@pytest.mark.parametrize("name", _WITH_ARGS)
def test_a_list_of_args_is_read_as_that_solver_reads_it(name):
    solve = _WITH_ARGS[name]
    slope = round(solve(scipy, [2.0]) - solve(scipy, [1.0]))
    assert_allclose(ad.grad(lambda a: solve(ad.scipy, [a]))(1.2), slope)


def test_other_ways_to_return_a_slope_with_the_value():
    def least(a):
        return optimize.minimize(lambda x: [np.sum((x - 2 * a) ** 2), 2 * (x - 2 * a)], [0.0], jac=True).x[0]

    def root(a):
        return optimize.root(lambda x: (x - 2 * a, np.eye(1)), [0.0], jac=1).x[0]

    assert_allclose([ad.grad(least)(1.0), ad.grad(root)(1.0)], 2)


def test_the_covariance_of_parameters_in_very_different_units():
    x = np.linspace(-1, 1, 5)
    columns = np.stack([1e-9 * x, np.full(5, 1e8)], 1)

    def variance(sigma):
        line, options = lambda _, *p: columns @ p, {"absolute_sigma": True, "jac": lambda *_: columns}
        return optimize.curve_fit(line, x, x + 1, [1e9, 1e-8], sigma * np.ones(5), **options)[1][0, 0]

    assert_allclose(ad.grad(variance)(0.5), 2 * 0.5 * 1e18 / (x @ x))


@pytest.mark.parametrize(
    "step",
    [lambda x, a: int(x + a) - 1.5, lambda x, a: np.searchsorted(a * np.arange(3), x) - 1.5],
)
def test_a_root_on_a_step_that_no_comparison_places(step):
    with pytest.raises(TypeError, match="stopped at a jump"):
        ad.grad(lambda a: optimize.bisect(step, 0.1, 3, args=(a,)))(0.7)
    with pytest.raises((TypeError, ad.SingularJacobianError), match=r"stopped at a jump|singular"):
        ad.jit(ad.grad(lambda a: optimize.bisect(step, 0.1, 3, args=(a,))))(0.7)


def test_a_root_on_a_step_that_stays_where_it_is():
    assert_allclose(ad.grad(lambda a: a * optimize.bisect(lambda x: int(x) - int(a) - 1.5, 0.1, 3))(0.7), 2)
