"""The direct replay, which only a hot function reaches, serves calls like the last and no others."""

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
        assert_array_equal(compiled._direct((X,)), f(X))  # or these tests would try the usual way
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
