"""The direct replay, which only a hot function reaches, serves calls like the last and no others."""

import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad
from autodiff.fastpath import policy

X = np.array([1.0, 2.0, 4.0])


@pytest.fixture
def hot(monkeypatch):
    monkeypatch.setattr(policy, "_BEFORE_KERNELS", 0)

    def heat(f):
        compiled = ad.jit(f)
        for _ in range(3):
            compiled(X)
        assert_array_equal(compiled._direct[0].call((X,)), f(X))  # or it would go the usual way
        return compiled

    return heat


@pytest.mark.parametrize(
    "other", [X.astype(np.int64), X.astype(np.complex64), X.astype(np.float32), X[:1], X[None], X[::-1], -X]
)
def test_another_argument_gets_its_own_answer(other, hot):
    f = lambda x: x * x if x.ravel()[0].real > 0 else x + x
    assert_array_equal(hot(f)(other), f(other), strict=True)


def test_a_result_outlasts_the_next_call(hot):
    square = hot(lambda x: x * x)
    assert_array_equal([square(X), square(3 * X)], [[1, 4, 16], [9, 36, 144]])


def test_a_changed_capture_is_seen(hot):
    weights = np.ones(3)
    weighted = hot(lambda x: x * weights)
    weights[1] = 5.0
    assert_array_equal(weighted(X), [1, 10, 4])


@pytest.mark.parametrize("length", [3, 50_000])
@pytest.mark.parametrize(
    "arrange",
    [np.copy, np.asfortranarray, lambda x: x[::-1], np.float32, lambda x: pickle.loads(pickle.dumps(x))],
)
def test_arrays_of_any_size_and_layout_beside_numbers(length, arrange, monkeypatch):
    monkeypatch.setattr(policy, "_BEFORE_KERNELS", 0)
    f = lambda x, a, b: (x * a + b, x[0, 1] * 2, a * 2)
    compiled, rng = ad.jit(f), np.random.default_rng(0)
    for a in (0.5, 2.0, 3.0, 4.0, 5.0):
        args = arrange(rng.normal(size=(length, 2))), a, np.float32(a)
        for got, expected in zip(compiled(*args), f(*args), strict=True):
            assert type(got) is type(expected)
            assert_array_equal(got, expected, strict=True)


def test_it_leaves_no_references_behind(hot):
    compiled, x = hot(lambda x: x * x if x[0] > 0 else -x), X.copy()
    before = sys.getrefcount(x)
    results = [compiled(x) for _ in range(100)]
    assert sys.getrefcount(x) == before and sys.getrefcount(results.pop()) <= 2


@pytest.mark.parametrize("change", [list.pop, list.reverse, lambda rows: rows[3].fill(7.0)])
def test_a_change_to_a_list_of_rows_is_seen(change, hot):
    rows = list(np.arange(60.0).reshape(20, 3))
    f = lambda x: sum(k * x * row for k, row in enumerate(rows))
    compiled = hot(f)
    change(rows)
    assert_array_equal(compiled(X), f(X))


def test_what_surrounds_a_call_is_seen(hot):
    inverse = hot(lambda x: 1 / x)
    assert_array_equal(ad.jvp(inverse, X, X)[1], -1 / X)
    inverse(X)
    with np.errstate(divide="raise"), pytest.warns(ad.EagerWarning), pytest.raises(FloatingPointError):
        inverse(0 * X)
