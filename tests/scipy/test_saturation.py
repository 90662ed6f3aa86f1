"""A share that is nearly 1 keeps the digits of its slope."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from autodiff.scipy.special import log_softmax, softmax
from tests.engines import ENGINES


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("gap", [15.0, 40.0])
def test_slope_of_the_largest_share(engine, gap):
    x, p, q = np.array([gap, 0.0]), 1 / (1 + np.exp(-gap)), 1 / (1 + np.exp(gap))
    assert_allclose(engine.grad(lambda x: softmax(x)[0])(x), [p * q, -p * q], rtol=1e-12)
    assert_allclose(engine.grad(lambda x: log_softmax(x)[0])(x), [q, -q], rtol=1e-12)
