"""`numpy.polynomial`, and other code that asks what class a value has."""

from collections.abc import Iterable

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
import autodiff.numpy as anp
from tests.engines import ENGINES
from tests.oracles import check

X = np.array([0.3, 1.2, 0.7])
C = np.array([[1.0, -2.0, 0.5], [0.3, 0.7, -1.0], [2.0, 0.1, 0.4]])

CALLS = {
    "many series": lambda p, x, c: p.polynomial.polyval(x, c),
    "plain series": lambda p, x, c: p.chebyshev.chebval(x, C) + c,
    "no tensor": lambda p, x, c: p.legendre.legval(x, c, False),
    "from roots": lambda p, x, c: p.polynomial.polyvalfromroots(x, c[0]),
    "grid": lambda p, x, c: p.polynomial.polygrid2d(x, x[:2], c),
    "vander": lambda p, x, c: p.hermite.hermvander(x, 2) @ c,
    "integral": lambda p, x, c: p.laguerre.lagint(c, lbnd=x[0]),
}


@pytest.mark.parametrize("name", CALLS)
def test_series_have_numpys_values_and_shapes(name):
    call = CALLS[name]
    for f in (lambda x, c: call(anp.polynomial, x, c), ad.adapt(lambda x, c: call(np.polynomial, x, c))):
        assert_allclose(ad.jvp(f, (X, C), (X, C))[0], call(np.polynomial, X, C), strict=True)
        check(f, X, C)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fit_through_three_points_has_lagranges_weights(engine):
    x, weights = np.array([0.0, 1.0, 2.0]), [1.0, -3.0, 3.0]
    series = anp.polynomial.polynomial
    assert_allclose(engine.grad(lambda y: series.polyval(3.0, series.polyfit(x, y, 2)))(X), weights)
    assert_allclose(engine.grad(ad.adapt(lambda y: np.polynomial.Chebyshev.fit(x, y, 2)(3.0)))(X), weights)


def test_adapted_series_do_arithmetic():
    f = ad.adapt(lambda s: (np.polynomial.Polynomial([1.0, s]) ** 2 * s)(2.0))  # s (1 + 2s)^2
    assert_allclose(ad.grad(f)(1.0), 21.0)


QUESTIONS = {
    "ndarray": lambda x: isinstance(x, np.ndarray),
    "union": lambda x: isinstance(x, int | float),
    "iterable": lambda x: isinstance(x, (str, Iterable)),
    "length": lambda x: hasattr(x, "__len__"),
    "shape": lambda x: hasattr(x, "shape"),
    "isscalar": lambda x: np.isscalar(x),
}


@pytest.mark.parametrize("x", [np.float64(1.5), X])
@pytest.mark.parametrize("name", QUESTIONS)
def test_adapted_code_takes_the_branch_of_the_plain_value(name, x):
    question = QUESTIONS[name]
    f = ad.adapt(lambda x: np.sum(x) * (2.0 if question(x) else 3.0))
    for engine in ENGINES:
        assert_allclose(engine.grad(f)(x), 2.0 if question(x) else 3.0)


@pytest.mark.parametrize(("x", "slope"), [(1.5, 2.0), (X, 3.0)])
def test_our_isscalar_knows_tracked_values(x, slope):
    assert_allclose(ad.grad(lambda x: np.sum(x) * (2.0 if anp.isscalar(x) else 3.0))(x), slope)
