"""Special functions that are complex at real points."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import autodiff as ad
from tests.oracles import check


@pytest.mark.parametrize(
    "f", [special.wofz, lambda z: special.hankel1(0, z), lambda z: special.hankel2(1.5, z)]
)
@pytest.mark.parametrize("z", [np.array([0.8, 2.5]), np.array([1 + 0.5j, -2 + 1j])])
def test_derivatives(f, z):
    check(f, z)


@pytest.mark.parametrize("z", [0j, 3 + 0.1j, 8 + 0.01j, -30 + 0j, 1e4 + 1j, 50j, 20 - 1j, 300 - 2j])
def test_slope_of_the_faddeeva_function_does_not_cancel(z):
    with mpmath.workdps(60):
        w = mpmath.exp(-(mpmath.mpc(z) ** 2)) * mpmath.erfc(-1j * mpmath.mpc(z))
        expected = complex(2j / mpmath.sqrt(mpmath.pi) - 2 * mpmath.mpc(z) * w)
    assert_allclose(ad.jvp(special.wofz, (z,), (1 + 0j,))[1], expected, rtol=1e-12)
