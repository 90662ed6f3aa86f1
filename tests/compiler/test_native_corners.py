"""Corners of native code that random programs seldom reach, on both tiers, against plain NumPy."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import autodiff as ad
from tests.engines import Replayed, second_tier

pytestmark = pytest.mark.parametrize("tier", [nullcontext, second_tier], ids=["interpreter", "kernels"])
X = np.arange(130.0) / 4 - 9
LONG = np.arange(130) + 2**62 + 1
UNALIGNED = np.frombuffer(b"\0" + X.tobytes(), offset=1)


def shifted(x):
    y = x.copy()
    y[1:] = y[:-1]
    y[::-1] = y
    return y


def kept_view(x):
    y = -x
    head, whole = y[:2].copy(), y.copy()
    y[0] = 7
    y[1] = 8
    return np.concatenate([head, whole, y])


CASES = {
    "overlapping writes": (shifted, X),
    "copies that outlive a write": (kept_view, X),
    "long integers moved": (lambda n: np.concatenate([shifted(n), np.roll(n, 1), n[::-1]]), LONG),
    "long integers compared": (lambda n: n[1:] > n[:-1], LONG),
    "long integers chosen": (lambda n: np.where(n % 2 == 0, n, -n) + np.max(n) - np.sum(n[:1]), LONG),
    "integers divided": (lambda n: n / 4, np.arange(130)),
    "truths counted": (lambda x: np.sum((x > 0).reshape(2, 65), axis=1), X),
    "truths added": (lambda x: (x > 0) + (x > 1), X),
    "cast to truth": (lambda x: x.astype(bool), np.tile([0.0, -0.0, 0.5, 256, np.nan, 1e-300], 11)),
    "weak number": (lambda x: x == 0.1, np.full(70, 0.1, np.float32)),
    "float32 overflow": (lambda x: x * x / x, np.full(70, 1e30, np.float32)),
    "unaligned": (lambda x: x * x, UNALIGNED),
    "broadcast argument": (lambda x: x + x[::-1], np.broadcast_to(X, (2, 130))),
    "Fortran order": (lambda x: np.cumsum(x, 1) + x.reshape(13, 10).T, np.asfortranarray(X.reshape(10, 13))),
    "nine axes": (lambda x: shifted(x.T * 2).sum(axis=3), np.arange(512.0).reshape((2,) * 9)),
    "six axes": (lambda x: (x.T * x).sum(axis=(1, 4)), np.arange(64.0).reshape((2,) * 6)),
    "empty sum": (lambda x: np.sum(x[:0, None] * x, axis=0), X),
    "empty product": (lambda x: x[:, None][:, :0] @ x[None][:0], X[:9]),
    "empty slice from the end": (lambda x: np.concatenate([x[-500:-400:-1], x[500:], x[:1]]), X),
    "step beyond the end": (lambda x: x[:: 2**62] + x[:: -(2**62)], X),
    "NaN in a maximum": (lambda x: np.max(x.reshape(2, 65), axis=1), np.where(X == 1, np.nan, X)),
    "two results": (lambda x: np.stack([*np.divmod(x, 2), *np.modf(x)]), X),
    "sparse twins": (lambda x: sparse.eye_array(130, k=1) @ x - sparse.eye_array(130, k=-1) @ x, X),
}


@pytest.mark.parametrize("name", CASES)
@np.errstate(all="ignore")
def test_the_replay_is_exact(tier, name):
    f, x = CASES[name]
    with tier():
        assert_array_equal(Replayed("jit").transform(f)(x), f(x), strict=True)


def test_a_long_sum_in_float32_keeps_its_digits(tier):
    x = np.full((100_000, 3), 0.1, np.float32)
    with tier():
        total = Replayed("jit").transform(lambda x: np.sum(x[:, :2]))(x)
    assert total.dtype == np.float32
    assert_allclose(total, 20_000, rtol=1e-6)


@pytest.mark.parametrize("index", [130, -131, 2**62])
@pytest.mark.parametrize("transform", [lambda f: f, ad.grad], ids=["value", "gradient"])
def test_an_index_out_of_range_raises(tier, transform, index):
    compiled = ad.jit(transform(lambda x, k: np.sum(x[k])))
    with tier():
        for _ in range(2):
            compiled(X, np.array([1]))
        with pytest.raises(IndexError):
            compiled(X, np.array([index]))


@pytest.mark.parametrize("shape", [(70,), (67,), (9, 11), (3, 41)])
@pytest.mark.parametrize("gap", [1, 2, 5, 7, 8])
def test_sums_into_shifted_slices(tier, shape, gap):
    def f(x):
        return np.sum(x[..., gap:] * x[..., :-gap])

    x = np.random.default_rng(0).normal(size=shape)
    expected = np.zeros(shape)
    expected[..., gap:] += x[..., :-gap]
    expected[..., :-gap] += x[..., gap:]
    gradient = ad.jit(ad.grad(f))
    with tier():
        gradient(np.ones(shape))
        assert_allclose(gradient(x), expected, rtol=1e-15)


def test_a_huge_matrix_times_a_vector(tier):
    matrix = np.random.default_rng(0).normal(size=(1 << 16, 65))
    gradient = ad.jit(ad.grad(lambda a, x: np.sum((a @ x) ** 2), 1))
    with tier():
        gradient(matrix, np.ones(65))
        assert_allclose(gradient(matrix, X[:65]), 2 * (matrix @ X[:65]) @ matrix, rtol=1e-11)
    assert ("matmul" in gradient.report()) != ("generated kernels" in gradient.report())
