"""NumPy's own series, which ask `isinstance`, give a tracked array the shape that a plain one gets."""

import numpy as np
import pytest
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial
from numpy.testing import assert_allclose

import autodiff as ad
from tests.engines import ENGINES

C, X = np.array([[0.5, -1.0], [1.0, 2.0], [0.25, 3.0]]), np.array([0.3, -0.8])
SERIES = [polynomial.polyval, polynomial.polyvalfromroots, chebyshev.chebval, legendre.legval]
SERIES += [laguerre.lagval, hermite.hermval, hermite_e.hermeval]


@pytest.mark.parametrize("engine", ENGINES, ids=repr)
@pytest.mark.parametrize("series", SERIES)
@pytest.mark.parametrize("c", [C, C[:2, 0]], ids=["two series", "one"])
def test_each_series_is_taken_at_each_point(engine, series, c):
    f = lambda x: np.sum(series(x, c) ** 2)
    assert_allclose(engine.grad(f)(X), [f(X + 1e-30j * e).imag * 1e30 for e in np.eye(2)], rtol=1e-12)


def test_a_variable_is_an_array_to_them_too():
    assert_allclose(polynomial.polyval(ad.Variable(X), C), polynomial.polyval(X, C))
