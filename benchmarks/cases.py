"""Calls to measure.

A case takes a `Library` and returns a call without arguments, whose result is a tuple of arrays. Cases
travel to other processes, so bind their options with `functools.partial`, which can be pickled.
"""

from itertools import cycle

import numpy as np

from benchmarks import probes, timing


def gradient(library, build, **sizes):
    """The value and gradient of a workload or probe."""
    f, x = build(library.xp, library.const, **sizes)
    evaluate, x = library.value_and_grad(f), library.const(x)
    return lambda: library.wait(evaluate(x))


def best_gradient(library, build):
    """The value and gradient, in the fastest of the forms that the library has for a workload."""
    calls = [gradient(library, form) for form in library.forms(build)]
    return calls[0] if len(calls) == 1 else min(calls, key=lambda call: timing.warm_up(call, 0.2))


def changing_path(library):
    """The value and gradient at points that differ only in their signs, and so in the path that they take.

    The function is even, so once the signs are taken out of the gradient, every call has one result.
    """
    f, x = probes.branches(library.xp, library.const)
    evaluate = library.value_and_grad(f)
    patterns = cycle(np.random.default_rng(0).choice([-1.0, 1.0], size=(10_000, x.size)))

    def call():
        signs = next(patterns)
        value, slope = evaluate(signs * x)
        return value, signs * slope

    return call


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
