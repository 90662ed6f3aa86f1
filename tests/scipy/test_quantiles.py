"""The inverses of the distribution functions."""

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy import stats
from tests.oracles import check

SHAPES = {"norm": (), "t": (3.5,), "gamma": (2.5,), "chi2": (3.0,), "beta": (2.0, 3.5)}


@pytest.mark.parametrize("method", ["ppf", "isf"])
@pytest.mark.parametrize("name", SHAPES)
def test_quantiles(name, method):
    ours, theirs = (getattr(getattr(module, name), method) for module in (stats, scipy.stats))
    check(ours, np.array([0.3, 0.6]), *SHAPES[name], 0.5, 1.5)
    q = np.array([-0.1, 0.0, 0.2, 1.0, 1.1, np.nan])
    for scale in (2.0, -1.0):
        value = ad.jvp(lambda loc, scale: ours(q, *SHAPES[name], loc, scale), (1.0, scale), (1.0, 0.0))[0]
        assert_allclose(value, theirs(q, *SHAPES[name], 1.0, scale))


def test_frozen():
    check(ad.adapt(lambda q, scale: scipy.stats.norm(1.0, scale).ppf(q=q)), 0.3, 2.0)
