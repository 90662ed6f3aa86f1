"""Small programs that each isolate one cost. They are built like the workloads."""

import numpy as np


def identity(xp, const):
    """Nothing but the cost of starting and ending a differentiation."""
    return (lambda x: x), np.float64(0.5)


def chain(xp, const, operations, shape=()):
    """A line of multiplications and additions, each depending on the last."""

    def f(x):
        for _ in range(operations // 2):
            x = x * 0.999999 + 1e-6
        return xp.sum(x)

    return f, np.full(shape, 0.5)[()]


def branches(xp, const):
    """A branch on the sign of each of 50 elements."""

    def f(x):
        total = 0.0
        for i in range(50):
            total = 0.9 * total + (xp.sin(x[i]) if x[i] > 0.0 else -xp.sin(x[i]))
        return total

    return f, np.linspace(0.1, 1.0, 50)


def read_elements(xp, const, n):
    """Read every element of an array."""

    def f(x):
        total = 0.0
        for i in range(n):
            total = total + x[i] * x[i]
        return total

    return f, np.linspace(-1.0, 1.0, n)


def write_elements(xp, const, n):
    """Write every element of an array."""

    def f(x):
        y = xp.zeros_like(x)
        for i in range(n):
            y[i] = x[i] * x[i]
        return xp.sum(y)

    return f, np.linspace(-1.0, 1.0, n)


def update_elements(xp, const, n):
    """Overwrite every element from its neighbour, so that the backward pass needs what was overwritten."""

    def f(x):
        y = 1.0 * x
        for i in range(1, n):
            y[i] = y[i] * y[i] + 0.1 * y[i - 1]
        return xp.sum(y)

    return f, np.linspace(-1.0, 1.0, n)
