"""Libraries that are written for the Array API accept Nodes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

SCIPY = """
import numpy as np, autodiff as ad
from scipy import integrate, stats
x = np.array([0.3, 0.7, 0.5, 1.9])
for f in (stats.skew, stats.gmean, stats.sem, integrate.simpson):
    expected = [(f(x + 1e-6 * e) - f(x - 1e-6 * e)) / 2e-6 for e in np.eye(4)]
    np.testing.assert_allclose(ad.grad(f)(x), expected, rtol=1e-7)
    np.testing.assert_allclose(ad.jvp(f, x, x**2)[1], np.dot(expected, x**2), rtol=1e-7)
"""


def test_the_namespace_makes_and_computes_tracked_arrays():
    def f(x):
        xp = x.__array_namespace__(api_version="2023.12")
        assert xp is ad.numpy and xp.__array_api_version__ == np.__array_api_version__
        assert xp.__array_namespace_info__().default_device() == x.device
        y = xp.zeros(x.shape, dtype=x.dtype, device=x.device)
        y[...] = xp.pow(x.to_device(x.device), 3)
        return xp.sum(y)

    assert_allclose(ad.grad(f)(np.array([1.0, 2.0])), [3, 12])


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match="1999"):
        ad.grad(lambda x: x.__array_namespace__(api_version="1999.12").sin(x))(1.0)


def test_scipys_own_functions_differentiate():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}  # SciPy reads it once, on import
    command, root = [sys.executable, "-c", SCIPY], Path(__file__).parents[2]
    run = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
