"""Every form of index, to read with and to write through."""

import numpy as np
import pytest

import autodiff as ad
from tests.numpy.cases import check_case, check_refusal, table

every_index = table("""
    1 | -1, 2 | 1, -2, 3 | np.int64(1), np.uint8(0) | np.array(1) | () | ... | : | ::-1, 1:, ::3 | 5:
    ..., 1 | 0, ..., 1, 2 | None, 1, None | :, np.int64(1):np.array(3) | True | False | np.True_, 0
    [1, 1, 0] | [] | range(2) | :, (0, 2) | [0, 1], [2, 2] | [[0], [1]], :, [0, 3, 3] | 1, :, [0, -1]
    [1, 1], None, ..., [2, 2] | np.ix_([0], [1, 2], [3, 0]) | np.array([1, 0], np.uint8), 1:
    t > 0 | t[..., 0] > 0 | [True, False] | :, [True, False, True], [0, 1] | ..., t[0, 0] > 9
    np.nonzero(t > 0)
""")


@every_index
def test_reading(case):
    check_case(f"t[{case}]")


@every_index
def test_writing_then_updating(case):
    check_case(f"i = np.s_[{case}]; y = t * t; y[i] = np.sin(t[::-1][i]); r = 1.0 * y; y[i] *= s; r, y")


@table("""
    s[()] | s[...] | s[None] | v[0][...] | v[0][None, None] | e[:, 1] | e[[]] | z[1, [0, 0]] | h[::2]
    m[1][2] | y = 1.0 * m; y[1:] = v; y | y = 1.0 * m; y[:, 0] = s; y | y = 1.0 * m; y[0] = v[None, None]; y
    y = 1.0 * m; y[0, :2] = [s, 2.0]; y | y = 1.0 * v; y[[0, 0, 1]] = w; y | y = 1.0 * v; y[1:] = y[:-1]; y
    y = 1.0 * v; y[::-1] = y; y | y = 1.0 * v; y[0], y[1] = y[1], y[0]; y | y = 1.0 * v; y[y < 0] = 0; y
    y = 1.0 * z; y[0] = w; y | y = 1.0 * v; y[:] = h; y | y = np.copy(s); y[()] = v[0] * s; y
    y = 1.0 * m; y[[0, 1]][0] = 7; y | y = 1.0 * m; y[1][2] = s; y | y = 1.0 * e; y[:] = w; y
""")
def test_special_operands(case):
    check_case(case)


@table("""
    v[4] | v[-5] | m[0, 4] | v[0, 0] | v[1.0] | v[[1.0]] | v["a"] | v[..., ...] | v[[True, False]] | v[s]
    s[0] | v[1.0:] | v[::0] | m[[0, 1], [0, 1, 2]] | v[[9]]
    v[4] = 1; v | v[:2] = w; v | v[[0, 9]] = s; v | y = v[0]; y[...] = 1; y
""")
def test_refusals(case):
    check_refusal(case)


@pytest.mark.parametrize("rest", [(), (slice(None),), (...,), (1,), (slice(None), slice(1, None)), (None,)])
@pytest.mark.parametrize("shape", [(300,), (20, 15)])
def test_many_rows_with_repeats(shape, rest):
    rng = np.random.default_rng(0)
    x, index = rng.normal(size=(7, 3, 2)), (rng.integers(-7, 7, shape), *rest)
    weights, expected = rng.normal(size=x[index].shape), np.zeros_like(x)
    np.add.at(expected, index, weights)
    value, gradient = ad.vjp(lambda x: x[index], x, weights)
    assert np.array_equal(value, x[index]) and np.array_equal(gradient, expected)
    index[0].flat[0] = 7
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 7"):
        ad.vjp(lambda x: x[index], x)
