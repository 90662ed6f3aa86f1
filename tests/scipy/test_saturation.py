"""A share that is nearly 1 keeps the digits of its slope."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy.special import log_softmax, softmax
from tests.engines import ENGINES


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("gap", [15.0, 40.0])
def test_slope_of_the_largest_share(engine, gap):
    x, p, q = np.array([gap, 0.0]), 1 / (1 + np.exp(-gap)), 1 / (1 + np.exp(gap))
    assert_allclose(engine.grad(lambda x: softmax(x)[0])(x), [p * q, -p * q], rtol=1e-12)
    assert_allclose(engine.grad(lambda x: log_softmax(x)[0])(x), [q, -q], rtol=1e-12)


@pytest.mark.parametrize("engine", ENGINES)
def test_shares_are_smooth_at_a_tie_even_to_the_strict_mode(engine):
    with ad.conventions(strict=True):
        assert_allclose(engine.grad(lambda x: softmax(x)[0])(np.ones(2)), [0.25, -0.25])
        assert_allclose(engine.grad(lambda x: log_softmax(x)[0])(np.ones(2)), [0.5, -0.5])
        with pytest.raises(ad.ConventionError):
            engine.grad(lambda x: softmax(x)[0] + np.max(x))(np.ones(2))


def test_an_infinite_score_spoils_its_whole_row_and_no_other():
    with np.errstate(invalid="ignore"):
        shares, _ = ad.jvp(lambda x: softmax(x, 1), np.array([[np.inf, 1.0], [-np.inf, 1.0]]))
    assert_allclose(shares, [[np.nan, np.nan], [0, 1]])
