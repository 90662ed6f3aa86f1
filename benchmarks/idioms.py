"""What NumPy and JAX spell differently: loops and writes. Each library gets the form that its users write."""

from importlib import import_module

import numpy as np


def _is_jax(xp):
    return xp.__name__.startswith("jax")


def special(xp):
    """The module of special functions."""
    return import_module("jax.scipy.special" if _is_jax(xp) else "scipy.special")


def fold(xp, step, state, items):
    """``for item in items: state = step(state, item)``, which for JAX is `lax.scan`."""
    if _is_jax(xp):
        from jax import lax

        return lax.scan(lambda state, item: (step(state, item), None), state, xp.asarray(items))[0]
    for item in items:
        state = step(state, item)
    return state


def sum_by(xp, values, groups, count):
    """The sum of the rows of `values` in each of `count` groups."""
    total = xp.zeros((count, *values.shape[1:]))
    if _is_jax(xp):
        return total.at[groups].add(values)
    np.add.at(total, groups, values)
    return total


def logsumexp(xp, x, axis):
    top = xp.max(x, axis=axis, keepdims=True)
    return xp.squeeze(top, axis) + xp.log(xp.sum(xp.exp(x - top), axis=axis))
