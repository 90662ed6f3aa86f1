"""Calls to measure.

A case takes a `Library` and returns a call without arguments, whose result is a tuple of arrays. Cases
travel to other processes, so bind their options with `functools.partial`, which can be pickled.
"""

import numpy as np


def gradient(library, build, **sizes):
    """The value and gradient of a workload or probe."""
    f, x = build(library.xp, library.const, **sizes)
    evaluate, x = library.value_and_grad(f), library.const(x)
    return lambda: library.wait(evaluate(x))


def tangent(library, build):
    """The value and one directional derivative, in forward mode."""
    f, x = build(library.xp, library.const)
    v = np.random.default_rng(0).normal(size=np.shape(x))
    x, v = library.const(x), library.const(v)
    return lambda: library.wait(library.jvp(f, x, v))


def custom_gradient(library):
    """The value and gradient of a square that has a rule of its own."""
    square = library.with_gradient(lambda x: x * x, lambda g, x: 2.0 * g * x)
    return gradient(library, lambda xp, const: (square, np.float64(0.5)))
