"""Bound a gradient over a whole box of inputs, with a Progenitor that does interval arithmetic.

The backward pass is made of primitives like any other program, so a progenitor around `ad.grad(f)` needs no
derivative rule. Bounds are widened a little against rounding, which a proof would have to direct.
"""

import itertools

import numpy as np

import autodiff as ad
from autodiff import extend

RISING = "exp log sqrt tanh sinh arctan expm1 log1p add maximum minimum".split()
MOVES = "sum cumsum take put add_at reshape transpose broadcast copy cast weaken stack concatenate".split()


def corners(function, *intervals):
    """The range of a function that takes its extremes at the corners of a box."""
    values = np.broadcast_arrays(*[function(*corner) for corner in itertools.product(*intervals)])
    return np.min(values, axis=0), np.max(values, axis=0)


def divide(x, y):
    low, high = corners(np.divide, x, y)
    has_zero = (y[0] <= 0) & (0 <= y[1])
    return np.where(has_zero, -np.inf, low), np.where(has_zero, np.inf, high)


def even(function, x):
    """The range of a function that rises with the magnitude of its argument."""
    return function(np.clip(0, *x)), function(np.maximum(-x[0], x[1]))


def wave(function, peak, x):
    """The range of the sine or the cosine, which has a maximum at `peak`."""
    low, high = corners(function, x)

    def holds(point):
        return np.floor((x[1] - point) / (2 * np.pi)) >= np.ceil((x[0] - point) / (2 * np.pi))

    return np.where(holds(peak + np.pi), -1.0, low), np.where(holds(peak), 1.0, high)


def matmul(x, y):
    """By the middles and radii of the factors."""
    (a, r), (b, s) = [((low + high) / 2, (high - low) / 2) for low, high in (x, y)]
    radius = abs(a) @ s + r @ (abs(b) + s)
    return a @ b - radius, a @ b + radius


def product(a, b):
    return np.where((a == 0) | (b == 0), 0.0, a * b)  # zero times an unbounded end is still zero


RULES = {
    "negative": lambda x: (-x[1], -x[0]),
    "subtract": lambda x, y: (x[0] - y[1], x[1] - y[0]),
    "multiply": lambda x, y: corners(product, x, y),
    "chain": lambda x, y: corners(product, x, y),  # the chain rule's own product
    "divide": divide,
    "square": lambda x: even(np.square, x),
    "cosh": lambda x: even(np.cosh, x),
    "sin": lambda x: wave(np.sin, np.pi / 2, x),
    "cos": lambda x: wave(np.cos, 0.0, x),
    "matmul": matmul,
}


class Intervals(extend.Progenitor):
    """A tag is the lowest and the highest that a value can be."""

    differentiates = False  # it must see every step, also those that a derivative would pass by

    def propagate(self, primitive, tags, out, args, options):
        intervals = [(x, x) if tag is None else tag for tag, x in zip(tags, args)]
        if primitive.name in RISING or primitive.name in MOVES:
            ends = ([np.copy(interval[k])[()] for interval in intervals] for k in (0, 1))
            low, high = (primitive(*end, **options) for end in ends)
        elif primitive.name in RULES:
            low, high = RULES[primitive.name](*intervals)
        elif primitive.name in ("less", "less_equal", "greater", "greater_equal"):
            return corners(primitive, *intervals)
        else:
            return NotImplemented
        return low - 1e-14 * abs(low), high + 1e-14 * abs(high)

    def branch(self, tag, truth):
        if tag[0] != tag[1]:
            raise ValueError(f"The branch at {extend.user_line()} goes both ways in this box. Split the box.")
        return truth


def gradient_bounds(f, low, high):
    """The lowest and the highest that each entry of the gradient can be, for ``low <= x <= high``."""
    low, high = np.asarray(low, float), np.asarray(high, float)
    with np.errstate(all="ignore"):
        value, bounds = Intervals().run(ad.grad(f), (low + high) / 2, tags=((low, high),))
    return (value, value) if bounds is None else bounds


A = np.array([[1.0, -2.0], [0.5, 1.0]])


def energy(x):
    coupling = np.sin(x[0] * x[1]) if x[0] > 0 else x[1]
    return np.sum(np.tanh(A @ x)) + coupling + np.exp(-(x[1] ** 2))


def gradient_by_hand(x):
    shared = np.cos(x[0] * x[1]) * x[::-1]
    return A.T @ (1 - np.tanh(A @ x) ** 2) + shared + [0, -2 * x[1] * np.exp(-(x[1] ** 2))]


if __name__ == "__main__":
    centre, generator = np.array([0.8, 0.3]), np.random.default_rng(0)
    for radius in (0.2, 0.02):
        low, high = gradient_bounds(energy, centre - radius, centre + radius)
        seen = np.array([gradient_by_hand(centre + radius * u) for u in generator.uniform(-1, 1, (2000, 2))])
        assert np.all((low <= seen) & (seen <= high))
        print(f"within {radius}: bounds {low.round(3)} to {high.round(3)}", end=", ")
        print(f"sampled {seen.min(0).round(3)} to {seen.max(0).round(3)}")
    lacking = extend.missing_rules(Intervals, ad.grad(lambda x: np.sum(np.tan(x))), centre)
    print("For a function with a tangent in it, it would also need:", lacking)
