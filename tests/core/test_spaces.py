"""Vector spaces: their zeros, their inner product, and moving vectors between them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.core.spaces import space, space_of


@pytest.mark.parametrize("value", [1.0, 2, True, 1j, np.float32(1), np.ones((2, 0), np.complex64)])
def test_a_space_has_the_shape_and_dtype_that_numpy_gives(value):
    found, array = space_of(value), np.asarray(value)
    for each in (found, space_of(found), found.zeros(), found.ones()):
        assert (each.shape, each.dtype, each.size) == (array.shape, array.dtype, array.size)
    assert found.inexact == np.issubdtype(array.dtype, np.inexact)


def test_a_complex_number_is_a_pair_of_reals():
    assert space_of(1j).inner(1 + 2j, 3 + 4j) == 1 * 3 + 2 * 4


@pytest.mark.parametrize("dtypes", ["dd", "fd", "dD", "FD"])
@pytest.mark.parametrize("shapes", [((), (2, 3)), ((3,), (2, 3)), ((2, 1), (4, 2, 3)), ((1,), (0,))])
def test_gather_is_the_transpose_of_spread(shapes, dtypes):
    small, large = (space(shape, np.dtype(dtype)) for shape, dtype in zip(shapes, dtypes))
    generator = np.random.default_rng(0)
    tangent, cotangent = small.random(generator), large.random(generator)
    spread, gathered = large.spread(tangent), small.gather(cotangent)
    assert (space_of(spread), space_of(gathered)) == (large, small)
    rounding = 100 * np.finfo(small.dtype).eps
    assert_allclose(small.inner(tangent, gathered), large.inner(spread, cotangent), atol=rounding)


@pytest.mark.parametrize(
    ("dtype", "rows"), [(np.float16, 10_000), (np.float32, 10**6), (np.complex64, 10**6)]
)
def test_the_shares_of_many_rows_add_up_in_low_precision(dtype, rows):
    data = np.full((rows, 2), 0.1, dtype)
    slope = ad.grad(lambda bias: np.sum(data * bias).real)
    for gradient in (slope(np.ones(2, dtype)), ad.jvp(slope, np.ones(2, dtype))[0]):
        assert gradient.dtype == dtype
        assert_allclose(gradient, rows * float(data[0, 0].real), rtol=np.finfo(dtype).eps)
