"""Native code computes in float64 whatever it is given, and must still give NumPy's dtypes and values."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.engines import Replayed

VALUES = np.array([0.0, -0.0, 0.1, 1.0, -1.0, -2.5, 3.0, 1e-30, 1e30, np.inf, -np.inf, np.nan])
ARRAYS = [VALUES, np.float32(VALUES), VALUES > 0, np.arange(-5, 7), np.int32(range(12))]
NUMBERS = [0.1, 1e-50, 1e50, 3, 2**24 + 1, True, np.float32(0.1), np.float64(0.1)]
BINARY = "add multiply divide maximum copysign arctan2 less equal logical_and logical_xor".split()


def assert_replays(f, *args):
    with np.errstate(all="ignore"):
        results, expected = Replayed("jit").transform(f)(*args), f(*args)
    for position, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert got.dtype == want.dtype
        tolerance = 4 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
        assert_allclose(got * 1, want * 1, tolerance, err_msg=f"result {position} of {args}")


@pytest.mark.parametrize(
    "f",
    [*[getattr(np, name) for name in BINARY], lambda a, b: np.where(a, b, a)],
    ids=[*BINARY, "where"],
)
def test_every_pair_of_kinds(f):
    for a, b in product(ARRAYS, ARRAYS):
        assert_replays(lambda a, b: [f(a[:, None], b)], a, b)
    for a, b in product(ARRAYS, NUMBERS):
        assert_replays(
            lambda a, traced, fixed=b: [f(a, traced), f(traced, a), f(a, fixed), f(fixed, a)], a, b
        )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("exponent", [k / 2 for k in range(-17, 18)])
def test_powers_that_become_products(exponent, dtype):
    def f(x):
        return [x**exponent, x ** np.full(x.shape, exponent, dtype), *[element**exponent for element in x]]

    assert_replays(f, dtype(VALUES))
