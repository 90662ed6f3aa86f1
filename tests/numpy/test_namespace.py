"""`autodiff.numpy` as a drop-in for `numpy`, inside and outside a differentiation."""

import pickle

import numpy as np
import pytest
from numpy.lib.recfunctions import merge_arrays
from numpy.testing import assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from tests.numpy.cases import check_case, program, table

new_arrays = table("""
    anp.zeros(4) | anp.ones((2, 4)) | anp.full(4, 2.0) | anp.eye(4) | anp.identity(4) | anp.arange(4.0)
    anp.linspace(0, 1, 4) | anp.array([1.0, 2, 3, 4]) | anp.zeros_like(np.ones(4)) | anp.copy(np.ones(4))
    anp.diag([1.0, 2, 3, 4]) | 2 * anp.ones(4) | anp.zeros(8).reshape(2, 4) | anp.zeros((4, 2)).T
    anp.concatenate([anp.ones(2), anp.zeros(2)]) | anp.tile(anp.ones(2), 2) | anp.zeros(4, complex)
    anp.roll(anp.eye(4), 1) | anp.zeros(4).copy() | anp.tril(anp.ones((4, 4))) | anp.sort(anp.ones(4))
""")


def test_every_name_of_numpy_is_there():
    assert set(dir(anp)) == {name for name in np.__all__ if not name.startswith("__")}
    for name in dir(anp):
        assert callable(getattr(anp, name)) == callable(getattr(np, name)), name
    assert (anp.pi, anp.float32, anp.ndarray, anp.random) == (np.pi, np.float32, np.ndarray, np.random)
    with pytest.raises(AttributeError, match="no_such_name"):
        anp.no_such_name  # noqa: B018


@new_arrays
def test_outside_a_differentiation_arrays_are_plain(case):
    result = program(case)[0]()
    assert type(result) is np.ndarray
    assert_array_equal(result, program(case.replace("anp.", "np."))[0](), strict=True)


@new_arrays
def test_inside_a_differentiation_new_arrays_take_tracked_values(case):
    check_case(f"y = {case}; y[..., 1:] = w * w; y")


@table("""
    anp.sum([s, s * s]) | anp.sin([s, v[0]]) | anp.add([s, 1.0], [[v[1]], [2.0]])
    anp.reshape([v, v], (4, 2)) | anp.concatenate([[s, 1.0], v]) | anp.stack([[s, s], [1.0, s]])
    anp.transpose([v, h]) | anp.mean(a=[s, s]) | anp.linalg.norm([s, v[0]]) | anp.add.reduce([v, v * v])
    anp.multiply.outer([s, 1.0], v) | anp.take([s, s], 1)
""")
def test_tracked_values_are_found_inside_lists(case):
    check_case(case)


@table("""
    v * anp.median(anp.arange(5.0)) | v * anp.interp(0.5, anp.arange(2.0), anp.ones(2)) | v[anp.arange(2)]
    v * float(anp.ones(3).sum()) | y = anp.zeros((4, 4)); anp.fill_diagonal(y, 2.0); y * v
""")
def test_constants_work_with_any_function(case):
    check_case(case)


def test_asarray_gives_back_the_users_own_array():
    data = np.ones(2)

    def f(x):
        assert anp.asarray(data) is data
        return x

    assert ad.grad(f)(1.0) == 1.0


def test_functions_and_ufuncs_pass_for_numpys():
    assert isinstance(anp.add, np.ufunc)
    assert (anp.add, anp.add.nin, anp.sum.__doc__) == (np.add, 2, np.sum.__doc__)
    assert pickle.loads(pickle.dumps(anp.sum)) is anp.sum
    assert pickle.loads(pickle.dumps(anp.sin)) == anp.sin


def test_a_function_with_no_derivative_is_named():
    with pytest.raises(TypeError, match="merge_arrays has no derivative"):
        ad.grad(lambda x: merge_arrays([x]).sum())(np.arange(3.0))


def test_numpy_s_other_submodules_can_be_imported_from_ours():
    import autodiff.numpy.random
    from autodiff.numpy.lib.stride_tricks import sliding_window_view

    assert autodiff.numpy.random is np.random and np.random.__name__ == "numpy.random"
    assert sliding_window_view is np.lib.stride_tricks.sliding_window_view
