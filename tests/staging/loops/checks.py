"""What the tests of true loops share."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad


def true_loops(g):
    return sum("is a true loop" in line for line in g.report().splitlines())


def compiled(g, *args):
    """The result of a call that must be recorded, and must have a true loop."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", ad.EagerWarning)
        warnings.simplefilter("error", ad.UnrolledLoopWarning)
        result = g(*args)
    assert true_loops(g), g.report()
    return result


def slope_along(f, x, direction, *data, step=1e-6):
    """By central differences of the plain function, of the fourth order."""
    near, far = (f(x + h * direction, *data) - f(x - h * direction, *data) for h in (step / 2, step))
    return (8 * near - far) / (6 * step)


def agrees_with_python(f, x, *data, rtol=1e-6):
    """Value and gradient, as recorded and as replayed at another point."""
    g, rng = ad.jit(ad.value_and_grad(f)), np.random.default_rng(1)
    for point in (x, x * (1 + 1e-3 * rng.normal(size=np.shape(x)))):
        value, gradient = compiled(g, point, *data)
        direction = rng.normal(size=np.shape(x))
        assert_allclose(value, f(point, *data), rtol=1e-11)
        terms = gradient * direction
        assert_allclose(
            np.sum(terms), slope_along(f, point, direction, *data), 0, rtol * np.sum(np.abs(terms))
        )
    return g
