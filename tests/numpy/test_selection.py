"""Picking elements: values, derivatives, views and errors are NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.engines import ENGINES
from tests.numpy.cases import check_case, check_plain_result, check_refusal, table


@table("""
    np.take(m, [0, 5, 5, -1]) | np.take(t, [[0, 1], [2, 2]], 1) | np.take(t, 1, -1) | np.take(v, 2)
    np.take(v, [-6, 9], mode="wrap") | np.take(v, [-2, 9], mode="clip") | np.take(v, []) | np.take(s, [0, 0])
    np.take(v, [True, False]) | np.take(e, [1], 1) | y = 0 * w; np.take(v, [3, 3, 0], out=y); y
    np.take_along_axis(m, np.argsort(m, 0), 0) | np.take_along_axis(m, np.array([[0, 0, -1]]), 1)
    np.take_along_axis(m, np.array([7, 7]), None) | np.take_along_axis(u, np.zeros((2, 1, 2), int), 1)
    np.compress([0, 1, 1], m, 0) | np.compress(v > 0, t, -1) | np.compress([True, False, True], m)
    np.compress([], v) | np.choose([0, 2, 1, 0], m) | np.choose([[0], [1]], [v, s]) | np.choose(1, [s, v[0]])
    np.choose([0, 5, -1, 1], [h, 2.0], mode="wrap") | np.choose([0, 5, -1, 1], [v, h], mode="clip")
    np.choose(v > 0, [v, -v]) | np.sort(v) | np.sort(t, 1) | np.sort(m, None) | np.sort(z) | np.sort(e, 0)
    np.sort(h, kind="heapsort") | np.sort(v, stable=True)
    np.diagonal(m) | np.diagonal(m, 2) | np.diagonal(m, -1) | np.diagonal(m, 7) | np.diagonal(t, 1, -1, 0)
    np.diagonal(e) | np.trace(m) | np.trace(t, -1, 2, 1) | np.trace(m, dtype=complex) | np.trace(e)
    np.trace(z)
    y = 0 * v; np.trace(t, out=y); y
    np.diag(m, 1) | np.diag(v) | np.diag(h, 2) | np.diag(w, -1) | np.diag(v[:0], 1) | np.diagflat(z, 1)
    np.tril(m) | np.tril(t, -1) | np.tril(h) | np.triu(m, 1) | np.triu(z, -1) | np.triu(e)
""")
def test_values_and_derivatives(case):
    check_case(case)


@table("y.diagonal() | y[1:, ::2].diagonal() | np.diag(y.T, -1)[::-1] | y.take(1, 0) | np.sort(y[1])")
def test_later_writes_show_just_where_they_do_in_numpy(case):
    check_case(f"y = 1.0 * m; y[0] += 1; r = {case}; before = 1.0 * r; y[1] *= y[2]; before, 1.0 * r")


@pytest.mark.parametrize("engine", ENGINES)
def test_sorting_keeps_equal_elements_in_order(engine):
    weights = np.arange(40.0)
    assert_array_equal(engine.grad(lambda x: np.sum(np.sort(x) * weights))(np.ones(40)), weights)


@table("""
    np.searchsorted(np.sort(v), w, side="right") | np.searchsorted(v, s, sorter=np.argsort(v))
    np.searchsorted([0.0, 1.0], v) | np.argpartition(v, 2) | np.argwhere(m) | np.flatnonzero(m)
    np.unravel_index(np.argmax(m), m.shape) | np.digitize(v, [0.0, 0.5]) | np.lexsort((v, h))
    np.isin(v, v[:2]) | np.triu_indices_from(m, 1) | np.tril_indices_from(m) | np.diag_indices_from(m[:, :3])
""")
def test_indices_are_plain(case):
    check_plain_result(case)


@table("""
    np.take(v, [4]) | np.take(v, [0], 1) | np.take(v, np.array([1.0])) | np.take(v, [0], mode="bounce")
    np.take(e, [0], 0, mode="wrap") | np.take(v, [0], out=1.0 * w) | np.take_along_axis(m, np.array([0]), 0)
    np.take_along_axis(v, np.array([0.0]), 0) | np.compress([[True]], v) | np.compress([0, 0, 0, 1], w)
    np.choose([2], [v, v]) | np.choose([-1], [v, v]) | np.choose(0, [v, w]) | np.sort(s) | np.sort(v, 1)
    np.sort(v, kind="x") | np.sort(v, order="field") | np.diagonal(v) | np.diagonal(m, 0, 1, 1) | np.trace(v)
    np.diagonal(m, 0, 0, 2) | np.diag(t) | np.diag(s) | np.tril(s) | r = np.diagonal(m); r[0] = 1; r
""")
def test_refusals(case):
    check_refusal(case)
