"""Random smooth functions, written with kinks that cancel and taken at their ties.

Each is a tree that is evaluated twice: in disguise with NumPy, and as the plain smooth function with mpmath,
which gives the true derivatives. To try many more than the tests do:

    python -m tests.special_points.disguises 1000
"""

import itertools
import sys
from collections import Counter

import mpmath
import numpy as np

import autodiff as ad


def relu(u):
    return np.maximum(u, 0)


def stable_sigmoid(u):
    e = np.exp(-np.abs(u))
    return np.where(u >= 0, 1 / (1 + e), e / (1 + e))


def sum_of_sorted(u, w):
    low, middle, high = np.sort(np.stack([u, w, u - w]))
    return low + middle + high


def middle_of_three(u, w):
    three = np.stack([u, w, -u])
    return np.max(three) + np.min(three) + np.median(three)


# Pairs of a disguise and the smooth function that it is. They are tied where u, w or u - w is zero.
DISGUISES = [
    (lambda u, w: relu(u) - relu(-u), lambda u, w: u),
    (lambda u, w: np.abs(relu(u)) - np.abs(relu(-u)), lambda u, w: u),
    (lambda u, w: np.sign(u) * np.abs(u), lambda u, w: u),
    (lambda u, w: np.copysign(np.abs(u), u), lambda u, w: u),
    (lambda u, w: np.where(u > 0, np.abs(u), -np.abs(u)), lambda u, w: u),
    (lambda u, w: u * (u > 0) + u * (u < 0), lambda u, w: u),
    (lambda u, w: np.where(u < 0, u, 0) + np.where(~(u <= 0), u, 0), lambda u, w: u),
    (lambda u, w: np.clip(u, 0, 9) + np.clip(u, -9, 0) + relu(u - 9) - relu(-9 - u), lambda u, w: u),
    (lambda u, w: np.minimum(relu(u), np.abs(u)) + np.minimum(u, 0), lambda u, w: u),
    (lambda u, w: np.abs(u) ** 2, lambda u, w: u * u),
    (lambda u, w: np.abs(u * u), lambda u, w: u * u),
    (lambda u, w: relu(u) ** 2 + np.minimum(u, 0) ** 2, lambda u, w: u * u),
    (lambda u, w: np.sign(u) * np.abs(u**3), lambda u, w: u**3),
    (lambda u, w: np.cos(np.abs(u)), lambda u, w: mpmath.cos(u)),
    (lambda u, w: np.sign(u) * np.sin(np.abs(u)), lambda u, w: mpmath.sin(u)),
    (lambda u, w: np.sign(u) * np.tanh(np.abs(u)), lambda u, w: mpmath.tanh(u)),
    (lambda u, w: stable_sigmoid(u), lambda u, w: 1 / (1 + mpmath.exp(-u))),
    (lambda u, w: relu(u) + np.log1p(np.exp(-np.abs(u))), lambda u, w: mpmath.log(1 + mpmath.exp(u))),
    (lambda u, w: np.abs(u) + np.log1p(np.exp(-2 * np.abs(u))), lambda u, w: mpmath.log(2 * mpmath.cosh(u))),
    (lambda u, w: relu(-relu(u)) + w, lambda u, w: w),
    (lambda u, w: np.maximum(u, w) + np.minimum(u, w), lambda u, w: u + w),
    (lambda u, w: np.maximum(u, w) * np.minimum(u, w), lambda u, w: u * w),
    (lambda u, w: 2 * np.fmax(u, w) - np.abs(u - w), lambda u, w: u + w),
    (lambda u, w: np.abs(u * w) * np.sign(u) * np.sign(w), lambda u, w: u * w),
    (lambda u, w: np.prod(np.sort(np.stack([u, w]))), lambda u, w: u * w),
    (lambda u, w: np.sort(np.stack([u, w]))[1] - relu(u - w), lambda u, w: w),
    (lambda u, w: np.max(np.stack([u, u, -u])) - np.abs(u) + w, lambda u, w: w),
    (lambda u, w: np.stack([u, w])[np.argmax(np.stack([u, w]))] + np.minimum(u, w), lambda u, w: u + w),
    (sum_of_sorted, lambda u, w: 2 * u),
    (middle_of_three, lambda u, w: w),
    (
        lambda u, w: np.maximum(u, w) + np.log1p(np.exp(np.minimum(u, w) - np.maximum(u, w))),
        lambda u, w: mpmath.log(mpmath.exp(u) + mpmath.exp(w)),
    ),
]
SMOOTH = [
    (lambda u, w: u + w, lambda u, w: u + w),
    (lambda u, w: 1.5 * u - w, lambda u, w: 1.5 * u - w),
    (lambda u, w: u * w + u, lambda u, w: u * w + u),
    (lambda u, w: u * w, lambda u, w: u * w),
    (lambda u, w: np.sin(u) + w, lambda u, w: mpmath.sin(u) + w),
    (lambda u, w: np.expm1(u) / (1 + w * w), lambda u, w: mpmath.expm1(u) / (1 + w * w)),
]


