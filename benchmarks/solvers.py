"""The gradient through one of SciPy's solvers, as a multiple of the plain call: python -m benchmarks.solvers

The two sides take turns, and the fastest call of each counts. The last column leaves out, from the gradient
alone, the time that was spent in the callback.
"""

from functools import partial
from time import perf_counter

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import linalg

import autodiff as ad

ROUNDS, SIDE = 5, 317
N = SIDE**2
RANDOM = np.random.default_rng(0)
LOAD, YEARS = RANDOM.standard_normal(N), np.linspace(0, 30, N)
STEP = sparse.diags([1.0, -1.0], [0, -1], shape=(SIDE + 1, SIDE))
DIFFERENCES = sparse.vstack([sparse.kron(sparse.eye(SIDE), STEP), sparse.kron(STEP, sparse.eye(SIDE))], "csr")
ENDS = np.arange(N - 1) + np.array([[0], [1]])
in_callback = []


def rod(k):
    return sparse.diags([-k[1:], 2.01 * k.max() * np.ones(N), -k[1:]], [-1, 0, 1], format="csc")


def springs(k):
    rows, columns = np.append(ENDS[[0, 1, 0, 1]], 0), np.append(ENDS[[0, 1, 1, 0]], 0)
    return sparse.coo_array((np.concatenate([k[1:], k[1:], -k[1:], -k[1:], k[:1]]), (rows, columns))).tocsr()


def plate(k):
    return DIFFERENCES.T @ sparse.diags(k) @ DIFFERENCES


class Timed:
    def __init__(self, f):
        self.f = f

    def __call__(self, x):
        start = perf_counter()
        out = self.f(x)
        in_callback.append(perf_counter() - start)
        return out


def root(solver, f, *start):
    return lambda p: solver(Timed(partial(f, p)), *start)


CASES = {
    "spsolve, from diags": (lambda k: linalg.spsolve(rod(k), LOAD), N),
    "spsolve, from COO": (lambda k: linalg.spsolve(springs(k), LOAD), N),
    "spsolve, a grid from products": (lambda k: linalg.spsolve(plate(k), LOAD), DIFFERENCES.shape[0]),
    "cg": (lambda k: linalg.cg(rod(1 + k / 999), LOAD)[0], N),
    "newton, on an array": (root(optimize.newton, lambda p, x: x**3 + x - p, np.ones(N)), N),
    "newton_krylov": (
        root(optimize.newton_krylov, lambda p, x: x**3 + 3 * x - np.roll(x, 1) - p, np.ones(N)),
        N,
    ),
    "brentq, of a long sum": (root(optimize.brentq, lambda p, x: p @ np.exp(-x * YEARS) - N, 0, 1), N),
    "brentq, of a cubic": (root(optimize.brentq, lambda p, x: x**3 + x - p, 0, 3), ()),
    "fsolve, 10 unknowns": (
        root(optimize.fsolve, lambda p, x: x**3 + 3 * x - np.roll(x, 1) - p, np.ones(10)),
        10,
    ),
}


def seconds(call):
    """In all, and outside the callback."""
    in_callback.clear()
    start = perf_counter()
    call()
    return (total := perf_counter() - start), total - sum(in_callback)


if __name__ == "__main__":
    for name, (f, shape) in CASES.items():
        total, x = lambda x, f=f: np.sum(f(x) ** 2), RANDOM.uniform(1, 2, shape)[()]
        calls = partial(total, x), partial(ad.grad(ad.adapt(total)), x)
        (plain, _), (whole, beyond) = np.min([list(map(seconds, calls)) for _ in range(ROUNDS)], 0)
        print(f"{name:32}{plain * 1e3:8.2f} ms {whole / plain:6.1f}x {beyond / plain:6.1f}x")
