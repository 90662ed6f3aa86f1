"""ODEs, sparse Jacobians and roots under jit, each beside its yardstick.

The two sides take turns at a new point each time, and the fastest call of each counts. An ODE's error is the
largest relative one in its gradient, against central differences of a far tighter solve.
"""

from functools import partial
from importlib.util import find_spec
from time import perf_counter

import numpy as np
import scipy.integrate

import autodiff as ad
from benchmarks.markdown import duration, factor

WARM_UP, ROUNDS = 40, 40
TOLERANCE = 1.4e-8  # JAX's default, and nearly odeint's
TIMES, START, RATES = np.linspace(0, 10, 20), np.array([1.0, 2.0]), np.array([1.5, 1.0, 1.0, 3.0])
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.normal(size=(30, 30)) / 7


def predators(y, t, p):
    prey, hunters = y
    return [p[0] * prey - p[1] * prey * hunters, p[2] * prey * hunters - p[3] * hunters]


def by_odeint(p, tolerance=TOLERANCE):
    return np.sum(scipy.integrate.odeint(predators, START, TIMES, (p,), rtol=tolerance, atol=tolerance) ** 2)


def by_solve_ivp(p):
    options = {"t_eval": TIMES, "rtol": TOLERANCE, "atol": TOLERANCE}
    return np.sum(
        scipy.integrate.solve_ivp(lambda t, y: predators(y, t, p), (0, 10), START, **options).y ** 2
    )


def by_jax():
    import jax
    from jax.experimental.ode import odeint

    jax.config.update("jax_enable_x64", True)

    def loss(p):
        return (odeint(lambda *args: jax.numpy.stack(predators(*args)), START, TIMES, p) ** 2).sum()

    gradient = jax.jit(jax.grad(loss))
    return lambda p: np.asarray(gradient(p))


def bratu(u):
    grid = np.zeros_like(u, shape=(len(u) + 2, len(u) + 2))
    grid[1:-1, 1:-1] = u
    neighbours = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
    return neighbours - 4 * u + 6 * np.exp(u) / (len(u) + 1) ** 2


def products(u, vectors):
    return ad.vmap(lambda v: ad.jvp(bratu, u, v)[1])(vectors)


SOLVES = {
    "Kepler's equation as a fixed point": (
        lambda p: ad.fixed_point(lambda x: p[0] + p[1] * np.sin(x), 1.0),
        np.array([0.3, 0.9]),
    ),
    "A fixed point of 5 states, contracting by 0.99": (
        lambda b: ad.fixed_point(lambda x: 0.99 * x + 0.01 * np.cos(x * b), np.zeros(5)).sum(),
        RANDOM.normal(size=5) / 10,
    ),
    "A root of 30 unknowns": (
        lambda b: ad.root(lambda x: np.tanh(WEIGHTS @ x + b) - x, np.zeros(30)).sum(),
        RANDOM.normal(size=30) / 10,
    ),
}


def race(case, ours, name, theirs, point, note=""):
    seconds = np.zeros((WARM_UP + ROUNDS, 2))
    for row in seconds:
        moved = point + 1e-3 * RANDOM.random()
        for side, run in enumerate((ours, theirs)):
            start = perf_counter()
            run(moved)
            row[side] = perf_counter() - start
    mine, other = seconds[WARM_UP:].min(axis=0)
    times = {"Under jit": duration(mine), "Yardstick": f"{name}: {duration(other)}"}
    return {"Work": case} | times | {"Ratio": factor(mine / other), "Errors": note}


def rows():
    if find_spec("jax"):
        tight, theirs = partial(by_odeint, tolerance=1e-13), by_jax()
        exact = np.array([(tight(RATES + h) - tight(RATES - h)) / 2e-5 for h in 1e-5 * np.eye(4)])
        for name, loss in (("odeint", by_odeint), ("solve_ivp", by_solve_ivp)):
            ours = ad.jit(ad.grad(loss))
            errors = " and ".join(f"{abs(run(RATES) / exact - 1).max():.0e}" for run in (ours, theirs))
            yield race(f"Lotka-Volterra gradient by `{name}`", ours, "JAX", theirs, RATES, errors)

    u, jacobian = RANDOM.random((300, 300)), ad.sparse_jacobian(bratu)
    jacobian(u)
    compiled = partial(ad.jit(products), vectors=RANDOM.random((jacobian.colours, *u.shape)))
    yield race("Sparse Jacobian of 90,000 unknowns", ad.jit(jacobian), "its products", compiled, u)
    for case, (f, point) in SOLVES.items():
        yield race(f"{case}, gradient", ad.jit(ad.grad(f)), "without `jit`", ad.grad(f), point)
