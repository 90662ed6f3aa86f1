"""A model's gradient against central differences of the untouched code."""

import warnings

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad


def check_model(f, *point):
    """The value, both modes and `jit` at a second point. Errors are relative to the largest effect."""
    x, adapted = np.array(point, float), ad.adapt(f)
    expected = np.array([(f(x + step) - f(x - step)) / 2e-6 for step in np.diag(1e-6 * x)], float)
    slack = 1e-6 * np.max(abs(expected))
    value, gradient = ad.value_and_grad(adapted)(x)
    assert_allclose(value, f(x), 1e-10)
    assert_allclose(gradient * x, expected, 0, slack)
    assert_allclose(ad.jvp(adapted, x, x)[1], expected.sum(), 0, slack)
    compiled = ad.jit(ad.grad(adapted))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it may say that it runs the model uncompiled
        compiled(1.01 * x)
        assert_allclose(compiled(x) * x, expected, 0, slack)
