"""Making, copying and converting arrays, and asking about them."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as anp
from tests.numpy.cases import check_case, check_plain_result, check_refusal, table


@table("""
    np.copy(m) | np.copy(m, "F").ravel("K") | np.copy(v[0]) | np.astype(h, float) | np.astype(v, complex)
    anp.array([s, v[0], 1]) | anp.array([[s, 1.0], v[:2]]) | anp.array(h, float, ndmin=3) | anp.array(e)
    anp.array(m, order="F").ravel("K") | anp.array(m, order="f").ravel("K") | anp.asarray((h, h))
    anp.asarray(m.T, order="C").ravel("K") | anp.ascontiguousarray(s) | anp.asfortranarray(m).ravel("K")
    np.array([s, v[1]]) * s | np.asarray(m) * m | np.array([v, v * v]) + s | np.asarray(v, like=v)
    np.zeros_like(m) + v | np.ones_like(h) * h | np.full_like(m, s)
    np.full_like(v, v, complex, shape=(2, 4)) | anp.full((2, 4), v) | anp.full(3, s, complex)
    anp.full((), s) | anp.full_like(np.ones(2), s) | y = np.empty_like(v); y[:] = s; y
    y = np.zeros_like(v[0]); y[...] = s; y | v * v.astype(int)
""")
def test_values_and_derivatives(case):
    check_case(case)


@table("""
    np.copy(y) | anp.array(y) | anp.array(y, copy=None, ndmin=3) | anp.array(y, copy=False) | anp.asarray(y)
    anp.asarray(y, copy=True) | anp.asarray(y, complex) | anp.ascontiguousarray(y) | anp.asfortranarray(y)
    np.astype(y, float) | np.astype(y, float, copy=False) | anp.asarray(y[::2]) | anp.array([y])
""")
def test_memory_is_shared_just_where_numpy_shares_it(case):
    check_case(f"y = 1.0 * m; r = {case}; r[0] *= 2; y[2] *= y[1]; y, r")


@table("""
    np.shape(t) | np.ndim(s) | np.size(t) | np.size(t, -1) | anp.shape([v, v]) | np.result_type(h, 1.0)
    np.result_type(h, z, np.int8) | np.zeros_like(m, int) | np.ones_like(v, bool, shape=2)
    np.full_like(v, 2, int)
""")
def test_questions_have_plain_answers(case):
    check_plain_result(case)


@table("""
    anp.array(v, complex, copy=False) | anp.array([s, s], copy=False) | anp.array([v, w])
    anp.array(v, order="Z") | anp.asarray(v, device="gpu") | np.astype(v, float, device="gpu")
    np.copy(v, "Z") | anp.full(3, v) | np.full_like(w, v) | np.size(v, 1)
""")
def test_refusals(case):
    check_refusal(case)


@pytest.mark.parametrize("other", [np.ma.masked_array([1.0, 2.0], [0, 1]), np.ones((2, 2)).view(np.matrix)])
def test_subclasses_with_their_own_arithmetic_are_refused(other):
    for f in (lambda x: x * other, lambda x: other * x, lambda x: np.append(x, other)):
        with pytest.raises(TypeError, match="own arithmetic"):
            ad.vjp(f, np.ones(2))


def test_copy_may_be_numpys_enumeration():
    f = lambda x: anp.sum(anp.asarray(x, copy=np._CopyMode.IF_NEEDED) ** 2)
    assert ad.grad(f)(np.array([1.0, 2.0])).tolist() == [2.0, 4.0]
