"""Rearranging one array: values, derivatives, views and errors are NumPy's."""

from itertools import permutations

import numpy as np
import pytest

from tests.numpy.cases import ARRAYS, check_case, check_refusal, table
from tests.oracles import check


@table("""
    np.reshape(t, (4, -1)) | np.reshape(t, 24) | np.reshape(t, [6, 4], order="F")
    np.reshape(t.T, (4, 6), order="A")
    np.reshape(t, np.array([3, 8]), order=None) | np.reshape(s, (1, 1)) | np.reshape(s, ())
    v[:1].reshape(()) | np.reshape(e, (3, 0, 2)) | np.reshape(z, 6, order="f") | np.reshape(h, (2, 2))
    np.reshape(v[0], -1) | np.ravel(t) | np.ravel(t, "F") | np.ravel(t.T, "A") | np.ravel(m[::-1].T, "K")
    np.ravel(s) | np.ravel(e) | np.ravel(np.broadcast_to(m.T[:, None], (4, 2, 3)), "K") | np.ravel(v[0], "K")
    np.transpose(t) | np.transpose(t, (-1, 0, 1)) | np.transpose(v, 0) | np.transpose(s) | np.transpose(e)
    np.matrix_transpose(t) | np.linalg.matrix_transpose(z) | np.swapaxes(t, 0, -1) | np.swapaxes(t, 1, 1)
    np.moveaxis(t, 0, -1) | np.moveaxis(t, (0, 1), (-1, 0)) | np.rollaxis(t, 2) | np.rollaxis(t, 0, 3)
    np.squeeze(u) | np.squeeze(u, -1) | np.squeeze(u, (0, 2)) | np.squeeze(v[:1]) | np.squeeze(s)
    np.expand_dims(m, 1) | np.expand_dims(m, (0, -1)) | np.expand_dims(s, 0) | np.expand_dims(e, [1])
    np.atleast_1d(s, v, 2.0) | np.atleast_2d(s, v, t) | np.atleast_3d(s, v, m, e) | np.atleast_2d(v[0])
    np.broadcast_to(v, (2, 3, 4)) | np.broadcast_to(s, 3) | np.broadcast_to(u, (2, 3, 0))
    np.broadcast_to(v[0], ()) | np.broadcast_arrays(u, v, s, 1.0) | np.broadcast_arrays(m, m)
    np.flip(t) | np.flip(t, (0, -1)) | np.flip(s) | np.flip(e, 0) | np.fliplr(t) | np.flipud(v)
    np.rot90(m) | np.rot90(m, -1) | np.rot90(m, 4) | np.rot90(t, 1, (-1, 0)) | np.rot90(t, 2, (1, 2))
    np.roll(v, 1) | np.roll(v, -9) | np.roll(v, 0) | np.roll(t, 5) | np.roll(t, 1, -2) | np.roll(s, 1)
    np.roll(t, (1, 2), (0, 2)) | np.roll(t, 1, (2, 2)) | np.roll(v, [1, 2]) | np.roll(t, 1, ())
    np.roll(e, 1, 0) | np.roll(h, np.int64(3))
""")
def test_values_and_derivatives(case):
    check_case(case)


@table("""
    y.reshape(4, 6) | y.reshape(6, 4, order="F") | y.T.reshape(6, 4, order="F") | y.T.reshape(-1)
    np.reshape(y, -1, copy=True) | np.reshape(y[..., ::2], -1, copy=False)
    np.reshape(y.T, 24, order="F", copy=True) | y.ravel() | y.T.ravel() | y.T.ravel("F")
    y.swapaxes(0, 1).ravel("K") | y[0, 0, ::2].ravel() | y.flatten() | y.T | y.mT | np.moveaxis(y, 0, 2)
    np.rollaxis(y, 1) | y[:1].squeeze() | np.expand_dims(y, 1) | np.atleast_1d(y) | np.atleast_3d(y[0])
    np.broadcast_arrays(y, 1.0)[0] | np.flip(y) | np.rot90(y) | np.rot90(y, 0) | np.roll(y, 0)
    np.roll(y, 1, ())
""")
def test_memory_is_shared_just_where_numpy_shares_it(case):
    check_case(f"y = 1.0 * t; r = {case}; r[-1] *= r[0]; y[0] *= 3; y, r")


def test_a_broadcast_follows_its_base():
    check_case("y = 1.0 * v; r = np.broadcast_to(y, (2, 4)); y[1] *= y[0]; 1.0 * r")


@pytest.mark.parametrize("axes", list(permutations(range(3))))
def test_ravel_in_memory_order(axes):
    def f(x):
        views = (x, x[::-1, :, ::2], x[:, :1], np.broadcast_to(x[:, :1], x.shape))
        return [np.ravel(np.transpose(view, axes), "K") for view in views]

    check(f, ARRAYS["t"], order=1)


@table("""
    np.reshape(m, (5, -1)) | np.reshape(m, (-1, -1)) | np.reshape(m, (3.0, 4)) | np.reshape(m, 12, "K")
    np.reshape(m.T, 12, copy=False) | np.reshape(e, (0, -1)) | np.ravel(m, "Z") | np.ravel(m, 1)
    np.transpose(t, (0, 1)) | np.transpose(t, (0, 0, 1)) | np.transpose(t, (0, 1, 3)) | np.matrix_transpose(v)
    np.swapaxes(m, 0, 2) | np.moveaxis(t, (0, 1), 2) | np.rollaxis(t, 0, 5) | np.squeeze(m, 0)
    np.expand_dims(m, 3) | np.broadcast_to(m, (4,)) | np.broadcast_to(v, (-1, 4)) | np.broadcast_arrays(v, w)
    np.flip(m, 2) | np.fliplr(v) | np.flipud(s) | np.rot90(v) | np.rot90(m, 1, (0, 0))
    np.roll(m, 1, 2) | np.roll(m, [[1]], 0) | np.roll(m, (1, 2, 3), (0, 1))
    r = np.broadcast_to(v, (2, 4)); r[0] = 1; r | r = np.broadcast_to(v[0], (2,)); r[0] = 1; r
""")
def test_refusals(case):
    check_refusal(case)
