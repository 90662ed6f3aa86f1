"""Variables as state, and as arrays."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad


def test_contents_are_copied_in_and_out():
    start = np.array([1.0, 2.0])
    w = ad.Variable(start)
    start[0] = w.value[1] = 9
    assert type(w.value) is np.ndarray
    assert_array_equal(w.value, [1, 2])


def test_assignments_count_and_keep_the_dtype():
    w = ad.Variable(np.float32([1, 2]))
    w.assign([3, 4]).assign_add(np.ones(2)).assign_sub(2)
    w *= 2
    w[0] = 7
    assert w.version == 5
    assert_array_equal(w.value, np.float32([7, 6]), strict=True)
    assert ad.Variable([1, 2]).dtype == np.float64


@pytest.mark.parametrize("method", ["assign", "assign_add", "assign_sub"])
@pytest.mark.parametrize(("value", "message"), [(np.ones((2, 2)), "shape"), (1j, "dtype"), ("a", "numbers")])
def test_a_bad_assignment_changes_nothing(method, value, message):
    w = ad.Variable([1.0, 2.0])
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(w, method)(value)
    assert (w.version, w.value.tolist()) == (0, [1, 2])


@pytest.mark.parametrize(
    "f", [np.sin, np.sum, np.asarray, lambda w: 2 - w, lambda w: np.ones(2) @ w, lambda w: w[::-1], len, list]
)
def test_it_works_where_an_array_does(f):
    assert_array_equal(f(ad.Variable([1.0, 2.0])), f(np.array([1.0, 2.0])))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_a_copy_is_another_variable(clone):
    w = ad.Variable([1.0, 2.0], trainable=False, name="w")
    other = clone(w).assign_add(1)
    assert (other.name, other.trainable, other.value.tolist()) == ("w", False, [2, 3])
    assert_array_equal(w.value, [1, 2])


def test_no_update_is_lost_between_threads():
    w = ad.Variable(0.0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: w.assign_add(1), range(400)))
    assert w.value == w.version == 400


def test_a_derivative_flows_through_an_assignment():
    w = ad.Variable(0.0)

    def f(x):
        w.assign(x * x)
        return w * x

    assert ad.grad(f)(2.0) == ad.jvp(f, 2.0)[1] == ad.grad(ad.grad(f))(2.0) == 12
    assert ad.grad(lambda x: w * x)(1.0) == 4