def _tree(generator, point, depth):
    """A disguised function and a plain one, which are both exactly zero at the point."""
    if not depth:
        k, factor = generator.integers(len(point)), generator.choice([1.0, -1.0, 0.5, 2.0])
        return (lambda x: factor * (x[k] - point[k]),) * 2
    forms = DISGUISES if generator.random() < 0.75 else SMOOTH
    disguise, plain = forms[generator.integers(len(forms))]
    (u, plain_u), (w, plain_w) = [_tree(generator, point, generator.integers(depth)) for _ in range(2)]
    value = float(disguise(np.float64(0), np.float64(0)))
    return lambda x: disguise(u(x), w(x)) - value, lambda x: plain(plain_u(x), plain_w(x)) - value


def problem(seed):
    """A function, a point, and its true gradient and Hessian there. One in three has an L1 penalty too."""
    generator = np.random.default_rng(seed)
    point = generator.choice([0.0, 0.0, 1.0, -0.5], generator.integers(1, 4))
    disguise, plain = DISGUISES[seed % len(DISGUISES)]
    (u, plain_u), (w, plain_w) = [_tree(generator, point, generator.integers(3)) for _ in range(2)]
    penalty = 0.3 * (generator.random() < 1 / 3)

    def f(x):
        smooth = np.exp(disguise(u(x), w(x)))
        return smooth + penalty * np.sum(np.abs(x - point)) if penalty else smooth

    def derivative(*positions):
        orders = [positions.count(k) for k in range(len(point))]
        with mpmath.workdps(30):
            smooth = lambda *x: mpmath.exp(plain(plain_u(x), plain_w(x)))
            return float(mpmath.diff(smooth, list(map(mpmath.mpf, point)), orders))

    axes = range(len(point))
    return f, point, [derivative(i) for i in axes], [[derivative(i, j) for j in axes] for i in axes]


def by_forward_mode(f):
    return lambda x: np.stack([ad.jvp(f, x, v)[1] for v in np.eye(len(x))], -1)


def replayed(f):
    """Compiled at another point, and then called twice at this one."""

    def at(x):
        compiled = ad.jit(f)
        compiled(x + 0.1 * np.cos(1 + np.arange(len(x)))), compiled(x)
        return compiled(x)

    return at


def among_others(f):
    return lambda x: ad.vmap(f)(np.stack([x + 0.1, x, x - 0.07]))[1]


WAYS = {
    "reverse": (ad.grad, ad.hessian),
    "forward": (by_forward_mode, lambda f: by_forward_mode(by_forward_mode(f))),
    "mixed": (lambda f: ad.jacobian(f, mode="forward"), lambda f: by_forward_mode(ad.grad(f))),
    "jit": (lambda f: replayed(ad.grad(f)), lambda f: replayed(ad.hessian(f))),
    "vmap": (lambda f: among_others(ad.grad(f)), lambda f: among_others(ad.hessian(f))),
}


def wrong_orders(seed, way):
    """Which derivatives of a problem come out wrong in one of the `WAYS`."""
    f, point, *expected = problem(seed)
    found = [derivative(f)(point) for derivative in WAYS[way]]
    return [k + 1 for k in range(2) if not np.allclose(found[k], expected[k], rtol=1e-9, atol=1e-10)]


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    outcomes = Counter()
    for seed, way in zip(range(first, first + count), itertools.cycle(WAYS)):
        wrong = wrong_orders(seed, way)
        outcomes[way, "wrong" if wrong else "right"] += 1
        if wrong:
            print(f"seed {seed}, {way}: wrong at order {wrong}", flush=True)
    print(dict(outcomes))
