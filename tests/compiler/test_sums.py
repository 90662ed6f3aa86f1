"""A compiled sum keeps the digits that NumPy's pairwise sum keeps. `math.fsum` is exact."""

import math

import numpy as np
import pytest

import autodiff as ad
from tests.compiler.tiers import on_tier

EPS = np.finfo(float).eps
SUMS = {
    "a vector": ((2_000_003,), lambda x: x.sum()),
    "long rows": ((3, 500_001), lambda x: x.sum(1)[1] * 3),
    "a grid that is not contiguous": ((100_001, 21), lambda x: x[:, 1:].sum() + x[:, 0].sum()),
    "narrow rows": ((500_000, 5), lambda x: x[:, 1:].sum() + x[:, 0].sum()),
    "tiles": ((200_000, 10), lambda x: (x * (1 + 0 * x.max(1, keepdims=True))).sum()),
    "a gradient": ((2_000_000,), lambda x: ad.grad(lambda s: np.sum(s * x))(x[0])),
}


@pytest.mark.parametrize("tier", [1, 2])
@pytest.mark.parametrize("name", SUMS)
def test_many_equal_terms(name, tier):
    shape, f = SUMS[name]
    x = np.full(shape, 0.1)
    (total,) = on_tier(tier, lambda x: [f(x)], x)([x])
    assert abs(total - 0.1 * x.size) <= 3 * EPS * total


@pytest.mark.parametrize("tier", [1, 2])
def test_small_terms_after_a_large_one_and_terms_that_are_not_finite(tier):
    x = np.full(1_000_000, 1e-16)
    executable = on_tier(tier, lambda x: [x.sum()], x)
    x[0] = 1.0
    assert abs(executable([x])[0] - math.fsum(x)) <= max(abs(x.sum() - math.fsum(x)), EPS)
    for first, second in [(np.inf, 1.0), (np.inf, -np.inf), (np.nan, 1.0), (1e308, 1e308)]:
        x[5], x[700_000] = first, second
        np.testing.assert_equal(executable([x])[0], first + second)
